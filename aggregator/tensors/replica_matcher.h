// Compares what should be equal across ranks: parameters around optimizer steps, and the results of collectives.
#pragma once

#include <map>
#include <unordered_map>

#include "aggregator/matching/majority.h"
#include "aggregator/tensors/claims.h"

namespace oddrank {

// One tensor on one rank.
struct Copy {
  Rank rank;
  ReplicaPtr claim;
  const ReplicaClaim::Tensor* tensor;

  const Copy& operator*() const { return *this; }
  const Copy* operator->() const { return this; }
};
using Copies = std::vector<Copy>;

struct ReplicaFault : Partition<Copy> {
  Copies before;  // the copies when they were last equal, if ever
  bool is_declared = false;
  std::size_t others = 0;  // how many other tensors have diverged too

  [[nodiscard]] const Copy& odd() const { return sides.front().front(); }
  [[nodiscard]] const Copy& usual() const { return sides.back().front(); }
};

class ReplicaMatcher {
 public:
  void add(const ReplicaPtr& claim);
  // Returns the first fault. A tensor that was declared replicated comes before a tensor that was not.
  [[nodiscard]] std::optional<ReplicaFault> fault(bool with_undeclared) const;

 private:
  using Claims = std::vector<ReplicaPtr>;

  // One parameter, among ranks on which it should be equal.
  struct Track {
    Copies last_equal;
    std::optional<ReplicaFault> fault;
    // The parameter was still different when the next step began.
    bool is_confirmed = false;
    // The parameter has differed after a step and been equal before the next, as with a sharded optimizer.
    bool is_mended_after_steps = false;
    bool is_local_by_design = false;
    bool is_declared = true;

    void observe(const Copies& copies);
  };

  struct Series {
    std::map<std::pair<std::uint64_t, bool>, Claims> pending;  // by moment, and whether it is after the step
    std::size_t pending_tensors = 0;
    std::optional<std::pair<std::uint64_t, bool>> resolved;
    // Undeclared parameters are peers where their module began equal.
    std::map<std::pair<Rank, std::string_view>, std::uint64_t> beginnings;
    std::map<std::pair<std::string_view, std::uint64_t>, Track> tracks;
    std::optional<ReplicaFault> first_result;

    void resolve_oldest();
    void compare_results(const Claims& claims);
    void compare_parameters(const Claims& claims);
  };

  std::map<std::pair<const Group*, std::uint64_t>, Series> series_;
};

}  // namespace oddrank
