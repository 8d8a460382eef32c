#include "aggregator/waits/busy_threads.h"

#include <algorithm>
#include <array>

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

// A timer of the threading module counts, since nothing but the program's function can follow its wait.
bool runs_user_code(const std::vector<Frame>& frames) {
  const bool is_timer = !frames.empty() && std::ranges::all_of(frames, is_in_threading_module);
  return is_timer || (std::ranges::any_of(frames, &Frame::is_user_code) && !was_started_by_nvidia(frames));
}

// Parts of the paths of libraries whose own threads never communicate for the program.
constexpr std::array<std::string_view, 17> kHelpersInPython{"/torch/testing/_internal/common_distributed.py",
                                                            "/multiprocessing/queues.py",
                                                            "/logging/handlers.py",
                                                            "/torch/utils/data/",
                                                            "/torch/_inductor/",
                                                            "/torch/distributed/elastic/",
                                                            "/tqdm/",
                                                            "/rich/",
                                                            "/tensorboard/",
                                                            "/tensorboardX/",
                                                            "/wandb/",
                                                            "/mlflow/",
                                                            "/sentry_sdk/",
                                                            "/opentelemetry/",
                                                            "/debugpy/",
                                                            "/pydevd",
                                                            "/pytest_timeout.py"};
constexpr std::array<std::string_view, 21> kNativeHelpers{
    "/libmpi", "/libopen-",   "/libpmix",     "/libprrte", "/mca_",     "/libuc",       "/libfabric",
    "/libpsm", "/libibverbs", "/libnccl",     "/libcuda",  "/libcupti", "/libnvidia-",  "/libgomp",
    "/libomp", "/libiomp",    "/libopenblas", "/libtorch", "/libc10",   "/libjemalloc", "/liboddrank_"};

// `stack` has no frame of the program's.
bool is_known_helper(const RawStack& stack) {
  // An idle worker of a pool acts only when another thread gives it work.
  if (stack.front().file.ends_with("/concurrent/futures/thread.py") && stack.front().function == "_worker") return true;
  return std::ranges::any_of(stack, [](const RawFrame& frame) {
    const auto is_in_path = [&](std::string_view part) { return frame.file.find(part) != std::string::npos; };
    return frame.kind == FrameKind::kNative ? std::ranges::any_of(kNativeHelpers, is_in_path)
                                            : std::ranges::any_of(kHelpersInPython, is_in_path);
  });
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

bool has_unknown_thread(const RankState& rank, SourceMap& sources) {
  const StackSample* sample = rank.has(identity_flags::kThreaded) ? rank.current_sample() : nullptr;
  return sample != nullptr && std::ranges::any_of(sample->threads, [&](const auto& entry) {
           const auto& [id, stack] = entry;
           return !stack.empty() && !is_held_up(rank, id, &sources) && !is_known_helper(stack) &&
                  !waits_for_a_thread(sources.frames(stack));
         });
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
