#include <gmock/gmock.h>

#include "tests/unit/script.h"

namespace oddrank::test {
namespace {

std::string finalized(int size, const std::string& text, Api api = Api::kMpi) {
  return outline(Script(size, text + "\nall: finalize @99\nall: exit 0", api).diagnose());
}

TEST(Messages, OnlyMpiLetsAReceiveBeLonger) {
  const std::string text = "0: send f32[4] peer=1 @3\n1: recv f32[6] peer=0 @5";
  EXPECT_EQ(finalized(2, text), "");
  EXPECT_EQ(finalized(2, text, Api::kC10d), "error argument-mismatch [] 3,5");
  EXPECT_EQ(finalized(2, "0: send f32[6] peer=1 @3\n1: recv f32[4] peer=0 @5"), "error argument-mismatch [] 3,5");
}

TEST(Messages, TypesMustAgree) {
  EXPECT_EQ(finalized(2, "0: send f32[4] peer=1 @3\n1: recv i32[4] peer=0 @5"), "error argument-mismatch [] 3,5");
}

TEST(Messages, TagsMayOvertakeEachOther) {
  EXPECT_EQ(
      finalized(2,
                "0: send f32[4] peer=1 tag=1 async\n0: send i32[9] peer=1 tag=2\n1: recv i32[9] peer=0 tag=2\n1: recv "
                "f32[4] peer=0 tag=1"),
      "");
}

TEST(Messages, AWildcardIsPairedWithWhatItTook) {
  const std::string sends = "1: send f32[4] peer=0 @3\n2: send i32[4] peer=0 @4\n";
  EXPECT_EQ(finalized(3, sends + "0: recv i32[4] peer=any from=2\n0: recv f32[4] peer=any from=1"), "");
  EXPECT_EQ(finalized(3, sends + "0: recv f32[4] peer=any from=1 @7\n0: recv f32[4] peer=any from=2 @7"),
            "error argument-mismatch [] 4,7");
}

TEST(Messages, ACancelledReceiveTakesNothing) {
  EXPECT_EQ(finalized(2, "1: recv i32[1] peer=0 cancelled\n0: send f32[4] peer=1\n1: recv f32[4] peer=0"), "");
}

TEST(Messages, AnUnreceivedMessageIsFoundInAJobThatSucceeds) {
  EXPECT_EQ(finalized(2, "x2 0: send f32[4] peer=1 @3\n1: recv f32[4] peer=0"), "error missing-collective [1] 99,3");
}

TEST(Messages, AReceiveFromARankThatHasLeft) {
  const Script script(2, "0: finalize blocks @9\n1: recv f32[4] peer=0 blocks @5", Api::kMpi);
  EXPECT_EQ(outline(script.diagnose(Stop::kCannotGoOn)), "error missing-collective [0] 9,5");
  EXPECT_TRUE(script.assess_after(1.1).cannot_go_on);
}

TEST(Messages, ANearMissNamesWhatDiffers) {
  const Diagnosis diagnosis =
      Script(2, "0: send f32[4] peer=1 tag=1 @3\n0: finalize blocks\n1: recv f32[4] peer=0 tag=2 blocks @5", Api::kMpi)
          .diagnose(Stop::kCannotGoOn);
  ASSERT_EQ(outline(diagnosis), "error argument-mismatch [] 5,3");
  EXPECT_THAT(diagnosis.findings[0].message, testing::EndsWith("disagree on the tag"));
}

TEST(Buffering, ASendCycleThatGotThroughIsAWarning) {
  const std::string receives = "0: recv f32[1] peer=1\n1: recv f32[1] peer=0";
  EXPECT_EQ(finalized(2, "0: send f32[1] peer=1 @3\n1: send f32[1] peer=0 @4\n" + receives), "warning deadlock [] 3,4");
  EXPECT_EQ(finalized(2, "0: send f32[1] peer=1 async\n1: send f32[1] peer=0\n" + receives + "\n0: wait"), "");
  EXPECT_EQ(finalized(2, "0: send f32[0] peer=1\n1: send f32[1] peer=0\n" + receives), "");
  EXPECT_EQ(finalized(2, "0: buffered_send f32[1] peer=1\n1: send f32[1] peer=0\n" + receives), "");
}

TEST(Buffering, IsFoundAcrossACollectiveAndLateInALongRun) {
  EXPECT_EQ(finalized(2, "x3000 all: barrier\n0: send f32[1] peer=1 @3\nall: barrier @4\n1: recv f32[1] peer=0"),
            "warning deadlock [] 3,4");
}

TEST(Buffering, AWildcardWouldHaveTakenAnotherMessage) {
  EXPECT_EQ(finalized(3, R"(
      1: send f32[1] peer=0
      1: send f32[1] peer=2
      2: recv f32[1] peer=1
      2: send f32[1] peer=0
      0: recv f32[1] peer=any from=2
      0: recv f32[1] peer=any from=1)"),
            "");
}

TEST(Messages, PairingResumesAfterALogHasWrapped) {
  std::string start = "0: lose 7\n1: lose 12\n";
  for (int size = 1; size <= 20; ++size) {
    start += "0: send f32[" + std::to_string(size) + "] peer=1\n1: recv f32[" + std::to_string(size) + "] peer=0\n";
  }
  EXPECT_EQ(finalized(2, start, Api::kC10d), "");
  EXPECT_EQ(finalized(2, start + "0: send f32[4] peer=1 @3\n1: recv i32[4] peer=0 @5"),
            "error argument-mismatch [] 3,5");
}

TEST(Messages, EqualNumbersAloneDoNotPairMessagesAfterAGap) {
  EXPECT_EQ(finalized(2, R"(
      all: lose 1
      0: send f32[1] peer=1 tag=1
      0: send f32[2] peer=1 tag=2
      0: send f32[3] peer=1 tag=2
      1: recv f32[2] peer=0 tag=2
      1: recv f32[3] peer=0 tag=2
      1: recv f32[1] peer=0 tag=1)",
                      Api::kC10d),
            "");
}

}  // namespace
}  // namespace oddrank::test
