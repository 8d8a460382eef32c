#include "launcher/flight_recorder/all_to_all_totals.h"

#include <fmt/format.h>

#include "launcher/flight_recorder/operations.h"

namespace oddrank::flight {
namespace {

struct Exchange {
  std::vector<std::pair<Rank, const Entry*>> calls;
  std::uint64_t sent = 0;
  std::uint64_t expected = 0;

  [[nodiscard]] const Entry& first() const { return *calls.front().second; }
};

std::uint64_t total_of(const std::vector<Tensor>& tensors) {
  std::uint64_t total = 0;
  for (const Tensor& tensor : tensors) total += static_cast<std::uint64_t>(elements_of(tensor));
  return total;
}

// Some releases of ProcessGroupNCCL list only the first tensor of a list, under the same name as a single one.
bool lists_every_tensor(const Operation& operation) {
  return operation.backend == "gloo" || operation.name.ends_with("single") || operation.inputs.size() > 1;
}

Finding explain_totals(const ImportedGroup& group, const Exchange& exchange, SourceMap& sources) {
  Finding finding{.kind = FindingKind::kArgumentMismatch,
                  .message = fmt::format(
                      "the split sizes of all_to_all do not agree: the ranks send {} elements in all, but expect {}",
                      exchange.sent, exchange.expected),
                  .group = "group " + group.title(),
                  .call_number = exchange.first().sequence,
                  .hint = "what one rank sends to another must be what that rank expects. Exchange the counts first."};
  std::map<std::pair<const RawStack*, const Operation*>, std::size_t> rows;
  for (const auto& [rank, entry] : exchange.calls) {
    const auto [row, is_new] = rows.try_emplace({entry->stack, entry->operation}, rows.size());
    if (is_new) {
      const std::vector<Frame>& frames = sources.frames(*entry->stack);
      finding.locations.push_back(
          {.activity = fmt::format("all_to_all, sending {} and expecting {}", total_of(entry->operation->inputs),
                                   total_of(entry->operation->outputs)),
           .stack = frames,
           .focus = sources.focus_of(frames)});
    }
    finding.locations[row->second].ranks.push_back(rank);
  }
  return finding;
}

}  // namespace

std::optional<Finding> find_uneven_totals(const ImportedJob& job, SourceMap& sources) {
  std::map<std::pair<std::uint32_t, std::uint64_t>, Exchange> exchanges;
  for (Rank rank = 0; rank < job.size(); ++rank) {
    for (const ImportedCall& call : job.rank(rank).calls) {
      const Operation& operation = *call.entry->operation;
      if (call.op != Op::kAllToAll || !call.has_operands || !lists_every_tensor(operation)) continue;
      Exchange& exchange = exchanges[{call.group, call.entry->sequence}];
      exchange.calls.emplace_back(rank, call.entry);
      exchange.sent += total_of(operation.inputs);
      exchange.expected += total_of(operation.outputs);
    }
  }
  const ImportedGroup* group = nullptr;
  const Exchange* earliest = nullptr;
  for (const auto& [key, exchange] : exchanges) {
    const ImportedGroup& own = job.groups[key.first];
    // An inferred group may have members that are not counted here.
    if (exchange.sent == exchange.expected || exchange.calls.size() != own.members.size() || own.is_inferred) continue;
    if (earliest == nullptr || exchange.first().time < earliest->first().time)
      std::tie(group, earliest) = std::pair(&own, &exchange);
  }
  return earliest != nullptr ? std::optional(explain_totals(*group, *earliest, sources)) : std::nullopt;
}

}  // namespace oddrank::flight
