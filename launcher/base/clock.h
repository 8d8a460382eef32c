// The clock by which the launcher decides, which tests replace with one that they move themselves.
#pragma once

#include <functional>

#include "tracer/log/clock.h"

namespace oddrank {

using Clock = std::function<Nanoseconds()>;

inline Nanoseconds system_clock() { return read_clock(); }
inline Nanoseconds from_seconds(double seconds) { return static_cast<Nanoseconds>(seconds * kSecond); }

}  // namespace oddrank
