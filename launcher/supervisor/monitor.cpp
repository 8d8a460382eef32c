#include "launcher/supervisor/monitor.h"

#include <algorithm>

#include "launcher/cluster/gathering.h"
#include "launcher/cluster/log_delivery.h"

namespace oddrank {
namespace {

// How long a node whose command has ended is kept waiting for the others', and so for the verdict.
constexpr Nanoseconds kLongestDetention = 15 * kSecond;
// For collectors that have yet to call, and for ranks that the launcher is ending.
constexpr Nanoseconds kPatienceAtEnd = 4 * kSecond;

std::vector<Nanoseconds> waits_of(const RunOptions& options) {
  std::vector<Nanoseconds> waits{from_seconds(options.notice_after)};
  if (options.hang_timeout) waits.push_back(from_seconds(*options.hang_timeout));
  return waits;
}

bool is_at_work(const Node& node) {
  return !node.is_lost() && !node.is_retired() &&
         (node.heartbeat().living != 0 || (node.has_own_job() && !node.heartbeat().exit_status));
}

}  // namespace

Monitor::Monitor(RunContext& context)
    : clock_(context.clock),
      hub_(context.hub),
      job_file_(context.job_file),
      own_folder_(context.own_logs),
      folder_(context.folder),
      own_({own_folder_, folder_.logs()}, LogServer::Time::kLive),
      schedule_(waits_of(context.options)) {}

std::optional<Job::Interruption> Monitor::sleep(Job& job) {
  if (!job_file_.spans_nodes) return job.wait(kPollInterval, own_.descriptor());
  hub_.run(kPollInterval, std::array{job.descriptor(), own_.descriptor()});
  return job.wait(0);
}

std::optional<Nanoseconds> Monitor::keep_up() {
  own_.add_folder(folder_.logs());
  own_.follow_foreign_logs(!job_file_.spans_nodes);
  own_.refresh();
  if (job_file_.spans_nodes) take_own_heartbeat();
  const Nanoseconds now = clock_();
  release_finished_nodes(now);
  if (!is_examination_due(now)) return std::nullopt;
  next_look_ = LogSet::kNoLimit;
  catch_up();
  return now;
}

void Monitor::take_own_heartbeat() {
  heartbeat_source_.read();
  own_heartbeat_ = heartbeat_source_.take(clock_());
  if (own_heartbeat_.rank_list) own_rank_list_ = *own_heartbeat_.rank_list;
  for (const DigestSample& sample : own_heartbeat_.samples) hub_.samples().add(sample);
}

bool Monitor::is_examination_due(Nanoseconds now) {
  Backlog backlog = own_.measure_backlog();
  for (const Node* node : nodes_in_touch()) backlog.add(node->heartbeat().backlog);
  const bool is_alone = hub_.nodes().empty();
  // Logs at rest may be those of a job that hangs, and are cheap to look at again.
  const bool is_at_rest = std::exchange(last_backlog_, backlog.records) == backlog.records;
  const bool is_alarmed = job_file_.spans_nodes && schedule_.is_due(sum_heartbeats(now));
  if (is_alarmed || now >= next_look_ || ReadingBudget::is_urgent(backlog, is_alone || job_file_.level == "values"))
    return true;
  // While a node is silent, no call can be seen to agree.
  const auto is_silent = [](const Node& node) { return !node.is_in_touch() && !node.is_retired(); };
  if (job_file_.spans_nodes && (!has_heard_all_ranks() || std::ranges::any_of(hub_.nodes(), is_silent))) return false;
  return budget_.allows(now) || (is_alone && is_at_rest);
}

JobHeartbeat Monitor::sum_heartbeats(Nanoseconds now) {
  JobHeartbeat sum{.now = now, .oldest_news = now, .alarms = hub_.samples().conflicts() + hub_.outages().size()};
  const auto add = [&](const message::Heartbeat& heartbeat, std::int64_t offset) {
    sum.oldest_news = std::min(sum.oldest_news, shifted(heartbeat.now, offset));
    sum.last_progress = std::max(sum.last_progress, shifted(heartbeat.last_progress, offset));
    sum.is_any_busy |= heartbeat.busy != 0;
    const Nanoseconds since = shifted(heartbeat.waiting_since, offset);
    if (since != 0 && (sum.waiting_since == 0 || since < sum.waiting_since)) sum.waiting_since = since;
  };
  add(own_heartbeat_, 0);
  for (const Node* node : nodes_in_touch()) add(node->heartbeat(), node->clock_offset().value_or(0));
  return sum;
}

std::vector<Node*> Monitor::nodes_in_touch() {
  std::vector<Node*> nodes;
  for (Node& node : hub_.nodes()) {
    if (node.is_in_touch()) nodes.push_back(&node);
  }
  return nodes;
}

void Monitor::catch_up() {
  const Nanoseconds began = read_clock(CLOCK_THREAD_CPUTIME_ID);
  sources_ = {&own_};
  std::ranges::copy(nodes_in_touch(), std::back_inserter(sources_));
  const bool is_spread = sources_.size() > 1;
  job_file_.outages.assign(hub_.outages().begin(), hub_.outages().end());
  const std::uint64_t bytes = examiner_.examine({.sources = sources_,
                                                 .job = job_file_,
                                                 .depth = budget_.depth(is_spread),
                                                 .most_in_full = ReadingBudget::kMostInFull});
  for (Node& node : hub_.nodes()) node.clear_backlog();
  last_backlog_ = 0;
  budget_.spend(clock_(), read_clock(CLOCK_THREAD_CPUTIME_ID) - began, is_spread ? std::optional(bytes) : std::nullopt);
}

void Monitor::catch_up_with_gathered() {
  gathered_ = std::make_unique<LogServer>(folder_.log_folders(job_file_.local_folder), LogServer::Time::kPostMortem);
  examiner_.examine({{gathered_.get()}, job_file_, Depth::kFewestCalls});
}

void Monitor::sample(const std::vector<SampledRank>& ranks) {
  // All sources get the same request, and each samples the ranks that are its own.
  request::Sample request;
  for (const SampledRank& rank : ranks)
    request.logs.push_back({rank.log->name(), rank.samples_itself, rank.leading_thread});
  for (LogSource* source : sources_) source->ask(request);
  for (LogSource* source : sources_) source->answer();
  catch_up();
}

Nanoseconds Monitor::last_movement() {
  if (!job_file_.spans_nodes) return movement_.last_movement(own_.logs(), clock_());
  Nanoseconds last = own_heartbeat_.last_movement;
  for (const Node& node : hub_.nodes()) {
    // Of a node that is silent nothing is known.
    if (is_at_work(node))
      last =
          std::max(last, node.is_in_touch() ? shifted(node.heartbeat().last_movement, node.clock_offset().value_or(0))
                                            : clock_());
  }
  return last;
}

bool Monitor::has_seen_ranks() { return !own_.logs().empty() || !hub_.nodes().empty(); }

std::size_t Monitor::count_own_ranks() const {
  return static_cast<std::size_t>(std::ranges::count_if(own_.logs(), [&](const RankLog* log) {
    return is_local(*log) && !log->observation.is_gone && !job_file_.stop_of(log->name());
  }));
}

std::size_t Monitor::count_living_ranks() {
  std::size_t living = count_own_ranks();
  for (const Node& node : hub_.nodes()) living += is_at_work(node) ? node.heartbeat().living : 0;
  return living;
}

bool Monitor::has_work_left() { return count_own_ranks() != 0 || std::ranges::any_of(hub_.nodes(), is_at_work); }

// A finished node is let go so that its scheduler learns of its end, and can replace it. A collector that a rank
// started asks for its release itself.
void Monitor::release_finished_nodes(Nanoseconds now) {
  std::vector<Node*> finished = nodes_in_touch();
  std::erase_if(finished, [&](const Node* node) {
    if (!node->heartbeat().exit_status || is_at_work(*node)) return true;
    return node->has_own_job() && now < ended_at_.try_emplace(node, now).first->second + kLongestDetention;
  });
  release(finished);
}

void Monitor::release(const std::vector<Node*>& nodes) {
  for (const std::string& name : gather_logs(nodes, folder_.logs(), job_file_)) own_.expect(name);
  for (Node* node : nodes) {
    node->send(message::Farewell{});
    node->retire();
  }
}

void Monitor::release_collectors() {
  std::vector<Node*> collectors = nodes_in_touch();
  std::erase_if(collectors, std::mem_fn(&Node::has_own_job));
  release(collectors);
}

bool Monitor::has_heard_all_ranks() {
  std::map<std::string, int> missing;
  const auto add = [&](const message::RankList& rank_list) {
    if (!rank_list.ranks.empty())
      missing.try_emplace(rank_list.job, rank_list.world_size).first->second -=
          static_cast<int>(rank_list.ranks.size());
  };
  add(own_rank_list_);
  for (const Node& node : hub_.nodes()) add(node.rank_list());
  return std::ranges::any_of(missing, [](const auto& entry) { return entry.second <= 0; });
}

void Monitor::await_nodes() {
  const auto are_ready = [&] { return has_heard_all_ranks() && std::ranges::none_of(hub_.nodes(), is_at_work); };
  for (const Nanoseconds deadline = clock_() + kPatienceAtEnd; !are_ready() && clock_() < deadline;)
    hub_.run(kPollInterval, {}, are_ready);
  // A node that is silent either speaks again, or is lost when its time is up.
  const auto is_in_doubt = [](const Node& node) {
    return !node.is_in_touch() && !node.is_lost() && !node.is_retired();
  };
  while (std::ranges::any_of(hub_.nodes(), is_in_doubt)) hub_.run(kPollInterval);
}

bool Monitor::gather() {
  own_.refresh();
  if (hub_.is_open()) {
    take_own_heartbeat();
    await_nodes();
  }
  std::vector<Node*> nodes = nodes_in_touch();
  const std::vector<std::string> brought = gather_logs(nodes, folder_.logs(), job_file_);
  std::set<std::string> present(brought.begin(), brought.end());
  for (const RankLog* log : own_.logs()) {
    present.insert(log->name());
    job_file_.observations.try_emplace(log->name(), log->observation);
  }
  hub_.run(0);
  job_file_.outages.assign(hub_.outages().begin(), hub_.outages().end());
  if (!hub_.nodes().empty() || own_folder_ != folder_.logs()) move_logs(own_, own_folder_, folder_.logs(), false);
  return std::erase_if(job_file_.observations, [&](const auto& entry) {
           return !present.contains(entry.first) &&
                  !std::filesystem::exists(folder_.logs() / (entry.first + std::string(kPackedSuffix)));
         }) == 0;
}

int Monitor::exit_status_of_nodes() {
  for (const Node& node : hub_.nodes()) {
    if (!node.is_retired() && node.heartbeat().exit_status.value_or(0) != 0)
      return node.heartbeat().exit_status.value_or(0);
  }
  return 0;
}

}  // namespace oddrank
