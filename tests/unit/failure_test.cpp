#include <gmock/gmock.h>

#include "tests/unit/script.h"

namespace oddrank::test {
namespace {

std::string judged(int size, const std::string& text) { return outline(Script(size, text).diagnose()); }

TEST(Failure, PeersKeepTheirPlaceWhetherOrNotTheirCallFailedBeforeTheyWereEnded) {
  for (const std::string race : {"", "!1: fail\n"}) {
    const Script script(3,
                        "!1: all_reduce f32[4] blocks @5\n1: raise ValueError @9\n" + race + "!1: signal 15 launcher");
    EXPECT_EQ(outline(script.diagnose()), "error rank-failure [1] 9,5") << race;
  }
}

TEST(Failure, TheDeadRankIsBlamedNotItsPeers) {
  const std::string peers = "\n!2: fail\n!2: raise ConnectionClosed @4";
  EXPECT_EQ(judged(3, "!2: barrier blocks @4\n2: raise ValueError @9" + peers), "error rank-failure [2] 9,4");
  EXPECT_EQ(judged(3, "!2: barrier blocks @4\n2: signal 11 @9" + peers), "error rank-failure [2] 9,4");
  EXPECT_EQ(judged(3, "!2: barrier blocks @4\n2: exit 7 @9" + peers), "error rank-failure [2] 9,4");
  EXPECT_EQ(judged(3, "all: barrier @3\n!2: barrier blocks @4\n2: killed" + peers), "error rank-failure [2] 3,4");
}

TEST(Failure, AKillThatIsNoticedLateStillComesFirst) {
  EXPECT_EQ(judged(2, "all: barrier blocks @4\n0: fail\n0: raise ConnectionClosed\n0: sleep 1\n1: killed"),
            "error rank-failure [1] 4,4");
}

TEST(Failure, TheLaunchersCleanUpIsAConsequence) {
  const Diagnosis diagnosis =
      Script(3, "1: raise ValueError @9\n0: signal 15 launcher\n0: sleep 30\n2: killed").diagnose();
  ASSERT_EQ(outline(diagnosis), "error rank-failure [1] 9");
  EXPECT_THAT(
      diagnosis.findings[0].consequences,
      testing::UnorderedElementsAre("rank 0 was ended by the launcher (SIGTERM)", "rank 2 ended without a record"));
}

TEST(Failure, RanksThatFailAlikeShareTheBlame) {
  EXPECT_EQ(judged(4, "1,3: raise ValueError @9\n0,2: signal 15 launcher"), "error rank-failure [1,3] 9");
  EXPECT_EQ(judged(2, "all: raise ValueError @9"), "error rank-failure [] 9");
}

TEST(Failure, ACrashAfterAMismatchIsItsConsequence) {
  EXPECT_EQ(
      judged(3, "!1: all_reduce f32[4] blocks\n1: all_reduce f32[6] blocks\n0: signal 6\n1-2: fail\n1-2: raise Closed"),
      "error argument-mismatch [1] 1,1");
}

TEST(Failure, AnErrorStatusThatCutsNobodyShortIsTheJobsOwn) {
  EXPECT_EQ(judged(2, "all: barrier\nall: exit 7"), "");
  EXPECT_EQ(judged(2, "all: barrier\nall: leave\n0: exit 7\n1: signal 15 launcher"), "");
}

TEST(Failure, AJobEndedFromOutsideIsInconclusive) {
  for (const std::string ending : {"all: killed", "all: signal 15", "all: signal 15 launcher"}) {
    const Diagnosis diagnosis = Script(3, "all: barrier\n" + ending).diagnose();
    EXPECT_EQ(outline(diagnosis), "") << ending;
    EXPECT_FALSE(diagnosis.coverage.is_complete);
  }
}

TEST(Failure, ConnectionsThatBreakAsTheJobIsEndedAreNoFault) {
  const std::string text = "all: barrier blocks\n0: signal 15\n1: fail\n";
  EXPECT_EQ(judged(2, text + "1: signal 15"), "");
  EXPECT_EQ(outline(Script(2, text + "1: raise Closed").diagnose(Stop::kInterrupted)), "note stall [] 1,1");
  EXPECT_EQ(judged(2, text + "1: raise Closed"), "error rank-failure [0] 1,1");
}

TEST(Failure, ALauncherMayKillTheRestBeforeTheFirstIsSeenToDie) {
  const Script script(3, "all: barrier @2\n!2: barrier blocks @3\nall: killed");
  EXPECT_EQ(script.diagnose(Stop::kJobEnded, 0, 9).findings.at(0).culprits, Ranks{2});
}

TEST(Failure, ABrokenConnectionWithNoOtherCauseIsReportedAsSuch) {
  EXPECT_EQ(judged(2, "all: barrier blocks @4\nall: fail\nall: raise Reset @4"), "error rank-failure [] 4");
}

}  // namespace
}  // namespace oddrank::test
