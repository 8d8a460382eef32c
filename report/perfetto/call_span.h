// Defines a call together with its end, as the timelines and the HTML views draw it.
#pragma once

#include <memory>

#include "tracer/reader/call.h"

namespace oddrank {

enum class Ending : std::uint8_t {
  kOpen,
  kCompleted,
  kFailed,
  kUnseen,     // it may well have completed, but nobody was watching
  kWithdrawn,  // refused or cancelled
};
inline constexpr std::array<std::string_view, 5> kEndingNames{"did not finish", "completed", "failed",
                                                              "end not observed", "withdrawn"};

// A call, and what became of it.
struct CallSpan : Call {
  Nanoseconds end = 0;
  Ending ending = Ending::kOpen;
  std::shared_ptr<CallSpan> parent;  // the c10d call that an NCCL call serves
  int open_children = 0;
};

using CallSpanPtr = std::shared_ptr<CallSpan>;

}  // namespace oddrank
