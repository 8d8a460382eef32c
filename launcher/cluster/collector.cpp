#include "launcher/cluster/collector.h"

#include "launcher/analysis/source_wire.h"
#include "tracer/base/process_info.h"

namespace oddrank {
namespace {

constexpr Nanoseconds kRound = 100 * kMillisecond;
constexpr Nanoseconds kHeartbeatInterval = 500 * kMillisecond;
constexpr Nanoseconds kTimeForReport = 600 * kSecond;
// A host that closes the connection is up, and would take a new one at once if the aggregator still ran.
constexpr Nanoseconds kPatienceAfterClose = 3 * kSecond;

}  // namespace

Collector::Collector(Invitation invitation, const std::filesystem::path& folder, Nanoseconds timeout, bool has_own_job)
    : invitation_(std::move(invitation)),
      timeout_(timeout),
      hello_{random_word(8), own_host_name().data(), has_own_job},
      logs_({folder}, LogServer::Time::kLive) {}

void Collector::work(int waker) {
  logs_.refresh();
  const Nanoseconds now = read_clock();
  if (!is_gathered_) heartbeat_source_.read();
  if (aggregator_ != 0 && now > last_heard_ + (is_gathered_ ? kTimeForReport : timeout_))
    network_.drop(std::exchange(aggregator_, 0));
  if (aggregator_ == 0 && !farewell_) keep_calling(now);
  if (aggregator_ != 0 && !is_gathered_ && now >= next_heartbeat_) {
    message::Heartbeat heartbeat = heartbeat_source_.take(read_clock());
    heartbeat.exit_status = exit_status_;
    heartbeat.backlog = logs_.measure_backlog();
    send(std::move(heartbeat));
    next_heartbeat_ = now + kHeartbeatInterval - kRound / 2;
  }
  network_.run(kRound, std::array{waker, logs_.descriptor()}, [&, had_farewell = farewell_.has_value()] {
    return farewell_.has_value() != had_farewell || (aggregator_ != 0 && !is_gathered_ && next_heartbeat_ == 0);
  });
}

// One address after another, quickly at first: the aggregator may not be listening yet.
void Collector::keep_calling(Nanoseconds now) {
  constexpr std::size_t kQuickCalls = 100;
  if (now < next_call_) return;
  network_.call(invitation_.key(), invitation_.addresses[calls_ % invitation_.addresses.size()], invitation_.port);
  next_call_ = now + (++calls_ < kQuickCalls ? kRound : 5 * kRound);
}

void Collector::report_exit(int status) {
  if (std::exchange(exit_status_, status) != status) next_heartbeat_ = 0;
}

bool Collector::is_abandoned() const {
  return aggregator_ == 0 &&
         read_clock() > last_heard_ + (was_closed_ ? std::min(kPatienceAfterClose, timeout_) : timeout_);
}

void Collector::joined(PeerId peer) {
  if (aggregator_ != 0) return network_.drop(peer);
  aggregator_ = peer;
  last_heard_ = read_clock();
  calls_ = next_heartbeat_ = 0;
  was_closed_ = false;
  heartbeat_source_.forget_rank_list();
  send(hello_);
}

void Collector::received(PeerId /*peer*/, std::string_view message) {
  auto decoded = wire::decode<message::ToCollector>(message);
  if (const auto* ping = std::get_if<message::Ping>(&decoded)) send(message::Ping{ping->sent, read_clock()});
  if (auto* request = std::get_if<Request>(&decoded)) answer(std::move(*request));
  if (const auto* gathered = std::get_if<message::Gathered>(&decoded)) {
    is_gathered_ = true;
    has_delivered_ = gathered->has_all_logs;
  }
  if (auto* farewell = std::get_if<message::Farewell>(&decoded)) farewell_ = std::move(*farewell);
  if (const auto* stop = std::get_if<message::Stop>(&decoded))
    logs_to_stop_.insert(logs_to_stop_.end(), stop->logs.begin(), stop->logs.end());
  last_heard_ = read_clock();
}

void Collector::left(PeerId peer) {
  if (peer != aggregator_) return;
  aggregator_ = 0;
  was_closed_ = true;
  last_heard_ = read_clock();
}

void Collector::answer(Request request) {
  try {
    send(logs_.serve(std::move(request)));
  } catch (const std::exception& error) {
    send(Reply(Refusal{error.what()}));
  }
}

void Collector::send(const message::ToAggregator& message) { network_.send(aggregator_, wire::encode(message)); }

}  // namespace oddrank
