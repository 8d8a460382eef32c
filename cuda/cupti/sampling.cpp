#include "cuda/cupti/sampling.h"

#include <sched.h>

#include <atomic>
#include <cstdlib>
#include <string_view>

#include "cuda/cupti/activity.h"
#include "cuda/streams/graphs.h"
#include "tracer/recorder/activity_selection.h"

namespace oddrank::cupti {
namespace {

constexpr std::uint64_t kFirstSteps = 5;
constexpr std::uint64_t kOneStepIn = 50;
// A program such as a server may never take a step, so this many launches also count as a step.
constexpr std::uint32_t kLongestStep = 10'000;
constexpr const char* kSampleNote =
    "kernels were timed in a sample of the steps, the first 5 and then one in 50; --kernel-times all times every step";

enum class Times : std::uint8_t { kNone, kSample, kAll };
// Only the thread that has set kSwitching calls CUPTI, and other threads go on without waiting for it.
enum class Timing : std::uint8_t { kOff, kOn, kSwitching, kOver };

Times wanted_times = Times::kNone;
std::atomic<Timing> timing{Timing::kOver};
// Threads may lose a count here, which only moves the sample a little.
std::atomic<std::uint32_t> last_step{kNoStep};
std::atomic<std::uint32_t> launches_in_step{0};
std::atomic<std::uint64_t> steps_begun{0};

bool is_in_sample() {
  constexpr auto kRelaxed = std::memory_order_relaxed;
  const std::uint32_t step = current_step();
  std::uint32_t launches = launches_in_step.load(kRelaxed);
  if (step != last_step.load(kRelaxed) || launches == kLongestStep) {
    last_step.store(step, kRelaxed);
    launches = 0;
    if (steps_begun.fetch_add(1, kRelaxed) == kFirstSteps) the_recorder.note(NoteKind::kRemark, kSampleNote);
  }
  launches_in_step.store(launches + 1, kRelaxed);
  const std::uint64_t number = steps_begun.load(kRelaxed) - 1;
  return number < kFirstSteps || number % kOneStepIn == 0;
}

void switch_timing(bool is_on) {
  Timing before = is_on ? Timing::kOff : Timing::kOn;
  // CUPTI may allocate as it starts, which would invalidate a capture.
  if (timing.load(std::memory_order_relaxed) != before || device::is_any_capture_open() ||
      !timing.compare_exchange_strong(before, Timing::kSwitching)) {
    return;
  }
  const bool has_switched = switch_activity(is_on);
  if (!has_switched) the_recorder.note(NoteKind::kRemark, "some kernels were not timed, because CUPTI refused");
  timing = !has_switched ? Timing::kOver : is_on ? Timing::kOn : Timing::kOff;
}

}  // namespace

void start_sampling() {
  const char* setting = std::getenv(settings::kKernelTimes);
  const std::string_view choice = setting != nullptr ? setting : "sample";
  if (choice == "none") return;
  if (!prepare_activity()) return the_recorder.note_when_joined("kernels were not timed, because CUPTI refused");
  wanted_times = choice == "all" ? Times::kAll : Times::kSample;
  timing = Timing::kOff;
}

bool admit_work() {
  const bool is_selected = is_activity_selected();
  switch_timing(is_selected && (wanted_times == Times::kAll || (wanted_times == Times::kSample && is_in_sample())));
  return is_selected;
}

void stop_sampling() {
  for (Timing before = timing; before == Timing::kSwitching || !timing.compare_exchange_strong(before, Timing::kOver);
       before = timing) {
    sched_yield();
  }
}

}  // namespace oddrank::cupti
