#include "launcher/flight_recorder/replay.h"

#include <algorithm>
#include <queue>

#include "aggregator/diagnose.h"
#include "launcher/flight_recorder/all_to_all_totals.h"
#include "launcher/flight_recorder/operations.h"
#include "report/source_lines.h"

namespace oddrank::flight {
namespace {

constexpr ThreadId kThread = 1;

// A dump has neither native frames nor operators. The program's text may still be where it was.
class Surroundings final : public Symbolizer, public Histories {
 public:
  explicit Surroundings(Nanoseconds first_call) : first_call_(first_call) {}

  std::vector<Frame> resolve(const RawFrame& /*frame*/) override { return {}; }
  const OperatorTrace* of(Rank /*rank*/) override { return nullptr; }

  std::string source_of(const Frame& frame) override { return read_source_line(frame, first_call_); }
  std::vector<std::string> source_up_to(const Frame& frame) override { return read_source_up_to(frame, first_call_); }

 private:
  Nanoseconds first_call_;
};

class Replay {
 public:
  Replay(const ImportedJob& job, Extent extent)
      : job_(job), extent_(extent), state_(job.size()), players_(job.ranks.size()), is_defined_(job.groups.size()) {}

  Diagnosis run() {
    state_.mark_as_from_dumps();
    // In the order of time, so that few calls wait in the aggregator for their counterparts.
    std::priority_queue<std::pair<Nanoseconds, Rank>, std::vector<std::pair<Nanoseconds, Rank>>, std::greater<>> next;
    for (Rank rank = 0; rank < job_.size(); ++rank) {
      if (job_.rank(rank).dump != nullptr) begin(rank);
      if (!job_.rank(rank).calls.empty()) next.emplace(job_.rank(rank).calls.front().entry->time, rank);
    }
    Surroundings surroundings(next.empty() ? 0 : next.top().first);
    while (!next.empty()) {
      const Rank rank = next.top().second;
      now_ = std::max(now_, next.top().first);
      next.pop();
      const std::vector<ImportedCall>& calls = job_.rank(rank).calls;
      std::size_t& played = player(rank).played;
      if (play(rank, calls[played++]) && played < calls.size()) next.emplace(calls[played].entry->time, rank);
    }
    for (Rank rank = 0; rank < job_.size(); ++rank) {
      if (job_.rank(rank).dump != nullptr) end(rank);
    }
    Diagnosis diagnosis = diagnose(state_, {Stop::kJobEnded, now_ + 60 * kSecond}, surroundings, &surroundings);
    // Ranks that are stuck in such a call are absent from the next, which is only a consequence.
    const auto is_cause = [](const Finding& finding) {
      return finding.severity == Severity::kError && !rests_on_absence(finding);
    };
    if (extent_ == Extent::kEveryCall && std::ranges::none_of(diagnosis.findings, is_cause)) {
      SourceMap sources(surroundings, {library_roots_.begin(), library_roots_.end()});
      if (std::optional<Finding> uneven = find_uneven_totals(job_, sources)) diagnosis.findings = {std::move(*uneven)};
    }
    for (Finding& finding : diagnosis.findings) {
      for (Location& location : finding.locations) {
        if (location.focus) location.source = surroundings.source_of(*location.focused());
      }
    }
    return diagnosis;
  }

 private:
  struct Player {
    std::size_t played = 0;
    std::map<const RawStack*, SiteId> sites;
    std::map<std::string, TypeId> types;
    std::set<GroupId> groups;
    std::vector<CallId> awaited;
  };

  Player& player(Rank rank) { return players_[static_cast<std::size_t>(rank)]; }

  template <class Body>
  void emit(Rank rank, Body body) {
    state_.add(rank, {now_, std::move(body)});
  }

  void begin(Rank rank) {
    emit(rank, event::Identity{{.flags = identity_flags::kJoined | identity_flags::kSamplesItself}, ""});
    if (job_.rank(rank).dump->has_wrapped) emit(rank, event::Gap{1});
  }

  GroupId define_group(Rank rank, std::uint32_t number) {
    const GroupId id = number + 1;
    if (!player(rank).groups.insert(id).second) return id;
    const ImportedGroup& group = job_.groups[number];
    event::Group definition{{.key = id, .id = id, .api = Api::kC10d}, {}, group.title(), ""};
    // The aggregator keeps the first definition of a key, and ten thousand lists of ten thousand would take long.
    if (!is_defined_[number]) {
      for (const Rank member : group.members) definition.members.push_back({member, 1, 1});
    }
    is_defined_[number] = true;
    emit(rank, std::move(definition));
    return id;
  }

  SiteId define_site(Rank rank, const RawStack* stack) {
    auto& sites = player(rank).sites;
    const auto [site, is_new] = sites.try_emplace(stack, sites.size() + 1);
    if (!is_new) return site->second;
    emit(rank, event::Site{site->second, *stack});
    // PyTorch need not lie in site-packages.
    constexpr std::string_view kInPyTorch = "distributed/distributed_c10d.py";
    for (const RawFrame& frame : *stack) {
      if (!frame.file.ends_with(kInPyTorch) || frame.file.size() == kInPyTorch.size()) continue;
      const auto [root, is_new_root] =
          library_roots_.insert(frame.file.substr(0, frame.file.size() - kInPyTorch.size()));
      if (is_new_root) emit(rank, event::Note{NoteKind::kLibraryRoot, *root});
    }
    return site->second;
  }

  TypeId define_type(Rank rank, const std::string& name) {
    auto& types = player(rank).types;
    const auto [type, is_new] = types.try_emplace(name, types.size() + 1);
    if (is_new) emit(rank, describe_type(type->second, name));
    return type->second;
  }

  // Returns whether the rank goes on.
  bool play(Rank rank, const ImportedCall& call) {
    if (!call.is_compared || !call.op) return true;
    const Op op = *call.op;
    const auto id = static_cast<CallId>(player(rank).played);
    const std::uint16_t flags = call_flags::kArgumentsUnknown | (is_receive(op) ? call_flags::kUnnumbered : 0);
    event::Call recorded{{.sequence = call.entry->sequence,
                          .id = id,
                          .thread = kThread,
                          .group = define_group(rank, call.group),
                          .site = define_site(rank, call.entry->stack),
                          .peer = call.peer,
                          .flags = flags,
                          .op = op,
                          .position = {.step = kNoStep}}};
    if (call.has_operands) {
      recorded.operands =
          operands_of(*call.entry->operation, op, static_cast<int>(job_.groups[call.group].members.size()),
                      [&](const std::string& name) { return define_type(rank, name); });
    }
    emit(rank, std::move(recorded));
    const bool is_last =
        extent_ == Extent::kUpToFirstUnfinished && is_collective(op) && call.state == State::kUnfinished;
    if (extent_ == Extent::kEveryCall ? call.is_awaited : is_last) {
      player(rank).awaited.push_back(id);
    } else {
      emit(rank, event::Done{{.id = id, .peer = kNoPeer, .outcome = Outcome::kCompleted}, ""});
    }
    return !is_last;
  }

  void end(Rank rank) {
    const ImportedRank& own = job_.rank(rank);
    const std::vector<CallId>& awaited = player(rank).awaited;
    if (awaited.empty()) {
      emit(rank, event::Life{{.thread = kThread, .stage = LifeStage::kShutdown}});
    } else {
      emit(rank, event::Wait{{.thread = kThread, .mode = WaitMode::kAll}, awaited});
    }
    state_.observe(rank, {.main_thread = kThread,
                          .is_gone = awaited.empty(),
                          .log_defect = own.is_behind ? "ends early" : own.dump->damage});
  }

  const ImportedJob& job_;
  Extent extent_;
  JobState state_;
  std::vector<Player> players_;
  std::vector<bool> is_defined_;
  std::set<std::string> library_roots_;
  Nanoseconds now_ = 1;
};

}  // namespace

bool rests_on_absence(const Finding& finding) {
  // A call that was skipped shows in the one that took its place.
  return !finding.cycle.empty() || (finding.kind == FindingKind::kMissingCollective && !finding.is_skip);
}

Diagnosis replay(const ImportedJob& job, Extent extent) { return Replay(job, extent).run(); }

}  // namespace oddrank::flight
