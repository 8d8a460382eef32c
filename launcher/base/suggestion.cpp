#include "launcher/base/suggestion.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <numeric>
#include <utility>

namespace oddrank {
namespace {

std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const unsigned char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t column = 1; column < row.size(); ++column) {
      const std::size_t replaced = diagonal + (std::tolower(letter) == to[column - 1] ? 0 : 1);
      diagonal = std::exchange(row[column], std::min({replaced, row[column] + 1, row[column - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

std::string describe_unknown(std::string_view noun, std::string_view word, const std::vector<std::string>& known) {
  constexpr std::size_t kShortestPart = 4;
  const auto distance = [&](std::string_view name) { return edit_distance(word, name); };
  const auto overlaps = [&](std::string_view name) {
    return word.size() >= kShortestPart && (name.find(word) != std::string_view::npos || word.starts_with(name));
  };
  auto nearest = std::ranges::min_element(known, {}, distance);
  if (nearest != known.end() && distance(*nearest) > std::max<std::size_t>(2, word.size() / 3))
    nearest = std::ranges::find_if(known, overlaps);
  return nearest != known.end() ? fmt::format("unknown {} '{}'. Did you mean '{}'?", noun, word, *nearest)
                                : fmt::format("unknown {} '{}'. Choose from: {}", noun, word, fmt::join(known, ", "));
}

}  // namespace oddrank
