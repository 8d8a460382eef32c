// Pairs up what the ranks claim at one moment, around optimizer steps and of the results of collectives, and has it
// compared.
#pragma once

#include <map>

#include "aggregator/tensors/agreements.h"
#include "aggregator/tensors/copy_tracks.h"
#include "aggregator/tensors/gradient_tracks.h"

namespace oddrank {

// The first of each kind.
struct TensorFaults {
  std::optional<ReplicaFault> replicas;  // a tensor that was declared replicated comes before one that was not
  std::optional<GradientFault> gradient;
  std::optional<Partition<ReplicaPtr>> settings;
  std::optional<NameFault> names;
  Claims equal_batches;
  Claims swapped_results;
};

class ReplicaMatcher {
 public:
  void add(const ReplicaPtr& claim);
  [[nodiscard]] TensorFaults faults(const Parallelism& parallelism, bool is_running) const;

 private:
  struct Series {
    std::map<std::pair<std::uint64_t, bool>, Claims> pending;  // by moment, and whether it is after the step
    std::size_t pending_tensors = 0;
    std::optional<std::pair<std::uint64_t, bool>> resolved;
    CopyTracks copies;
    GradientTracks gradients;
    SettingsWatch settings;
    BatchWatch batches;
    SourceWatch sources;
    std::optional<NameFault> names;
    std::optional<ReplicaFault> first_result;

    void resolve_oldest();
    void compare_results(const Claims& claims);
  };

  std::map<std::pair<const Group*, std::uint64_t>, Series> series_;
};

}  // namespace oddrank
