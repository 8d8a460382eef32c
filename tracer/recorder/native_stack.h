// Unwinds native stacks, and locates their addresses in the loaded binaries.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

#include "tracer/log/tail_builder.h"

namespace oddrank {

inline constexpr std::size_t kMaxNativeFrames = 32;

struct NativeFrame {
  std::uintptr_t address;      // within the calling instruction
  const std::uintptr_t* slot;  // where the return address lies on the stack, if known
};

// Whether the stack still holds these frames. They are checked innermost first, since each match shows that the next
// slot is still part of this stack.
inline bool are_on_stack(std::span<const NativeFrame> frames) {
  for (const NativeFrame& frame : frames) {
    if (*frame.slot != frame.address + 1) return false;
  }
  return true;
}

// The calling thread's frames, from the first outside oddrank. Async-signal-safe in practice.
std::size_t unwind(std::span<NativeFrame> frames);

// An address as a binary and an offset, to be resolved offline.
class NativeLocation {
 public:
  // Call once outside a signal handler, and before the program changes its folder.
  static void prepare();

  explicit NativeLocation(std::uintptr_t address);
  [[nodiscard]] FrameView view() const;

 private:
  std::array<char, 1024> path_{};
  std::array<char, 129> build_id_{};
  std::uintptr_t offset_ = 0;
};

}  // namespace oddrank
