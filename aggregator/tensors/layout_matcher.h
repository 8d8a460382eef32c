// Pairs up the DTensors that the ranks of a mesh declare and redistribute.
//
// Nothing makes ranks do that together, and one may make a DTensor for itself. So they are paired only between the
// same two collectives of these ranks, and a difference counts only if all made equally many there.
#pragma once

#include <deque>
#include <map>

#include "aggregator/matching/majority.h"
#include "aggregator/tensors/claims.h"

namespace oddrank {

enum class LayoutAspect : std::uint8_t { kMesh, kPlacements, kType, kShape, kTarget, kTiling, kValues };

struct LayoutFault : Partition<LayoutPtr> {
  LayoutAspect aspect;
  [[nodiscard]] Nanoseconds time() const { return sides.front().front()->time; }
};

struct LayoutFaults {
  std::optional<LayoutFault> in_layout;
  std::optional<LayoutFault> in_values;

  // Keeps the earlier fault in layout, and the earlier fault in values.
  void add(const LayoutFaults& others);
};

class LayoutMatcher {
 public:
  void add(const LayoutPtr& claim);
  // If the job has broken, ranks have stopped at different places, and their numbers cannot be expected to agree.
  [[nodiscard]] LayoutFaults faults(bool has_job_broken) const;

 private:
  struct Member {
    std::deque<LayoutPtr> unpaired;
    std::size_t count = 0;
    bool has_left = false;
  };

  // The claims that a mesh's ranks made between two collectives.
  struct Interval {
    std::map<Rank, Member> members;
    std::size_t size = 0;
    std::size_t ready = 0;  // members with an unpaired claim
    std::size_t left = 0;
    bool is_given_up = false;
    LayoutFaults faults;
    std::deque<std::vector<LayoutPtr>> awaiting_values;

    void compare_values(std::size_t most_waiting);
    void pair_up(bool needs_one_site);
    [[nodiscard]] LayoutFaults conclude(bool may_be_uneven) const;
  };

  struct Mesh {
    std::map<std::uint64_t, Interval> intervals;  // by moment
    std::map<Rank, std::uint64_t> moments;
  };

  void leave(Mesh& mesh, std::uint64_t moment, Rank rank);

  std::map<std::uint64_t, Mesh> meshes_;
  std::deque<Interval> ended_;  // kept until a device has had the time to deliver their values
  LayoutFaults faults_;
};

}  // namespace oddrank
