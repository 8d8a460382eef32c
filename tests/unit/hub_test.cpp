// The hub and the monitor, on a clock that the test moves, with one node on the loopback.
#include "launcher/cluster/hub.h"

#include <gmock/gmock.h>

#include "launcher/analysis/source_wire.h"
#include "launcher/supervisor/monitor.h"

namespace oddrank::test {
namespace {

class OneNode : public testing::Test, private Network::Listener {
 protected:
  static constexpr Nanoseconds kStart = 1000 * kSecond;
  static constexpr Nanoseconds kNodeIsAhead = 500 * kSecond;

  OneNode() {
    hub_.open();
    network_.call(hub_.invitation().key(), "127.0.0.1", hub_.invitation().port);
    exchange_until([&] { return !hub_.nodes().empty() && node().is_in_touch(); });
  }

  void TearDown() override { std::filesystem::remove_all(context_.folder.path()); }

  static RunOptions choose_options() {
    RunOptions options;
    options.out = testing::TempDir() + "oddrank-hub-test-" + std::to_string(getpid());
    options.cluster.node_timeout = 30;
    return options;
  }

  Node& node() { return hub_.nodes().front(); }

  // No time passes on the test's clock meanwhile.
  void exchange_until(const std::function<bool()>& is_done) {
    while (!is_done()) {
      network_.run(kMillisecond);
      hub_.run(kMillisecond, {}, is_done);
    }
  }

  void beat(message::Heartbeat heartbeat) {
    heartbeat.now = now_ + kNodeIsAhead;
    heartbeat.living = 2;
    heartbeat.rank_list = {"job", 4, {2, 3}};
    send(heartbeat);
    exchange_until([&] { return node().heartbeat().now == heartbeat.now; });
  }

  void listen_for(double seconds) {
    for (const Nanoseconds end = now_ + from_seconds(seconds); now_ < end; hub_.run(0)) now_ += 100 * kMillisecond;
  }

  void hang_up() { network_.drop(peer_); }

  Nanoseconds now_ = kStart;
  RunOptions options_ = choose_options();
  RunContext context_{options_, [this] { return now_; }};
  Hub& hub_ = context_.hub;

 private:
  void send(const message::ToAggregator& message) { network_.send(peer_, wire::encode(message)); }
  void joined(PeerId peer) override {
    peer_ = peer;
    send(message::Hello{"node", "far"});
  }
  void received(PeerId /*peer*/, std::string_view bytes) override {
    const auto decoded = wire::decode<message::ToCollector>(bytes);
    if (const auto* ping = std::get_if<message::Ping>(&decoded))
      send(message::Ping{ping->sent, ping->sent + kNodeIsAhead});
  }
  void left(PeerId /*peer*/) override {}

  Network network_{*this};
  PeerId peer_ = 0;
};

TEST_F(OneNode, ItsClockIsMeasuredByPings) { EXPECT_EQ(node().clock_offset(), -std::int64_t{kNodeIsAhead}); }

TEST_F(OneNode, ItIsLostAfterTheTimeoutAndBackWhenItSpeaks) {
  beat({});
  listen_for(29);
  EXPECT_FALSE(node().is_lost());
  listen_for(2);
  ASSERT_TRUE(node().is_lost());
  EXPECT_EQ(hub_.outages().front().ranks, (Ranks{2, 3}));
  beat({});
  EXPECT_FALSE(node().is_lost());
  EXPECT_EQ(hub_.outages().front().ended - hub_.outages().front().began, 31 * kSecond);
}

TEST_F(OneNode, APauseOfTheAggregatorLosesNoNode) {
  beat({});
  now_ += 3600 * kSecond;
  hub_.run(0);
  EXPECT_FALSE(node().is_lost());
}

TEST_F(OneNode, AClosedConnectionIsALossAfterThreeSeconds) {
  beat({});
  hang_up();
  exchange_until([&] { return !node().is_in_touch(); });
  listen_for(3.1);
  ASSERT_TRUE(node().is_lost());
  EXPECT_TRUE(hub_.outages().front().was_closed);
}

TEST_F(OneNode, TheMonitorAsksForNoLogsWhileRanksAreMissingUntilANodeIsLost) {
  JobFile& job_file = context_.job_file;
  job_file.spans_nodes = true;
  Monitor monitor(context_);
  for (int second = 0; second < 60; ++second) {
    listen_for(1);
    beat({.last_progress = now_ + kNodeIsAhead, .busy = 2});
    EXPECT_EQ(monitor.keep_up(), std::nullopt);
  }
  EXPECT_TRUE(monitor.has_work_left());
  listen_for(31);
  EXPECT_EQ(monitor.keep_up(), now_);
  EXPECT_EQ(job_file.outages.size(), 1U);
  EXPECT_FALSE(monitor.has_work_left());
}

}  // namespace
}  // namespace oddrank::test
