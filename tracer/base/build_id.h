// Formats a binary's build id in the same way for the recorder and for the readers of its logs.
#pragma once

#include <cstddef>
#include <span>

namespace oddrank {

// Spells a build id as logs store it: hexadecimal, cut to fit, and terminated.
inline void spell_build_id(std::span<const unsigned char> bits, std::span<char> text) {
  constexpr const char* kDigits = "0123456789abcdef";
  std::size_t length = 0;
  for (const unsigned char byte : bits) {
    if (length + 2 >= text.size()) break;
    text[length++] = kDigits[byte >> 4];
    text[length++] = kDigits[byte & 15];
  }
  text[length] = '\0';
}

}  // namespace oddrank
