// Escapes the names, paths and messages that come from a job, so that they stay text wherever they are put.
#pragma once

#include <string>
#include <string_view>

namespace oddrank {

// One line of valid UTF-8 that cannot steer a terminal, and that XML accepts.
std::string printable(std::string_view text);
// One word of a shell command.
std::string shell_word(std::string_view text);

}  // namespace oddrank
