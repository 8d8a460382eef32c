// Builds HTML in which all text from the job is escaped.
#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>
#include <type_traits>

#include "report/escaping.h"

namespace oddrank::html {

// Markup comes only from string literals, and every argument is escaped, so nothing from the job can become a tag.
class Markup {
 public:
  template <class... Arguments>
  void add(const char* pattern, const Arguments&... arguments) {
    fmt::format_to(std::back_inserter(text_), fmt::runtime(pattern), escape(arguments)...);
  }

  void add_asset(std::string_view asset) { text_ += asset; }
  [[nodiscard]] std::string take() { return std::move(text_); }

 private:
  template <class Number>
  static Number escape(Number number) requires std::is_arithmetic_v<Number> {
    return number;
  }

  static std::string escape(std::string_view text) {
    std::string escaped;
    for (const char letter : printable(text)) {
      const bool is_special = std::string_view("<>&\"'").find(letter) != std::string_view::npos;
      is_special ? escaped += fmt::format("&#{};", int{letter}) : escaped += letter;
    }
    return escaped;
  }

  std::string text_;
};

}  // namespace oddrank::html
