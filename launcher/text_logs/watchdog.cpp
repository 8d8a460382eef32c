#include "launcher/text_logs/watchdog.h"

#include <algorithm>

#include "launcher/text_logs/stack_texts.h"

namespace oddrank::text {
namespace {

// "[PG ID 0 PG GUID 0(default_pg) Rank 1]" or, in older releases, "[PG 0 (default_pg) Rank 1]".
std::string group_in(std::string_view text) {
  const std::string_view head = word_after(text, "[PG ", "]");
  const std::string_view name =
      after(head, "GUID ") ? word_after(head, "GUID ", " (") : head.substr(0, head.find_first_of(" ("));
  const std::string_view description = word_after(head, "(", ")");
  if (name == "0" || description == "default_pg") return "default";
  return std::string(name) +
         (description.empty() || description == "undefined" ? "" : " (" + std::string(description) + ")");
}

std::optional<std::int64_t> count_after(std::string_view text, const std::string& verb) {
  for (const char* noun : {" NCCL work: ", " work: "}) {
    if (const auto count = number_after(text, "ast " + verb + noun)) return std::max<std::int64_t>(*count, 0);
  }
  return std::nullopt;
}

}  // namespace

void WatchdogMessages::add_statement(std::optional<Rank> tagged, std::string_view text) {
  // The backend that is the default from PyTorch 2.16 on names neither the call nor its number.
  if (const std::optional<Rank> in_group = rank_after(text, "[TC][rank=");
      in_group && after(text, "Operation timed out after")) {
    const std::string name(word_after(text, "][name="));
    if (!tagged && name != "0") return;
    std::optional<TimedOutCall>& timeout = ranks_[tagged.value_or(*in_group)].timeout;
    if (!timeout) timeout = {.operation = "", .group = name == "0" ? "default" : name};
    return;
  }
  const std::string group = group_in(text);
  const std::optional<Rank> in_group = rank_after(text, "Rank ");
  // Without a tag, the rank within another group than the default one names no rank of the world.
  const std::optional<Rank> rank = tagged ? tagged : group.empty() || group == "default" ? in_group : std::nullopt;
  const std::optional<std::int64_t> sequence = number_after(text, "WorkNCCL(SeqNum=");
  const std::optional<std::int64_t> enqueued = count_after(text, "enqueued");
  if (!rank || (!sequence && !enqueued)) return;
  WatchdogRank& own = ranks_[*rank];
  if (sequence && !own.timeout && after(text, "timing out"))
    own.timeout = {*sequence, std::string(word_after(text, "OpType=")), number_after(text, "NumelIn="), "",
                   in_group == rank};
  if (enqueued)
    own.counts.try_emplace(group, WatchdogRank::Counts{*enqueued, count_after(text, "completed").value_or(*enqueued)});
  const bool is_of_timeout = sequence ? own.timeout && own.timeout->sequence == sequence
                                      : after(text, "detected by watchdog") || after(text, "Timeout at NCCL work");
  if (own.timeout && own.timeout->group.empty() && is_of_timeout) own.timeout->group = group;
}

void WatchdogMessages::add(const Message& message) {
  const std::string_view text = message.text;
  if (after(text, "Stack trace of the failed collective:")) listing_stack_ = message.rank;
  // "#0 all_reduce from /path/file.py:123", with no tag.
  if (const auto place = after(text, " from ");
      listing_stack_ && place && number_after(text, "#") && place->find(':') != std::string_view::npos) {
    constexpr std::size_t kDeepest = 256;
    std::vector<Frame>& stack = ranks_[*listing_stack_].stack;
    const std::string_view before = text.substr(0, text.size() - place->size() - std::string_view(" from ").size());
    if (number_after(text, "#") == std::ssize(stack) && stack.size() < kDeepest)
      stack.push_back(python_frame(place->substr(0, place->rfind(':')),
                                   leading_number(place->substr(place->rfind(':') + 1)).value_or(0),
                                   before.substr(before.rfind(' ') + 1)));
    return;
  }
  // Each statement begins with the name of PyTorch's source file.
  constexpr std::string_view kSource = "NCCL.cpp:";
  for (std::size_t start = 0; start < text.size();) {
    const std::size_t end = text.find(kSource, start + 1);
    add_statement(message.rank, text.substr(start, end - start));
    start = end;
  }
}

}  // namespace oddrank::text
