#include "launcher/analysis/load_run.h"

#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "aggregator/digests/clock_alignment.h"
#include "launcher/analysis/excerpt_stream.h"

namespace oddrank {
namespace {

// Reading this many records in full takes about half a second.
constexpr std::uint64_t kMostRecordsReadInFull = 1'000'000;

ClockId clock_of(const format::FileHeader& header) { return mix(header.pid_namespace, header.host.data()); }

// The boot time serves only to order launches, and to align hosts whose ranks never met.
std::int64_t boot_time_of(const format::FileHeader& header) {
  return static_cast<std::int64_t>(header.created_unix - header.created);
}

std::optional<LogReader> fetch_into_memory(LogSource& source, const std::string& name,
                                           std::shared_ptr<FileDescriptor>& file) {
  if (const LogReader* own = source.reader(name)) return own->rewound();
  if (!file) {
    auto fresh = std::make_shared<FileDescriptor>(memfd_create("oddrank", MFD_CLOEXEC));
    const auto append = [&](std::string_view part) {
      return write(fresh->get(), part.data(), part.size()) == std::ssize(part);
    };
    if (!fetch_log(source, name, append)) return std::nullopt;
    file = std::move(fresh);
  }
  try {
    return LogReader(fmt::format("/proc/self/fd/{}", file->get()));
  } catch (const UnreadableLog&) {
    return std::nullopt;
  }
}

class Examiner {
 public:
  explicit Examiner(const Examination& examination) : task_(examination) {}

  LogSet run() {
    list({});
    // Finding out which worlds share groups takes a pass over the logs, which one world does not need.
    const auto is_like_first = [&](const auto& entry) {
      return entry.second.info.job == offers_.begin()->second.info.job;
    };
    if (!std::ranges::all_of(offers_, is_like_first)) list({.with_links = true});
    adopt();
    std::vector<Assignment> assignments = assign();
    const BlockDigests digests = scan(assignments);
    set_clocks(digests);
    const Plan plan = make_plan(digests);
    feed_excerpts(assignments, {plan, task_.depth != Depth::kCommunication, task_.cutoff, task_.progress});
    add_outages();
    logs_.note_contested_worlds();
    return std::move(logs_);
  }

 private:
  struct Offer {
    LogInfo info;
    std::vector<std::size_t> sources;  // the sources that can read the log; only its own host, if that can
  };

  void list(request::List request) {
    offers_.clear();
    for (LogSource* source : task_.sources) source->ask(request);
    std::set<std::string> problems;
    for (std::size_t source = 0; source < task_.sources.size(); ++source) {
      Reply reply = task_.sources[source]->answer();
      if (const auto* refusal = std::get_if<Refusal>(&reply)) problems.insert(refusal->reason);
      auto* listing = std::get_if<Listing>(&reply);
      if (listing == nullptr) continue;
      problems.insert(listing->problems.begin(), listing->problems.end());
      for (LogInfo& info : listing->logs) add_offer(std::move(info), source);
    }
    for (const std::string& problem : problems) logs_.add_problem(problem);
  }

  void add_offer(LogInfo info, std::size_t source) {
    if (info.identity.rank >= info.identity.world_size || info.identity.world_size > kMaxWorldSize) return;
    info.header.host.back() = '\0';
    const auto stored = task_.job.clock_offsets.find(info.name);
    const std::optional<std::int64_t> offset = stored != task_.job.clock_offsets.end() ? stored->second
                                               : info.is_local ? task_.sources[source]->clock_offset()
                                                               : std::nullopt;
    if (offset) offsets_[clock_of(info.header)] = *offset;
    clocks_.insert(clock_of(info.header));
    Offer& offer = offers_[info.name];
    if (offer.sources.empty() || (info.is_local && !offer.info.is_local)) {
      offer = {std::move(info), {source}};
    } else if (info.is_local == offer.info.is_local) {
      offer.sources.push_back(source);
    }
  }

  // The cutoff on the log's own clock.
  [[nodiscard]] Nanoseconds cutoff_for(const std::string& log, const format::FileHeader& header) const {
    const std::optional<Situation> stopped = task_.job.stop_of(log);
    const Nanoseconds cutoff = stopped ? stopped->now : task_.cutoff;
    const auto offset = offsets_.find(clock_of(header));
    if (cutoff == LogSet::kNoLimit) return cutoff;
    if (offset != offsets_.end()) return shifted(cutoff, -offset->second);
    return clocks_.size() == 1 ? cutoff : LogSet::kNoLimit;
  }

  void adopt() {
    std::vector<const LogInfo*> oldest_first;
    for (const auto& [name, offer] : offers_) oldest_first.push_back(&offer.info);
    const bool is_measured = offsets_.size() == clocks_.size();
    std::ranges::stable_sort(oldest_first, {}, [&](const LogInfo* info) {
      return is_measured ? shifted(info->header.created, offsets_.at(clock_of(info->header)))
                         : info->header.created_unix;
    });
    std::vector<RankLog> logs;
    for (const LogInfo* info : oldest_first) {
      if (info->header.created > cutoff_for(info->name, info->header)) continue;
      logs.push_back({.reader = LogReader(info->name, info->header, {info->identity, info->job}),
                      .observation = info->observation,
                      .links = info->links});
    }
    logs_.adopt(std::move(logs));
  }

  std::vector<Assignment> assign() {
    std::vector<Assignment> assignments;
    assignments.reserve(task_.sources.size());
    for (LogSource* source : task_.sources) assignments.push_back({source});
    // Neighbouring ranks stay together, since they share most groups.
    constexpr std::size_t kMostInRow = 8;
    const std::size_t in_row =
        std::clamp<std::size_t>(offers_.size() / std::max<std::size_t>(assignments.size(), 1), 1, kMostInRow);
    std::size_t turn = 0;
    for (Attempt& attempt : logs_.attempts()) {
      attempt_numbers_.emplace(&attempt.state, attempt_numbers_.size());
      for (auto& [rank, log] : attempt.logs) {
        const std::vector<std::size_t>& able = offers_.at(log.name()).sources;
        assignments[able[turn++ / in_row % able.size()]].logs.push_back({&log, &attempt.state});
        records_ += log.reader.written(format::Lane::kCommunication) -
                    log.reader.header().lanes[static_cast<std::size_t>(format::Lane::kCommunication)].overwritten;
      }
    }
    std::erase_if(assignments, [](const Assignment& assignment) { return assignment.logs.empty(); });
    return assignments;
  }

  BlockDigests scan(std::vector<Assignment>& assignments) {
    const bool needs_meetings = clocks_.size() > 1 && offsets_.size() < clocks_.size();
    for (const Assignment& assignment : assignments) {
      request::Scan request;
      for (const auto [log, state] : assignment.logs) {
        const format::FileHeader& header = log->reader.header();
        request.logs.push_back({log->name(), attempt_numbers_.at(state), cutoff_for(log->name(), header),
                                needs_meetings ? std::optional(clock_of(header)) : std::nullopt,
                                static_cast<std::uint64_t>(log->reader.first_rank())});
      }
      assignment.source->ask(std::move(request));
    }
    BlockDigests total;
    for (Assignment& assignment : assignments) {
      Reply reply = assignment.source->answer();
      if (auto* digests = std::get_if<BlockDigests>(&reply)) {
        for (const auto& [key, series] : digests->series) assignment.series.push_back(key);
        total.merge(std::move(*digests));
      }
      for (const auto [log, state] : assignment.logs) {
        log->fetch = [source = assignment.source, name = log->name(),
                      file = std::shared_ptr<FileDescriptor>()]() mutable {
          return fetch_into_memory(*source, name, file);
        };
      }
    }
    return total;
  }

  void set_clocks(const BlockDigests& digests) {
    const std::vector<RankLog*> logs = logs_.all_logs();
    const RankLog* reference = nullptr;
    for (const RankLog* log : logs) {
      const bool is_of_launcher = task_.job.host == log->reader.header().host.data();
      if (is_of_launcher) offsets_.emplace(clock_of(log->reader.header()), 0);
      if (reference == nullptr && offsets_.contains(clock_of(log->reader.header()))) reference = log;
    }
    align_by_meetings(digests);
    for (RankLog* log : logs) {
      const format::FileHeader& header = log->reader.header();
      if (!offsets_.contains(clock_of(header))) {
        if (reference == nullptr) reference = log;
        const format::FileHeader& known = reference->reader.header();
        offsets_.emplace(clock_of(known), 0);
        offsets_.emplace(clock_of(header), offsets_.at(clock_of(known)) + boot_time_of(header) - boot_time_of(known));
        align_by_meetings(digests);
      }
      set_clock(*log, offsets_.at(clock_of(header)));
    }
  }

  // Adds the offsets that follow from the known ones. A fault is at the end of the logs, so the latest offset counts.
  void align_by_meetings(const BlockDigests& digests) {
    std::map<ClockId, std::vector<Meeting>> meetings;
    for (const auto& [key, series] : digests.series) {
      for (const auto& [clock, own] : series.meetings_by_clock)
        std::ranges::copy(own.meetings, std::back_inserter(meetings[clock]));
    }
    std::vector<ClockId> ids(clocks_.begin(), clocks_.end());
    const auto is_known = [&](ClockId id) { return offsets_.contains(id); };
    const auto known = static_cast<std::size_t>(std::stable_partition(ids.begin(), ids.end(), is_known) - ids.begin());
    std::vector<ClockOffset> clocks(ids.size());
    for (std::size_t index = 0; index < known; ++index) clocks[index] = ClockOffset(offsets_.at(ids[index]));
    const std::vector<std::size_t> loose =
        align_clocks(clocks, known, [&](std::size_t index) { return meetings[ids[index]]; });
    for (std::size_t index = known; index < ids.size(); ++index) {
      if (!std::ranges::binary_search(loose, index)) offsets_.emplace(ids[index], clocks[index].latest());
    }
  }

  void set_clock(RankLog& log, std::int64_t offset) const {
    log.reader.set_clock_offset(offset);
    const auto stored = task_.job.observations.find(log.name());
    log.observation = stored != task_.job.observations.end() ? stored->second : shifted(log.observation, offset);
  }

  Plan make_plan(const BlockDigests& digests) {
    if (task_.depth == Depth::kEveryCall || (task_.depth == Depth::kUsual && records_ <= kMostRecordsReadInFull))
      return {};
    std::unordered_map<std::uint64_t, Statistics> omitted;
    Plan plan = plan_omissions(digests, omitted);
    for (const auto& [state, number] : attempt_numbers_) {
      if (omitted.contains(number)) state->omit(omitted.at(number));
    }
    return plan;
  }

  void add_outages() {
    for (const JobOutage& outage : task_.job.outages) {
      Attempt* last = nullptr;
      for (Attempt& attempt : logs_.attempts()) {
        if (attempt.worlds.front().job == outage.job && attempt.worlds.front().size == outage.world_size)
          last = &attempt;
      }
      const auto is_outside = [&](Rank rank) { return rank < 0 || rank >= outage.world_size; };
      if (last == nullptr || std::ranges::any_of(outage.ranks, is_outside)) {
        logs_.add_problem(fmt::format("contact with node {} was lost", outage.host));
      } else {
        last->state.add_outage(outage);
      }
    }
  }

  const Examination& task_;
  LogSet logs_{std::vector<std::filesystem::path>()};
  std::map<std::string, Offer> offers_;
  std::set<ClockId> clocks_;
  std::map<ClockId, std::int64_t> offsets_;
  std::map<JobState*, std::uint64_t> attempt_numbers_;
  std::uint64_t records_ = 0;
};

}  // namespace

Observation shifted(Observation observation, std::int64_t offset) {
  observation.gone_at = shifted(observation.gone_at, offset);
  if (observation.native_sample) observation.native_sample->time = shifted(observation.native_sample->time, offset);
  return observation;
}

LogSet load_run(const Examination& examination) { return Examiner(examination).run(); }

bool fetch_log(LogSource& source, const std::string& name, const std::function<bool(std::string_view)>& write) {
  for (bool is_first = true;; is_first = false) {
    source.ask(request::Fetch{name, is_first});
    const Reply reply = source.answer();
    const auto* parts = std::get_if<Parts>(&reply);
    if (parts == nullptr || parts->parts.size() != 1 || !write(parts->parts.front().bytes)) return false;
    if (!parts->parts.front().has_more) return true;
  }
}

}  // namespace oddrank
