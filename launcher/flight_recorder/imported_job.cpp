#include "launcher/flight_recorder/imported_job.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "launcher/flight_recorder/operations.h"

namespace oddrank::flight {
namespace {

constexpr std::size_t kMaxPlacesInGroups = 1U << 21;

class JobAssembler {
 public:
  JobAssembler(const DumpSet& dumps, int size) : dumps_(dumps) { job_.ranks.resize(static_cast<std::size_t>(size)); }

  ImportedJob assemble() {
    for (const auto& [rank, dump] : dumps_.dumps()) {
      ImportedRank& own = job_.rank(rank);
      own.dump = &dump;
      known_.clear();
      for (const Entry& entry : dump.entries) add(own.calls, entry, group_of(rank, dump, entry));
    }
    for (Rank rank = 0; rank < job_.size(); ++rank) {
      for (ImportedCall& call : job_.rank(rank).calls) resolve(rank, call);
    }
    if (!unknown_.empty()) {
      job_.coverage.add_gap(
          fmt::format("calls that oddrank cannot interpret were not compared: {}", fmt::join(unknown_, ", ")));
    }
    return std::move(job_);
  }

 private:
  void add_member(ImportedGroup& group, Rank rank) {
    if (!group.index_of.emplace(rank, static_cast<int>(group.members.size())).second) return;
    if (++places_ > kMaxPlacesInGroups) throw BadDump("their groups have more than two million members in all");
    group.members.push_back(rank);
  }

  std::uint32_t group_of(Rank rank, const Dump& dump, const Entry& entry) {
    const std::string_view backend = entry.operation->backend;
    const auto [known, is_first_use] = known_.try_emplace({entry.group, backend});
    if (!is_first_use) return known->second;

    const auto row = dump.group_table.find(entry.group->name);
    const bool is_listed = row != dump.group_table.end() && std::ranges::find(*row->second, rank) != row->second->end();
    ImportedGroup fresh{*entry.group, std::string(backend)};
    // The default group is everyone, whether or not the table has survived.
    const Ranks* listed = is_listed && !fresh.is_default() ? row->second : nullptr;
    const auto [number, is_new] = numbers_.try_emplace({entry.group->name, backend, listed}, job_.groups.size());
    if (is_new) {
      fresh.is_inferred = listed == nullptr && !fresh.is_default();
      for (Rank member = 0; fresh.is_default() && member < job_.size(); ++member) add_member(fresh, member);
      for (const Rank member : listed != nullptr ? *listed : Ranks{}) add_member(fresh, member);
      job_.groups.push_back(std::move(fresh));
    }
    add_member(job_.groups[number->second], rank);
    return known->second = number->second;
  }

  static void add(std::vector<ImportedCall>& calls, const Entry& entry, std::uint32_t group) {
    ImportedCall* last = !calls.empty() && calls.back().group == group ? &calls.back() : nullptr;
    const bool is_end = ends_batch(*entry.operation);
    if (last != nullptr && !last->entry->is_message && !entry.is_message && last->entry->sequence == entry.sequence) {
      last->state = std::max(last->state, entry.state);
      last->has_operands = false;
    } else if (!is_end) {
      calls.push_back({.entry = &entry, .group = group, .state = entry.state});
    } else {
      for (auto call = calls.rbegin(); call != calls.rend() && call->group == group && call->entry->is_message &&
                                       call->entry->batch == entry.batch && call->state < entry.state;
           ++call) {
        call->state = entry.state;
      }
    }
  }

  void resolve(Rank rank, ImportedCall& call) {
    const Operation& operation = *call.entry->operation;
    const ImportedGroup& group = job_.groups[call.group];
    const auto [op, is_new] = ops_.try_emplace(&operation);
    if (is_new) op->second = classify(operation);
    call.op = op->second;
    if (call.op && is_collective(*call.op) == call.entry->is_message) call.op.reset();
    if (call.op && call.entry->is_message) {
      const std::optional<Ends> ends = ends_of_message(operation);
      const bool fits = ends && ends->own == group.index_of.at(rank) && ends->peer < std::ssize(group.members) &&
                        (ends->peer != kAnyPeer || call.op == Op::kReceive);
      fits ? void(call.peer = ends->peer) : call.op.reset();
    }
    call.is_compared = call.op.has_value();
    constexpr std::size_t kNamed = 4;
    if (!call.op && unknown_.size() < kNamed) unknown_.insert(operation.backend + ":" + operation.name);
  }

  const DumpSet& dumps_;
  ImportedJob job_;
  std::map<std::tuple<std::string_view, std::string_view, const Ranks*>, std::uint32_t> numbers_;
  std::map<std::pair<const GroupName*, std::string_view>, std::uint32_t> known_;  // to the present rank
  std::unordered_map<const Operation*, std::optional<Op>> ops_;
  std::set<std::string> unknown_;
  std::size_t places_ = 0;
};

}  // namespace

ImportedJob assemble_job(const DumpSet& dumps, int least_size) {
  for (const auto& [rank, dump] : dumps.dumps()) least_size = std::max({least_size, rank + 1, dump.least_world_size});
  return JobAssembler(dumps, least_size).assemble();
}

}  // namespace oddrank::flight
