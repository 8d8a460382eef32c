// Assembles the dumps into one job: its groups, each rank's calls, and the calls that had no counterpart.
#pragma once

#include <unordered_map>

#include "aggregator/result/finding.h"
#include "launcher/flight_recorder/dump.h"

namespace oddrank::flight {

// A process group with two backends counts its calls for each, and so is two imported groups.
struct ImportedGroup {
  GroupName name;
  std::string backend;
  Ranks members;
  std::unordered_map<Rank, int> index_of;
  // No table lists it, so its members are taken to be those that used it.
  bool is_inferred = false;

  [[nodiscard]] bool is_default() const { return name.description == "default_pg" || name.name == "0"; }
  [[nodiscard]] std::string title() const {
    return is_default()                                                  ? "default"
           : name.description == "undefined" || name.description.empty() ? name.name
                                                                         : name.description;
  }
  // Gloo pairs messages by their tags, which a dump does not have.
  [[nodiscard]] bool pairs_in_order() const { return backend != "gloo"; }
};

struct ImportedCall {
  const Entry* entry = nullptr;
  std::uint32_t group = 0;
  int peer = kNoPeer;
  std::optional<Op> op;
  State state = State::kUnfinished;
  bool has_operands = true;
  bool is_compared = true;
  bool is_awaited = false;
};

struct ImportedRank {
  const Dump* dump = nullptr;
  std::vector<ImportedCall> calls;
  // A peer has completed a call that needed this rank, and its dump lacks it.
  bool is_behind = false;
};

struct ImportedJob {
  std::vector<ImportedGroup> groups;
  std::vector<ImportedRank> ranks;
  Coverage coverage;
  std::set<Rank> unfinished;  // ranks with a call that nobody has seen complete
  std::uint64_t messages = 0;
  // The state of NCCL's calls lags. Unless all messages can be counted, one that looks lonely may have been answered.
  bool are_messages_in_doubt = false;

  ImportedRank& rank(Rank number) { return ranks[static_cast<std::size_t>(number)]; }
  [[nodiscard]] const ImportedRank& rank(Rank number) const { return ranks[static_cast<std::size_t>(number)]; }
  [[nodiscard]] int size() const { return static_cast<int>(ranks.size()); }
};

// Throws BadDump.
ImportedJob assemble_job(const DumpSet& dumps, int least_size);
void find_counterparts(ImportedJob& job);

}  // namespace oddrank::flight
