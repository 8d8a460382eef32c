// What followed from a fault. These are told as consequences, so that nobody mistakes them for the cause.
#include <fmt/format.h>

#include <algorithm>

#include "aggregator/explain/explanations.h"
#include "aggregator/explain/locations.h"
#include "tracer/reader/notation.h"

namespace oddrank {
namespace {

constexpr std::size_t kMaxLines = 4;
constexpr std::size_t kLongestError = 110;

// Gloo begins its messages with a source position, and ends them with advice.
std::string gist_of(std::string how) {
  const std::size_t open = how.find(": [");
  const std::size_t close = how.find("] ", open);
  if (open != std::string::npos && close != std::string::npos) how.erase(open + 2, close - open);
  how.resize(std::min(how.size(), how.find(". ")));
  return how.size() > kLongestError ? how.substr(0, kLongestError) + " ..." : how;
}

}  // namespace

std::vector<std::string> describe_consequences(const Evidence& evidence, const Ranks& accounted_for,
                                               bool mention_waits) {
  const std::set<Rank> skipped(accounted_for.begin(), accounted_for.end());
  // By the kind of ending; the first rank's own words stand for all.
  std::map<std::string, std::pair<std::string, Ranks>> endings;
  for (Rank rank = 0; rank < evidence.job.size(); ++rank) {
    const RankOutcome& outcome = evidence.outcome(rank);
    std::string how;
    std::string kind;
    if (outcome.status == RankStatus::kRunning) {
      if (mention_waits && evidence.graph.is_stuck(rank) && !skipped.contains(rank)) kind = how = "waits for ever";
    } else if (outcome.cause != Cause::kNone && (!skipped.contains(rank) || outcome.status != RankStatus::kFailed)) {
      const bool has_place = outcome.status == RankStatus::kFailed && outcome.stack != nullptr;
      const std::string place = has_place ? " at " + name_place(evidence, outcome.stack) : "";
      how = gist_of(outcome.describe()) + place;
      kind = outcome.error_text ? outcome.ending : how;
    }
    if (!how.empty()) endings.try_emplace(kind, how, Ranks{}).first->second.second.push_back(rank);
  }
  std::vector<std::string> lines;
  for (const auto& [kind, ending] : endings) {
    const auto& [how, ranks] = ending;
    if (lines.size() < kMaxLines) lines.push_back(fmt::format("{} {}", name_ranks(ranks), agree_with(ranks, how)));
  }
  return lines;
}

}  // namespace oddrank
