#include "report/escaping.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cctype>

namespace oddrank {
namespace {

struct Letter {
  char32_t code;
  std::size_t bytes;  // 0 if the text does not begin with valid UTF-8
};

Letter first_letter(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text.front());
  const auto bytes = static_cast<std::size_t>(std::countl_one(lead));
  if (bytes == 0) return {lead, 1};
  if (bytes == 1 || bytes > 4 || bytes > text.size()) return {};
  char32_t code = lead & (0x7FU >> bytes);
  for (const char next : text.substr(1, bytes - 1)) {
    if ((next & 0xC0) != 0x80) return {};
    code = code << 6 | (next & 0x3F);
  }
  constexpr std::array<char32_t, 5> kSmallest{0, 0, 0x80, 0x800, 0x10000};
  const bool is_valid = code >= kSmallest[bytes] && code <= 0x10FFFF && (code < 0xD800 || code > 0xDFFF);
  return is_valid ? Letter{code, bytes} : Letter{};
}

// Controls, line separators, overrides of the writing direction, and non-characters.
bool is_unsafe(char32_t code) {
  return code < 0x20 || (code >= 0x7F && code <= 0x9F) || (code >= 0x2028 && code <= 0x202E) ||
         (code >= 0x2066 && code <= 0x2069) || code == 0xFFFE || code == 0xFFFF;
}

std::string escaped(std::string_view text, std::string_view also_escaped) {
  std::string result;
  while (!text.empty()) {
    const Letter letter = first_letter(text);
    const std::string_view bytes = text.substr(0, std::max<std::size_t>(letter.bytes, 1));
    if (letter.bytes != 0 && !is_unsafe(letter.code)) {
      if (also_escaped.find(bytes.front()) != std::string_view::npos) result += '\\';
      result += bytes;
    } else if (bytes == "\n" || bytes == "\t") {
      result += bytes == "\n" ? "\\n" : "\\t";
    } else {
      for (const char byte : bytes) result += fmt::format("\\x{:02x}", static_cast<unsigned char>(byte));
    }
    text.remove_prefix(bytes.size());
  }
  return result;
}

}  // namespace

std::string printable(std::string_view text) { return escaped(text, ""); }

std::string shell_word(std::string_view text) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view("_-+=./:,@%").find(static_cast<char>(letter)) != std::string_view::npos;
  };
  if (!text.empty() && std::ranges::all_of(text, is_plain)) return std::string(text);
  if (printable(text) != text) return "$'" + escaped(text, "\\'") + "'";
  std::string word = "'";
  for (const char letter : text) word += letter == '\'' ? std::string("'\\''") : std::string(1, letter);
  return word + "'";
}

}  // namespace oddrank
