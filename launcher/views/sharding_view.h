// Collects the DTensor layouts that the HTML report draws.
#pragma once

#include "launcher/views/subject.h"
#include "report/html/page.h"
#include "tracer/reader/dictionary.h"

namespace oddrank {

// Picks DTensors from the first rank that has any, and finds the other ranks' shards of them.
class ShardingCollector {
 public:
  explicit ShardingCollector(const PageSubject& subject) : subject_(subject) {}

  // All layouts of one rank must be added before those of the next rank.
  void add(Rank rank, Nanoseconds time, const event::Layout& layout, const Dictionary& names);

  [[nodiscard]] std::vector<html::Sharding> take();

 private:
  // The ranks of a mesh, how many collectives they have made, and how many DTensors since.
  using Key = std::array<std::uint64_t, 3>;

  void choose(const Key& key, Nanoseconds time, const event::Layout& layout, const Dictionary& names);

  const PageSubject& subject_;
  std::optional<Rank> first_rank_;
  Rank rank_ = kUnknownRank;
  std::map<std::uint64_t, Key> latest_;  // for each set of ranks
  std::set<std::uint64_t> kinds_;
  std::map<Key, std::size_t> chosen_;
  std::set<std::size_t> disputed_;
  std::vector<html::Sharding> shardings_;
};

}  // namespace oddrank
