// Defines how the command talks to its user: exit statuses, usage errors, messages and colour.
#pragma once

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <string_view>

#include "report/escaping.h"

namespace oddrank {

namespace exit_status {
inline constexpr int kSuccess = 0;
inline constexpr int kUsage = 2;
inline constexpr int kFault = 3;
inline constexpr int kInconclusive = 4;
}  // namespace exit_status

// Wrong usage or unreadable input. The message names the cause.
struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

inline bool write_to(std::FILE* stream, std::string_view text) {
  return std::fwrite(text.data(), 1, text.size(), stream) == text.size() && std::fflush(stream) == 0;
}

inline void say(std::string_view message) { write_to(stderr, "oddrank: " + printable(message) + "\n"); }

inline bool wants_colour(std::FILE* stream) {
  const char* refusal = std::getenv("NO_COLOR");
  const char* terminal = std::getenv("TERM");
  return isatty(fileno(stream)) != 0 && (refusal == nullptr || *refusal == '\0') &&
         (terminal == nullptr || std::string_view(terminal) != "dumb");
}

}  // namespace oddrank
