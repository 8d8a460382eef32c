#include "launcher/text_logs/nccl_lines.h"

#include <fmt/format.h>

#include <algorithm>

#include "aggregator/result/stack_tree.h"
#include "tracer/reader/notation.h"

namespace oddrank::text {
namespace {

// "host:pid" from the text before "NCCL INFO", which ends with "host:pid:tid [device] ".
std::string process_before(std::string_view head) {
  head = head.substr(0, head.rfind(" ["));
  head = head.substr(0, head.rfind(':'));
  return std::string(head.substr(head.find_last_of(" ]>") + 1));
}

std::string describe_nccl_call(std::string_view text) {
  const std::string operation(text.substr(0, text.find(':')));
  std::string call =
      fmt::format("{} of {} x datatype {}", operation, word_after(text, " count "), word_after(text, " datatype "));
  if (operation.find("Reduce") != std::string::npos) call += fmt::format(", op {}", word_after(text, " op "));
  if (operation == "Reduce" || operation == "Broadcast") call += fmt::format(", root {}", word_after(text, " root "));
  return call;
}

}  // namespace

void NcclLines::add_statement(const std::string& process, std::string_view text) {
  const std::string handle(word_after(text, "comm 0x"));
  if (after(text, ": opCount ")) {
    const auto member = handles_.find({process, handle});
    // Messages concern only two members.
    if (member == handles_.end() || text.starts_with("Send") || text.starts_with("Recv") || !after(text, " stream ") ||
        ++calls_ > kMostCalls)
      return;
    const auto [kind, is_new] = kind_numbers_.try_emplace(describe_nccl_call(text), kinds_.size());
    if (is_new) kinds_.push_back(kind->first);
    return member->second->calls.push_back(kind->second);
  }
  const std::optional<Rank> rank = rank_after(text, " rank ");
  const std::optional<Rank> size = rank_after(text, " nranks ");
  const bool has_joined = after(text, "- Init COMPLETE").has_value();
  if (!rank || !size || *rank >= *size || !(has_joined || after(text, "- Init START"))) return;
  const std::string id = fmt::format("{} {} {}", word_after(text, "commId "), *size, word_after(text, " color "));
  Communicator& communicator =
      communicators_.try_emplace(id, Communicator{*size, communicators_.size(), {}}).first->second;
  Member& member = communicator.members[*rank];
  if (member.process != process) member = {process};
  member.has_joined |= has_joined;
  handles_[{process, handle}] = &member;
}

void NcclLines::add(const Message& message) {
  constexpr std::string_view kInfo = "NCCL INFO ";
  constexpr std::size_t kLongestWarning = 200;
  const std::string_view text = message.text;
  if (const auto warning = after(text, "NCCL WARN "); warning && warning_.empty())
    warning_ = fmt::format("{}: {}", process_before(text.substr(0, text.find("NCCL WARN "))),
                           warning->substr(0, kLongestWarning));
  for (std::size_t start = text.find(kInfo); start != std::string_view::npos;) {
    const std::size_t next = text.find(kInfo, start + kInfo.size());
    constexpr std::size_t kLongestHead = 200;
    const std::size_t head = std::min(start, kLongestHead);
    add_statement(process_before(text.substr(start - head, head)),
                  text.substr(start + kInfo.size(), next - start - kInfo.size()));
    start = next;
  }
}

int NcclLines::world_size() const {
  int size = 0;
  for (const auto& [id, communicator] : communicators_) size = std::max(size, communicator.size);
  return size;
}

// A process is known by its rank in the first of the largest communicators.
std::map<std::string, Rank> NcclLines::number_processes() const {
  const auto first = std::ranges::min_element(
      communicators_, {}, [](const auto& entry) { return std::pair(-entry.second.size, entry.second.order); });
  std::map<std::string, Rank> ranks;
  for (const auto& [rank, member] : first->second.members) ranks.emplace(member.process, rank);
  return ranks;
}

std::optional<Finding> NcclLines::judge_calls(const Communicator& communicator,
                                              const std::map<std::string, Rank>& ranks) const {
  std::size_t most = 0;
  for (const auto& [index, member] : communicator.members) {
    if (!ranks.contains(member.process)) return std::nullopt;
    most = std::max(most, member.calls.size());
  }
  constexpr std::uint32_t kAbsent = ~0U;
  for (std::size_t number = 0; number < most; ++number) {
    const auto call_of = [&](const auto& entry) {
      return number < entry.second.calls.size() ? entry.second.calls[number] : kAbsent;
    };
    if (std::ranges::count(communicator.members, call_of(*communicator.members.begin()), call_of) ==
        std::ssize(communicator.members))
      continue;
    std::map<std::uint32_t, Ranks> sides;
    for (const auto& entry : communicator.members) sides[call_of(entry)].push_back(ranks.at(entry.second.process));
    Finding finding{.call_number = number + 1};
    for (auto& [kind, alike] : sides) {
      std::ranges::sort(alike);
      finding.locations.push_back(
          {.ranks = alike, .activity = kind != kAbsent ? kinds_[kind] : "printed no such call"});
    }
    const Location made = finding.locations.front();
    if (sides.size() == 2 && sides.contains(kAbsent)) {
      finding.kind = FindingKind::kMissingCollective;
      finding.severity = Severity::kWarning;
      finding.culprits = made.ranks.size() < sides.at(kAbsent).size() ? made.ranks : sides.at(kAbsent);
      finding.message = fmt::format("{} had not called the {} of {}", name_ranks(sides.at(kAbsent)), made.activity,
                                    name_ranks(made.ranks));
      finding.details = {
          "This holds if the text goes up to the hang. NCCL's output is buffered unless NCCL_DEBUG_FILE is set."};
    } else {
      if (sides.contains(kAbsent)) finding.locations.pop_back();
      const Location& other = finding.locations[1];
      const bool is_same_operation = word_after(made.activity, "", " ") == word_after(other.activity, "", " ");
      finding.kind = is_same_operation ? FindingKind::kArgumentMismatch : FindingKind::kCollectiveMismatch;
      finding.culprits = minority_of(finding.locations);
      finding.message = fmt::format("{} called {} where {} called {}", name_ranks(made.ranks), made.activity,
                                    name_ranks(other.ranks), other.activity);
      finding.details = {"This holds if no line of the text is missing."};
    }
    finding.hint = "NCCL does not print the program's lines. Run the job under `oddrank run` to get them.";
    std::ranges::stable_sort(finding.locations, {}, [&](const Location& row) {
      return !std::ranges::binary_search(finding.culprits, row.ranks.front());
    });
    return finding;
  }
  return std::nullopt;
}

std::optional<Finding> NcclLines::judge() const {
  if (is_empty()) return std::nullopt;
  const std::map<std::string, Rank> ranks = number_processes();
  const int world = world_size();
  std::optional<Finding> worst;
  for (const auto& [id, communicator] : communicators_) {
    std::optional<Finding> finding = has_dropped_calls() ? std::nullopt : judge_calls(communicator, ranks);
    const auto has_joined = [](const auto& entry) { return entry.second.has_joined; };
    if (!finding && communicator.size == world && std::ssize(communicator.members) < world &&
        std::ranges::none_of(communicator.members, has_joined)) {
      finding = Finding{.kind = FindingKind::kMissingCollective, .severity = Severity::kWarning};
      Ranks present;
      for (Rank rank = 0; rank < world; ++rank)
        (communicator.members.contains(rank) ? present : finding->culprits).push_back(rank);
      finding->message = fmt::format("{} had not begun to create the communicator that {} waited for",
                                     name_ranks(finding->culprits), name_ranks(present));
      finding->locations = {{.ranks = finding->culprits, .activity = "printed no Init START"},
                            {.ranks = present, .activity = "printed no Init COMPLETE"}};
      finding->details = {"This holds if the text has the output of all nodes."};
      finding->hint = "look at the output of the absent ranks.";
    }
    if (finding && (!worst || finding->severity < worst->severity)) worst = std::move(finding);
  }
  return worst;
}

}  // namespace oddrank::text
