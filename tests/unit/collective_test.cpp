#include <gmock/gmock.h>

#include "tests/unit/script.h"

namespace oddrank::test {
namespace {

using testing::Contains;
using testing::HasSubstr;

std::string finished(int size, const std::string& text, Api api = Api::kC10d) {
  return outline(Script(size, text + "\nall: exit 0", api).diagnose());
}

TEST(Collectives, AgreeingRanksAreClean) {
  const Diagnosis diagnosis = Script(4, "x5 all: all_reduce f32[8]\nall: exit 0").diagnose();
  EXPECT_EQ(outline(diagnosis), "");
  EXPECT_TRUE(diagnosis.coverage.is_complete);
  EXPECT_EQ(diagnosis.statistics.collectives, 5U);
}

TEST(Collectives, OneOfAThousandCallsAnother) {
  const Diagnosis diagnosis = Script(1000, R"(
      x3 all: all_reduce f32[8] @10
      !617: all_reduce f32[8] blocks @10
      617: broadcast f32[8] root=0 blocks @12)")
                                  .diagnose(Stop::kCannotGoOn);
  EXPECT_EQ(outline(diagnosis), "error collective-mismatch [617] 12,10");
  EXPECT_EQ(diagnosis.findings[0].message, "rank 617 called broadcast where ranks 0-616,618-999 called all_reduce");
  EXPECT_EQ(diagnosis.findings[0].call_number, 4U);
}

TEST(Collectives, EachArgumentIsCompared) {
  for (const auto& [odd, word] : std::map<std::string, std::string>{{"f32[9] root=0", "size"},
                                                                    {"i32[8] root=0", "dtype"},
                                                                    {"f64[4] root=0", "dtype"},
                                                                    {"f32[8] root=1", "root"},
                                                                    {"f32[8] root=0 op=max", "reduce op"},
                                                                    {"f32[8] root=0 device", "device"}}) {
    const Diagnosis diagnosis =
        Script(3, "!0: reduce f32[8] root=0 @5\n0: reduce " + odd + " @5\nall: exit 0").diagnose();
    ASSERT_EQ(outline(diagnosis), "error argument-mismatch [0] 5,5") << odd;
    EXPECT_THAT(diagnosis.findings[0].message, HasSubstr(word));
  }
}

TEST(Collectives, ATieBlamesNobody) {
  EXPECT_EQ(finished(4, "0-1: all_reduce f32[8]\n2-3: all_reduce f32[9]"), "error argument-mismatch [] 1,1");
  EXPECT_EQ(finished(3, "0: all_reduce f32[7]\n1: all_reduce f32[8]\n2: all_reduce f32[9]"),
            "error argument-mismatch [] 1,1,1");
}

TEST(Collectives, ShapesOfEqualSizeAreAWarning) {
  EXPECT_EQ(finished(3, "!1: all_reduce f32[2,3]\n1: all_reduce f32[3,2]"), "warning argument-mismatch [1] 1,1");
  EXPECT_EQ(finished(3, "!1: all_reduce f32[6,1]\n1: all_reduce f32[6]"), "");
  EXPECT_EQ(finished(3, "!1: broadcast f32[6] root=1\n1: broadcast f32[2,3] root=1"), "");
}

TEST(Collectives, SplitsAreComparedPairByPair) {
  const std::string first = "0: all_to_all send_each:f32[1,2,3] recv_each:f32[1,4,7]\n";
  const std::string second = "1: all_to_all send_each:f32[4,5,6] recv_each:f32[2,5,8]\n";
  EXPECT_EQ(finished(3, first + second + "2: all_to_all send_each:f32[7,8,9] recv_each:f32[3,6,9]"), "");
  EXPECT_EQ(finished(3, first + second + "2: all_to_all send_each:f32[7,8,9] recv_each:f32[4,6,9]"),
            "error argument-mismatch [] 1,1,1");
  EXPECT_EQ(finished(3, first + second + "2: all_to_all send_each:f32[7,8,9] recv_each:f32[4,7,9]"),
            "error argument-mismatch [2] 1,1,1");
}

TEST(Collectives, OnlyTheRootOfAGatherExpectsAnything) {
  const std::string others = "1: gather_v send:f32[2] root=0\n2: gather_v send:f32[5] root=0\n";
  EXPECT_EQ(finished(3, others + "0: gather_v recv_each:f32[9,2,5] root=0"), "");
  EXPECT_EQ(finished(3, others + "0: gather_v recv_each:f32[5,5,5] root=0", Api::kMpi),
            "error argument-mismatch [] 1,1,1");
  EXPECT_EQ(finished(3, "!0: gather send:f32[2] root=0\n0: gather send:f32[2] recv:f32[3] root=0"),
            "error argument-mismatch [0] 1,1");
}

TEST(Collectives, ARepeatedFaultIsOneFinding) {
  const Diagnosis diagnosis = Script(3, "x50 !1: all_reduce f32[8]\nx50 1: all_reduce i32[8]\nall: exit 0").diagnose();
  ASSERT_EQ(outline(diagnosis), "error argument-mismatch [1] 1,1");
  EXPECT_THAT(diagnosis.findings[0].details, Contains("The same happened in 49 later calls."));
}

TEST(Collectives, OneFaultInManyGroupsIsOneFinding) {
  EXPECT_EQ(finished(4,
                     "group a 0-1\ngroup b 2-3\n0: all_reduce f32[1] on=a\n1: all_reduce i32[1] on=a\n"
                     "2: all_reduce f32[1] on=b\n3: all_reduce i32[1] on=b"),
            "error argument-mismatch [] 1,1");
}

TEST(Collectives, SeparateFaultsAreSeparateFindings) {
  EXPECT_EQ(finished(3,
                     "!1: all_reduce f32[8] @3\n1: all_reduce i32[8] @3\n!2: all_reduce f32[8] @4\n2: all_reduce "
                     "f32[8] op=max @4"),
            "error argument-mismatch [1] 3,3\nerror argument-mismatch [2] 4,4");
}

TEST(Collectives, WhatFollowsASkippedCallIsNoFinding) {
  EXPECT_EQ(finished(3, R"(
      all: all_reduce f32[8] @3
      all: barrier @4
      !1: all_reduce f32[8] @3
      all: barrier @4
      all: all_reduce f32[8] @3
      all: barrier @4)"),
            "error missing-collective [1] 4,3");
}

TEST(Collectives, SwappedCallsAreAnOrderMismatch) {
  EXPECT_EQ(finished(3, "!2: all_reduce f32[8] @3\nall: all_reduce f32[2] @4\n2: all_reduce f32[8] @3\nall: barrier"),
            "error order-mismatch [2] 4,3");
}

TEST(Collectives, TheMinorityIsBlamedForAMissingCall) {
  EXPECT_EQ(finished(3, "0: broadcast f32[1] root=0 @7"), "error missing-collective [0] 7,1");
  EXPECT_EQ(finished(3, "!2: broadcast f32[1] root=0 @7"), "error missing-collective [2] 1,7");
  EXPECT_EQ(finished(2, "0: broadcast f32[1] root=0 @7"), "error missing-collective [] 7,1");
  EXPECT_EQ(finished(2, "all: barrier @7\n0: barrier @7"), "error missing-collective [1] 1,7");
}

TEST(Collectives, GroupsMustBeCreatedInOneOrder) {
  const std::string groups = "group 1/a 0-1\ngroup 2/a 1-2\ngroup 1/b 1-2\ngroup 2/b 0-1\n";
  EXPECT_EQ(finished(3, groups + "all: new_group of=1/a\nall: new_group of=2/a"), "");
  EXPECT_EQ(
      finished(3, groups + "!2: new_group of=1/a\n!2: new_group of=2/a\n2: new_group of=1/b\n2: new_group of=2/b"),
      "error order-mismatch [2] 1,1");
  EXPECT_EQ(finished(3, groups + "0-1: new_group of=1/a"), "");
}

TEST(Collectives, GroupsWithEqualMembersAreToldApartByTheirLines) {
  const std::string groups = "group 1 all\ngroup 2 all\n!1: new_group of=1 @3\n!1: new_group of=2 @4\n";
  EXPECT_EQ(finished(3, groups + "1: new_group of=1 @4\n1: new_group of=2 @3"), "error order-mismatch [1] 4,3");
  EXPECT_EQ(finished(3, groups + "1: new_group of=1 @8\n1: new_group of=2 @9"), "");
}

TEST(Collectives, MembersMayCreateAGroupOnAnotherLineThanTheRest) {
  EXPECT_EQ(finished(4, R"(
      group 1 0-1
      group 2 2-3
      0-1: new_group of=1 @3
      2-3: new_group of=1 @5
      0-1: new_group of=2 @5
      2-3: new_group of=2 @3)"),
            "");
}

TEST(Collectives, LogsThatWrappedAreAligned) {
  const std::string start = "0: lose 40\n1: lose 25\nx50 all: all_reduce f32[8]\n";
  EXPECT_EQ(finished(3, start), "");
  EXPECT_EQ(finished(3, start + "!1: all_reduce f32[8]\n1: all_reduce f32[9]"), "error argument-mismatch [1] 1,1");
}

TEST(Collectives, DigestsRevealAnOverwrittenMismatch) {
  const Diagnosis diagnosis =
      Script(3, "all: lose 5\n!1: all_reduce f32[8]\n1: all_reduce i32[8]\nx9 all: barrier\nall: exit 0").diagnose();
  ASSERT_EQ(outline(diagnosis), "error collective-mismatch [1] 1,1");
  EXPECT_THAT(diagnosis.findings[0].message, HasSubstr("overwritten"));
}

TEST(Collectives, ACallInAnOverwrittenStretchIsNotMissing) {
  EXPECT_EQ(finished(2, "group rare all\n1: lose 1\nall: barrier on=rare\nall: barrier"), "");
}

}  // namespace
}  // namespace oddrank::test
