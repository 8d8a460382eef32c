#include "aggregator/waits/busy_threads.h"

#include <algorithm>

namespace oddrank {
namespace {

bool is_in_threading_module(const Frame& frame) { return frame.file.ends_with("/threading.py"); }

// Whether the thread goes on only when another thread of the rank does.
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

// A thread that an NVIDIA library started works for that library, even while in libibverbs or a network plugin.
bool was_started_by_nvidia(const std::vector<Frame>& frames) {
  for (auto frame = frames.rbegin(); frame != frames.rend() && !frame->is_user_code; ++frame) {
    const std::string_view name = std::string_view(frame->binary).substr(frame->binary.rfind('/') + 1);
    if (name.starts_with("libnccl") || name.starts_with("libcuda.") || name.starts_with("libcupti")) return true;
  }
  return false;
}

// Libraries' own threads, such as progress bars and queue feeders, are not going to call a collective.
bool runs_user_code(const std::vector<Frame>& frames) {
  const bool is_timer = !frames.empty() && std::ranges::all_of(frames, is_in_threading_module);
  return is_timer || (std::ranges::any_of(frames, &Frame::is_user_code) && !was_started_by_nvidia(frames));
}

// The thread that has called backward runs the nodes that are on the CPU, and their hooks.
bool has_left_the_engine(const RankState& rank, ThreadId thread, SourceMap& sources) {
  const StackSample* sample = rank.current_sample();
  if (sample == nullptr || !sample->threads.contains(thread)) return false;
  const std::vector<Frame>& frames = sources.frames(sample->threads.at(thread));
  return !frames.empty() && frames.front().function != kBackwardEntry;
}

}  // namespace

bool is_held_up(const RankState& rank, ThreadId thread, SourceMap* sources) {
  const auto waits_on_its_behalf = [&](const auto& entry) {
    return entry.second == thread && rank.is_waiting(entry.first);
  };
  return rank.is_waiting(thread) || (std::ranges::any_of(rank.works_for, waits_on_its_behalf) &&
                                     (sources == nullptr || !has_left_the_engine(rank, thread, *sources)));
}

bool has_thread_that_may_communicate(const RankState& rank, SourceMap& sources) {
  if (!rank.has(identity_flags::kThreaded)) return false;
  const StackSample* sample = rank.current_sample();
  if (sample == nullptr) {
    const auto is_free = [&](const auto& entry) {
      return !rank.works_for.contains(entry.first) && !is_held_up(rank, entry.first, &sources);
    };
    return !is_held_up(rank, rank.observation.main_thread, &sources) ||
           (rank.uses_mpi && std::ranges::any_of(rank.threads, is_free));
  }
  return std::ranges::any_of(sample->threads, [&](const auto& entry) {
    const auto& [id, stack] = entry;
    if (stack.empty() || is_held_up(rank, id, &sources)) return false;
    const std::vector<Frame>& frames = sources.frames(stack);
    const bool has_communicated = id == rank.observation.main_thread || rank.threads.contains(id);
    return (has_communicated || runs_user_code(frames)) && !waits_for_a_thread(frames);
  });
}

}  // namespace oddrank
