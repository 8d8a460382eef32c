// Resolves stacks, and tells the user's code from the libraries'.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "aggregator/result/finding.h"

namespace oddrank {

class SourceMap {
 public:
  SourceMap(Symbolizer& symbolizer, std::vector<std::string> library_roots)
      : symbolizer_(symbolizer), library_roots_(std::move(library_roots)) {}

  // Innermost first, without oddrank's own frames.
  const std::vector<Frame>& frames(const RawStack& stack);
  // The traceback of the exception that was being handled, if any. Its frames' functions name its type.
  std::vector<Frame> raised_frames(const RawStack& stack);

  // The index of the user's innermost frame; failing that, of a frame in an installed package other than the runtime.
  [[nodiscard]] std::optional<std::size_t> focus_of(const std::vector<Frame>& frames) const;

  // The native frames in which a Python thread is, up to the interpreter's. None counts as the user's code.
  std::vector<Frame> frames_beneath_python(const RawStack& native);

 private:
  void append(const RawFrame& raw, std::vector<Frame>& frames);
  [[nodiscard]] bool is_runtime(const Frame& frame) const;

  Symbolizer& symbolizer_;
  std::vector<std::string> library_roots_;
  std::map<const RawStack*, std::vector<Frame>> resolved_;
};

// "train.py:41", or "solver+0x1234" without line information.
std::string short_place(const Frame& frame);
// The user's frames, outermost first. Equal ones are at the same place in the program.
std::vector<const Frame*> user_frames(const std::vector<Frame>& stack);
bool is_same_place(const Frame& one, const Frame& other);
// A text that two stacks share if they have the same user's frames.
std::string user_path_of(const std::vector<Frame>& stack);
// Whether a thread with these native frames waits for Python's global lock.
bool waits_for_gil(const std::vector<Frame>& native);

}  // namespace oddrank
