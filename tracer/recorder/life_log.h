// Writes the life-cycle lane of a rank's log.
#pragma once

#include <atomic>
#include <span>
#include <vector>

#include "tracer/log/writer.h"
#include "tracer/recorder/recorder.h"

namespace oddrank {

// Records how a rank ends, and where it is when asked. All but answer_stack_requests is async-signal-safe.
class LifeLog {
 public:
  explicit LifeLog(LogWriter& log) : log_(log), storage_(TailBuilder::kMaxBytes) {}

  void write(format::Life record, std::string_view text = "", std::span<const FrameView> frames = {});
  void write_with_native_stack(format::Life record, std::string_view text = "");
  void write_interpreter_stacks(StackSource& source);
  // Starts a thread that sleeps until the supervisor asks. It needs no lock that the program can hold.
  void answer_stack_requests(StackSource& source);

 private:
  static constexpr format::Lane kLane = format::Lane::kLife;

  void append(const format::Life& record, TailBuilder& tail);
  [[noreturn]] void serve();

  LogWriter& log_;
  std::vector<std::byte> storage_;
  std::atomic<StackSource*> source_{nullptr};
  std::int32_t samples_ = 0;
};

}  // namespace oddrank
