#include "report/perfetto/rank_timeline.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "tracer/reader/notation.h"

namespace oddrank::perfetto {
namespace {

constexpr Nanoseconds kNever = ~Nanoseconds{0};

template <class Type, class... Types>
constexpr bool kIsOneOf = (std::is_same_v<Type, Types> || ...);

// Equal for calls that pair up.
std::optional<std::uint64_t> flow_of(const CallSpan& call, std::uint64_t group) {
  if (call.ending == Ending::kWithdrawn || call.group->size() == 1 || call.has(call_flags::kUnnumbered) ||
      call.op == Op::kProbe)
    return std::nullopt;
  std::uint64_t key = mix(mix(0, group), call.sequence);
  if (is_collective(call.op)) return key;
  // Messages with equal numbers are a pair only if all before them had the same tags.
  const auto [sender, receiver] =
      is_send(call.op) ? std::pair(call.index, call.peer) : std::pair(call.peer, call.index);
  for (const int part : {sender, receiver, call.tag}) key = mix(key, static_cast<std::uint32_t>(part));
  return mix(key, call.digest);
}

class RankTimeline {
 public:
  RankTimeline(TraceWriter& writer, const RankRecords& records, const NumberSet& steps)
      : writer_(writer),
        records_(records),
        steps_(steps),
        // Pids repeat between hosts, and Perfetto keeps 0 for the kernel.
        process_(writer.add_process(records.rank + 1, fmt::format("rank {} ({})", records.rank, records.host))) {}

  std::size_t write() {
    write_scopes();
    for (const CallSpanPtr& call : records_.calls) write_call(*call);
    for (const Event& event : records_.others) {
      std::visit([&](const auto& body) { on(event.time, body); }, event.body);
    }
    write_executions();
    if (!has_device_tensors_) write_host_memory();
    return slices_;
  }

 private:
  [[nodiscard]] Nanoseconds at(Nanoseconds time) const { return records_.to_trace_time(time); }
  [[nodiscard]] const std::string& name_of(NameId id) const { return *records_.operators.dictionary().name(id); }
  [[nodiscard]] bool is_selected(std::uint32_t step) const {
    return steps_.is_everything() || (step != kNoStep && steps_.contains(step));
  }

  Track track_named(const std::string& name, bool is_counter = false) {
    Track& track = tracks_[name];
    if (track == 0) track = is_counter ? writer_.add_byte_counter(process_, name) : writer_.add_track(process_, name);
    return track;
  }

  Track counter_named(const std::string& name) { return track_named(name, true); }

  Track track_of(ThreadId thread) {
    return track_named(thread == records_.main_thread ? "main thread" : fmt::format("thread {}", thread));
  }

  // For slices that overlap without nesting. They must come in the order of their beginnings.
  void write_in_lane(const std::string& name, Nanoseconds begin, Nanoseconds end, const Slice& slice) {
    std::multimap<Nanoseconds, Track>& lanes = lanes_[name];  // by when each is free
    const bool is_one_free = !lanes.empty() && lanes.begin()->first <= begin;
    const Track track = is_one_free ? lanes.extract(lanes.begin()).mapped() : writer_.add_track(process_, name);
    end = std::max(begin, end);
    lanes.emplace(end, track);
    writer_.begin(track, at(begin), slice);
    if (end != kNever) writer_.end(track, at(end));
    ++slices_;
  }

  [[nodiscard]] Slice slice_of(const Scope& scope) const {
    ScopeText text = records_.operators.spell(scope);
    const ScopeKind kind = scope.entry.kind;
    const bool is_named_by_argument = kind == ScopeKind::kRange || kind == ScopeKind::kOptimizer ||
                                      kind == ScopeKind::kCompiledRegion || kind == ScopeKind::kAnnotation;
    const std::string_view suffix = kind == ScopeKind::kBackward   ? " (backward)"
                                    : kind == ScopeKind::kGradient ? " (gradient)"
                                                                   : "";
    Slice slice{name_in(kScopeKindNames, kind),
                is_named_by_argument                 ? text.arguments
                : kind == ScopeKind::kRedistribution ? "redistribute"
                                                     : text.name + std::string(suffix),
                {{"arguments", is_named_by_argument ? "" : std::move(text.arguments)},
                 {"result", std::move(text.result)},
                 {"place", records_.place_of(*records_.operators.dictionary().site(scope.entry.site))}}};
    if (scope.entry.position.step != kNoStep) slice.arguments.emplace_back("step", scope.entry.position.step);
    if (scope.end && scope.end->has_failed != 0) slice.arguments.emplace_back("outcome", "failed");
    return slice;
  }

  void write_scopes() {
    struct Stack {
      std::vector<Nanoseconds> ends;
      Nanoseconds now = 0;
    };
    std::map<ThreadId, Stack> stacks;
    const auto unwind = [&](ThreadId thread, Nanoseconds time) {
      for (auto& ends = stacks[thread].ends; !ends.empty() && ends.back() <= time; ends.pop_back())
        writer_.end(track_of(thread), at(ends.back()));
    };
    for (const Scope& scope : records_.operators.scopes()) {
      if (!is_selected(scope.entry.position.step)) continue;
      const ThreadId thread = scope.entry.thread;
      Stack& stack = stacks[thread];
      stack.now = std::max(stack.now, scope.time);
      unwind(thread, stack.now);
      ++slices_;
      if (!has_end(scope.entry.kind)) {
        writer_.mark(track_of(thread), at(stack.now), slice_of(scope));
        continue;
      }
      writer_.begin(track_of(thread), at(stack.now), slice_of(scope));
      // A range may outlive the scope that began it, but a slice may not.
      const Nanoseconds end = scope.end ? std::max(stack.now, scope.time + scope.duration) : kNever;
      stack.ends.push_back(stack.ends.empty() ? end : std::min(end, stack.ends.back()));
    }
    for (const auto& [thread, stack] : stacks) unwind(thread, kNever - 1);
  }

  void write_call(const CallSpan& call) {
    if (!is_selected(call.step)) return;
    Slice slice{is_collective(call.op) ? "collective" : "message",
                name_operation(call),
                {{"call", describe_call(call)},
                 {"outcome", std::string(name_in(kEndingNames, call.ending))},
                 {"module", call.module != nullptr ? std::string(shown_name(*call.module)) : ""},
                 {"place", records_.place_of(*call.site)}}};
    if (is_collective(call.op)) slice.arguments.emplace_back("number", static_cast<std::int64_t>(call_number(call)));
    if (call.step != kNoStep) slice.arguments.emplace_back("step", call.step);
    // The c10d call above has the arrows.
    if (const auto flow = flow_of(call, records_.number_of(*call.group)); flow && !call.parent)
      slice.flows.push_back(*flow);
    write_in_lane(name_group(*call.group), call.time, call.ending == Ending::kOpen ? kNever : call.end, slice);
  }

  template <class Other>
  void on(Nanoseconds /*time*/, const Other& /*body*/) {}

  void on(Nanoseconds time, const event::DeviceWork& work) { launches_[work.correlation] = {time, &work}; }
  void on(Nanoseconds /*time*/, const event::Execution& execution) { executions_.push_back(&execution); }

  void on(Nanoseconds time, const event::Allocation& allocation) {
    has_device_tensors_ |= allocation.pool == Pool::kTensors;
    if (!is_selected(allocation.position.step)) return;
    const std::string name =
        fmt::format("device {} memory ({})", allocation.device, name_in(kPoolNames, allocation.pool));
    writer_.count(counter_named(name), at(time), static_cast<std::int64_t>(allocation.in_use));
  }

  void on(Nanoseconds time, const event::OutOfMemory& request) {
    if (request.requested != 0) mark_event(time, "out of memory", describe_bytes(request.requested) + " requested");
  }

  void on(Nanoseconds time, const event::Compilation& compilation) {
    if (compilation.stage == CompilationStage::kGuard) return;
    mark_event(time, fmt::format("{} {}", name_in(kCompilationStageNames, compilation.stage), compilation.function),
               compilation.detail);
  }

  void on(Nanoseconds time, const event::Life& life) {
    if (life.stage == LifeStage::kStack || life.stage == LifeStage::kThreadExit || life.stage == LifeStage::kWorksFor ||
        life.stage == LifeStage::kHoldsGil || life.stage == LifeStage::kRaisedIn ||
        (life.text.empty() && life.stage == LifeStage::kAwaits))
      return;
    const bool has_status =
        life.stage == LifeStage::kExit || life.stage == LifeStage::kExitRequest || life.stage == LifeStage::kAbort;
    mark_event(time,
               life.stage == LifeStage::kSignal ? name_signal(life.code)
                                                : std::string(name_in(kLifeStageNames, life.stage)) +
                                                      (has_status ? fmt::format(" {}", life.code) : ""),
               life.text);
  }

  void mark_event(Nanoseconds time, std::string name, const std::string& detail) {
    if (steps_.is_everything())
      writer_.mark(track_named("events"), at(time), {"event", std::move(name), {{"detail", detail}}});
  }

  template <class Work>
  [[nodiscard]] Slice slice_of_work(const Work& work, std::string_view category) const {
    if (work.kind != WorkKind::kKernel)
      return {category,
              std::string(name_in(kWorkKindNames, work.kind)),
              {{"bytes", static_cast<std::int64_t>(work.bytes)}}};
    return {category,
            name_of(work.name),
            {{"grid", fmt::format("{}", fmt::join(work.grid, ", "))},
             {"block", fmt::format("{}", fmt::join(work.block, ", "))}}};
  }

  // A launch is marked on its thread, with an arrow to what the device made of it.
  void write_executions() {
    const auto arrow = [&](std::uint32_t correlation) {
      return mix(mix(mix(0, "launch"), static_cast<std::uint64_t>(records_.rank)), correlation);
    };
    for (const auto& [correlation, launch] : launches_) {
      const auto& [time, work] = launch;
      if (!is_selected(work->position.step)) continue;
      Slice slice = slice_of_work(*work, "launch");
      slice.name.insert(0, "launch ");
      slice.flows.push_back(arrow(correlation));
      writer_.mark(track_of(work->thread), at(time), slice);
      ++slices_;
    }
    std::ranges::stable_sort(executions_, {}, &event::Execution::start);
    for (const event::Execution* execution : executions_) {
      const auto launch = launches_.find(execution->correlation);
      const event::DeviceWork* work = launch != launches_.end() ? launch->second.second : nullptr;
      if (!is_selected(work != nullptr ? work->position.step : kNoStep)) continue;
      Slice slice = slice_of_work(*execution, name_in(kWorkKindNames, execution->kind));
      if (work != nullptr) slice.flows.push_back(arrow(execution->correlation));
      write_in_lane(fmt::format("device {}{}", execution->device,
                                work != nullptr ? fmt::format(" stream {:#x}", work->stream) : ""),
                    execution->start, execution->start + execution->duration, slice);
    }
  }

  // The host's allocations are not recorded, but each operator knows the most that was live while it ran.
  void write_host_memory() {
    std::uint64_t last = 0;
    for (const Scope& scope : records_.operators.scopes()) {
      if (!scope.end || !scope.is_operator() || scope.is_within_operator || scope.end->peak == last ||
          !is_selected(scope.entry.position.step))
        continue;
      last = scope.end->peak;
      writer_.count(counter_named("host memory (tensors)"), at(scope.time), static_cast<std::int64_t>(last));
    }
  }

  TraceWriter& writer_;
  const RankRecords& records_;
  const NumberSet& steps_;
  Track process_;
  std::map<std::string, Track> tracks_;
  std::map<std::string, std::multimap<Nanoseconds, Track>> lanes_;
  std::map<std::uint32_t, std::pair<Nanoseconds, const event::DeviceWork*>> launches_;  // by correlation
  std::vector<const event::Execution*> executions_;
  bool has_device_tensors_ = false;
  std::size_t slices_ = 0;
};

}  // namespace

bool is_drawn_beside_calls(const Event& event) {
  return std::visit(
      []<class Body>(const Body& /*body*/) {
        return kIsOneOf<Body, event::DeviceWork, event::Execution, event::Allocation, event::OutOfMemory,
                        event::Compilation, event::Life>;
      },
      event.body);
}

std::size_t write_rank(TraceWriter& writer, const RankRecords& records, const NumberSet& steps) {
  return RankTimeline(writer, records, steps).write();
}

}  // namespace oddrank::perfetto
