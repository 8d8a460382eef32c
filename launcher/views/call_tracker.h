// Joins one rank's calls to their ends, and keeps only the calls that are under way.
#pragma once

#include <map>

#include "report/perfetto/call_span.h"
#include "tracer/reader/dictionary.h"

namespace oddrank {

class CallTracker {
 public:
  CallTracker(Catalog& catalog, Rank rank, int world_size) : catalog_(catalog), rank_(rank), world_size_(world_size) {}

  // Takes the definitions, then the communication lane. Returns the call that the event begins, if any. Its end is
  // filled in later.
  CallSpanPtr add(Event&& event);
  // Nothing more will come.
  void finish();

  // The call that failed first, or else the one that the rank was held up by when its log ended. May be null.
  [[nodiscard]] CallSpanPtr obstacle() const;
  [[nodiscard]] const Dictionary& dictionary() const { return dictionary_; }
  [[nodiscard]] const std::vector<std::string>& library_roots() const { return library_roots_; }

 private:
  struct Open {
    CallSpanPtr span;
    CallId launch = 0;
    bool holds_thread = false;
  };

  CallSpanPtr begin(Nanoseconds time, event::Call&& recorded);
  void close(CallId id, Nanoseconds time, Ending ending);
  void close_launches_before(const Group* group, CallId launch, Nanoseconds time);

  template <class Other>
  void on(Nanoseconds /*time*/, Other&& /*body*/) {}
  void on(Nanoseconds time, event::Note&& note);
  void on(Nanoseconds time, event::Done&& done);
  void on(Nanoseconds time, event::Launch&& launch);
  void on(Nanoseconds time, event::Wait&& wait);
  void on(Nanoseconds time, event::Synchronize&& wait);
  void on(Nanoseconds time, event::Resume&& resume);
  void on(Nanoseconds time, event::Gap&& gap);

  Catalog& catalog_;
  Rank rank_;
  int world_size_;
  Dictionary dictionary_;
  std::vector<std::string> library_roots_;
  std::map<CallId, Open> open_;
  std::map<CallId, CallSpanPtr> on_device_;  // the latest c10d calls, which NCCL calls may yet name
  std::map<ThreadId, std::vector<CallId>> waits_;
  CallSpanPtr failure_;
};

}  // namespace oddrank
