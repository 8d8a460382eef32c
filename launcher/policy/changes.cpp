#include "launcher/policy/changes.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <set>
#include <span>
#include <utility>

#include "tracer/reader/notation.h"

namespace oddrank::baseline {
namespace {

constexpr std::size_t kMostPlaces = 4;
constexpr std::size_t kMostNamed = 6;

enum class Change : std::uint8_t { kAdded, kEnlarged, kDropped, kShrunk };
constexpr std::array<std::string_view, 4> kVerbs{"added", "enlarged", "dropped", "shrank"};

struct Difference {
  std::set<Rank> ranks;
  std::set<Step> steps;
  // The first change that was seen stands for all.
  Step step = 0;
  Volume before;
  Volume after;
  std::vector<Location> locations;
};

Volume volume_in(const Series& series, Step step) { return series.contains(step) ? series.at(step) : Volume{}; }

const Series& series_of(const Traffic& traffic, const Subject& subject) {
  static const Series none;
  return traffic.contains(subject) ? traffic.at(subject) : none;
}

// What came before the first step is set-up, and no measure for a step.
Volume most_in_a_step(const Series& series) {
  Volume most;
  for (const auto& [step, volume] : series) {
    if (step == kBeforeSteps) continue;
    most = {std::max(most.calls, volume.calls), std::max(most.bytes, volume.bytes),
            std::max(most.largest, volume.largest)};
  }
  return most;
}

class Comparer {
 public:
  using Member = std::pair<const Traffic, Cohort>;

  // A run's last step also holds whatever follows its loop, so it is comparable only between runs of one length.
  Comparer(const Profile& saved, const Profile& run, double tolerance)
      : saved_end_(saved.last_step),
        last_exact_(saved.last_step == run.last_step ? run.last_step : std::min(saved.last_step, run.last_step) - 1),
        tolerance_(tolerance) {}

  [[nodiscard]] Step last_exact_step() const { return last_exact_; }

  void compare(const Member& saved, const Member& run, const Ranks& ranks) {
    std::set<Subject> subjects;
    for (const Member* side : {&saved, &run}) {
      for (const auto& [subject, series] : side->first) subjects.insert(subject);
    }
    for (const Subject& subject : subjects) {
      const Series& before = series_of(saved.first, subject);
      const Series& after = series_of(run.first, subject);
      std::set<Step> steps;
      for (const Series* side : {&before, &after}) {
        for (const auto& [step, volume] : *side) steps.insert(step);
      }
      const Volume most = most_in_a_step(before);
      const bool has_lost_ending = after.empty() && before.begin()->first == saved_end_;
      std::set<Change> seen;
      for (const Step step : steps) {
        const bool is_exact = step <= last_exact_ || has_lost_ending;
        const Volume expected = is_exact ? volume_in(before, step) : most;
        const std::optional<Change> change = classify(expected, volume_in(after, step));
        if (!change || (!is_exact && *change >= Change::kDropped)) continue;
        Difference& difference = differences[{*change, subject}];
        if (difference.steps.empty()) {
          const Cohort& witness = after.contains(step) ? run.second : saved.second;
          difference = {
              {}, {}, step, expected, volume_in(after, step), places_in(witness.origins.at(subject), step, ranks)};
        }
        difference.steps.insert(step);
        if (seen.insert(*change).second) difference.ranks.insert(ranks.begin(), ranks.end());
      }
    }
  }

  std::map<std::pair<Change, Subject>, Difference> differences;

 private:
  [[nodiscard]] std::optional<Change> classify(const Volume& before, const Volume& after) const {
    const auto exceeds = [&](std::uint64_t one, std::uint64_t other) {
      return one > other && static_cast<double>(one - other) > static_cast<double>(other) * tolerance_;
    };
    if (after.calls > before.calls) return Change::kAdded;
    if (exceeds(after.bytes, before.bytes) || exceeds(after.largest, before.largest)) return Change::kEnlarged;
    if (after.calls < before.calls) return Change::kDropped;
    if (exceeds(before.bytes, after.bytes)) return Change::kShrunk;
    return std::nullopt;
  }

  static std::vector<Location> places_in(const std::vector<Origin>& origins, Step step, const Ranks& ranks) {
    std::vector<Location> places;
    for (const Origin& origin : origins) {
      if (origin.first_step <= step && step <= origin.last_step && places.size() < kMostPlaces)
        places.push_back(origin.location);
    }
    if (places.empty()) places.push_back(origins.front().location);
    for (Location& place : places) place.ranks = ranks;
    return places;
  }

  Step saved_end_;
  Step last_exact_;
  double tolerance_;
};

// In exact bytes, since rounding could make both sides read alike.
std::string describe_volume(const Volume& volume) {
  if (volume.calls == 0) return "none";
  if (volume.calls == 1) return fmt::format("1 call of {} bytes", volume.bytes);
  return fmt::format("{} calls of {} bytes in all, the largest {}", volume.calls, volume.bytes, volume.largest);
}

Finding describe_change(Change change, const Subject& subject, const Difference& difference, int world_size) {
  const Ranks ranks(difference.ranks.begin(), difference.ranks.end());
  Finding finding{.kind = FindingKind::kBaselineChange,
                  .severity = change == Change::kShrunk ? Severity::kNote : Severity::kError,
                  .group = subject.group.starts_with("MPI_") ? subject.group : "group " + subject.group,
                  .locations = difference.locations};
  // All ranks of a group change together, so a rank is a culprit only if it changed alone.
  if (ranks.size() == 1 && world_size > 2) finding.culprits = ranks;
  if (!subject.module.empty()) finding.module = subject.module;
  if (difference.step != kBeforeSteps) finding.step = static_cast<std::uint32_t>(difference.step);
  finding.message = fmt::format(
      "this run {} {}{}{}", name_in(kVerbs, change), subject.operation,
      finding.module
          ? (std::isdigit(static_cast<unsigned char>(subject.module.front())) != 0 ? " in module " : " in ") +
                subject.module
          : "",
      subject.phase != Phase::kForward ? fmt::format(" ({})", name_in(kPhaseNames, subject.phase)) : "");
  finding.details.push_back(fmt::format("The baseline has {}; this run has {}.", describe_volume(difference.before),
                                        describe_volume(difference.after)));
  if (difference.steps.size() > 1 || ranks != difference.locations.front().ranks) {
    const Ranks steps(difference.steps.upper_bound(kBeforeSteps), difference.steps.end());
    finding.details.push_back(fmt::format(
        "It differs on {}{}.", name_ranks(ranks),
        steps.empty() ? "" : fmt::format(", in step{} {}", steps.size() > 1 ? "s" : "", fold_ranks(steps))));
  }
  finding.hint = "if this is intended, save the run as the new baseline with --save-baseline.";
  return finding;
}

std::string obstacle_between(const Profile& saved, const Profile& run) {
  if (saved.ranks != run.ranks) return fmt::format("it is for {} ranks, and this run has {}", saved.ranks, run.ranks);
  if (saved.level != run.level)
    return fmt::format("it needs a run at --level {}, and this one has {}", saved.level,
                       run.level == "comm" ? "only communication" : "operators too");
  if (saved.last_step != run.last_step && std::min(saved.last_step, run.last_step) < 1)
    return "it has another number of steps than this run, and one of them has no whole step";
  return "";
}

std::string without_layer_numbers(std::string_view message) {
  std::string text;
  for (const unsigned char letter : message) {
    const bool is_index = std::isdigit(letter) != 0 && (text.ends_with('.') || text.ends_with(' '));
    if (!is_index) text += static_cast<char>(letter);
  }
  return text;
}

}  // namespace

std::vector<Finding> find_changes(const Profile& saved, const Profile& run, double tolerance, Coverage& coverage) {
  if (const std::string obstacle = obstacle_between(saved, run); !obstacle.empty()) {
    coverage.add_gap("the baseline was not compared: " + obstacle);
    return {};
  }
  std::map<Rank, const Comparer::Member*> saved_of;
  for (const Comparer::Member& member : saved.cohorts) {
    for (const Rank rank : member.second.ranks) saved_of[rank] = &member;
  }
  Comparer comparer(saved, run, tolerance);
  for (const Comparer::Member& member : run.cohorts) {
    // By the first rank of each, so that the order does not depend on addresses.
    std::map<Rank, Ranks> parts;
    for (const Rank rank : member.second.ranks) parts[saved_of.at(rank)->second.ranks.front()].push_back(rank);
    for (const auto& [first, ranks] : parts) comparer.compare(*saved_of.at(first), member, ranks);
  }
  if (saved.last_step != run.last_step) {
    coverage.notes.push_back(
        fmt::format("the baseline ends in step {} and this run in step {}, so after step {} only growth was looked for",
                    saved.last_step, run.last_step, comparer.last_exact_step()));
  }
  std::vector<Finding> findings;
  findings.reserve(comparer.differences.size());
  for (const auto& [key, difference] : comparer.differences)
    findings.push_back(describe_change(key.first, key.second, difference, run.ranks));
  return findings;
}

void fold_layers(std::vector<Finding>& findings) {
  std::map<std::string, std::size_t> first_alike;
  std::map<std::size_t, std::vector<std::string>> others;
  for (Finding& finding : std::exchange(findings, {})) {
    if (finding.kind == FindingKind::kBaselineChange && finding.module) {
      const auto [first, is_new] =
          first_alike.emplace(without_layer_numbers(finding.message) + finding.group.value_or(""), findings.size());
      if (!is_new) {
        others[first->second].push_back(*finding.module);
        continue;
      }
    }
    findings.push_back(std::move(finding));
  }
  for (const auto& [index, modules] : others) {
    const auto named = std::span(modules).first(std::min(modules.size(), kMostNamed));
    findings[index].details.push_back(
        fmt::format("Likewise in {}{}.", fmt::join(named, ", "),
                    named.size() < modules.size() ? fmt::format(" and {} more", modules.size() - named.size()) : ""));
  }
}

}  // namespace oddrank::baseline
