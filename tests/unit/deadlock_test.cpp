#include <fmt/format.h>
#include <gmock/gmock.h>

#include "tests/unit/script.h"

namespace oddrank::test {
namespace {

constexpr const char* kCrossedGroups =
    "group a all\ngroup b all\n0: barrier on=a blocks @3\n1: barrier on=b blocks @5\n";

TEST(Deadlock, IsProvedOnceTheLogsHaveSettled) {
  const Script script(2, kCrossedGroups);
  EXPECT_FALSE(script.assess_after(0.5).cannot_go_on);
  EXPECT_TRUE(script.assess_after(1.1).cannot_go_on);
  EXPECT_EQ(outline(script.diagnose(Stop::kCannotGoOn)), "error deadlock [] 3,5");
}

TEST(Deadlock, SpansCollectivesAndMessages) {
  const Diagnosis diagnosis = Script(4, R"(
      group pair 0-1
      0: barrier on=pair blocks @3
      1: recv f32[1] peer=2 blocks @4
      2: recv f32[1] peer=0 blocks @5
      3: barrier blocks @6)")
                                  .diagnose(Stop::kCannotGoOn);
  ASSERT_EQ(outline(diagnosis), "error deadlock [] 3,4,5,6");
  EXPECT_EQ(diagnosis.findings[0].cycle, (Ranks{0, 1, 2}));
  EXPECT_THAT(diagnosis.findings[0].details, testing::Contains("Cycle: rank 0 -> 1 -> 2 -> 0"));
}

TEST(Deadlock, ARingOfAThousandIsOneRow) {
  std::string text;
  for (int rank = 0; rank < 1000; ++rank)
    text += fmt::format("{}: send f32[9] peer={} blocks @7\n", rank, (rank + 1) % 1000);
  const Diagnosis diagnosis = Script(1000, text, Api::kMpi).diagnose(Stop::kCannotGoOn);
  ASSERT_EQ(outline(diagnosis), "error deadlock [] 7");
  EXPECT_EQ(diagnosis.findings[0].cycle.size(), 1000U);
  EXPECT_LT(diagnosis.findings[0].details.size(), 10U);
}

TEST(Deadlock, NeedsNoHelpFromRanksOutsideTheCycle) {
  EXPECT_TRUE(Script(3, "0: recv f32[1] peer=1 blocks\n1: recv f32[1] peer=0 blocks").assess_after(1.1).cannot_go_on);
}

TEST(Deadlock, AWildcardWaitsForAnySender) {
  const std::string text = "0: recv f32[1] peer=any blocks\n1: recv f32[1] peer=0 blocks\n";
  EXPECT_FALSE(Script(3, text).assess_after(60).cannot_go_on);
  EXPECT_TRUE(Script(3, text + "2: recv f32[1] peer=0 blocks").assess_after(1.1).cannot_go_on);
}

TEST(Deadlock, NamesAllRanksThatTheCycleNeeds) {
  const Diagnosis diagnosis = Script(3, "all: recv f32[1] peer=any blocks").diagnose(Stop::kCannotGoOn);
  EXPECT_EQ(diagnosis.findings.at(0).message, "ranks 0-2 wait for each other");
}

TEST(Deadlock, WaitingForAnyNeedsJustOne) {
  const std::string text = "0: recv f32[1] peer=1 async\n0: recv f32[1] peer=2 async\n1: recv f32[1] peer=0 blocks\n";
  EXPECT_FALSE(Script(3, text + "0: wait_any blocks").assess_after(60).cannot_go_on);
  EXPECT_TRUE(Script(3, text + "0: wait blocks").assess_after(1.1).cannot_go_on);
}

TEST(Deadlock, CallsThatNobodyWaitsForBlockNobody) {
  const std::string text = "group a all\ngroup b all\n0: barrier on=a async\n1: barrier on=b blocks\n";
  EXPECT_FALSE(Script(2, text).assess_after(60).cannot_go_on);
  EXPECT_FALSE(Script(2, text + "0: wait timed blocks").assess_after(60).cannot_go_on);
  EXPECT_FALSE(Script(2, text + "0: sleep 5\n0: poll").assess_after(0.1).cannot_go_on);
  EXPECT_TRUE(Script(2, text + "0: wait blocks").assess_after(1.1).cannot_go_on);
}

TEST(Deadlock, ABroadcastMayReturnBeforeAllHaveJoined) {
  const std::string text = "1: broadcast f32[1] root=0 blocks\n2: recv f32[1] peer=1 blocks\n";
  EXPECT_FALSE(Script(3, text).assess_after(60).cannot_go_on);
  EXPECT_TRUE(Script(3, text + "0: broadcast f32[1] root=0 blocks").assess_after(1.1).cannot_go_on);
}

TEST(Deadlock, ALongTransferIsNone) {
  EXPECT_FALSE(Script(2, "all: all_reduce f32[9] blocks").assess_after(600).cannot_go_on);
  EXPECT_FALSE(Script(2, "0: send f32[9] peer=1 blocks\n1: recv f32[9] peer=0 blocks").assess_after(600).cannot_go_on);
}

TEST(Deadlock, AfterAMismatchEvenCallsThatFitMayHang) {
  const Script script(2, "0: all_reduce f32[9]\n1: all_reduce i32[9]\nall: barrier blocks");
  EXPECT_FALSE(script.assess_after(5).cannot_go_on);
  EXPECT_TRUE(script.assess_after(11).cannot_go_on);
  EXPECT_EQ(outline(script.diagnose(Stop::kCannotGoOn)), "error argument-mismatch [] 1,1");
}

TEST(Deadlock, GroupsThatShareANameMayConnectToTheWrongRanks) {
  const Script script(3, R"(
      group 1/a 0-1
      group 1/b 1-2
      0-1: new_group of=1/a
      2: new_group of=1/b
      0: connect on=1/a
      1: connect on=1/a blocks
      2: connect on=1/b
      0,2: barrier blocks)");
  EXPECT_TRUE(script.assess_after(1.1).cannot_go_on);
  EXPECT_EQ(outline(script.diagnose(Stop::kCannotGoOn)), "error order-mismatch [2] 1,1");
}

TEST(Deadlock, ASkippedNewGroupHasACulprit) {
  const auto outcome = [](const std::string& creators) {
    const std::string text = fmt::format(
        "group 1 all\n{0}: new_group of=1 @3\n{0}: connect on=1 blocks @3\n!{0}: barrier blocks @4", creators);
    return outline(Script(3, text).diagnose(Stop::kCannotGoOn));
  };
  EXPECT_EQ(outcome("0,2"), "error missing-collective [1] 4,3");
  EXPECT_EQ(outcome("0"), "error missing-collective [0] 3,4");
}

TEST(Deadlock, ARankInADebuggerIsNotStopped) {
  EXPECT_FALSE(Script(2, std::string(kCrossedGroups) + "1: suspended").assess_after(60).cannot_go_on);
}

TEST(Deadlock, TakesLongerToProveAfterAGap) {
  const Script script(2, std::string("all: lose 1\nall: barrier\n") + kCrossedGroups);
  EXPECT_FALSE(script.assess_after(5).cannot_go_on);
  EXPECT_TRUE(script.assess_after(11).cannot_go_on);
}

TEST(Deadlock, IsStillFoundAfterTheLibrarysOwnTimeout) {
  EXPECT_EQ(outline(Script(2, std::string(kCrossedGroups) + "0: sleep 600\nall: fail\nall: raise Timeout").diagnose()),
            "error deadlock [] 3,5");
}

TEST(Deadlock, ASendThatMayBeBufferedBlocksOnlyIfNothingElseExplainsTheWait) {
  const std::string text =
      "0: send f32[1] peer=1 async\n0: recv f32[1] peer=2 async\n0: wait blocks\n1: barrier blocks\n";
  EXPECT_FALSE(Script(3, text, Api::kMpi).assess_after(600).cannot_go_on);
  EXPECT_TRUE(Script(3, text + "2: send f32[1] peer=0\n2: barrier blocks", Api::kMpi).assess_after(11).cannot_go_on);
  EXPECT_TRUE(Script(3, text, Api::kC10d).assess_after(11).cannot_go_on);
}

TEST(Stall, SlowIsNotHung) {
  const Script script(3, "!1: barrier blocks @4\n1: sleep 30\n1: busy @20");
  EXPECT_FALSE(script.assess_after(600).cannot_go_on);
  EXPECT_GE(script.assess_after(0).longest_wait, 30 * kSecond);
  EXPECT_EQ(outline(script.diagnose(Stop::kStillRunning)), "note stall [1] 20,4");
  EXPECT_EQ(outline(script.diagnose(Stop::kInterrupted)), "warning stall [1] 20,4");
  EXPECT_EQ(outline(script.diagnose(Stop::kHangTimeout)), "error stall [1] 20,4");
}

TEST(Stall, IsFollowedThroughRanksThatOnlyWait) {
  EXPECT_EQ(
      outline(Script(3, "0: recv f32[1] peer=1 blocks @3\n1: recv f32[1] peer=2 blocks @4\n2: sleep 30\n2: busy @20")
                  .diagnose(Stop::kHangTimeout)),
      "error stall [2] 20,3,4");
}

TEST(Stall, ATimeoutBlamesTheRankThatWasAwaited) {
  const std::string text = "0: barrier blocks @4\n0: sleep 600\n0: fail\n0: raise Timeout @4\n";
  EXPECT_EQ(outline(Script(2, text + "1: signal 15 launcher @20").diagnose()), "error stall [1] 20,4");
  EXPECT_EQ(outline(Script(2, text + "1: barrier blocks @5\n1: fail\n1: raise Closed").diagnose()),
            "error stall [1] 5,4");
}

TEST(Stall, AHangOnTheDeviceCountsTowardsTheTimeoutButProvesNothing) {
  for (const char* text : {"0: all_reduce f32[4] device", "0: all_reduce f32[4] device\n1: barrier device"}) {
    const Liveness liveness = Script(2, text).assess_after(60);
    EXPECT_GE(liveness.longest_wait, 60 * kSecond);
    EXPECT_FALSE(liveness.cannot_go_on);
  }
  EXPECT_EQ(Script(2, "all: all_reduce f32[4] device").assess_after(60).longest_wait, 0U);
}

TEST(Stall, AWatchdogAbortBlamesTheRankThatWasAwaited) {
  EXPECT_EQ(outline(Script(3, "!1: all_reduce f32[4] device @4\n0: sleep 600\n!1: signal 6\n1: signal 15 launcher @20")
                        .diagnose()),
            "error stall [1] 20,4");
}

}  // namespace
}  // namespace oddrank::test
