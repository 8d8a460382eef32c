// How the launcher configures the processes that it starts.
#pragma once

#include <cstdint>
#include <string_view>

namespace oddrank::settings {

inline constexpr const char* kLogFolder = "ODDRANK_LOG_DIR";
inline constexpr const char* kLogLimitBytes = "ODDRANK_LOG_LIMIT";
inline constexpr std::uint64_t kDefaultLogLimitBytes = 64U << 20;
// Files of this suffix in the log folder each hold one reason why something was not recorded.
inline constexpr std::string_view kExplanationSuffix = ".why";

}  // namespace oddrank::settings
