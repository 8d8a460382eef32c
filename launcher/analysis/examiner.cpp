#include "launcher/analysis/examiner.h"

#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "aggregator/digests/clock_alignment.h"

namespace oddrank {
namespace {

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

std::uint64_t count_new_calls(const std::vector<Assignment>& assignments) {
  constexpr format::Lane kCalls = format::Lane::kCommunication;
  std::uint64_t records = 0;
  for (const Assignment& assignment : assignments) {
    for (const Assignment::Log& one : assignment.logs) {
      const std::uint64_t overwritten = one.log->reader.header().lanes[static_cast<std::size_t>(kCalls)].overwritten;
      records += one.end.in(kCalls)-std::min(one.end.in(kCalls), std::max(one.log->fed.in(kCalls), overwritten));
    }
  }
  return records;
}

}  // namespace

std::uint64_t Examiner::examine(const Examination& task) {
  list(task, {has_several_jobs_});
  // Finding out which worlds share groups takes a pass over the logs, which one world does not need.
  const auto is_like_first = [&](const auto& entry) {
    return entry.second.info.job == offers_.begin()->second.info.job;
  };
  if (!has_several_jobs_ && !std::ranges::all_of(offers_, is_like_first)) list(task, {has_several_jobs_ = true});
  adopt(task);
  std::vector<Assignment> assignments = assign(task);
  const bool omits =
      task.depth == Depth::kUsual ? count_new_calls(assignments) > task.most_in_full : task.depth != Depth::kEveryCall;
  Plan plan;
  {
    const BlockDigests digests = scan(task, assignments, omits);
    set_clocks(task.job, digests);
    plan = make_plan(task, digests, omits);
  }
  observe(task.job);
  std::uint64_t remote_logs = 0;
  for (const auto& [name, offer] : std::exchange(offers_, {}))
    remote_logs += task.sources[offer.sources.front()]->is_remote() ? 1 : 0;
  const std::uint64_t bytes =
      feed_excerpts(assignments, {plan, task.depth != Depth::kCommunication, task.cutoff, task.progress});
  add_outages(task.job);
  logs_.note_contested_worlds();
  return bytes / std::max<std::uint64_t>(remote_logs, 1);
}

void Examiner::list(const Examination& task, request::List request) {
  offers_.clear();
  for (LogSource* source : task.sources) source->ask(request);
  std::set<std::string> problems;
  for (std::size_t source = 0; source < task.sources.size(); ++source) {
    Reply reply = task.sources[source]->answer();
    if (const auto* refusal = std::get_if<Refusal>(&reply)) problems.insert(refusal->reason);
    auto* listing = std::get_if<Listing>(&reply);
    if (listing == nullptr) continue;
    problems.insert(listing->problems.begin(), listing->problems.end());
    for (LogInfo& info : listing->logs) add_offer(task, std::move(info), source);
  }
  for (const std::string& problem : problems) logs_.add_problem(problem);
}

void Examiner::add_offer(const Examination& task, LogInfo info, std::size_t source) {
  if (info.identity.rank >= info.identity.world_size || info.identity.world_size > kMaxWorldSize) return;
  info.header.host.back() = '\0';
  const auto stored = task.job.clock_offsets.find(info.name);
  const std::optional<std::int64_t> offset = stored != task.job.clock_offsets.end() ? stored->second
                                             : info.is_local ? task.sources[source]->clock_offset()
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

Nanoseconds Examiner::cutoff_for(const Examination& task, const std::string& log,
                                 const format::FileHeader& header) const {
  const std::optional<Situation> stopped = task.job.stop_of(log);
  const Nanoseconds cutoff = stopped ? stopped->now : task.cutoff;
  const auto offset = offsets_.find(clock_of(header));
  if (cutoff == LogSet::kNoLimit) return cutoff;
  if (offset != offsets_.end()) return shifted(cutoff, -offset->second);
  return clocks_.size() == 1 ? cutoff : LogSet::kNoLimit;
}

void Examiner::adopt(const Examination& task) {
  bool has_new_links = false;
  logs_.for_each_log([&](RankLog& log) {
    const auto offer = offers_.find(log.name());
    if (offer == offers_.end()) return;
    log.reader.refresh(offer->second.info.header);
    if (offer->second.info.links.size() <= log.links.size()) return;
    log.links = offer->second.info.links;
    has_new_links = true;
  });
  std::vector<const LogInfo*> oldest_first;
  for (const auto& [name, offer] : offers_) {
    if (!logs_.has_seen(name) && offer.info.header.created <= cutoff_for(task, name, offer.info.header))
      oldest_first.push_back(&offer.info);
  }
  const bool is_measured = offsets_.size() == clocks_.size();
  std::ranges::stable_sort(oldest_first, {}, [&](const LogInfo* info) {
    return is_measured ? shifted(info->header.created, offsets_.at(clock_of(info->header))) : info->header.created_unix;
  });
  std::vector<RankLog> logs;
  logs.reserve(oldest_first.size());
  for (const LogInfo* info : oldest_first)
    logs.push_back({.reader = LogReader(info->name, info->header, {info->identity, info->job}), .links = info->links});
  if (has_new_links || !logs.empty()) logs_.adopt(std::move(logs));
}

std::vector<Assignment> Examiner::assign(const Examination& task) {
  std::vector<Assignment> assignments;
  assignments.reserve(task.sources.size());
  for (LogSource* source : task.sources) assignments.push_back({source});
  // Neighbouring ranks stay together, since they share most groups.
  constexpr std::size_t kMostInRow = 8;
  const std::size_t in_row =
      std::clamp<std::size_t>(offers_.size() / std::max<std::size_t>(assignments.size(), 1), 1, kMostInRow);
  std::size_t turn = 0;
  attempt_numbers_.clear();
  for (Attempt& attempt : logs_.attempts()) {
    attempt_numbers_.emplace(&attempt.state, attempt_numbers_.size());
    for (auto& [rank, log] : attempt.logs) {
      const auto offer = offers_.find(log.name());
      log.fetch = nullptr;
      if (offer == offers_.end()) continue;
      Assignment& assignment = assignments[offer->second.sources[turn++ / in_row % offer->second.sources.size()]];
      log.fetch = [source = assignment.source, name = log.name(), file = std::shared_ptr<FileDescriptor>()]() mutable {
        return fetch_into_memory(*source, name, file);
      };
      const Reach end = Reach::of(log.reader.header());
      if (end != log.fed) assignment.logs.push_back({&log, &attempt.state, end});
    }
  }
  std::erase_if(assignments, [](const Assignment& assignment) { return assignment.logs.empty(); });
  return assignments;
}

BlockDigests Examiner::scan(const Examination& task, std::vector<Assignment>& assignments, bool takes_digests) {
  const bool needs_meetings = clocks_.size() > 1 && offsets_.size() < clocks_.size();
  for (const Assignment& assignment : assignments) {
    request::Scan request{.takes_digests = takes_digests || needs_meetings};
    for (const auto& [log, state, end] : assignment.logs) {
      const format::FileHeader& header = log->reader.header();
      request.logs.push_back({log->name(), attempt_numbers_.at(state), cutoff_for(task, log->name(), header),
                              needs_meetings ? std::optional(clock_of(header)) : std::nullopt,
                              static_cast<std::uint64_t>(log->reader.first_rank()), log->fed});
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
  }
  return total;
}

void Examiner::set_clocks(const JobFile& job, const BlockDigests& digests) {
  const std::vector<RankLog*> logs = logs_.all_logs();
  const RankLog* reference = nullptr;
  for (const RankLog* log : logs) {
    const bool is_of_launcher = job.host == log->reader.header().host.data();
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
    log->reader.set_clock_offset(offsets_.at(clock_of(header)));
  }
}

// Adds the offsets that follow from the known ones. A fault is at the end of the logs, so the latest offset counts.
void Examiner::align_by_meetings(const BlockDigests& digests) {
  if (offsets_.size() == clocks_.size()) return;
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

// What is known of a rank whose node is silent may be out of date, so nothing may be concluded from it.
void Examiner::observe(const JobFile& job) {
  for (Attempt& attempt : logs_.attempts()) {
    for (auto& [rank, log] : attempt.logs) {
      const auto offer = offers_.find(log.name());
      const auto stored = job.observations.find(log.name());
      if (stored != job.observations.end()) {
        log.observation = stored->second;
      } else if (offer != offers_.end()) {
        log.observation = shifted(offer->second.info.observation, log.reader.clock_offset());
      }
      // Only the source sees that a log has been removed or emptied, since such a log gains nothing to be read.
      if (offer != offers_.end() && log.defect.empty()) log.defect = offer->second.info.observation.log_defect;
      log.observation.main_thread = log.reader.header().pid;
      log.observation.log_defect = offer == offers_.end() ? "is out of reach"
                                   : !log.defect.empty()  ? log.defect
                                                          : defect_of(log.reader);
      attempt.state.observe(rank, log.observation);
    }
  }
}

Plan Examiner::make_plan(const Examination& task, const BlockDigests& digests, bool omits) {
  const std::size_t slow_blocks = task.depth == Depth::kUsual ? 8 : 2;
  std::unordered_map<std::uint64_t, Omissions> omitted;
  Plan plan = omits ? plan_omissions(digests, slow_blocks, omitted) : Plan{};
  for (const auto& [state, number] : attempt_numbers_) state->omit(omitted[number]);
  return plan;
}

void Examiner::add_outages(const JobFile& job) {
  for (Attempt& attempt : logs_.attempts()) attempt.state.forget_outages();
  for (const JobOutage& outage : job.outages) {
    Attempt* last = nullptr;
    for (Attempt& attempt : logs_.attempts()) {
      if (attempt.worlds.front().job == outage.job && attempt.worlds.front().size == outage.world_size) last = &attempt;
    }
    const auto is_outside = [&](Rank rank) { return rank < 0 || rank >= outage.world_size; };
    if (last == nullptr || std::ranges::any_of(outage.ranks, is_outside)) {
      logs_.add_problem(fmt::format("contact with node {} was lost", outage.host));
    } else {
      last->state.add_outage(outage);
    }
  }
}

Observation shifted(Observation observation, std::int64_t offset) {
  observation.gone_at = shifted(observation.gone_at, offset);
  if (observation.native_sample) observation.native_sample->time = shifted(observation.native_sample->time, offset);
  return observation;
}

LogSet load_run(const Examination& examination) {
  Examiner examiner;
  examiner.examine(examination);
  return std::move(examiner.logs());
}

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
