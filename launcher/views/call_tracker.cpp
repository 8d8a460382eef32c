#include "launcher/views/call_tracker.h"

namespace oddrank {

CallSpanPtr CallTracker::add(Event&& event) {
  if (dictionary_.absorb({catalog_, rank_, world_size_}, event)) return nullptr;
  if (auto* recorded = std::get_if<event::Call>(&event.body)) return begin(event.time, std::move(*recorded));
  std::visit([&](auto& body) { on(event.time, std::move(body)); }, event.body);
  return nullptr;
}

CallSpanPtr CallTracker::begin(Nanoseconds time, event::Call&& recorded) {
  constexpr std::size_t kMostKept = 8192;
  const CallId id = recorded.id;
  const CallId parent = recorded.parent;
  waits_.erase(recorded.thread);
  auto span = std::make_shared<CallSpan>();
  if (!dictionary_.resolve(std::move(recorded), time, *span)) return nullptr;
  // Polls have no end, and a matched receive only takes what its probe has claimed.
  if (span->op == Op::kMatchedReceive) close(parent, time, Ending::kCompleted);
  if (span->op == Op::kMatchedReceive || (span->op == Op::kProbe && span->has(call_flags::kImmediate))) return nullptr;

  if (span->library().launches_kernels && parent != 0) {
    const auto known = on_device_.find(parent);
    const auto open = open_.find(parent);
    span->parent = known != on_device_.end() ? known->second : open != open_.end() ? open->second.span : nullptr;
  } else if (span->library().is_framework && span->has(call_flags::kOnDevice)) {
    on_device_[id] = span;
    if (on_device_.size() > kMostKept) on_device_.erase(on_device_.begin());
  }
  if (span->parent && span->parent->has(call_flags::kOnDevice)) {
    // From here on, the NCCL calls tell of its progress.
    open_.erase(parent);
    span->parent->ending = Ending::kOpen;
    ++span->parent->open_children;
  }
  open_[id] = {span, 0, span->has(call_flags::kBlocking | call_flags::kProvisional)};
  if (open_.size() > kMostKept) close(open_.begin()->first, time, Ending::kUnseen);
  return span;
}

void CallTracker::close(CallId id, Nanoseconds time, Ending ending) {
  const auto entry = open_.extract(id);
  if (!entry) return;
  const CallSpanPtr& span = entry.mapped().span;
  span->ending = ending;
  span->end = ending == Ending::kUnseen ? std::max(span->time, span->end) : time;
  const bool serves_parent = span->parent && span->parent->has(call_flags::kOnDevice);
  if (serves_parent && --span->parent->open_children == 0) {
    span->parent->ending = ending;
    span->parent->end = std::max(span->parent->end, span->end);
  }
  if (ending == Ending::kFailed && !failure_) failure_ = span;
  if (ending == Ending::kCompleted && failure_ && span->time > failure_->time && !is_housekeeping(span->op))
    failure_ = nullptr;
}

// A communicator's launches run in order.
void CallTracker::close_launches_before(const Group* group, CallId launch, Nanoseconds time) {
  for (auto entry = open_.begin(); entry != open_.end();) {
    const auto& [id, open] = *entry++;
    if (open.launch >= launch) break;
    if (open.launch != 0 && open.span->group == group) close(id, time, Ending::kCompleted);
  }
}

void CallTracker::finish() {
  for (const auto& [id, span] : on_device_) {
    if (open_.contains(id) && !open_.at(id).holds_thread) close(id, 0, Ending::kUnseen);
  }
}

void CallTracker::on(Nanoseconds /*time*/, event::Note&& note) {
  if (note.kind == NoteKind::kLibraryRoot) library_roots_.push_back(std::move(note.text));
}

void CallTracker::on(Nanoseconds time, event::Done&& done) {
  const auto entry = open_.find(done.id);
  if (entry == open_.end()) return;
  entry->second.holds_thread = false;
  entry->second.span->end = time;
  switch (done.outcome) {
    case Outcome::kCompleted:
      close_launches_before(entry->second.span->group, entry->second.launch, time);
      return close(done.id, time, Ending::kCompleted);
    case Outcome::kFailed: return close(done.id, time, Ending::kFailed);
    case Outcome::kRejected:
    case Outcome::kCancelled: return close(done.id, time, Ending::kWithdrawn);
    case Outcome::kDetached: return close(done.id, time, Ending::kUnseen);
    case Outcome::kEnqueued:
    case Outcome::kStarted: return;
  }
}

void CallTracker::on(Nanoseconds time, event::Launch&& launch) {
  for (auto entry = open_.lower_bound(launch.first);
       entry != open_.end() && entry->first - launch.first < launch.calls;) {
    auto& [id, open] = *entry++;
    open.launch = launch.first;
    open.holds_thread = false;
    open.span->end = time;
    if (launch.watch == Watch::kNone || launch.watch == Watch::kCaptured) close(id, time, Ending::kUnseen);
  }
}

void CallTracker::on(Nanoseconds /*time*/, event::Wait&& wait) {
  if (wait.mode == WaitMode::kUnspecified && !open_.empty()) wait.ids = {open_.begin()->first};
  waits_[wait.thread] = std::move(wait.ids);
}

void CallTracker::on(Nanoseconds /*time*/, event::Synchronize&& wait) {
  if (wait.mode == WaitMode::kAll) waits_[wait.thread] = std::move(wait.ids);
}

void CallTracker::on(Nanoseconds time, event::Resume&& resume) {
  const auto wait = waits_.extract(resume.thread);
  for (const CallId id : wait ? wait.mapped() : std::vector<CallId>{}) {
    const auto entry = open_.find(id);
    if (entry == open_.end()) continue;
    if (resume.failed == event::Resume::kFailed && !failure_) failure_ = entry->second.span;
    if (resume.failed == 0 && entry->second.launch != 0)
      close_launches_before(entry->second.span->group, entry->second.launch + 1, time);
  }
}

void CallTracker::on(Nanoseconds time, event::Gap&& /*gap*/) {
  while (!open_.empty()) close(open_.begin()->first, time, Ending::kUnseen);
  waits_.clear();
  failure_ = nullptr;
}

CallSpanPtr CallTracker::obstacle() const {
  const auto outermost = [](const CallSpanPtr& span) { return span->parent ? span->parent : span; };
  if (failure_) return outermost(failure_);
  // A device works through its calls whatever the host does.
  for (const auto& [id, open] : open_) {
    if (open.holds_thread || open.launch != 0) return outermost(open.span);
  }
  for (const auto& [thread, ids] : waits_) {
    for (const CallId id : ids) {
      if (open_.contains(id)) return outermost(open_.at(id).span);
    }
  }
  return nullptr;
}

}  // namespace oddrank
