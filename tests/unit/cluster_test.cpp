#include <gmock/gmock.h>

#include "launcher/analysis/source_wire.h"
#include "launcher/cluster/channel.h"
#include "launcher/cluster/examination_schedule.h"
#include "launcher/cluster/log_delivery.h"
#include "launcher/cluster/messages.h"
#include "launcher/cluster/reach.h"

namespace oddrank::test {
namespace {

using testing::ElementsAre;

struct Ends {
  Channel caller;
  Channel listener;

  explicit Ends(const Key& callers_key = Key{1})
      : caller(callers_key, Channel::Side::kCaller), listener(Key{1}, Channel::Side::kListener) {}
  void shake_hands() {
    for (int turn = 0; turn < 2; ++turn) {
      listener.receive(caller.take_output());
      caller.receive(listener.take_output());
    }
  }
};

TEST(Channel, CarriesMessagesHoweverTheyAreCutUp) {
  Ends ends;
  ends.shake_hands();
  ASSERT_TRUE(ends.caller.is_open() && ends.listener.is_open());
  const std::string long_text(100'000, 'x');
  for (const std::string& message : {std::string("secret words"), std::string(), long_text}) ends.caller.send(message);
  const std::string bytes = ends.caller.take_output();
  EXPECT_LT(bytes.size(), 500);
  EXPECT_EQ(bytes.find("secret"), std::string::npos);
  std::vector<std::string> messages;
  for (const char byte : bytes) std::ranges::move(ends.listener.receive({&byte, 1}), std::back_inserter(messages));
  EXPECT_THAT(messages, ElementsAre("secret words", "", long_text));
}

TEST(Channel, RefusesAnotherJobsKey) {
  Ends ends(Key{2});
  EXPECT_THROW(ends.shake_hands(), ProtocolError);
  EXPECT_FALSE(ends.listener.is_open());
}

TEST(Channel, RefusesGarbageAtOnceAndSaysNothing) {
  Ends ends;
  EXPECT_THROW(ends.listener.receive("G"), ProtocolError);
  EXPECT_EQ(ends.listener.take_output(), "");
}

TEST(Channel, WaitsForNoLongMessageFromAStranger) {
  Ends ends;
  ends.listener.receive(ends.caller.take_output());
  EXPECT_THROW(ends.listener.receive(std::string("\x00\x10\x00\x00", 4)), ProtocolError);
}

TEST(Channel, RefusesRepeatedAlteredAndOversizedMessages) {
  for (const int misdeed : {0, 1, 2}) {
    Ends ends;
    ends.shake_hands();
    ends.caller.send("stop");
    std::string bytes = ends.caller.take_output();
    if (misdeed == 0) bytes += bytes;
    if (misdeed == 1) bytes[5] ^= 1;
    if (misdeed == 2) bytes[3] = '\x7f';
    EXPECT_THROW(ends.listener.receive(bytes), ProtocolError) << misdeed;
  }
}

TEST(Wire, RefusesEveryTruncationOfAMessage) {
  const message::ToAggregator heartbeat = message::Heartbeat{
      .now = 5, .samples = {{1, 2, 3}}, .rank_list = message::RankList{"job", 4, {2, 3}}, .exit_status = -9};
  const std::string bytes = wire::encode(heartbeat);
  const auto decoded = std::get<message::Heartbeat>(wire::decode<message::ToAggregator>(bytes));
  EXPECT_EQ(decoded.exit_status, -9);
  EXPECT_EQ(decoded.rank_list.value_or(message::RankList{}).ranks, (Ranks{2, 3}));
  for (std::size_t length = 0; length < bytes.size(); ++length)
    EXPECT_THROW(wire::decode<message::ToAggregator>(bytes.substr(0, length)), ProtocolError);
  EXPECT_THROW(wire::decode<message::ToAggregator>(bytes + "x"), ProtocolError);
}

TEST(Delivery, TakesNoNameThatLeavesTheFolder) {
  EXPECT_TRUE(PackedLogFile::is_proper_name("rank-3.node-1.77.123.oddlog"));
  for (const char* name : {"../rank-3.oddlog", "rank-3/../../x.oddlog", "job.json", ""})
    EXPECT_FALSE(PackedLogFile::is_proper_name(name)) << name;
}

TEST(Reach, OnlyOtherHostsOpenThePort) {
  EXPECT_TRUE(may_span_nodes({"mpirun", "-H", "localhost:2,far-away:2", "./a"}));
  EXPECT_TRUE(may_span_nodes({"env", "A=1", "/opt/bin/mpiexec", "--host=far-away", "./a"}));
  EXPECT_TRUE(may_span_nodes({"srun", "./a"}));
  EXPECT_FALSE(may_span_nodes({"mpirun", "-hosts", "127.0.0.1", "./a"}));
  EXPECT_FALSE(may_span_nodes({"python", "serve.py", "--host", "far-away"}));
}

// The tenths of seconds at which examinations are made, while ranks move on every `period`.
std::vector<int> examinations(bool is_any_busy, Nanoseconds period, Nanoseconds duration) {
  constexpr Nanoseconds kStart = 1000 * kSecond;
  constexpr Nanoseconds kTick = 100 * kMillisecond;
  ExaminationSchedule schedule({15 * kSecond});
  std::vector<int> times;
  for (Nanoseconds time = 0; time < duration; time += kTick) {
    const Nanoseconds progress = kStart + time / period * period;
    if (schedule.is_due({kStart + time, kStart + time, progress, progress, is_any_busy}))
      times.push_back(static_cast<int>(time / kTick));
  }
  return times;
}

TEST(Schedule, LooksSoonWhenAllWaitAndThenEverMoreRarely) {
  EXPECT_THAT(examinations(false, 1000 * kSecond, 100 * kSecond), ElementsAre(11, 22, 44, 88, 101, 151, 302, 604));
}

TEST(Schedule, LeavesAJobAloneThatIsOnlySlow) {
  EXPECT_THAT(examinations(true, 8 * kSecond, 200 * kSecond), ElementsAre());
  EXPECT_THAT(examinations(false, 3 * kSecond, 200 * kSecond), ElementsAre(11, 22));
}

}  // namespace
}  // namespace oddrank::test
