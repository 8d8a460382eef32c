// Where the ranks' versions of NCCL and of the driver, and their NCCL_ variables, differ.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "aggregator/explain/explanations.h"
#include "tracer/reader/notation.h"

namespace oddrank {
namespace {

constexpr std::size_t kMostSettings = 8;
constexpr std::size_t kMostValues = 3;

using RanksByValue = std::map<std::string_view, Ranks>;

// The rarest value comes first.
std::string describe(std::string_view name, const RanksByValue& holders) {
  std::vector<std::pair<std::string_view, Ranks>> sides(holders.begin(), holders.end());
  std::ranges::stable_sort(sides, {}, [](const auto& side) { return side.second.size(); });
  std::vector<std::string> parts;
  for (const auto& [value, ranks] : sides) {
    if (parts.size() < kMostValues - 1 || value == sides.back().first)
      parts.push_back(fmt::format("{} on {}", value.empty() ? "not set" : value, name_ranks(ranks)));
  }
  const std::size_t others = sides.size() - parts.size();
  return fmt::format("  {}: {}{}", name, fmt::join(parts, "; "),
                     others != 0 ? fmt::format("; and {} more value{}", others, others == 1 ? "" : "s") : "");
}

}  // namespace

std::vector<std::string> compare_settings(const Evidence& evidence) {
  const Ranks users = evidence.ranks_where([&](Rank rank) { return !evidence.job.rank(rank).settings.empty(); });
  if (users.size() < 2) return {};
  std::map<std::string_view, std::map<Rank, std::string_view>> settings;
  for (const Rank rank : users) {
    for (const std::string* text : evidence.job.rank(rank).settings) {
      const std::string_view setting = *text;
      const std::size_t split = setting.find('=');
      settings[setting.substr(0, split)][rank] = setting.substr(split + 1);
    }
  }
  std::vector<std::string> lines;
  for (auto& [name, by_rank] : settings) {
    RanksByValue holders;
    for (const Rank rank : users) holders[by_rank[rank]].push_back(rank);
    if (holders.size() > 1) lines.push_back(describe(name, holders));
  }
  if (lines.empty())
    return {"The ranks agree in their NCCL, their driver, and the NCCL_* settings that were recorded."};
  if (const std::size_t more = lines.size() - std::min(lines.size(), kMostSettings); more != 0) {
    lines.resize(kMostSettings);
    lines.push_back(fmt::format("  and {} more, which `oddrank show` lists", more));
  }
  lines.insert(lines.begin(), "The ranks' settings differ:");
  return lines;
}

}  // namespace oddrank
