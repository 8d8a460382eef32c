#include "launcher/cluster/hub.h"

#include <fmt/format.h>
#include <sys/resource.h>

#include "launcher/analysis/source_wire.h"
#include "launcher/base/console.h"
#include "tracer/reader/notation.h"

namespace oddrank {
namespace {

constexpr Nanoseconds kPingInterval = 2 * kSecond;
constexpr Nanoseconds kShortestOutage = 3 * kSecond;
constexpr Nanoseconds kLongestCountedPause = 500 * kMillisecond;
constexpr std::size_t kMostOutages = 4096;

}  // namespace

void Node::ask(Request request) {
  reply_.reset();
  is_asked_ = peer_ != 0 && !is_lost();
  if (is_asked_) send(std::move(request));
}

Reply Node::answer() {
  const auto is_settled = [&] { return !is_asked_ || is_lost(); };
  while (!is_settled()) hub_.run(100 * kMillisecond, {}, is_settled);
  // An answer that came now would be taken for that of the next request.
  if (std::exchange(is_asked_, false)) {
    hub_.peers_.erase(peer_);
    hub_.network_.drop(std::exchange(peer_, 0));
  }
  std::optional<Reply> reply = std::exchange(reply_, std::nullopt);
  return reply ? std::move(*reply) : Refusal{fmt::format("node {} did not answer", host())};
}

void Node::send(const message::ToCollector& message) { hub_.network_.send(peer_, wire::encode(message)); }

bool Node::is_in_touch() const {
  return peer_ != 0 && !is_retired_ && !is_lost() && offset_ && silence() < kShortestOutage / 2;
}

Nanoseconds Node::silence() const { return hub_.listened_ - listened_when_heard_; }

// The quickest exchange says most. Older ones count for less, since clocks drift.
void Node::take(const message::Ping& ping) {
  constexpr Nanoseconds kDriftOneIn = 10'000;
  const Nanoseconds now = hub_.clock_();
  if (ping.sent > now) return;
  const Nanoseconds error = (now - ping.sent) / 2;
  if (offset_ && error > offset_error_ + (now - offset_taken_) / kDriftOneIn) return;
  offset_ = static_cast<std::int64_t>(ping.sent + error - ping.answered);
  offset_error_ = error;
  offset_taken_ = now;
}

Hub::Hub(std::optional<int> port, Nanoseconds timeout, Clock clock) : timeout_(timeout), clock_(std::move(clock)) {
  try {
    invitation_ = Invitation::issue(network_.reserve(static_cast<std::uint16_t>(port.value_or(0))));
  } catch (const std::system_error& error) {
    // With no network at all, a job on one node still runs.
    if (port)
      throw UsageError(
          fmt::format("cannot use port {}: {}. Choose another with --port", *port, error.code().message()));
  }
}

void Hub::open() {
  if (is_open_ || invitation_.port == 0) return;
  // Raising the limit on descriptors is safe now: the job has been started, with the limit that the user set.
  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
  network_.accept(invitation_.key());
  is_open_ = true;
}

void Hub::run(Nanoseconds timeout, std::span<const int> wakers, const std::function<bool()>& is_done) {
  network_.run(timeout, wakers, is_done);
  const Nanoseconds now = clock_();
  listened_ += std::min(now - std::exchange(last_run_, now), kLongestCountedPause);
  const bool is_ping_due = now >= next_ping_;
  if (is_ping_due) next_ping_ = now + std::min(kPingInterval, timeout_ / 4);
  for (Node& node : nodes_) tend(node, is_ping_due);
}

void Hub::tend(Node& node, bool is_ping_due) {
  if (node.is_retired_) return;
  if (is_ping_due) node.send(message::Ping{clock_()});
  if (node.is_lost() || node.silence() < (node.peer_ != 0 ? timeout_ : std::min(timeout_, kShortestOutage))) return;
  node.outage_ = &note_outage(node);
  say(fmt::format("lost contact with node {}{}", node.host(),
                  node.rank_list_.ranks.empty() ? "" : " (" + name_ranks(node.rank_list_.ranks) + ")"));
}

JobOutage& Hub::note_outage(const Node& node) {
  JobOutage& outage = outages_.emplace_back();
  outage.host = node.host();
  outage.began = node.last_heard_;
  outage.was_closed = node.peer_ == 0;
  // If no rank is left on the node, only its logs are lost.
  if (node.heartbeat_.living != 0)
    std::tie(outage.job, outage.world_size, outage.ranks) =
        std::tie(node.rank_list_.job, node.rank_list_.world_size, node.rank_list_.ranks);
  return outage;
}

void Hub::tell_all(const message::ToCollector& message) {
  for (Node& node : nodes_) {
    if (!node.is_retired_ && !node.is_lost()) node.send(message);
  }
  if (!nodes_.empty()) network_.run(kSecond, {}, [&] { return !network_.has_unsent(); });
}

void Hub::received(PeerId peer, std::string_view message) {
  auto decoded = wire::decode<message::ToAggregator>(message);
  const auto known = peers_.find(peer);
  auto* hello = std::get_if<message::Hello>(&decoded);
  if ((hello != nullptr) == (known != peers_.end())) throw ProtocolError("a node must say hello first, and once");
  if (hello != nullptr) return welcome(peer, std::move(*hello));
  Node& node = *known->second;
  hear(node);
  if (const auto* ping = std::get_if<message::Ping>(&decoded)) node.take(*ping);
  if (auto* reply = std::get_if<Reply>(&decoded); reply != nullptr && std::exchange(node.is_asked_, false))
    node.reply_ = std::move(*reply);
  if (auto* heartbeat = std::get_if<message::Heartbeat>(&decoded)) {
    for (const DigestSample& sample : std::exchange(heartbeat->samples, {})) samples_.add(sample);
    if (heartbeat->rank_list) node.rank_list_ = std::move(*heartbeat->rank_list);
    node.heartbeat_ = std::move(*heartbeat);
  }
}

void Hub::welcome(PeerId peer, message::Hello hello) {
  auto known = std::ranges::find(nodes_, hello.node, [](const Node& node) { return node.hello_.node; });
  // A later rank has started a new collector in place of one that was killed.
  const auto is_replaced = [&](const Node& node) {
    return node.peer_ == 0 && !node.has_own_job() && !hello.has_own_job && node.host() == hello.host;
  };
  if (known == nodes_.end()) known = std::ranges::find_if(nodes_, is_replaced);
  Node& node = known != nodes_.end() ? *known : nodes_.emplace_back(*this, hello);
  if (known == nodes_.end()) node.listened_when_heard_ = listened_;
  node.hello_ = std::move(hello);
  hear(node);
  peers_.erase(node.peer_);
  network_.drop(std::exchange(node.peer_, peer));
  peers_[peer] = &node;
  node.is_asked_ = false;
  constexpr int kFirstPings = 3;
  for (int ping = 0; ping < kFirstPings; ++ping) node.send(message::Ping{clock_()});
}

void Hub::hear(Node& node) {
  const Nanoseconds now = clock_();
  if (node.is_lost()) {
    say(fmt::format("node {} is back after {}", node.host(), describe_duration(now - node.last_heard_)));
    const JobOutage* outage = node.outage_;
    std::exchange(node.outage_, nullptr)->ended = now;
    if (outage->ranks.empty() || outages_.size() > kMostOutages)
      outages_.remove_if([&](const JobOutage& one) { return &one == outage; });
  } else if (node.silence() >= kShortestOutage && !node.is_asked_ && node.heartbeat_.living != 0 &&
             outages_.size() < kMostOutages) {
    note_outage(node).ended = now;
  }
  node.last_heard_ = now;
  node.listened_when_heard_ = listened_;
}

void Hub::left(PeerId peer) {
  const auto entry = peers_.extract(peer);
  if (!entry) return;
  entry.mapped()->peer_ = 0;
  entry.mapped()->is_asked_ = false;
}

}  // namespace oddrank
