// Decides which parameters are copies of each other, and follows those from step to step.
//
// DistributedDataParallel and Replicate() declare it. Of plain parameters it is learnt: from the values that they began
// with, from whether their gradients come out equal, and from how the job divides its model.
#pragma once

#include <map>

#include "aggregator/matching/majority.h"
#include "aggregator/tensors/parallelism.h"

namespace oddrank {

struct ReplicaFault : Partition<Copy> {
  Copies before;  // the copies when they were last equal, if ever
  bool is_declared = false;
  std::size_t others = 0;  // how many other tensors have diverged too

  [[nodiscard]] const Copy& odd() const { return sides.front().front(); }
  [[nodiscard]] const Copy& usual() const { return sides.back().front(); }
};

// Returns nothing if all agree.
std::optional<Partition<Copy>> sort_copies(const Copies& copies);

// Tells which plain parameters have begun equal under one optimizer after another optimizer was done with them.
class Rounds {
 public:
  void add(std::string_view parameter, std::uint32_t first_step, std::uint32_t last_step) {
    Steps& steps = steps_.try_emplace(parameter, Steps{first_step, last_step}).first->second;
    steps = {std::max(steps.latest_beginning, first_step), std::min(steps.earliest_end, last_step)};
  }
  [[nodiscard]] bool has_several(std::string_view parameter) const {
    const auto found = steps_.find(parameter);
    return found != steps_.end() && found->second.latest_beginning > found->second.earliest_end;
  }

 private:
  struct Steps {
    std::uint32_t latest_beginning;
    std::uint32_t earliest_end;
  };

  std::map<std::string_view, Steps> steps_;
};

class CopyTracks {
 public:
  void add(const Claims& claims);
  // While the job runs, copies that it may yet average are left out.
  [[nodiscard]] std::vector<ReplicaFault> faults(const Parallelism& parallelism, bool is_running) const;
  void add_to(Rounds& rounds) const;

 private:
  // A parameter's name, or none if the name need not agree; and what the ranks have in common.
  using Key = std::pair<std::string_view, std::uint64_t>;

  // Why a plain parameter may be taken for a copy.
  struct Kinship {
    bool has_begun_equal = false;
    bool may_share_seed = true;  // nothing shows that the ranks drew their other parameters differently
    bool is_deliberate = false;  // no shared seed and no constant explains its equal beginning
    int steps_alike = 0;         // with equal values and equal gradients
    std::uint64_t last_gradient = 0;

    [[nodiscard]] bool is_proved() const { return steps_alike >= 2; }
    [[nodiscard]] bool makes_copies(const Ranks& ranks, const Parallelism& parallelism) const;
  };
  // One parameter, among ranks on which it may have to be equal.
  struct Track {
    Copies last_equal;
    std::optional<ReplicaFault> fault;
    Kinship kinship;
    // The parameter was still different when the next step began.
    bool is_confirmed = false;
    // The parameter has differed after a step and been equal before the next, as with a sharded optimizer.
    bool is_mended_after_steps = false;
    bool is_local_by_design = false;
    bool has_local_steps = false;
    bool is_declared = true;

    void observe(const Copies& copies);
  };
  // The keys under which one rank's plain parameter is followed.
  struct Kin {
    Key by_beginning;
    std::optional<Key> by_behaviour;
  };

  void learn_beginnings(const Claims& claims);
  void learn_behaviour(const Copies& copies);
  static Kinship judge_beginning(const Copies& copies);

  std::map<std::pair<Rank, std::string_view>, Kin> kin_;
  std::map<Key, Track> tracks_;
  std::uint32_t first_step_ = kNoStep;
  std::uint32_t last_step_ = 0;
};

}  // namespace oddrank
