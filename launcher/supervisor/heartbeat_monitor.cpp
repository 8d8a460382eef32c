#include "launcher/supervisor/heartbeat_monitor.h"

#include <algorithm>

#include "launcher/cluster/gathering.h"
#include "launcher/cluster/log_delivery.h"
#include "launcher/analysis/load_run.h"

namespace oddrank {
namespace {

// How long a node whose command has ended is kept waiting for the others', and so for the verdict.
constexpr Nanoseconds kLongestDetention = 15 * kSecond;
// For collectors that have yet to call, and for ranks that the launcher is ending.
constexpr Nanoseconds kPatienceAtEnd = 4 * kSecond;

std::vector<Nanoseconds> waits_of(const RunOptions& options) {
  std::vector<Nanoseconds> waits{from_seconds(options.notice_after), from_seconds(options.patience)};
  if (options.hang_timeout) waits.push_back(from_seconds(*options.hang_timeout));
  return waits;
}

bool is_at_work(const Node& node) {
  return !node.is_lost() && !node.is_retired() &&
         (node.pulse().living != 0 || (node.has_own_job() && !node.pulse().exit_status));
}

}  // namespace

DigestLookout::DigestLookout(const RunOptions& options, Hub& hub, JobRecord& record,
                             const std::filesystem::path& source, const std::filesystem::path& folder, Clock clock)
    : clock_(std::move(clock)), hub_(hub),
      record_(record),
      source_(source),
      folder_(folder),
      own_({source, folder}, LogServer::Time::kLive),
      schedule_(waits_of(options)) {}

std::optional<Job::Interruption> DigestLookout::sleep(Job& job) {
  hub_.run(kPollInterval, std::array{job.descriptor(), own_.descriptor()});
  return job.wait(0);
}

std::optional<Nanoseconds> DigestLookout::keep_up() {
  own_.refresh();
  pulses_.read(!hub_.is_open());
  own_pulse_ = pulses_.take(clock_());
  if (own_pulse_.roll) own_roll_ = *own_pulse_.roll;
  for (const Checkpoint& checkpoint : own_pulse_.checkpoints) hub_.checkpoints().add(checkpoint);
  const Nanoseconds now = clock_();
  release_finished_nodes(now);
  if (!schedule_.is_due(sum_pulses(now))) return std::nullopt;
  catch_up(LogSet::kNoLimit);
  return now;
}

JobPulse DigestLookout::sum_pulses(Nanoseconds now) {
  JobPulse sum{.now = now, .oldest_news = now, .alarms = hub_.checkpoints().conflicts() + hub_.outages().size()};
  const auto add = [&](const message::Pulse& pulse, std::int64_t offset) {
    sum.oldest_news = std::min(sum.oldest_news, shifted(pulse.now, offset));
    sum.last_progress = std::max(sum.last_progress, shifted(pulse.last_progress, offset));
    sum.is_any_busy |= pulse.busy != 0;
    const Nanoseconds since = shifted(pulse.waiting_since, offset);
    if (since != 0 && (sum.waiting_since == 0 || since < sum.waiting_since)) sum.waiting_since = since;
  };
  add(own_pulse_, 0);
  for (const Node* node : nodes_in_touch()) add(node->pulse(), node->clock_offset().value_or(0));
  return sum;
}

std::vector<Node*> DigestLookout::nodes_in_touch() {
  std::vector<Node*> nodes;
  for (Node& node : hub_.nodes()) {
    if (node.is_in_touch()) nodes.push_back(&node);
  }
  return nodes;
}

void DigestLookout::catch_up(Nanoseconds cutoff) {
  logs_ = LogSet(std::vector<std::filesystem::path>());
  shards_ = {&own_};
  std::ranges::copy(nodes_in_touch(), std::back_inserter(shards_));
  record_.outages.assign(hub_.outages().begin(), hub_.outages().end());
  logs_ = examine({shards_, record_, Depth::kCommunication, cutoff});
}

void DigestLookout::sample(const std::vector<SampledRank>& ranks) {
  // Each takes those that are its own.
  request::Sample request;
  for (const SampledRank& rank : ranks) request.logs.push_back({rank.log->name(), rank.samples_itself});
  for (Shard* shard : shards_) shard->ask(request);
  for (Shard* shard : shards_) shard->answer();
  catch_up(LogSet::kNoLimit);
}

bool DigestLookout::has_seen_ranks() { return !own_.logs().empty() || !hub_.nodes().empty(); }

bool DigestLookout::has_living_ranks() {
  return own_.has_living_ranks() || std::ranges::any_of(hub_.nodes(), is_at_work);
}

// So that its scheduler learns of its end, and can replace it. A collector that a rank started asks for that itself.
void DigestLookout::release_finished_nodes(Nanoseconds now) {
  std::vector<Node*> finished = nodes_in_touch();
  std::erase_if(finished, [&](const Node* node) {
    if (!node->pulse().exit_status || is_at_work(*node)) return true;
    return node->has_own_job() && now < ended_at_.try_emplace(node, now).first->second + kLongestDetention;
  });
  release(finished);
}

void DigestLookout::release(const std::vector<Node*>& nodes) {
  for (const std::string& name : gather_logs(nodes, folder_, record_)) own_.expect(name);
  for (Node* node : nodes) {
    node->send(message::Farewell{});
    node->retire();
  }
}

void DigestLookout::release_collectors() {
  std::vector<Node*> collectors = nodes_in_touch();
  std::erase_if(collectors, std::mem_fn(&Node::has_own_job));
  release(collectors);
}

void DigestLookout::stop_nodes() { hub_.tell_all(message::Stop{}); }

bool DigestLookout::has_heard_all_ranks() {
  std::map<std::string, int> missing;
  const auto add = [&](const message::Roll& roll) {
    if (!roll.ranks.empty())
      missing.try_emplace(roll.job, roll.world_size).first->second -= static_cast<int>(roll.ranks.size());
  };
  add(own_roll_);
  for (const Node& node : hub_.nodes()) add(node.roll());
  return std::ranges::any_of(missing, [](const auto& entry) { return entry.second <= 0; });
}

void DigestLookout::await_nodes() {
  const auto are_ready = [&] { return has_heard_all_ranks() && std::ranges::none_of(hub_.nodes(), is_at_work); };
  for (const Nanoseconds deadline = clock_() + kPatienceAtEnd; !are_ready() && clock_() < deadline;)
    hub_.run(kPollInterval, {}, are_ready);
  // One that is silent either speaks again, or is lost when its time is up.
  const auto is_in_doubt = [](const Node& node) {
    return !node.is_in_touch() && !node.is_lost() && !node.is_retired();
  };
  while (std::ranges::any_of(hub_.nodes(), is_in_doubt)) hub_.run(kPollInterval);
}

bool DigestLookout::gather() {
  own_.refresh();
  if (hub_.is_open()) {
    pulses_.read(true);
    if (const message::Pulse last = pulses_.take(clock_()); last.roll) own_roll_ = *last.roll;
    await_nodes();
  }
  std::vector<Node*> nodes = nodes_in_touch();
  const std::vector<std::string> brought = gather_logs(nodes, folder_, record_);
  std::set<std::string> present(brought.begin(), brought.end());
  for (const RankLog* log : own_.logs()) {
    present.insert(log->name());
    record_.observations.try_emplace(log->name(), log->observation);
  }
  hub_.run(0);
  record_.outages.assign(hub_.outages().begin(), hub_.outages().end());
  if (!hub_.nodes().empty() || source_ != folder_) move_logs(own_, source_, folder_, false);
  return std::erase_if(record_.observations, [&](const auto& entry) {
           return !present.contains(entry.first) &&
                  !std::filesystem::exists(folder_ / (entry.first + std::string(kPackedSuffix)));
         }) == 0;
}

int DigestLookout::exit_status_of_nodes() {
  for (const Node& node : hub_.nodes()) {
    if (!node.is_retired() && node.pulse().exit_status.value_or(0) != 0) return node.pulse().exit_status.value_or(0);
  }
  return 0;
}

}  // namespace oddrank
