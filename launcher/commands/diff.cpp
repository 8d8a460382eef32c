#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "launcher/base/console.h"
#include "launcher/commands/command.h"
#include "launcher/runs/stored_run.h"
#include "report/listings/divergence.h"

namespace oddrank::cli {
namespace {

struct DiffOptions {
  std::vector<std::string> folders;
  std::vector<int> ranks;
  std::optional<double> tolerance;
  std::string format = "text";
  std::string steps;
  std::vector<std::string> modules;
};

std::vector<std::array<Rank, 2>> choose_pairs(const DiffOptions& options, const std::array<StoredRun, 2>& runs) {
  if (!options.ranks.empty()) return {{options.ranks.front(), options.ranks.back()}};
  const int size = runs[0].attempt().state.size();
  if (size != runs[1].attempt().state.size()) {
    throw UsageError(fmt::format("the runs have {} and {} ranks. Choose one of each with --rank", size,
                                 runs[1].attempt().state.size()));
  }
  std::vector<std::array<Rank, 2>> pairs;
  pairs.reserve(static_cast<std::size_t>(size));
  for (Rank rank = 0; rank < size; ++rank) pairs.push_back({rank, rank});
  return pairs;
}

int diff(const DiffOptions& options) {
  if (options.ranks.size() > 2) throw UsageError("--rank can be given once, or twice: for A and for B");
  if (options.folders.size() == 1 && options.ranks.size() != 2)
    throw UsageError("name two runs, or two ranks of one, as in: oddrank diff out --rank 0 --rank 1");
  if (options.tolerance && !(std::isfinite(*options.tolerance) && *options.tolerance >= 0))
    throw UsageError("--tolerance takes a ratio of 0 or more, such as 1e-5");

  const std::array<StoredRun, 2> runs{
      {{options.folders.front(), LaunchChoice{}}, {options.folders.back(), LaunchChoice{}}}};
  const AlignmentRules rules{*NumberSet::parse(options.steps), options.modules, options.tolerance};
  DiffResult result{{options.folders.front(), options.folders.back()}, options.tolerance};
  DwarfSymbolizer symbolizer;
  bool is_whole = true;
  for (const std::array<Rank, 2>& ranks : choose_pairs(options, runs)) {
    const LogReader& first_log = runs[0].log(ranks[0]);
    const LogReader& second_log = runs[1].log(ranks[1]);
    const RankTrace first(first_log, symbolizer);
    const RankTrace second(second_log, symbolizer);
    Alignment alignment = align({{{first.operators, *first.sources, first_log.header().pid},
                                  {second.operators, *second.sources, second_log.header().pid}}},
                                rules);
    alignment.ranks = ranks;
    is_whole &= first.damage.empty() && second.damage.empty();
    // A rank that --ranks left out says nothing either way.
    if (alignment.operators[0] != 0 && alignment.operators[1] != 0) result.alignments.push_back(std::move(alignment));
  }
  if (result.alignments.empty()) {
    throw NothingRecorded(
        "there is nothing to compare: one side has no operators. They are recorded at --level ops and values, and may "
        "have been overwritten");
  }
  std::ranges::stable_sort(result.alignments, {}, [](const Alignment& alignment) {
    return alignment.first ? alignment.first->index : ~std::size_t{0};
  });
  if (!write_to(stdout, options.format == "json" ? render_diff_json(result) : render_diff_text(result)))
    throw UsageError("cannot write the result");
  if (!is_whole) say("a log is damaged, so a divergence may be no more than what is missing from it");
  return !is_whole                         ? exit_status::kInconclusive
         : result.alignments.front().first ? exit_status::kFault
                                           : exit_status::kSuccess;
}

}  // namespace

Command add_diff(const CommandLine& line) {
  const auto held = std::make_shared<DiffOptions>();
  DiffOptions& options = *held;
  CLI::App* command =
      add_command(line.app, "diff", "Find the first operator at which two runs, or two ranks, diverge",
                  {"oddrank diff eager compiled --tolerance 1e-5", "oddrank diff out --rank 0 --rank 1"});
  command->add_option("folders", options.folders, "Two runs' folders, or one with two ranks")
      ->required()
      ->expected(1, 2)
      ->type_name("DIR");
  command
      ->add_option("--rank", options.ranks,
                   "The rank of both runs; twice, the rank of each (default: every rank with its like)")
      ->type_name("N")
      ->allow_extra_args(false);
  command
      ->add_option("--tolerance", options.tolerance, "Compare L1 norms to this relative difference, not exact hashes")
      ->type_name("RATIO");
  command->add_option("--format", options.format, "Format of the result")
      ->check(CLI::IsMember({"text", "json"}))
      ->capture_default_str();
  add_numbers(command, "--steps,--step", options.steps, "Only these steps");
  add_modules(command, options.modules, "Only within these modules");
  return {command, [held] { return diff(*held); }};
}

}  // namespace oddrank::cli
