// Collects the stacks in a job's output: those of py-spy and faulthandler, and Python's tracebacks.
#pragma once

#include <map>

#include <set>
#include "launcher/snapshots/snapshot.h"
#include "launcher/text_logs/lines.h"

namespace oddrank::text {

struct Traceback {
  std::vector<Frame> stack;
  std::string error;  // "ValueError: ..."
};

class StackTexts {
 public:
  void add(const Message& message);

  // The last stacks of each process. It has no ranks if the text has no stacks.
  [[nodiscard]] Snapshot snapshot() const;
  // The first exception that ended each rank, in the order of the text.
  [[nodiscard]] const std::vector<std::pair<Rank, Traceback>>& tracebacks() const { return tracebacks_; }

 private:
  // What is being read of one rank, or of the text that has no rank's tag.
  struct Writer {
    enum class Form : std::uint8_t { kNone, kPySpy, kFaulthandler, kTraceback };
    Form form = Form::kNone;
    std::optional<std::size_t> process;
    std::optional<Rank> heading;  // the rank that a line before the stack has named
    std::set<std::string> threads;
    std::vector<Frame> traceback;
  };

  void begin_process(Writer& writer, std::optional<Rank> rank, int process);
  void begin_thread(Writer& writer, const Message& message);
  bool add_frame(Writer& writer, std::string_view text);
  void end_traceback(Writer& writer, const Message& message);

  std::map<std::optional<Rank>, Writer> writers_;
  std::vector<RankSnapshot> processes_;  // the rank is -1 where it is not known
  std::vector<std::pair<Rank, Traceback>> tracebacks_;
  std::set<Rank> failed_;
  std::size_t frames_ = 0;
};

// A frame of Python, classified by its path, which py-spy shortens.
Frame python_frame(std::string_view file, std::int64_t line, std::string_view function);

}  // namespace oddrank::text
