// How ranks, steps and modules are chosen, when recording and when reading.
#pragma once

#include <fnmatch.h>

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace oddrank {

// A set of ranks or steps, written as "3", "0,4-7" or "100-". An empty text selects every number.
class NumberSet {
 public:
  static std::optional<NumberSet> parse(std::string_view text) {
    NumberSet set;
    for (const char *next = text.data(), *end = next + text.size(); next != end;) {
      std::uint32_t first = 0;
      std::uint32_t last = ~std::uint32_t{0};
      auto parsed = std::from_chars(next, end, first);
      if (parsed.ec != std::errc()) return std::nullopt;
      const bool is_range = parsed.ptr != end && *parsed.ptr == '-';
      next = is_range ? std::from_chars(parsed.ptr + 1, end, last).ptr : parsed.ptr;
      if (last < first || (next != end && (*next++ != ',' || next == end))) return std::nullopt;
      set.ranges_.emplace_back(first, is_range ? last : first);
    }
    return set;
  }

  [[nodiscard]] bool is_everything() const { return ranges_.empty(); }
  [[nodiscard]] bool contains(std::uint32_t number) const {
    return ranges_.empty() ||
           std::ranges::any_of(ranges_, [&](auto range) { return range.first <= number && number <= range.second; });
  }

 private:
  std::vector<std::pair<std::uint32_t, std::uint32_t>> ranges_;
};

// The module's path as named_modules() gives it: "layers.1" for "Net.layers.1", and empty for the root.
inline std::string_view module_path(std::string_view full_name) {
  const std::size_t dot = full_name.find('.');
  return dot != std::string_view::npos ? full_name.substr(dot + 1) : "";
}

// The name to show, such as "Net.layers.1". A region has no root, so its leading dot is dropped.
inline std::string_view shown_name(std::string_view full_name) {
  return full_name.substr(full_name.starts_with('.') ? 1 : 0);
}

// Whether a shell pattern matches the module or one that contains it, by its path or by its full name.
inline bool is_module_selected(const std::vector<std::string>& patterns, std::string_view full_name) {
  for (std::string name(full_name); !name.empty();
       name.resize(name.rfind('.') != std::string::npos ? name.rfind('.') : 0)) {
    const std::string path(module_path(name));
    const auto matches = [&](const std::string& pattern) {
      return fnmatch(pattern.c_str(), name.c_str(), 0) == 0 ||
             (!path.empty() && fnmatch(pattern.c_str(), path.c_str(), 0) == 0);
    };
    if (std::ranges::any_of(patterns, matches)) return true;
  }
  return patterns.empty();
}

}  // namespace oddrank
