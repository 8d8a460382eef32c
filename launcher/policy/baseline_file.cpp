#include "launcher/policy/baseline_file.h"

#include <fmt/format.h>

#include <charconv>
#include <sstream>

#include <algorithm>
#include "launcher/base/console.h"
#include "launcher/policy/toml_file.h"

namespace oddrank::baseline {
namespace {

constexpr std::string_view kVersionKey = "oddrank-baseline";
constexpr std::int64_t kFileVersion = 1;
constexpr std::int64_t kMostRanks = 1 << 20;
constexpr std::int64_t kLongestList = 1 << 22;

// Names are printable by now, so there is nothing else to escape.
std::string toml_string(std::string_view text) {
  std::string result = "\"";
  for (const char letter : text)
    result += letter == '"' || letter == '\\' ? std::string{'\\', letter} : std::string{letter};
  return result + '"';
}

// "0-3,7". Unlike fold_ranks, it leaves nothing out.
std::string fold_numbers(const std::vector<std::int64_t>& numbers) {
  std::string text;
  for (std::size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
    while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1) ++last;
    text += fmt::format("{}{}", first != 0 ? "," : "", numbers[first]);
    if (last != first) text += fmt::format("-{}", numbers[last]);
  }
  return text;
}

std::string entry_line(const Subject& subject, const std::vector<Step>& steps, const Volume& volume,
                       const Ranks& ranks) {
  std::string line = "  { ";
  if (!subject.module.empty()) line += fmt::format("module = {}, ", toml_string(subject.module));
  if (subject.phase != Phase::kForward) line += fmt::format("phase = \"{}\", ", name_in(kPhaseNames, subject.phase));
  line += fmt::format("call = {}, group = {}, ranks = \"{}\", ", toml_string(subject.operation),
                      toml_string(subject.group), fold_numbers({ranks.begin(), ranks.end()}));
  if (steps.front() != kBeforeSteps) line += fmt::format("steps = \"{}\", ", fold_numbers(steps));
  line += fmt::format("calls = {}, bytes = {}", volume.calls, volume.bytes);
  if (volume.largest != volume.bytes) line += fmt::format(", largest = {}", volume.largest);
  return line + " },\n";
}

std::string text_at(const toml::table& table, std::string_view key, std::optional<std::string> fallback = {}) {
  if (const auto* text = table.get_as<std::string>(key)) return text->get();
  if (fallback && !table.contains(key)) return *fallback;
  refuse(table.contains(key) ? *table.get(key) : table, fmt::format("'{}' is needed, as text in quotes", key));
}

std::int64_t number_at(const toml::table& table, std::string_view key, std::optional<std::int64_t> fallback = {}) {
  if (const auto* number = table.get_as<std::int64_t>(key); number != nullptr && number->get() >= 0)
    return number->get();
  if (fallback && !table.contains(key)) return *fallback;
  refuse(table.contains(key) ? *table.get(key) : table, fmt::format("'{}' is needed, as a whole number from 0", key));
}

std::vector<std::int64_t> list_at(const toml::table& table, std::string_view key, std::int64_t highest) {
  std::string text = text_at(table, key);
  std::erase(text, ' ');
  std::istringstream parts(text + ",");
  std::vector<std::int64_t> numbers;
  for (std::string part; std::getline(parts, part, ',');) {
    const char* end = part.data() + part.size();
    std::int64_t first = -1;
    auto parsed = std::from_chars(part.data(), end, first);
    std::int64_t last = first;
    if (parsed.ptr != end && *parsed.ptr == '-') parsed = std::from_chars(parsed.ptr + 1, end, last);
    if (parsed.ec != std::errc() || parsed.ptr != end || first < 0 || last < first || last > highest ||
        last - first >= kLongestList - std::ssize(numbers)) {
      refuse(table, fmt::format("'{}' must be a list such as \"0,4-7\", of numbers up to {}", key, highest));
    }
    for (std::int64_t offset = 0; offset <= last - first; ++offset) numbers.push_back(first + offset);
  }
  std::ranges::sort(numbers);
  return numbers;
}

struct Entry {
  const toml::table* table;
  Subject subject;
  std::vector<Step> steps;
  Volume volume;
};

Entry read_entry(const toml::table& table, Step last_step) {
  require_known_keys(table, {"module", "phase", "call", "group", "ranks", "steps", "calls", "bytes", "largest"});
  const auto* phase = std::ranges::find(kPhaseNames, text_at(table, "phase", "forward"));
  if (phase == kPhaseNames.end()) refuse(table, "'phase' must be forward, backward or optimizer");
  if (table.contains("steps") && last_step == kBeforeSteps)
    refuse(table, "there are steps, but 'last-step' is missing");
  const std::int64_t bytes = number_at(table, "bytes");
  return {&table,
          {text_at(table, "module", ""), static_cast<Phase>(phase - kPhaseNames.begin()), text_at(table, "call"),
           text_at(table, "group")},
          table.contains("steps") ? list_at(table, "steps", last_step) : std::vector{kBeforeSteps},
          {static_cast<std::uint64_t>(number_at(table, "calls")), static_cast<std::uint64_t>(bytes),
           static_cast<std::uint64_t>(number_at(table, "largest", bytes))}};
}

void add_cohort(Profile& profile, const std::vector<const Entry*>& entries, const Ranks& ranks,
                const std::string& file) {
  Traffic traffic;
  std::map<Subject, std::vector<Origin>> origins;
  for (const Entry* entry : entries) {
    for (const Step step : entry->steps) {
      if (!traffic[entry->subject].emplace(step, entry->volume).second)
        refuse(*entry->table, fmt::format("this call is listed twice for one step of rank {}", ranks.front()));
    }
    const Frame frame{.file = file, .line = static_cast<int>(entry->table->source().begin.line), .is_user_code = true};
    origins[entry->subject].push_back({{.activity = entry->subject.operation + " in the baseline",
                                        .stack = {frame},
                                        .focus = 0,
                                        .module = entry->subject.module,
                                        .phase = entry->subject.phase},
                                       entry->steps.front(),
                                       entry->steps.back()});
  }
  Cohort& cohort = profile.cohorts[std::move(traffic)];
  cohort.ranks.insert(cohort.ranks.end(), ranks.begin(), ranks.end());
  cohort.origins = std::move(origins);
}

}  // namespace

std::string to_text(const Profile& profile) {
  std::map<std::tuple<Subject, std::vector<Step>, Volume>, Ranks> entries;
  for (const auto& [traffic, cohort] : profile.cohorts) {
    for (const auto& [subject, series] : traffic) {
      std::map<std::pair<bool, Volume>, std::vector<Step>> alike;
      for (const auto& [step, volume] : series) alike[{step == kBeforeSteps, volume}].push_back(step);
      for (const auto& [key, steps] : alike)
        std::ranges::copy(cohort.ranks, std::back_inserter(entries[{subject, steps, key.second}]));
    }
  }
  std::string text = fmt::format(
      "# The collectives of each listed rank, in each listed step. Written by oddrank's --save-baseline.\n"
      "{} = {}\nranks = {}\nlevel = \"{}\"\n",
      kVersionKey, kFileVersion, profile.ranks, profile.level);
  if (profile.last_step != kBeforeSteps) text += fmt::format("last-step = {}\n", profile.last_step);
  text += "collectives = [\n";
  for (auto& [key, ranks] : entries) {
    std::ranges::sort(ranks);
    text += entry_line(std::get<Subject>(key), std::get<std::vector<Step>>(key), std::get<Volume>(key), ranks);
  }
  return text + "]\n";
}

Profile read(const std::filesystem::path& file) {
  const toml::table document = read_toml(file, "the baseline");
  if (!document.contains(kVersionKey))
    throw UsageError(fmt::format("{} is not a baseline: it has no '{}'", file.string(), kVersionKey));
  if (const std::int64_t version = number_at(document, kVersionKey); version > kFileVersion) {
    throw UsageError(fmt::format("{} is in format {}, and this oddrank reads up to format {}. Upgrade oddrank",
                                 file.string(), version, kFileVersion));
  }
  require_known_keys(document, {std::string(kVersionKey), "ranks", "level", "last-step", "collectives"});
  const std::int64_t size = number_at(document, "ranks");
  if (size < 1 || size > kMostRanks)
    refuse(*document.get("ranks"), fmt::format("'ranks' must be from 1 to {}", kMostRanks));
  Profile profile{static_cast<int>(size), text_at(document, "level"), number_at(document, "last-step", kBeforeSteps)};
  if (profile.level != "comm" && profile.level != "ops") refuse(*document.get("level"), "'level' must be comm or ops");
  const toml::array* listed = document.get_as<toml::array>("collectives");
  if (listed == nullptr) refuse(document, "'collectives' is needed, as a list");

  std::vector<Entry> entries;
  entries.reserve(listed->size());
  std::vector<std::vector<const Entry*>> entries_of_rank(static_cast<std::size_t>(size));
  for (const toml::node& node : *listed) {
    if (!node.is_table()) refuse(node, "each of 'collectives' is a table in braces");
    const Entry& entry = entries.emplace_back(read_entry(*node.as_table(), profile.last_step));
    for (const std::int64_t rank : list_at(*entry.table, "ranks", size - 1))
      entries_of_rank[static_cast<std::size_t>(rank)].push_back(&entry);
  }
  std::map<std::vector<const Entry*>, Ranks> alike;
  for (Rank rank = 0; rank < size; ++rank) alike[entries_of_rank[static_cast<std::size_t>(rank)]].push_back(rank);
  for (const auto& [shared, ranks] : alike) add_cohort(profile, shared, ranks, std::filesystem::absolute(file));
  return profile;
}

}  // namespace oddrank::baseline
