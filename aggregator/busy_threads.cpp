#include "aggregator/busy_threads.h"

#include <algorithm>

namespace oddrank {
namespace {

bool is_in_threading_module(const Frame& frame) { return frame.file.ends_with("/threading.py"); }

// It goes on only when another thread of the rank does.
bool waits_for_a_thread(const std::vector<Frame>& frames) {
  for (const Frame& frame : frames) {
    if (frame.is_user_code) break;
    const bool joins_in_python =
        is_in_threading_module(frame) && (frame.function == "join" || frame.function == "_shutdown");
    const bool joins_natively =
        !frame.binary.empty() &&
        (frame.function.find("pthread_clockjoin") != std::string::npos ||
         frame.function.find("pthread_join") != std::string::npos || frame.function == "std::thread::join()");
    if (joins_in_python || joins_natively) return true;
  }
  return false;
}

// Libraries' own threads, such as progress bars and queue feeders, are not going to call a collective.
bool runs_user_code(const std::vector<Frame>& frames) {
  const bool is_timer = !frames.empty() && std::ranges::all_of(frames, is_in_threading_module);
  return is_timer || std::ranges::any_of(frames, &Frame::is_user_code);
}

}  // namespace

bool has_thread_that_may_communicate(const RankState& rank, SourceMap& sources) {
  if (!rank.has(identity_flags::kThreaded)) return false;
  const StackSample* sample = rank.current_sample();
  if (sample == nullptr) {
    return !rank.is_waiting(rank.observation.main_thread) ||
           (rank.uses_mpi &&
            std::ranges::any_of(rank.threads, [](const auto& entry) { return !entry.second.is_waiting; }));
  }
  return std::ranges::any_of(sample->threads, [&](const auto& entry) {
    const auto& [id, stack] = entry;
    if (rank.is_waiting(id) || stack.empty()) return false;
    const std::vector<Frame>& frames = sources.frames(stack);
    const bool has_communicated = id == rank.observation.main_thread || rank.threads.contains(id);
    return (has_communicated || runs_user_code(frames)) && !waits_for_a_thread(frames);
  });
}

}  // namespace oddrank
