// Keeps the aggregator in touch with the other nodes' collectors, and notices when a node is lost.
#pragma once

#include <list>
#include <map>

#include "launcher/base/clock.h"
#include "launcher/cluster/messages.h"
#include "launcher/cluster/network.h"
#include "launcher/runs/job_file.h"

namespace oddrank {

class Hub;

// Another node, as the aggregator knows it.
class Node final : public LogSource {
 public:
  Node(Hub& hub, message::Hello hello) : hub_(hub), hello_(std::move(hello)) {}

  void ask(Request request) override;
  Reply answer() override;
  [[nodiscard]] bool is_remote() const override { return true; }
  [[nodiscard]] std::optional<std::int64_t> clock_offset() const override { return offset_; }

  void send(const message::ToCollector& message);
  // Its next heartbeat will say what its logs have gained since now.
  void clear_backlog() { heartbeat_.backlog = {}; }
  // Stops expecting to hear from the node, so that its silence is no outage.
  void retire() { is_retired_ = true; }

  [[nodiscard]] const std::string& host() const { return hello_.host; }
  [[nodiscard]] bool has_own_job() const { return hello_.has_own_job; }
  [[nodiscard]] const message::Heartbeat& heartbeat() const { return heartbeat_; }
  [[nodiscard]] const message::RankList& rank_list() const { return rank_list_; }
  [[nodiscard]] bool is_lost() const { return outage_ != nullptr; }
  [[nodiscard]] bool is_retired() const { return is_retired_; }
  // Whether the node has been heard just now, and its clock is known.
  [[nodiscard]] bool is_in_touch() const;

 private:
  friend class Hub;

  void take(const message::Ping& ping);
  [[nodiscard]] Nanoseconds silence() const;

  Hub& hub_;
  message::Hello hello_;
  PeerId peer_ = 0;
  message::Heartbeat heartbeat_;
  message::RankList rank_list_;
  Nanoseconds last_heard_ = 0;
  Nanoseconds listened_when_heard_ = 0;
  std::optional<std::int64_t> offset_;
  Nanoseconds offset_error_ = 0;
  Nanoseconds offset_taken_ = 0;
  bool is_asked_ = false;
  std::optional<Reply> reply_;
  bool is_retired_ = false;
  JobOutage* outage_ = nullptr;
};

// The aggregator's end of the network.
class Hub final : private Network::Listener {
 public:
  // Reserves the port, but takes no connection until `open`. Throws UsageError if a chosen port cannot be had.
  Hub(std::optional<int> port, Nanoseconds timeout, Clock clock);

  [[nodiscard]] const Invitation& invitation() const { return invitation_; }
  void use_secret(std::string secret) { invitation_.secret = std::move(secret); }
  void open();
  [[nodiscard]] bool is_open() const { return is_open_; }

  // Hears from the nodes, and notes which are lost.
  void run(Nanoseconds timeout, std::span<const int> wakers = {}, const std::function<bool()>& is_done = nullptr);
  // Tells all nodes that are left, and waits a moment for that to go out.
  void tell_all(const message::ToCollector& message);

  [[nodiscard]] std::list<Node>& nodes() { return nodes_; }
  [[nodiscard]] DigestSampleBook& samples() { return samples_; }
  [[nodiscard]] const std::list<JobOutage>& outages() const { return outages_; }
  [[nodiscard]] std::uint64_t refused() const { return network_.refused(); }

 private:
  friend class Node;

  void joined(PeerId /*peer*/) override {}
  void received(PeerId peer, std::string_view message) override;
  void left(PeerId peer) override;

  void welcome(PeerId peer, message::Hello hello);
  void hear(Node& node);
  JobOutage& note_outage(const Node& node);
  void tend(Node& node, bool is_ping_due);

  Nanoseconds timeout_;
  Clock clock_;
  Network network_{*this};
  Invitation invitation_;
  bool is_open_ = false;
  std::list<Node> nodes_;
  std::map<PeerId, Node*> peers_;
  DigestSampleBook samples_;
  std::list<JobOutage> outages_;
  // Silence counts only while somebody listens, so a pause of the aggregator loses no node.
  Nanoseconds listened_ = 0;
  Nanoseconds last_run_ = 0;
  Nanoseconds next_ping_ = 0;
};

}  // namespace oddrank
