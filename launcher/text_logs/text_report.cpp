#include "launcher/text_logs/text_report.h"

#include <fmt/format.h>

#include <algorithm>

#include "tracer/reader/notation.h"

namespace oddrank::text {
namespace {

// Such an error follows from what another rank did, or did not do.
bool is_consequence(const Traceback& traceback) {
  constexpr std::array<std::string_view, 11> kSigns{
      "imed out",         "imeout",           "onnection closed",
      "onnection reset",  "Broken pipe",      "DistBackendError",
      "DistNetworkError", "DistStoreError",   "NCCL communicator was aborted",
      "SignalException",  "KeyboardInterrupt"};
  return std::ranges::any_of(kSigns,
                             [&](std::string_view sign) { return traceback.error.find(sign) != std::string::npos; });
}

std::string type_of(const Traceback& traceback) { return traceback.error.substr(0, traceback.error.find(':')); }

void add_traceback(Rank rank, const Traceback& traceback, std::vector<Location>& rows) {
  constexpr std::size_t kMostRows = 64;
  const std::string activity = "raised " + type_of(traceback);
  auto row = std::ranges::find_if(
      rows, [&](const Location& known) { return known.activity == activity && known.stack == traceback.stack; });
  if (row == rows.end() && rows.size() >= kMostRows) return;
  if (row == rows.end()) {
    row = rows.insert(row, {.activity = activity, .stack = traceback.stack});
    const auto focus = std::ranges::find_if(row->stack, &Frame::is_user_code);
    if (focus != row->stack.end()) row->focus = focus - row->stack.begin();
  }
  row->ranks.insert(std::ranges::upper_bound(row->ranks, rank), rank);
}

// Gives the rows of the watchdog's finding the stacks that the text has elsewhere.
void add_stacks(const Finding& from_stacks, Finding& finding) {
  for (const Location& row : from_stacks.locations) {
    if (row.focus && std::ranges::binary_search(finding.culprits, row.ranks.front()))
      finding.locations.insert(finding.locations.begin(), row);
  }
  finding.details.insert(finding.details.end(), from_stacks.details.begin(), from_stacks.details.end());
}

}  // namespace

void JobOutput::add_line(std::string_view line, std::optional<Rank> rank) {
  const std::string plain = without_colours(line);
  for (Message message : split_messages(plain)) {
    // A number in brackets may be anything, so only PyTorch's tag says how many ranks there are.
    if (message.rank && plain.find(fmt::format("[rank{}]:", *message.rank)) != std::string::npos)
      tagged_ranks_ = std::max(tagged_ranks_, *message.rank + 1);
    if (!message.rank) message.rank = rank;
    watchdog_.add(message);
    nccl_.add(message);
    stacks_.add(message);
  }
}

std::optional<Finding> JobOutput::find_failure() const {
  const auto& all = stacks_.tracebacks();
  const auto first = std::ranges::find_if(all, [](const auto& entry) { return !is_consequence(entry.second); });
  if (first == all.end()) return std::nullopt;
  Finding finding{.kind = FindingKind::kRankFailure,
                  .hint = "fix this exception first. Timeouts and broken connections on other ranks follow from it."};
  for (const auto& [rank, traceback] : all) {
    if (type_of(traceback) != type_of(first->second) || is_consequence(traceback)) continue;
    finding.culprits.push_back(rank);
    add_traceback(rank, traceback, finding.locations);
  }
  std::ranges::sort(finding.culprits);
  for (const auto& [rank, traceback] : all) {
    if (!std::ranges::binary_search(finding.culprits, rank)) add_traceback(rank, traceback, finding.locations);
  }
  finding.message = fmt::format("{} raised {}", name_ranks(finding.culprits), first->second.error);
  if (finding.culprits.size() > 1 && std::ssize(finding.culprits) == tagged_ranks_) finding.culprits.clear();
  return finding;
}

// Gloo has no watchdog: the ranks that wait raise an exception.
std::optional<Finding> JobOutput::find_lost_waits(int world_size) const {
  Finding finding{.kind = FindingKind::kStall,
                  .hint =
                      "the text cannot tell what a silent rank was doing. See its own output, or use `oddrank attach` "
                      "while the job hangs."};
  std::set<Rank> waiting;
  for (const auto& [rank, traceback] : stacks_.tracebacks()) {
    if (traceback.error.find("SignalException") != std::string::npos ||
        traceback.error.starts_with("KeyboardInterrupt"))
      continue;
    waiting.insert(rank);
    add_traceback(rank, traceback, finding.locations);
  }
  if (waiting.empty()) return std::nullopt;
  Ranks silent;
  for (Rank rank = 0; rank < world_size; ++rank) {
    if (!waiting.contains(rank)) silent.push_back(rank);
  }
  finding.message = fmt::format("{} gave up waiting for peers", name_ranks({waiting.begin(), waiting.end()}));
  if (silent.empty()) return finding;
  finding.message += fmt::format(", and {} reported no such error", name_ranks(silent));
  finding.locations.insert(finding.locations.begin(), {.ranks = silent, .activity = "said nothing"});
  if (silent.size() <= waiting.size()) finding.culprits = std::move(silent);
  return finding;
}

std::optional<Report> JobOutput::report(int expected_ranks, const std::vector<std::string>& libraries) const {
  Snapshot snapshot = stacks_.snapshot();
  int size = std::max({expected_ranks, nccl_.world_size(), tagged_ranks_, snapshot.world_size});
  if (!watchdog_.ranks().empty()) size = std::max(size, watchdog_.ranks().rbegin()->first + 1);
  for (const auto& [rank, traceback] : stacks_.tracebacks()) size = std::max(size, rank + 1);
  const bool are_stacks_ranked = snapshot.are_ranks_known;
  snapshot.world_size = size;
  std::optional<Report> stacks =
      snapshot.ranks.empty() ? std::nullopt : std::optional(report_on(std::move(snapshot), libraries));

  std::optional<Finding> finding = find_failure();
  const std::optional<Finding> timeout = judge_watchdog(watchdog_.ranks(), size);
  std::optional<Finding> in_nccl = nccl_.judge();
  if (!finding && in_nccl && (in_nccl->severity == Severity::kError || !timeout)) finding = std::move(in_nccl);
  if (finding && timeout) finding->consequences.push_back(timeout->message);
  if (!finding) finding = timeout ? timeout : find_lost_waits(size);
  if (!finding && !stacks && nccl_.is_empty() && watchdog_.ranks().empty()) return std::nullopt;
  if (!finding && stacks) return stacks;

  Report report{.job = {.ranks = size, .attempts = 1, .basis = Basis::kText}};
  if (finding && stacks && are_stacks_ranked) add_stacks(stacks->findings.front(), *finding);
  if (finding) report.findings.push_back(std::move(*finding));
  if (expected_ranks == 0 && nccl_.is_empty())
    report.coverage.add_gap(fmt::format(
        "the text does not say how many ranks the job had, so any beyond rank {} go unnoticed. --expect-ranks tells",
        size - 1));
  if (!nccl_.warning().empty()) report.coverage.notes.push_back("NCCL's first warning came from " + nccl_.warning());
  if (nccl_.has_dropped_calls())
    report.coverage.add_gap("NCCL has printed more than fifty million calls, so they were not compared");
  report.coverage.add_gap(
      "this is only what the job printed. It cannot prove that no line is missing, nor show the calls that led here");
  return report;
}

}  // namespace oddrank::text
