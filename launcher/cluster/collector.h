// Serves one node's logs to the aggregator on another node.
#pragma once

#include "launcher/cluster/heartbeat_source.h"
#include "launcher/cluster/network.h"

#include <utility>

namespace oddrank {

// Sends heartbeats, answers requests for detail, and calls again whenever the aggregator is lost.
class Collector final : private Network::Listener {
 public:
  Collector(Invitation invitation, const std::filesystem::path& folder, Nanoseconds timeout, bool has_own_job);

  // Works for about a tenth of a second, or until `waker` is readable.
  void work(int waker = -1);
  void report_exit(int status);

  [[nodiscard]] LogServer& logs() { return logs_; }
  // The logs whose ranks the aggregator has asked to be ended since the last call.
  std::vector<std::string> take_logs_to_stop() { return std::exchange(logs_to_stop_, {}); }
  [[nodiscard]] bool has_delivered() const { return has_delivered_; }
  [[nodiscard]] const std::optional<message::Farewell>& farewell() const { return farewell_; }
  [[nodiscard]] bool is_connected() const { return aggregator_ != 0; }
  // The aggregator has been out of reach for too long to wait for.
  [[nodiscard]] bool is_abandoned() const;

 private:
  void joined(PeerId peer) override;
  void received(PeerId peer, std::string_view message) override;
  void left(PeerId peer) override;

  void keep_calling(Nanoseconds now);
  void send(const message::ToAggregator& message);
  void answer(Request request);

  Invitation invitation_;
  Nanoseconds timeout_;
  message::Hello hello_;
  LogServer logs_;
  HeartbeatSource heartbeat_source_{logs_};
  Network network_{*this};
  PeerId aggregator_ = 0;
  std::size_t calls_ = 0;
  Nanoseconds next_call_ = 0;
  Nanoseconds next_heartbeat_ = 0;
  Nanoseconds last_heard_ = read_clock();
  bool was_closed_ = false;
  std::optional<int> exit_status_;
  std::vector<std::string> logs_to_stop_;
  bool is_gathered_ = false;
  bool has_delivered_ = false;
  std::optional<message::Farewell> farewell_;
};

}  // namespace oddrank
