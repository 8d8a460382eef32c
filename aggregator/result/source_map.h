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

 private:
  void append(const RawFrame& raw, std::vector<Frame>& frames);
  [[nodiscard]] bool is_runtime(const Frame& frame) const;

  Symbolizer& symbolizer_;
  std::vector<std::string> library_roots_;
  std::map<const RawStack*, std::vector<Frame>> resolved_;
};

}  // namespace oddrank
