#include "aggregator/explain/locations.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "tracer/log/selection.h"
#include "tracer/reader/notation.h"

namespace oddrank {
namespace {

constexpr std::size_t kMaxDistinctRows = 8;

}  // namespace

void LocationList::add(const Call& call, std::string_view suffix, bool is_stack_essential) {
  const std::string place = call.group->repeats_ranks() ? fmt::format(" as NCCL rank {}", call.index) : "";
  rows_.push_back({call.rank, describe_call(call) + place + std::string(suffix),
                   name_operation(call) + std::string(suffix), &evidence_.sources.frames(*call.site),
                   is_stack_essential, false, call.module != nullptr ? module_path(*call.module) : "", call.phase,
                   call.time, describe_call(call), call.previous_time});
}

void LocationList::add(const Place& place, const std::string& subject, const std::string& detail) {
  rows_.push_back({place.rank, detail.empty() ? subject : subject + ", " + detail, subject,
                   &evidence_.sources.frames(*place.site), false, false, module_path(*place.module), place.phase,
                   place.time, subject});
}

void LocationList::add(const Calls& calls) {
  for (const CallPtr& call : calls) add(*call);
}

void LocationList::add(Rank rank, const std::string& activity, const RawStack* stack, bool is_stack_essential) {
  static const RawStack unknown;
  rows_.push_back(
      {rank, activity, activity, &evidence_.sources.frames(stack != nullptr ? *stack : unknown), is_stack_essential});
}

std::string LocationList::add_handled_exception(Rank rank, const RawStack& stack) {
  std::vector<Frame> frames = evidence_.sources.raised_frames(stack);
  if (frames.empty()) return "";
  std::string type = frames.front().function;
  for (Frame& frame : frames) frame.function.clear();
  rows_.push_back({rank, "raised " + type, "raised " + type, &tracebacks_.emplace_back(std::move(frames)), false});
  return type;
}

void LocationList::add_wait(Rank rank, const BlockedThread& blocked, bool is_stack_essential) {
  CallPtr call = !blocked.edges.empty()        ? blocked.edges.front().call
                 : !blocked.wait.calls.empty() ? blocked.wait.calls.front()
                                               : nullptr;
  if (!call) return add(rank, "waits", blocked.wait.site);
  if (call->parent) call = call->parent;
  const bool is_world = call->group->name == "MPI_COMM_WORLD" || call->group->name == "default";
  add(*call, !is_world && call->op != Op::kConnectGroup ? " on " + name_group(*call->group) : "", is_stack_essential);
  if (name_place(evidence_, call->site) != name_place(evidence_, blocked.wait.site) && !blocked.wait.site->empty()) {
    add(rank,
        blocked.wait.mode == WaitMode::kPoll            ? "polls for it"
        : blocked.wait.mode == WaitMode::kBufferedSends ? "waits for it in MPI_Buffer_detach"
                                                        : "waits for it",
        blocked.wait.site);
  }
}

void LocationList::add_unrecorded(Rank rank) {
  const bool has_log = evidence_.job.rank(rank).has_log;
  if (!evidence_.job.is_from_dumps()) return add(rank, has_log ? "is no longer recorded" : "has no log", nullptr);
  add(rank, has_log ? "not known from its dump" : "no dump", nullptr);
  if (has_log) rows_.back().plural = "not known from their dumps";
}

void LocationList::add_whereabouts(Rank rank, bool is_stack_essential) {
  const RankState& state = evidence_.job.rank(rank);
  const RankOutcome& outcome = evidence_.outcome(rank);
  if (outcome.status == RankStatus::kUnknown) return add_unrecorded(rank);
  const auto& blocked_threads = evidence_.graph.blocked_threads(rank);
  if (state.finalize && outcome.status != RankStatus::kFailed) return add(*state.finalize);
  if (!outcome.has_left() && evidence_.graph.is_waiting(rank))
    return add_wait(rank, blocked_threads.front(), is_stack_essential);
  if (!outcome.has_left() && evidence_.graph.is_behind_kernel(rank)) {
    return add(outermost(*blocked_threads.front().wait.calls.front()), ", behind an earlier kernel");
  }

  if (evidence_.job.is_from_dumps() && outcome.has_left() && blocked_threads.empty()) {
    const CallPtr& last = state.last_call;
    return last ? add(rank, "last called " + name_operation(*last), last->site)
                : add(rank, "has no call in the dump", nullptr, is_stack_essential);
  }
  const RawStack* stack = outcome.stack;
  const StackSample* sample = state.current_sample();
  const ThreadId thread = thread_to_show(state, evidence_.sources);
  // A launcher's signal says nothing of the thread that it lands on.
  const bool prefers_sample =
      stack == nullptr || (outcome.status == RankStatus::kTerminated && outcome.cause == Cause::kSignal &&
                           thread != state.observation.main_thread);
  if (prefers_sample && sample != nullptr && sample->threads.contains(thread)) stack = &sample->threads.at(thread);
  std::string activity = outcome.has_left()               ? outcome.ending
                         : state.observation.is_suspended ? "is suspended"
                         : state.shutdown                 ? "is exiting"
                                                          : "is busy";
  if (stack != nullptr && evidence_.sources.focus_of(evidence_.sources.frames(*stack))) {
    add(rank, activity, stack, is_stack_essential);
    const StackSample* native = state.has(identity_flags::kSamplesItself) ? state.current_native_sample() : nullptr;
    if (native != nullptr && !outcome.has_left() && native->threads.contains(thread))
      rows_.back().native = &native->threads.at(thread);
    return;
  }
  // Its last call, which may be long past, has nothing to do with this.
  if (outcome.status == RankStatus::kFailed && state.shutdown) return add(rank, activity, stack, is_stack_essential);
  if (!state.last_call) return add(rank, activity + " before its first call", stack, is_stack_essential);
  add(rank,
      fmt::format("{} {} {}", activity, blocked_threads.empty() ? "after" : "in",
                  name_operation(outermost(*state.last_call))),
      state.last_call->site);
}

std::vector<Location> LocationList::fold(std::string Row::*text) const {
  std::vector<Location> locations;
  std::map<std::tuple<std::string, std::string, bool, std::string_view>, std::size_t> known;
  std::map<const std::vector<Frame>*, std::string> paths;
  for (const Row& row : rows_) {
    const auto [path, is_new_path] = paths.try_emplace(row.frames);
    if (is_new_path) {
      const auto focus = evidence_.sources.focus_of(*row.frames);
      path->second = user_path_of(*row.frames);
      if (focus) path->second += fmt::format("{}:{}", (*row.frames)[*focus].file, (*row.frames)[*focus].line);
    }
    const auto [entry, is_new] =
        known.try_emplace({row.*text, path->second, row.is_blamed, row.module}, locations.size());
    if (is_new) {
      locations.push_back({{},
                           row.*text,
                           *row.frames,
                           evidence_.sources.focus_of(*row.frames),
                           "",
                           row.is_stack_essential,
                           std::string(row.module),
                           row.phase,
                           0,
                           row.subject});
      if (row.native != nullptr) {
        Location& added = locations.back();
        const std::vector<Frame> beneath = evidence_.sources.frames_beneath_python(*row.native);
        added.stack.insert(added.stack.begin(), beneath.begin(), beneath.end());
        added.focus = added.focus.value_or(0) + beneath.size();
      }
    }
    Location& location = locations[entry->second];
    location.ranks.push_back(row.rank);
    if (!row.plural.empty() && row.rank != location.ranks.front()) location.activity = row.plural;
    if (row.rank > location.ranks.front()) continue;
    std::swap(location.ranks.front(), location.ranks.back());
    location.time = row.time;
    location.previous_call = row.previous_call;
  }
  for (Location& location : locations) {
    std::ranges::sort(location.ranks);
    location.ranks.erase(std::unique(location.ranks.begin(), location.ranks.end()), location.ranks.end());
    const auto begins_with = [&](const char* verb) { return location.activity.starts_with(verb); };
    if (std::ranges::any_of(std::array{"is ", "has ", "was ", "waits", "polls"}, begins_with))
      location.activity = agree_with(location.ranks, location.activity);
  }
  return locations;
}

std::vector<Location> LocationList::finish(const Ranks& culprits) {
  const std::set<Rank> blamed(culprits.begin(), culprits.end());
  for (Row& row : rows_) row.is_blamed = blamed.contains(row.rank);
  std::ranges::stable_sort(rows_, std::greater{}, &Row::is_blamed);
  std::vector<Location> locations = fold(&Row::activity);
  if (locations.size() <= kMaxDistinctRows) return locations;
  for (Row& row : rows_) {
    if (row.is_blamed && blamed.size() < kMaxDistinctRows) row.summary = row.activity;
  }
  return fold(&Row::summary);
}

ThreadId thread_to_show(const RankState& rank, SourceMap& sources) {
  const ThreadId leading = rank.leading_thread();
  const StackSample* sample = rank.current_sample();
  const auto is_in_program = [&](const auto& entry) { return !user_frames(sources.frames(entry.second)).empty(); };
  if (sample == nullptr || rank.last_transfer != 0) return leading;
  if (const auto own = sample->threads.find(leading); own != sample->threads.end() && is_in_program(*own))
    return leading;
  const auto other = std::ranges::find_if(sample->threads, is_in_program);
  return other != sample->threads.end() ? other->first : leading;
}

std::string name_place(const Evidence& evidence, const RawStack* stack, const RawStack* other) {
  const auto places_of = [&](const RawStack* raw) {
    std::vector<std::string> places;
    if (raw == nullptr) return places;
    const std::vector<Frame>& frames = evidence.sources.frames(*raw);
    for (std::size_t index = evidence.sources.focus_of(frames).value_or(frames.size()); index < frames.size();
         ++index) {
      if (places.empty() || frames[index].is_user_code) places.push_back(short_place(frames[index]));
    }
    return places;
  };
  const std::vector<std::string> places = places_of(stack);
  if (places.empty()) return "an unknown place";
  const auto differing = std::ranges::mismatch(places, places_of(other)).in1;
  return differing != places.end() ? *differing : places.front();
}

std::string phrase_place(const Evidence& evidence, const RawStack* stack, const RawStack* other) {
  const bool has_place = stack != nullptr && evidence.sources.focus_of(evidence.sources.frames(*stack));
  return has_place || !evidence.job.is_from_dumps() ? " at " + name_place(evidence, stack, other) : "";
}

void place_in_model(Finding& finding, const Place& place) {
  const std::string_view path = place.module != nullptr ? module_path(*place.module) : "";
  if (!path.empty()) finding.module = path;
  if (place.step != kNoStep) finding.step = place.step;
}

void place_in_model(Finding& finding, const Call& call) {
  place_in_model(finding, Place{.module = call.module, .step = call.step});
  if (call.service == Service::kParameter && call.module != nullptr) name_parameter(finding, *call.module);
}

void name_parameter(Finding& finding, std::string_view parameter) {
  const std::string_view path = module_path(parameter);
  finding.tensor = path;
  finding.module = path.find('.') != std::string_view::npos
                       ? std::optional<std::string>(path.substr(0, path.rfind('.')))
                       : std::nullopt;
}

void add_cause(const Evidence& evidence, Finding& finding, Rank rank, const std::string& activity,
               const RawStack* site) {
  LocationList list(evidence);
  list.add(rank, activity, site);
  Location row = std::move(list.finish({}).front());
  row.role = LineRole::kParting;
  if (row.focus) finding.locations.push_back(std::move(row));
}

void place_in_group(Finding& finding, const Call& call) {
  if (!is_housekeeping(call.op)) place_in_model(finding, call);
  if (call.op == Op::kDeclareGroup || call.op == Op::kInit || call.op == Op::kFinalize) return;
  finding.group = name_group(*call.group);
  finding.is_on_default_group = call.group->name == "default";
  if (is_collective(call.op) && call.op != Op::kConnectGroup && !is_joining(call.op) && !is_leaving(call.op))
    finding.call_number = call_number(call);
}

}  // namespace oddrank
