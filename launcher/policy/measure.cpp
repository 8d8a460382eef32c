#include "launcher/policy/measure.h"

#include <fmt/format.h>

#include "aggregator/operators/module_totals.h"
#include "launcher/runs/call_reader.h"
#include "launcher/runs/job_file.h"
#include "launcher/runs/run_folder.h"
#include "launcher/runs/stored_run.h"
#include "report/escaping.h"
#include "report/source_lines.h"
#include "tracer/reader/notation.h"

namespace oddrank::baseline {
namespace {

constexpr std::size_t kMostOrigins = 16;

Step step_of(std::uint32_t recorded) { return recorded == kNoStep ? kBeforeSteps : recorded; }

// Setting up a persistent request, or capturing a graph, moves nothing. Each start or replay does.
bool moves_data(const Call& call) {
  const bool is_only_planned =
      call.has(call_flags::kCaptured) || (call.has(call_flags::kPersistent) && !call.has(call_flags::kImmediate));
  return is_collective(call.op) && !is_housekeeping(call.op) && !is_only_planned;
}

Subject subject_of(const Call& call) {
  std::string group(bare_group_name(name_group(*call.group)));
  // NCCL's are named after a random id, which the names of those made from them begin with.
  if (call.library().hides_world_ranks) group.replace(0, group.find('/'), "nccl");
  return {printable(call.module != nullptr ? module_path(*call.module) : ""), call.phase, name_operation(call),
          printable(group)};
}

class RankMeter {
 public:
  RankMeter(Catalog& catalog, const LogReader& log, Rank rank, int world_size)
      : log_(log.rewound()), rank_(rank), reader_(catalog, rank, world_size) {}

  void add_to(Profile& profile, Symbolizer& symbolizer) {
    while (log_.read_some([&](Event&& event) { add(std::move(event), profile.last_step); })) {
    }
    if (reader_.has_gap || !log_.damage().empty()) {
      throw NothingRecorded(fmt::format(
          "the log of rank {} {}", rank_,
          log_.damage().empty() ? "has lost its oldest calls. Raise --log-limit, or run fewer steps" : "is damaged"));
    }
    Traffic traffic;
    for (const Call& call : reader_.calls) {
      if (!moves_data(call)) continue;
      Volume& volume = traffic[subject_of(call)][step_of(call.step)];
      volume = {volume.calls + 1, volume.bytes + bytes_moved(call), std::max(volume.largest, bytes_moved(call))};
    }
    Cohort& cohort = profile.cohorts[std::move(traffic)];
    if (cohort.ranks.empty()) find_origins(cohort, symbolizer);
    cohort.ranks.push_back(rank_);
  }

  // PyTorch's calls have no module and no step on a rank whose operators are not followed.
  [[nodiscard]] bool is_unfollowed() const {
    const auto is_torch = [](const Call& call) { return call.library().is_framework; };
    const auto has_position = [](const Call& call) { return call.module != nullptr || step_of(call.step) > 0; };
    return !has_scopes_ && std::ranges::any_of(reader_.calls, is_torch) &&
           std::ranges::none_of(reader_.calls, has_position);
  }

 private:
  // Operators count towards the steps too. Otherwise a run that lost all its collectives would just seem shorter.
  void add(Event&& event, Step& last_step) {
    if (const auto* call = std::get_if<event::Call>(&event.body))
      last_step = std::max(last_step, step_of(call->position.step));
    if (const auto* scope = std::get_if<event::Enter>(&event.body)) {
      last_step = std::max(last_step, step_of(scope->position.step));
      has_scopes_ = true;
    }
    const auto* note = std::get_if<event::Note>(&event.body);
    if (note != nullptr && note->kind == NoteKind::kLibraryRoot) library_roots_.push_back(note->text);
    reader_.add(std::move(event));
  }

  void find_origins(Cohort& cohort, Symbolizer& symbolizer) const {
    SourceMap sources(symbolizer, library_roots_);
    for (const Call& call : reader_.calls) {
      if (!moves_data(call)) continue;
      const Subject subject = subject_of(call);
      const std::vector<Frame>& frames = sources.frames(*call.site);
      const std::optional<std::size_t> focus = sources.focus_of(frames);
      const std::string activity = describe_call(call);
      std::vector<Origin>& origins = cohort.origins[subject];
      const auto known = std::ranges::find_if(origins, [&](const Origin& origin) {
        const Frame* frame = origin.location.focused();
        return origin.location.activity == activity && (frame != nullptr ? focus && *frame == frames[*focus] : !focus);
      });
      if (known != origins.end()) {
        known->last_step = step_of(call.step);
      } else if (origins.size() < kMostOrigins) {
        origins.push_back({{.activity = activity,
                            .stack = frames,
                            .focus = focus,
                            .source = focus ? read_source_line(frames[*focus], log_.header().created_unix) : "",
                            .module = subject.module,
                            .phase = subject.phase},
                           step_of(call.step),
                           step_of(call.step)});
      }
    }
  }

  LogReader log_;
  Rank rank_;
  CallReader reader_;
  std::vector<std::string> library_roots_;
  bool has_scopes_ = false;
};

Profile measure_attempt(const Attempt& attempt, bool is_comm, Symbolizer& symbolizer) {
  Profile profile{attempt.state.size()};
  Ranks unfollowed;
  Catalog catalog;
  for (const auto& [rank, log] : attempt.logs) {
    RankMeter meter(catalog, log.reader, rank, profile.ranks);
    meter.add_to(profile, symbolizer);
    if (meter.is_unfollowed()) unfollowed.push_back(rank);
  }
  const bool is_none_followed = unfollowed.size() == attempt.logs.size();
  if (!is_comm && !unfollowed.empty() && !is_none_followed)
    throw NothingRecorded(
        fmt::format("the modules and steps of {} were not recorded. Run without --ranks", name_ranks(unfollowed)));
  profile.level = is_comm || is_none_followed ? "comm" : "ops";
  return profile;
}

}  // namespace

Measurement measure(const Report& report) {
  std::error_code ignored;
  if (!std::filesystem::exists(std::filesystem::path(report.folder) / "job.json", ignored))
    throw NothingRecorded("only what `oddrank run` has recorded can be measured");
  const RunFolder folder = RunFolder::open(report.folder);
  const bool is_comm = JobFile::read(folder.job_file()).value_or(JobFile{}).level == "comm";
  LogSet logs(folder.logs());
  logs.discover();
  DwarfSymbolizer symbolizer;
  Measurement result;
  int number = 0;
  for (const Attempt& attempt : logs.attempts()) {
    ++number;
    Profile profile = measure_attempt(attempt, is_comm, symbolizer);
    const bool has_collectives =
        std::ranges::any_of(profile.cohorts, [](const auto& cohort) { return !cohort.first.empty(); });
    if (has_collectives || (result.attempts_with_collectives == 0 && profile.ranks >= result.profile.ranks))
      result = {std::move(profile), number, result.attempts_with_collectives + (has_collectives ? 1 : 0)};
  }
  if (result.attempt == 0) throw NothingRecorded("nothing was recorded");
  return result;
}

}  // namespace oddrank::baseline
