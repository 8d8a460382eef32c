#include <fmt/format.h>
#include <gmock/gmock.h>

#include <random>

#include "tests/unit/script.h"

namespace oddrank::test {
namespace {

Script on_devices(int size, const std::string& text) { return {size, "group a all\ngroup b all\n" + text, Api::kNccl}; }

std::string when_stopped(const Script& script) { return outline(script.diagnose(Stop::kCannotGoOn)); }

TEST(Devices, OppositeOrdersOnOneStreamAreADeadlockAmongAThousandRanks) {
  const Script script = on_devices(1000, R"(
    !7: all_reduce f32[8] on=a started @10
    7: all_reduce f32[8] on=b started @11
    !7: all_reduce f32[8] on=b @11
    7: all_reduce f32[8] on=a @10
    all: sync blocks @12)");
  EXPECT_FALSE(script.assess_after(0.5).cannot_go_on);
  EXPECT_TRUE(script.assess_after(1.5).cannot_go_on);
  EXPECT_EQ(when_stopped(script), "error deadlock [] 10,12,11");
}

TEST(Devices, AHostThatIsNotSeenToWaitIsReportedAtOnceAndGetsTwoMinutes) {
  const Script script = on_devices(2, R"(
    0: all_reduce f32[8] on=a unwatched
    1: all_reduce f32[8] on=b unwatched
    0: all_reduce f32[8] on=b unwatched
    1: all_reduce f32[8] on=a unwatched)");
  EXPECT_FALSE(script.assess_after(0.5).doubt);
  EXPECT_TRUE(script.assess_after(2).doubt);
  EXPECT_FALSE(script.assess_after(600).cannot_go_on);
}

TEST(Devices, AnAllToAllThatMeetsSendsAndReceivesIsNotJudged) {
  Script script = on_devices(2, R"(
    0: all_to_all send_split:f32[2] recv_split:f32[2]
    1: send f32[1] peer=0
    1: recv f32[1] peer=0
    1: ran
    0: ran
    all: all_reduce f32[8]
    all: ran
    all: exit 0)");
  const Diagnosis diagnosis = script.diagnose();
  EXPECT_EQ(outline(diagnosis), "");
  EXPECT_FALSE(diagnosis.coverage.is_complete);
}

TEST(Devices, ALongKernelIsNeitherAHangNorAWait) {
  const Liveness liveness = on_devices(2, "all: all_reduce f32[8]\nall: sync blocks").assess_after(1000);
  EXPECT_FALSE(liveness.cannot_go_on);
  EXPECT_EQ(liveness.longest_wait, 0U);
}

TEST(Devices, ASendThatHasNotStartedMayYetBeBuffered) {
  const std::string text = "0: send f32[8] peer=1 {0}\n1: send f32[8] peer=0 {0}\nall: sync blocks";
  EXPECT_FALSE(on_devices(2, fmt::format(fmt::runtime(text), "")).assess_after(100).cannot_go_on);
  EXPECT_FALSE(on_devices(2, fmt::format(fmt::runtime(text), "unwatched")).assess_after(100).cannot_go_on);
  EXPECT_TRUE(on_devices(2, fmt::format(fmt::runtime(text), "started")).assess_after(2).cannot_go_on);
}

TEST(Devices, WaitingForAnotherStreamIsNoWaitForTheCollective) {
  const Script script = on_devices(2, R"(
    0: all_reduce f32[8] on=a started
    1: all_reduce f32[8] on=b started
    all: sync blocks stream=1)");
  EXPECT_FALSE(script.assess_after(100).cannot_go_on);
}

TEST(Devices, RunningOutOfMemoryIsTheCauseUnlessTheRankRecovered) {
  const std::string hang = "\n!1: all_reduce f32[8] started @20\n!1: sync blocks @20\n1: exit 0 @30";
  EXPECT_EQ(when_stopped(on_devices(3, "1: oom @5" + hang)), "error rank-failure [1] 5,30,20");
  EXPECT_EQ(when_stopped(on_devices(3, "1: oom @5\n1: oom retried" + hang)), "error missing-collective [1] 30,20");
  EXPECT_EQ(when_stopped(on_devices(3, "1: oom @5\nall: barrier\nall: ran" + hang)),
            "error missing-collective [1] 30,20");
}

TEST(Devices, OnlyALargeExcessOfMemoryIsNoted) {
  const auto noted = [](int usual, int odd) {
    return outline(on_devices(4, fmt::format("!2: peak {}\n2: peak {} @7\nall: exit 0", usual, odd)).diagnose());
  };
  EXPECT_EQ(noted(1000, 1600), "note memory-imbalance [2] 7");
  EXPECT_EQ(noted(1000, 1400), "");
  EXPECT_EQ(noted(10, 200), "");
}

// Two neighbouring calls on different communicators are swapped on one rank, or nowhere.
TEST(Devices, OnlyAnInversionOfLaunchesIsAWarningInWhateverOrderLogsAreRead) {
  for (unsigned seed = 1; seed <= 40; ++seed) {
    std::mt19937 random(seed);
    const bool is_faulty = seed % 2 == 0;
    const auto odd = random() % 4;
    const auto step = [&](std::string_view ranks, char group) {
      return fmt::format("{}: all_reduce f32[8] on={} stream={}\n{}: ran\n", ranks, group, group, ranks);
    };
    std::string text;
    for (unsigned index = 0; index < 20; ++index) {
      text += step("all", "ab"[random() % 2]);
      if (!is_faulty || index != seed % 20) continue;
      text += step(fmt::format("!{}", odd), 'a') + step("all", 'b') + step(std::to_string(odd), 'a');
    }
    const std::string found = outline(on_devices(4, text + "all: exit 0").diagnose(Stop::kJobEnded, seed));
    EXPECT_EQ(found, is_faulty ? fmt::format("warning order-mismatch [{}] 1,1", odd) : "") << "seed " << seed;
  }
}

}  // namespace
}  // namespace oddrank::test
