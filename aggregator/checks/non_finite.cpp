// Where a NaN or an infinity that did harm arose, and how it spread.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "aggregator/checks/checks.h"
#include "aggregator/explain/locations.h"
#include "tracer/log/argument_text.h"
#include "tracer/reader/notation.h"

namespace oddrank {
namespace {

using Sources = std::vector<SourcePtr>;

// A received NaN may come from any NaN that a rank had sent by then. Only the latest can still have been in use.
Sources sources_of(const JobState& job, const SourcePtr& source) {
  if (source->nature != Source::Nature::kReceived) return {source};
  const auto order = [&](const Source& sent) {
    return std::tuple(sent.departure->step, !sent.is_mask(), !sent.is_from_garbage,
                      sent.nature == Source::Nature::kComputed);
  };
  Sources best;
  for (Rank rank = 0; rank < job.size(); ++rank) {
    for (const SourcePtr& sent : job.rank(rank).nan_tracker.departures()) {
      if (sent->departure->step > source->step || (sent->is_mask() && source->values.nans != 0)) continue;
      if (!best.empty() && order(*best.front()) < order(*sent)) best.clear();
      if (best.empty() || (order(*best.front()) == order(*sent) && best.back()->rank != rank)) best.push_back(sent);
    }
  }
  return best.empty() ? Sources{source} : best;
}

struct Case {
  const NanSink* sink;
  Sources sources;
};

bool is_dealt_with(const Case& found, bool is_scaled, bool are_results_inspected) {
  const NanSink& sink = *found.sink;
  const Source& source = *found.sources.front();
  if (sink.kind == NanSink::Kind::kParameter) return false;
  if (is_scaled || sink.source->is_inspected || source.is_inspected || source.is_from_garbage) return true;
  if (sink.kind == NanSink::Kind::kLoss) return false;
  return source.nature != Source::Nature::kComputed ||
         (sink.source->nature == Source::Nature::kReceived && are_results_inspected);
}

std::string spell_operation(const JobState& job, const Operation& operation) {
  constexpr std::size_t kLongest = 100;
  const auto names = [&](NameId id) -> std::string_view { return *job.rank(operation.rank).dictionary.name(id); };
  const auto [positional, keywords] = arguments::Text(operation.arguments, names).as_arguments();
  const std::string text = positional + keywords;
  return fmt::format("{}({})", *operation.name, text.size() > kLongest ? text.substr(0, kLongest) + " ..." : text);
}

std::string describe_sink(const Evidence& evidence, const NanSink& sink, const Ranks& ranks) {
  constexpr std::array<std::string_view, 4> kVictims{"the parameters", "the loss", "a number that the program reads",
                                                     "the result of a collective"};
  return fmt::format("it reached {} on {}, at {}{}", name_in(kVictims, sink.kind), name_ranks(ranks),
                     name_place(evidence, sink.site),
                     evidence.job.has_steps() ? fmt::format(" in step {}", sink.step) : "");
}

}  // namespace

std::optional<TimedFinding> find_non_finite(const Evidence& evidence) {
  const JobState& job = evidence.job;
  const bool is_scaled =
      !evidence.ranks_where([&](Rank rank) { return job.rank(rank).nan_tracker.uses_scaler(); }).empty();
  const bool are_results_inspected =
      !evidence.ranks_where([&](Rank rank) { return job.rank(rank).nan_tracker.inspects_results(); }).empty();
  std::vector<Case> cases;
  std::map<std::tuple<std::uint32_t, bool>, Sources> received;
  for (Rank rank = 0; rank < job.size(); ++rank) {
    for (const NanSink& sink : job.rank(rank).nan_tracker.sinks()) {
      Case found{&sink, {sink.source}};
      if (sink.source->nature == Source::Nature::kReceived) {
        Sources& known = received[{sink.source->step, sink.source->values.nans != 0}];
        if (known.empty()) known = sources_of(job, sink.source);
        found.sources = known;
      }
      if (!is_dealt_with(found, is_scaled, are_results_inspected)) cases.push_back(std::move(found));
    }
  }
  if (cases.empty()) return std::nullopt;
  const auto order = [](const Case& found) { return std::pair(found.sink->kind, found.sources.front()->step); };
  const auto first = order(std::ranges::min(cases, {}, order));
  std::erase_if(cases, [&](const Case& found) { return order(found) != first; });

  std::map<Rank, SourcePtr> sources;
  std::set<Rank> harmed;
  for (const Case& found : cases) {
    harmed.insert(found.sink->rank);
    for (const SourcePtr& source : found.sources) sources.emplace(source->rank, source);
  }
  const Source& source = *sources.begin()->second;
  const bool is_sum = source.nature == Source::Nature::kReceived;
  const bool is_everyone = std::ssize(sources) == job.size() && sources.size() > 1;
  Finding finding{.kind = FindingKind::kNonFinite,
                  .severity = first.first == NanSink::Kind::kParameter ? Severity::kError : Severity::kWarning};
  LocationList locations(evidence);
  Ranks makers;
  for (const auto& [rank, made] : sources) {
    makers.push_back(rank);
    locations.add(*made, spell_operation(job, *made));
  }
  if (!is_everyone && !is_sum) finding.culprits = makers;
  place_in_model(finding, source);
  finding.message = fmt::format("{} first {} {} in {}{}", is_everyone || is_sum ? "the ranks" : name_ranks(makers),
                                is_sum ? "got" : "made", source.values.nans != 0 ? "a NaN" : "an infinity",
                                *source.name, finding.module ? " of " + *finding.module : "");
  finding.details.push_back(fmt::format(
      "On rank {} the result had {} NaN and {} infinite elements. No earlier operator had put any into its inputs{}.",
      source.rank, source.values.nans, source.values.infinities, source.values.nans != 0 ? ", masks aside" : ""));
  if (source.departure) {
    finding.details.push_back(fmt::format("It spread through {} at {}.", *source.departure->name,
                                          name_place(evidence, source.departure->site)));
  }
  finding.consequences.push_back(describe_sink(evidence, *cases.front().sink, {harmed.begin(), harmed.end()}));
  finding.hint =
      "look at this operator's inputs: for a zero divisor, a negative root or logarithm, an overflow, or data that was "
      "loaded so.";
  if (source.is_from_garbage) {
    finding.details.front() = "It read memory that was never initialised, as that of torch.empty is.";
    finding.hint = "initialise the tensor. After to_empty() or skip_init(), every parameter and buffer needs values.";
  }
  finding.locations = locations.finish(finding.culprits);
  return TimedFinding{std::move(finding), source.time};
}

}  // namespace oddrank
