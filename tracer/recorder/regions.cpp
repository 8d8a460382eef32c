// What include/oddrank.h calls.
#include <cerrno>
#include <string>

#include "tracer/recorder/process_recorder.h"

namespace oddrank {
namespace {

enum Mark : int { kBegin, kEnd, kStep };

// Beyond this, regions are only counted, so that a missing end cannot make names grow without bound.
constexpr std::size_t kMaxRegionDepth = 64;

void begin_region(ThreadState& thread, const char* name) {
  format::Position& position = thread.position;
  thread.outer_regions.push_back(position.module);
  if (thread.outer_regions.size() > kMaxRegionDepth) return;
  // A module's name begins with its root's class, which findings leave out. Regions have no root.
  const std::string outer(position.module != 0 ? the_recorder.name(position.module) : "");
  position.module = the_recorder.define_name(outer + "." + (name != nullptr ? name : ""));
  format::Enter scope{the_recorder.position_of(thread), thread.id, the_recorder.caller_site(), ScopeKind::kRegion};
  scope.position.operation = position.module;
  the_recorder.enter(scope, {});
  ++position.depth;
}

void end_region(ThreadState& thread) {
  if (thread.outer_regions.empty()) return the_recorder.note(NoteKind::kRemark, "an oddrank_end had no oddrank_begin");
  thread.position.module = thread.outer_regions.back();
  if (thread.outer_regions.size() <= kMaxRegionDepth)
    the_recorder.leave({.thread = thread.id, .depth = --thread.position.depth}, {});
  thread.outer_regions.pop_back();
}

}  // namespace

extern "C" [[gnu::visibility("default")]] void oddrank_mark(int what, const char* name, unsigned step) {
  const int saved_errno = errno;
  if (what == kBegin) begin_region(this_thread(), name);
  if (what == kEnd) end_region(this_thread());
  if (what == kStep) the_recorder.step() = step;
  errno = saved_errno;
}

}  // namespace oddrank
