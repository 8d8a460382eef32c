// What python/oddrank calls through ctypes. None of it depends on Python's version, so a rank's life cycle is recorded
// also where nothing can be compiled.
#include <span>
#include <vector>

#include "tracer/recorder/log_folder.h"
#include "tracer/recorder/process_recorder.h"

namespace oddrank {

struct TracebackEntry {
  const char* file;
  const char* function;
  int line;
};

#pragma GCC visibility push(default)
extern "C" {

bool oddrank_join(int rank, int world_size, const char* job, bool has_joined, bool is_restartable, bool is_alone) {
  const std::uint32_t flags = identity_flags::kThreaded | (has_joined ? identity_flags::kJoined : 0) |
                              (is_restartable ? identity_flags::kRestartable : 0) |
                              (is_alone ? identity_flags::kAlone : 0);
  if (!the_recorder.join({rank, world_size, job, flags})) return false;
  the_recorder.watch_signals();
  return true;
}

bool oddrank_is_recording() { return the_recorder.is_recording(); }

void oddrank_explain_gap(const char* text) { leave_explanation(text); }

void oddrank_remark(const char* text) { the_recorder.note_when_joined(text); }

void oddrank_note_hidden_calls(const char* text) { the_recorder.note(NoteKind::kHiddenCalls, text); }

void oddrank_library_root(const char* folder) { the_recorder.note(NoteKind::kLibraryRoot, folder); }

void oddrank_life(const char* stage, int code, const char* text, const TracebackEntry* entries, int count) {
  std::vector<FrameView> frames;
  for (const TracebackEntry& entry : std::span(entries, static_cast<std::size_t>(count))) {
    frames.push_back({FrameKind::kPython, entry.file, entry.function, static_cast<std::uint64_t>(entry.line)});
  }
  the_recorder.life(named<LifeStage>(kLifeStageNames, stage), code, text, frames);
}

void oddrank_raised_in(const char* module) {
  the_recorder.life(LifeStage::kRaisedIn, static_cast<int>(the_recorder.step().load()), module, {});
}

void oddrank_awaits(const char* what, const char* subject) {
  the_recorder.life(LifeStage::kAwaits, static_cast<int>(named<Awaited>(kAwaitedNames, what)), subject, {});
}

}  // extern "C"
#pragma GCC visibility pop

}  // namespace oddrank
