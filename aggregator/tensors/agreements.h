// Compares the ranks' claims about what is no parameter's value: settings, names, batches, and what went into a sum.
#pragma once

#include <map>
#include <set>

#include "aggregator/matching/majority.h"
#include "aggregator/tensors/parallelism.h"

namespace oddrank {

// The first step in which optimizers of the same parameters had other settings.
class SettingsWatch {
 public:
  void add(const Claims& claims);
  [[nodiscard]] std::optional<Partition<ReplicaPtr>> fault() const { return is_local_ ? std::nullopt : first_; }
  [[nodiscard]] bool is_among_stages(const Parallelism& parallelism) const {
    return parallelism.has_stages_among(ranks_);
  }

 private:
  std::optional<Partition<ReplicaPtr>> first_;
  Ranks ranks_;            // that made those claims
  bool is_local_ = false;  // the ranks take steps of their own
};

// Ranks that list the same tensors in different orders.
struct NameFault : Partition<ReplicaPtr> {
  std::size_t position = 0;  // the first at which the smallest side has a tensor that the largest has elsewhere
};
std::optional<NameFault> compare_names(const Claims& claims);

class BatchWatch {
 public:
  void add(const Claims& claims);
  // The first batches, if the ranks have never had different ones. A batch that never changes is a benchmark's.
  [[nodiscard]] Claims fault() const { return !has_differed_ && batches_.size() >= kFewestBatches ? first_ : Claims{}; }

 private:
  static constexpr std::size_t kFewestBatches = 3;

  Claims first_;
  std::set<std::uint64_t> batches_;
  bool has_differed_ = false;
};

// Finds successive reductions from one line, to which each rank brought the same values in another order.
class SourceWatch {
 public:
  void add(const Claims& claims);
  // The first of those reductions.
  [[nodiscard]] const Claims& fault() const { return fault_; }

 private:
  Claims first_;
  std::map<Rank, std::set<const RawStack*>> sources_;
  std::size_t calls_ = 0;
  Claims fault_;
};

}  // namespace oddrank
