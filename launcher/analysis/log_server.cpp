#include "launcher/analysis/log_server.h"

#include <algorithm>
#include <set>

#include "launcher/runs/stack_sampler.h"

namespace oddrank {

bool LogServer::is_own(const RankLog& log) const {
  return is_local(log) || (follows_foreign_logs_ && !log.reader.is_packed());
}

void LogServer::refresh() {
  for (LogReader& reader : finder_.find_new()) {
    RankLog log{std::move(reader)};
    if (time_ == Time::kLive && !is_own(log) && !log.reader.is_packed()) continue;
    if (time_ == Time::kPostMortem) observe_process(log, 0);
    log.observation.is_gone |= !is_own(log);
    const std::string name = log.name();
    if (const auto [entry, is_new] = logs_.emplace(name, std::move(log)); is_new) order_.push_back(&entry->second);
  }
  if (time_ == Time::kLive) deaths_.observe(order_, read_clock());
}

bool LogServer::has_living_ranks() const {
  return std::ranges::any_of(order_, [](const RankLog* log) { return !log->observation.is_gone; });
}

Backlog LogServer::measure_backlog() {
  constexpr auto kCalls = static_cast<std::size_t>(format::Lane::kCommunication);
  constexpr auto kActivity = static_cast<std::size_t>(format::Lane::kActivity);
  Backlog backlog;
  for (RankLog* log : order_) {
    const Followed& followed = followed_[log];
    if (followed.is_complete) continue;
    log->reader.freeze();
    const format::FileHeader& now = log->reader.header();
    const auto gain = [&](std::size_t lane) { return now.lanes[lane].written - followed.listed.lanes[lane].written; };
    const auto turn = [&](std::size_t lane) {
      const std::uint64_t chunks = now.rings[lane].serial - followed.listed.rings[lane].serial;
      return static_cast<std::uint32_t>(
          std::min<std::uint64_t>(100 * chunks / std::max<std::uint64_t>(now.rings[lane].chunks, 1), 100));
    };
    backlog.add({gain(kCalls) + gain(kActivity), gain(kCalls), turn(kCalls), turn(kActivity)});
  }
  return backlog;
}

Reply LogServer::serve(Request request) {
  return std::visit([&](auto& alternative) { return reply_to(alternative); }, request);
}

Reply LogServer::reply_to(request::List request) {
  refresh();
  Listing listing{.problems = finder_.problems()};
  // All logs are cut at nearly one moment, so that few calls lack their counterparts.
  if (time_ == Time::kLive) {
    for (RankLog* log : order_) {
      Followed& followed = followed_[log];
      if (!std::exchange(followed.is_complete, log->observation.is_gone)) log->reader.freeze();
      followed.listed = log->reader.header();
    }
  } else {
    in_parallel(order_.size(), [&](std::size_t index) {
      if (!order_[index]->reader.is_packed()) order_[index]->reader.freeze();
    });
  }
  for (RankLog* log : order_) {
    const format::FileHeader header = log->reader.header();
    if (request.with_links) log->find_links();
    log->reader.refresh(header);
    log->observation.log_defect = defect_of(log->reader);
    const event::Identity& identity = log->reader.identity();
    listing.logs.push_back({log->name(), header, static_cast<const format::Identity&>(identity), identity.job,
                            log->observation, is_own(*log), log->links});
  }
  return listing;
}

Reply LogServer::reply_to(const request::Scan& request) {
  scanned_.clear();
  for (const request::Scan::Log& log : request.logs) {
    if (!logs_.contains(log.name)) return Refusal{"there is no log " + log.name};
  }
  for (const request::Scan::Log& wanted : request.logs) {
    RankLog& log = logs_.at(wanted.name);
    // A heartbeat may have looked at the log since it was listed.
    const auto followed = followed_.find(&log);
    if (followed != followed_.end()) log.reader.refresh(followed->second.listed);
    scanned_.push_back(std::make_unique<ScannedLog>(
        log.reader, wanted, followed != followed_.end() ? followed->second.bookmark : std::make_shared<Bookmark>()));
  }
  if (!request.takes_digests) return BlockDigests{};
  if (progress_ != nullptr) progress_->begin("taking digests", request.logs.size());
  BlockDigests total;
  std::mutex lock;
  in_turn_or_parallel(request.logs.size(), [&](std::size_t index) {
    BlockDigests digests = scanned_[index]->scan();
    if (progress_ != nullptr) progress_->advance();
    const std::lock_guard guard(lock);
    total.merge(std::move(digests));
  });
  return total;
}

Reply LogServer::reply_to(request::Excerpt& request) {
  const auto is_unknown = [&](std::uint32_t log) { return log >= scanned_.size() || !scanned_[log]; };
  if (std::ranges::any_of(request.logs, is_unknown) ||
      std::set(request.logs.begin(), request.logs.end()).size() != request.logs.size()) {
    return Refusal{"those logs have not been surveyed"};
  }
  if (request.plan) plan_ = std::move(*request.plan);
  Parts reply{std::vector<Parts::Part>(request.logs.size())};
  in_turn_or_parallel(request.logs.size(), [&](std::size_t index) {
    std::unique_ptr<ScannedLog>& log = scanned_[request.logs[index]];
    reply.parts[index] = log->next_part(plan_, request.is_whole, std::max<std::uint64_t>(request.bytes_each, 1));
    if (!reply.parts[index].has_more) log.reset();
  });
  return reply;
}

Reply LogServer::reply_to(const request::Fetch& request) {
  constexpr std::size_t kPartBytes = 1U << 20;
  const auto log = logs_.find(request.name);
  if (request.is_from_start && log != logs_.end()) packer_.emplace(log->second.reader);
  if (log == logs_.end() || !packer_ || !log->second.reader.open()) return Refusal{"there is no log " + request.name};
  std::string bytes = packer_->next(kPartBytes);
  return Parts{{{std::move(bytes), !packer_->is_done()}}};
}

Reply LogServer::reply_to(const request::Sample& request) {
  std::vector<SampledRank> ranks;
  for (const request::Sample::Log& log : request.logs) {
    if (const auto known = logs_.find(log.name); known != logs_.end())
      ranks.push_back({&known->second, log.samples_itself, log.leading_thread});
  }
  sample_stacks(ranks);
  return Listing{};
}

}  // namespace oddrank
