// The recorder's entry points for python/oddrank, which loads this library with ctypes. It is compiled on
// first use, for the user's interpreter. The rules in tracer/recorder/recorder.h apply.
#include "tracer/python/python_stacks.h"

#include <algorithm>
#include <span>
#include <vector>

#include "tracer/recorder/recorder.h"

namespace {

using namespace oddrank;

Recorder* recorder = nullptr;
python::PythonStacks stacks;

struct TracebackEntry {
  const char* file;
  const char* function;
  int line;
};

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

void oddrank_attach(Recorder* process_recorder, unsigned long main_thread) {
  recorder = process_recorder;
  stacks.adopt_main_thread(*recorder, main_thread);
  recorder->set_stack_source(stacks);
}

bool oddrank_join(int rank, int world_size, const char* job, bool has_joined, bool is_restartable, bool is_alone) {
  const std::uint32_t flags = identity_flags::kThreaded | (has_joined ? identity_flags::kJoined : 0) |
                              (is_restartable ? identity_flags::kRestartable : 0) |
                              (is_alone ? identity_flags::kAlone : 0);
  return recorder->join({rank, world_size, job, flags});
}

void oddrank_follow_backward_passes(int (*current_pass)()) { stacks.follow_backward_passes(current_pass); }

void oddrank_watch_signals() { recorder->watch_signals(); }

bool oddrank_is_recording() { return recorder->is_recording(); }

void oddrank_note(const char* text, bool hides_calls) {
  recorder->note(hides_calls ? NoteKind::kHiddenCalls : NoteKind::kRemark, text);
}

void oddrank_library_root(const char* folder) { recorder->note(NoteKind::kLibraryRoot, folder); }

void oddrank_life(const char* stage, int code, const char* text, const TracebackEntry* entries, int count) {
  std::vector<FrameView> frames;
  for (const TracebackEntry& entry : std::span(entries, static_cast<std::size_t>(count))) {
    frames.push_back({FrameKind::kPython, entry.file, entry.function, static_cast<std::uint64_t>(entry.line)});
  }
  recorder->life(named<LifeStage>(kLifeStageNames, stage), code, text, frames);
}

}  // extern "C"
#pragma GCC visibility pop
