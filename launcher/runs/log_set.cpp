#include "launcher/runs/log_set.h"

#include <algorithm>

#include <fmt/format.h>

namespace oddrank {
std::optional<Situation> Attempt::stopped() const {
  for (const auto& [rank, log] : logs) {
    if (log.observation.stopped) return log.observation.stopped;
  }
  return std::nullopt;
}

Situation Attempt::situation_within(Situation job_situation) const {
  Situation situation = stopped().value_or(job_situation);
  const bool is_over =
      std::ranges::all_of(logs, [&](const auto& entry) { return state.rank(entry.first).observation.is_gone; });
  if (is_over && situation.stop != Stop::kInterrupted)
    situation = {Stop::kJobEnded, situation.now, job_situation.exit_status};
  return situation;
}

void LogSet::discover() {
  // Views keep what they read, and a log of loops can stand for billions of records.
  constexpr std::uint64_t kMostRecordsInViews = 10'000'000;
  std::vector<RankLog> fresh;
  for (LogReader& reader : finder_.find_new()) {
    reader.limit_to_last(kMostRecordsInViews);
    fresh.push_back({std::move(reader)});
  }
  for (const std::string& problem : finder_.problems()) add_problem(problem);
  adopt(std::move(fresh));
  bool has_new_links = false;
  for (RankLog* log : attempts_.size() > 1 ? all_logs() : std::vector<RankLog*>{}) has_new_links |= log->find_links();
  if (has_new_links) regroup({});
}

void LogSet::add_problem(const std::string& problem) {
  if (std::ranges::count(problems_, problem) == 0) problems_.push_back(problem);
}

void LogSet::adopt(std::vector<RankLog> logs) {
  // Every rank takes memory, with or without a log, so one damaged file could ask for gigabytes.
  constexpr std::size_t kRanksOnTrust = 16384;
  constexpr std::size_t kRanksForEachLog = 256;
  for (const RankLog& log : logs) adopted_.insert(log.name());
  std::erase_if(logs, [&](const RankLog& log) {
    const std::uint32_t size = log.reader.identity().world_size;
    const bool is_too_large = size > kRanksOnTrust + kRanksForEachLog * adopted_.size();
    if (is_too_large) add_problem(fmt::format("too few logs are here to read those of a job of {} ranks", size));
    return is_too_large;
  });
  for (const RankLog& log : logs) facts_.push_back({log.name(), log.reader.header(), log.reader.identity(), nullptr});
  regroup(std::move(logs));
}

// A launch that has only gained logs keeps its state. Any other is read again from the start.
void LogSet::regroup(std::vector<RankLog>&& fresh) {
  std::map<std::string, const RankLog*> known;
  for (RankLog& log : fresh) known[log.name()] = &log;
  for_each_log([&](const RankLog& log) { known[log.name()] = &log; });
  std::erase_if(facts_, [&](const LogFacts& facts) { return !known.contains(facts.name); });
  for (LogFacts& facts : facts_) {
    facts.header = known.at(facts.name)->reader.header();
    facts.links = &known.at(facts.name)->links;
  }

  std::list<Attempt> regrouped;
  for (std::vector<World>& worlds : plan_launches(facts_)) {
    const int size = worlds.back().first_rank + worlds.back().size;
    std::map<Rank, std::string> names;
    for (const World& world : worlds) {
      for (const auto& [rank, name] : world.logs) names.emplace(world.first_rank + rank, name);
    }
    const auto is_kept = [&](const auto& entry) {
      return names.contains(entry.first) && names.at(entry.first) == entry.second.name();
    };
    const auto same = std::ranges::find_if(attempts_, [&](const Attempt& old) {
      return old.state.size() == size && std::ranges::all_of(old.logs, is_kept);
    });
    same != attempts_.end() ? regrouped.splice(regrouped.end(), attempts_, same)
                            : regrouped.push_back({{}, JobState(size)});
    Attempt& attempt = regrouped.back();
    for (const World& world : worlds) {
      attempt.hosts.insert(world.hosts.begin(), world.hosts.end());
      for (const auto& [rank, name] : world.logs) {
        if (attempt.logs.contains(world.first_rank + rank)) continue;
        RankLog& log = attempt.logs.emplace(world.first_rank + rank, *known.at(name)).first->second;
        log.reader = log.reader.rewound();
        log.reader.renumber(world.first_rank, size);
        log.feeder = {};
        log.fed = {};
      }
    }
    attempt.worlds = std::move(worlds);
    const auto is_predecessor = [&](const Attempt& other) {
      return is_restart_of(other.worlds.front().job, attempt.worlds.front().job);
    };
    const auto earlier = std::find_if(std::next(regrouped.rbegin()), regrouped.rend(), is_predecessor);
    attempt.number = earlier != regrouped.rend() ? earlier->number + 1 : 1;
  }
  attempts_ = std::move(regrouped);
}

void LogSet::note_contested_worlds() {
  if (attempts_.size() < 2) return;
  std::set<std::string> contested;
  for (const Attempt& attempt : attempts_) {
    for (const auto& [rank, log] : attempt.logs) {
      if (attempt.state.rank(rank).start.contains(NoteKind::kContested)) contested.insert(log.reader.identity().job);
    }
  }
  for (Attempt& attempt : attempts_) {
    if (std::ranges::any_of(attempt.worlds, [&](const World& world) { return contested.contains(world.job); }))
      attempt.state.doubt_pairing();
  }
}

std::vector<RankLog*> LogSet::all_logs() {
  std::vector<RankLog*> all;
  for_each_log([&](RankLog& log) { all.push_back(&log); });
  return all;
}

}  // namespace oddrank
