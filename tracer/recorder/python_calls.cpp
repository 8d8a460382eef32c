// What python/oddrank calls through ctypes. None of it depends on Python's version, so a rank's life cycle is recorded
// also where nothing can be compiled.
#include <span>
#include <vector>

#include <fcntl.h>
#include <unistd.h>
#include <utility>
#include "tracer/base/environment.h"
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

const void* oddrank_log_identity() { return the_recorder.log_identity(); }
void oddrank_allow_move() { the_recorder.allow_move(); }

void oddrank_note_start(const char* kind, const char* text) {
  const std::string_view name = kind;
  the_recorder.note(name == "rendezvous"    ? NoteKind::kRendezvous
                    : name == "launched_as" ? NoteKind::kLaunchedAs
                                            : NoteKind::kContested,
                    text);
}

GroupId oddrank_define_side_group(std::uint64_t key, std::uint32_t size, std::uint32_t index, const char* name) {
  return the_recorder.define_membership(
      {.key = key, .size = size, .index = index, .device = kUnknownDevice, .flags = membership_flags::kOfFramework},
      name, "");
}

// Returns the process that already holds this place, or 0. A null place gives up the last one. The locks are of the
// kind that children do not inherit.
int oddrank_claim_place(const char* place) {
  static int file = -1;
  static pid_t owner = 0;
  // A forked child may have closed the descriptor, and have used its number again.
  if (std::exchange(owner, getpid()) == getpid() && file >= 0) close(file);
  file = -1;
  const std::string folder = place != nullptr ? prepare_log_folder() : "";
  if (folder.empty()) return 0;
  file = open((folder + "/" + settings::kClaimsFile).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
  struct flock range {
    .l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = static_cast<off_t>(mix(0, place) >> 2), .l_len = 1
  };
  return fcntl(file, F_SETLK, &range) != 0 && fcntl(file, F_GETLK, &range) == 0 && range.l_type != F_UNLCK ? range.l_pid
                                                                                                           : 0;
}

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
