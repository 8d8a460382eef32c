#include "tracer/recorder/life_log.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <mutex>
#include <span>

#include "tracer/base/system_calls.h"
#include "tracer/recorder/background_thread.h"
#include "tracer/recorder/native_stack.h"

namespace oddrank {
namespace {

// How a rank ended, and where the thread was that ended it.
bool is_last_word(const format::Life& record) {
  return record.stage <= LifeStage::kExit || record.stage == LifeStage::kBadArgument ||
         record.stage == LifeStage::kLeftWorld ||
         (record.stage == LifeStage::kStack && record.thread == own_thread_id());
}

}  // namespace

void LifeLog::append(const format::Life& record, TailBuilder& tail) {
  log_.append(kLane, record, tail.finish());
  if (is_last_word(record)) log_.pin(kLane);
}

void LifeLog::write(format::Life record, std::string_view text, std::span<const FrameView> frames) {
  if (!log_.lock(kLane).lock_or_give_up()) return;
  const std::lock_guard guard(log_.lock(kLane), std::adopt_lock);
  TailBuilder tail(storage_);
  tail.add_text(text);
  while (record.frames < frames.size() && tail.add_frame(frames[record.frames])) ++record.frames;
  append(record, tail);
}

void LifeLog::write_with_native_stack(format::Life record, std::string_view text) {
  std::array<NativeFrame, kMaxNativeFrames> frames{};
  const std::size_t count = unwind(frames);
  if (!log_.lock(kLane).lock_or_give_up()) return;
  const std::lock_guard guard(log_.lock(kLane), std::adopt_lock);
  TailBuilder tail(storage_);
  tail.add_text(text);
  while (record.frames < count && tail.add_frame(NativeLocation(frames[record.frames].address).view())) {
    ++record.frames;
  }
  if (record.stage == LifeStage::kStack) record.code = ++samples_;
  append(record, tail);
}

void LifeLog::write_interpreter_stacks(StackSource& source) {
  if (!log_.lock(kLane).lock_or_give_up()) return;
  const std::lock_guard guard(log_.lock(kLane), std::adopt_lock);
  ++samples_;
  // The main thread comes last, so the limit is only there in case the list has been corrupted.
  constexpr std::size_t kMaxThreads = 8192;
  for (std::size_t index = 0; index < kMaxThreads; ++index) {
    format::Life record{.code = samples_, .stage = LifeStage::kStack};
    TailBuilder tail(storage_);
    tail.add_text("");
    if (!source.add_stack(index, record.thread, record.frames, tail)) break;
    append(record, tail);
    if (!source.holds_lock(index)) continue;
    TailBuilder no_text(storage_);
    no_text.add_text("");
    log_.append(kLane, format::Life{record.thread, samples_, 0, LifeStage::kHoldsGil}, no_text.finish());
  }
}

void LifeLog::answer_stack_requests(StackSource& source) {
  if (source_.exchange(&source) != nullptr) return;
  start_background_thread(
      "oddrank-stacks", [](void* self) -> void* { static_cast<LifeLog*>(self)->serve(); }, this);
}

void LifeLog::serve() {
  format::FileHeader& header = log_.header();
  for (std::uint32_t answered = 0;;) {
    syscall(SYS_futex, &header.stack_requests, FUTEX_WAIT, answered, nullptr, nullptr, 0);
    const std::uint32_t requested = __atomic_load_n(&header.stack_requests, __ATOMIC_ACQUIRE);
    if (requested == answered) continue;
    write_interpreter_stacks(*source_.load());
    answered = requested;
    LogWriter::publish(header.stack_answers, answered);
  }
}

}  // namespace oddrank
