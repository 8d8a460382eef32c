#include <fmt/format.h>

#include "aggregator/digests/clock_alignment.h"
#include "launcher/base/console.h"
#include "launcher/base/progress.h"
#include "launcher/commands/command.h"
#include "launcher/commands/output_file.h"
#include "launcher/runs/log_timeline.h"
#include "launcher/runs/stored_run.h"
#include "launcher/views/call_tracker.h"
#include "report/perfetto/rank_timeline.h"
#include "tracer/reader/notation.h"

namespace oddrank::cli {
namespace {

struct ExportOptions {
  std::string folder;
  std::optional<std::string> output;
  LaunchChoice choice;
  std::string ranks;
  std::string steps;
};

namespace fs = std::filesystem;

bool is_meeting(const CallSpan& call) {
  const bool needs_all = call.op == Op::kAllReduce || call.op == Op::kAllGather || call.op == Op::kAllToAll ||
                         call.op == Op::kReduceScatter;
  const bool moves_data = !call.operands.empty() && call.operands.front().count > 0 &&
                          std::ranges::count(call.operands.front().extents, 0) == 0;
  const bool is_only_prepared = call.has(call_flags::kPersistent) && !call.has(call_flags::kImmediate);
  return call.ending == Ending::kCompleted && !call.group->is_inter() && !is_only_prepared &&
         (call.op == Op::kBarrier || (needs_all && moves_data));
}

class TimelineExport {
 public:
  TimelineExport(const Attempt& attempt, const JobFile& job, Ranks ranks)
      : attempt_(attempt), ranks_(std::move(ranks)) {
    // A rank's log does not say who its peers in an NCCL communicator are. Theirs do.
    for (const auto& [rank, log] : attempt.logs) {
      scan_lane(log.reader, format::Lane::kDefinitions, [&, rank = rank](Event&& event) {
        if (const auto* membership = std::get_if<event::Membership>(&event.body))
          catalog_.add_member(*membership, rank);
      });
    }
    align(job);
  }

  std::size_t write(OutputFile& output, const NumberSet& steps) {
    perfetto::TraceWriter writer(output.stream());
    std::size_t slices = 0;
    ProgressLine progress;
    progress.begin("writing", ranks_.size());
    for (const Rank rank : ranks_) {
      slices += write_rank(writer, rank, steps);
      output.check(output.stream().good());
      progress.advance();
    }
    return slices;
  }

  Ranks wrapped;
  Ranks damaged;

 private:
  [[nodiscard]] const LogReader& log(Rank rank) const { return attempt_.logs.at(rank).reader; }

  std::uint64_t number_of(const Group& group) {
    return group_numbers_.try_emplace(&group, group_numbers_.size()).first->second;
  }

  std::vector<Meeting> meetings_of(const Ranks& ranks) {
    std::vector<Meeting> meetings;
    for (const Rank rank : ranks) {
      CallTracker tracker(catalog_, rank, attempt_.state.size());
      std::vector<CallSpanPtr> calls;
      for (const format::Lane lane : {format::Lane::kDefinitions, format::Lane::kCommunication}) {
        scan_lane(log(rank), lane, [&](Event&& event) {
          if (CallSpanPtr call = tracker.add(std::move(event))) calls.push_back(std::move(call));
        });
      }
      for (const CallSpanPtr& call : calls) {
        // With the operation in the key, calls that did not fit each other are no meeting.
        const std::uint64_t key =
            mix(mix(mix(0, number_of(*call->group)), call->sequence), static_cast<std::uint64_t>(call->op));
        if (is_meeting(*call))
          meetings.push_back({key, static_cast<std::int64_t>(call->time), static_cast<std::int64_t>(call->end)});
      }
    }
    return meetings;
  }

  // Ranks share a clock if their hosts have one name and were booted at one time. The first guess is what
  // `oddrank run` measured or, without that, what the wall clocks say.
  void align(const JobFile& job) {
    const auto measured = [&](Rank rank) -> std::optional<std::int64_t> {
      const auto stored = job.clock_offsets.find(attempt_.logs.at(rank).name());
      if (stored != job.clock_offsets.end()) return stored->second;
      return job.host == log(rank).header().host.data() ? std::optional<std::int64_t>(0) : std::nullopt;
    };
    const bool is_measured = !job.clock_offsets.empty() &&
                             std::ranges::all_of(ranks_, [&](Rank rank) { return measured(rank).has_value(); });
    std::vector<Ranks> users;
    std::multimap<std::string, std::size_t> by_host;
    for (const Rank rank : ranks_) {
      const format::FileHeader& header = log(rank).header();
      const std::int64_t guess =
          is_measured ? measured(rank).value_or(0) : static_cast<std::int64_t>(header.created_unix - header.created);
      auto [known, end] = by_host.equal_range(header.host.data());
      while (known != end && std::abs(clocks_[known->second].apply(0) - guess) > std::int64_t{kSecond}) ++known;
      if (known == end) {
        known = by_host.emplace(header.host.data(), clocks_.size());
        clocks_.emplace_back(guess);
        users.emplace_back();
      }
      users[clock_of_[rank] = known->second].push_back(rank);
    }
    Ranks loose;
    for (const std::size_t clock :
         align_clocks(clocks_, 1, [&](std::size_t clock) { return meetings_of(users[clock]); }))
      loose.insert(loose.end(), users[clock].begin(), users[clock].end());
    if (!loose.empty()) {
      say(fmt::format(
          "no completed collective joins {} to the host of rank {}, so {}", name_ranks(loose), ranks_.front(),
          is_measured ? "the offsets that were measured during the run were used" : "the wall clocks were trusted"));
    } else if (clocks_.size() > 1) {
      say(fmt::format("the clocks of {} hosts are aligned to within {}", clocks_.size(),
                      describe_short_duration(std::ranges::max(clocks_, {}, &ClockOffset::uncertainty).uncertainty())));
    }
    for (const Rank rank : ranks_) start_ = std::min(start_, aligned(rank, log(rank).header().created));
  }

  [[nodiscard]] std::int64_t aligned(Rank rank, Nanoseconds time) const {
    return clocks_[clock_of_.at(rank)].apply(static_cast<std::int64_t>(time));
  }

  std::size_t write_rank(perfetto::TraceWriter& writer, Rank rank, const NumberSet& steps) {
    CallTracker tracker(catalog_, rank, attempt_.state.size());
    std::vector<CallSpanPtr> calls;
    std::vector<Event> others;
    bool has_gap = false;
    const RankTrace trace(log(rank), symbolizer_, [&](Event&& event) {
      has_gap |= std::holds_alternative<event::Gap>(event.body);
      if (perfetto::is_drawn_beside_calls(event)) return others.push_back(std::move(event));
      if (CallSpanPtr call = tracker.add(std::move(event))) calls.push_back(std::move(call));
    });
    tracker.finish();
    if (!trace.damage.empty()) damaged.push_back(rank);
    if (trace.damage.empty() && (has_gap || trace.operators.has_gap())) wrapped.push_back(rank);

    std::unordered_map<const RawStack*, std::string> places;
    const auto place_of = [&](const RawStack& stack) {
      const auto [place, is_new] = places.try_emplace(&stack);
      const std::vector<Frame>& frames = trace.sources->frames(stack);
      if (const auto focus = is_new ? trace.sources->focus_of(frames) : std::nullopt;
          focus && !frames[*focus].file.empty())
        place->second = fmt::format("{}:{}", frames[*focus].file, frames[*focus].line);
      return place->second;
    };
    const format::FileHeader& header = log(rank).header();
    return perfetto::write_rank(
        writer,
        {rank, header.host.data(), header.pid, trace.operators, std::move(calls), std::move(others),
         [&](Nanoseconds time) {
           return static_cast<Nanoseconds>(std::max<std::int64_t>(aligned(rank, time) - start_, 0));
         },
         [&](const Group& group) { return number_of(group); }, place_of},
        steps);
  }

  const Attempt& attempt_;
  Ranks ranks_;
  Catalog catalog_;
  DwarfSymbolizer symbolizer_;
  std::unordered_map<const Group*, std::uint64_t> group_numbers_;
  std::vector<ClockOffset> clocks_;
  std::map<Rank, std::size_t> clock_of_;
  std::int64_t start_ = std::numeric_limits<std::int64_t>::max();
};

int export_timeline(const ExportOptions& options) {
  const std::optional<NumberSet> wanted = NumberSet::parse(options.ranks);
  const std::optional<NumberSet> steps = NumberSet::parse(options.steps);
  if (!wanted || !steps) throw UsageError("--ranks and --steps take numbers such as 3, 0,4-7 or 100-");
  const StoredRun run(options.folder, options.choice);
  const int size = run.attempt().state.size();
  Ranks ranks;
  Ranks missing;
  for (Rank rank = 0; rank < size; ++rank) {
    if (wanted->contains(static_cast<std::uint32_t>(rank)))
      (run.attempt().logs.contains(rank) ? ranks : missing).push_back(rank);
  }
  if (ranks.empty() && missing.empty())
    throw UsageError(fmt::format("--ranks selects nothing: the job has ranks 0 to {}", size - 1));
  const std::string absence =
      missing.empty() ? ""
                      : fmt::format("{} {}", name_ranks(missing), agree_with(missing, "has no log that can be read"));
  if (ranks.empty()) throw NothingRecorded(absence);

  const fs::path path = options.output.value_or(fs::path(options.folder) / "timeline.pftrace");
  if (path.empty()) throw UsageError("--output needs the name of a file");
  OutputFile output(path);
  TimelineExport timeline(run.attempt(), run.job(), ranks);
  const std::size_t slices = timeline.write(output, *steps);
  if (slices == 0 && !steps->is_everything()) throw NothingRecorded("the logs hold nothing of these steps");
  output.commit();

  if (!missing.empty()) say(absence);
  if (!timeline.damaged.empty())
    say(fmt::format("the log of {} is damaged. What is intact is shown", name_ranks(timeline.damaged)));
  if (!timeline.wrapped.empty())
    say(fmt::format("the oldest records of {} have been overwritten", name_ranks(timeline.wrapped)));
  say(fmt::format("wrote {} slices of {} to {}. Open it at ui.perfetto.dev", slices, name_ranks(ranks), path.string()));
  return missing.empty() && timeline.damaged.empty() ? exit_status::kSuccess : exit_status::kInconclusive;
}

}  // namespace

Command add_export(const CommandLine& line) {
  const auto held = std::make_shared<ExportOptions>();
  ExportOptions& options = *held;
  CLI::App* command = add_command(line.app, "export", "Write one Perfetto timeline of all ranks",
                                  {"oddrank export out --output timeline.pftrace"});
  command->add_option("folder", options.folder, "The run's folder")->required()->type_name("DIR");
  command
      ->add_option("-o,--output", options.output, "The file to write (default: timeline.pftrace in the run's folder)")
      ->type_name("FILE");
  add_launch_choice(command, options.choice);
  add_numbers(command, "--ranks,--rank", options.ranks, "Only these ranks");
  add_numbers(command, "--steps,--step", options.steps, "Only these steps");
  return {command, [held] { return export_timeline(*held); }};
}

}  // namespace oddrank::cli
