// A text form of events, so that a job of a thousand ranks is a few lines long. Each line is
//
//   RANKS: WHAT [ARGUMENT...] [@LINE]        RANKS is `all`, `3`, `0-999`, `0,2` or `!7` (all but 7)
//
// WHAT is an operation such as `all_reduce`, which completes unless `blocks` or `async` follows, or one of
//   wait, wait_any, poll      on all of the rank's `async` calls; `blocks` as above
//   fail                      the wait or call that the rank is in ends with an error
//   connect                   the blocking half of new_group
//   leave, finalize, exit N, raise TEXT, signal N [launcher], killed, busy, suspended, sleep SECONDS
//   lose N                    the next N lines of this rank are overwritten in its log
// Arguments are `f32[2,3]` (or `send:f32[4]`, `recv_each:f32[1,3]`, ...), `op=max`, `root=0`, `peer=1` or
// `peer=any`, `from=1` for what a wildcard took, `tag=5`, `on=GROUP`, `of=GROUP` and `device`.
// With NCCL, a call is launched on `stream=N` (default 0), and is `started` or `unwatched` if it says so. There are
// also
//   sync [blocks]             waits for that stream
//   ran                       the rank's last launch has completed
//   oom [retried], peak MIB   device memory
// A call may serve a module, with `for=NAME`. Tensors are followed with
//   declare PLACEMENTS f32[N]  a DTensor on the group's ranks, whose values are `value=N`
//   step value=N [plain]       an optimizer's step on the group, which leaves its parameter so
//   compute NAME from=N to=N   an operator on numbered tensors; its result may be `nan`, and a `parameter`
// `group NAME RANKS` defines a group, and `xN` before a line repeats it.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "aggregator/diagnose.h"
#include "aggregator/liveness.h"
#include "tracer/recorder/numbering.h"

namespace oddrank::test {

struct NoSymbols final : Symbolizer {
  std::vector<Frame> resolve(const RawFrame& /*frame*/) override { return {}; }
};

class Script {
 public:
  Script(int size, std::string_view text, Api api = Api::kC10d);

  // Adds the ranks' events one rank after another or, with a seed, interleaved at random.
  Diagnosis diagnose(Stop stop = Stop::kJobEnded, unsigned seed = 0, std::optional<int> exit_status = {}) const;
  Liveness assess_after(double seconds) const;

  [[nodiscard]] int size() const { return static_cast<int>(players_.size()); }
  [[nodiscard]] Nanoseconds now() const { return now_; }
  [[nodiscard]] const std::vector<Event>& events_of(Rank rank) const {
    return players_[static_cast<std::size_t>(rank)].events;
  }
  [[nodiscard]] const Observation& observation_of(Rank rank) const {
    return players_[static_cast<std::size_t>(rank)].observation;
  }

 private:
  struct Player {
    std::vector<Event> events;
    std::map<GroupId, GroupNumbering> numbering;
    std::vector<CallId> unwaited;
    CallId blocked_call = 0;
    CallId last_call = 0;
    std::map<std::string, CallId> last_launch;
    int lines_to_lose = 0;
    std::map<GroupId, std::uint64_t> parameters;
    std::uint64_t last_ticket = 0;
    Observation observation;
  };
  struct Line;

  void run(const std::string& text);
  void define_group(const std::string& name, const Ranks& members);
  void play(Rank rank, const Line& line);
  void call(Player& player, Op op, const Line& line);
  void wait(Player& player, const Line& line);
  void end(Player& player, const Line& line);
  void launch(Player& player, const Line& line);
  bool use_device(Player& player, const Line& line);
  bool use_tensors(Player& player, const Line& line);
  void compute(Player& player, const Line& line);
  NameId name(Player& player, const std::string& text);
  std::uint64_t ticket_for(Player& player, std::uint64_t value);
  template <class Body>
  void emit(Player& player, Body body);
  [[nodiscard]] Ranks parse_ranks(const std::string& text) const;
  [[nodiscard]] JobState build(unsigned seed) const;

  Api api_;
  std::vector<Player> players_;
  std::map<std::string, GroupId> groups_;
  std::map<GroupId, std::uint32_t> group_sizes_;
  Nanoseconds now_ = kSecond;
};

// "error deadlock [] 3,7": severity, kind, culprits and the locations' lines; one such line for each finding.
std::string outline(const Diagnosis& diagnosis);

}  // namespace oddrank::test
