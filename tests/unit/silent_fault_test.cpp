#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gmock/gmock.h>

#include <random>

#include "tests/unit/script.h"

namespace oddrank::test {
namespace {

enum class Planted : std::uint8_t { kNothing, kModule, kLines, kPlacements, kReplicate, kParameter, kNan };

// A correct training job over overlapping groups, with one fault of the chosen kind in one of its rounds.
class RandomTraining {
 public:
  RandomTraining(unsigned seed, Planted planted) : random_(seed), size_(4 + pick(5)) {
    constexpr int kRounds = 24;
    for (std::size_t group = 0; group < groups_.size(); ++group) {
      while (groups_[group].size() < 3) {
        groups_[group].clear();
        for (Rank rank = 0; rank < size_; ++rank) {
          if (pick(3) != 0) groups_[group].push_back(rank);
        }
      }
      text_ += fmt::format("group g{} {}\n", group, fmt::join(groups_[group], ","));
    }
    const int faulty_round = planted != Planted::kNothing ? pick(kRounds) : -1;
    for (int round = 0; round < kRounds; ++round) {
      add_round(10 * (round + 1), round == faulty_round ? planted : static_cast<Planted>(1 + pick(6)),
                round == faulty_round);
    }
    text_ += "all: exit 0";
  }

  [[nodiscard]] Script script() const { return {size_, text_}; }
  [[nodiscard]] const std::string& expected() const { return expected_; }

 private:
  int pick(int limit) { return static_cast<int>(random_() % static_cast<unsigned>(limit)); }

  void add_round(int line, Planted kind, bool is_faulty) {
    const int group = pick(3);
    const Ranks& members = groups_[static_cast<std::size_t>(group)];
    const Rank odd = is_faulty ? members[static_cast<std::size_t>(pick(static_cast<int>(members.size())))] : -1;
    for (const Rank rank : members) {
      const auto add = [&](const std::string& what, int offset = 0) {
        text_ += fmt::format("{}: {} on=g{} @{}\n", rank, what, group, line + offset);
      };
      const int wrong = rank == odd ? 1 : 0;
      const std::string_view nan = is_faulty ? "nan" : "";
      switch (kind) {
        case Planted::kModule: add(fmt::format("all_gather f32[4] for=layers.{}", line + wrong)); break;
        case Planted::kLines:
          for (const int offset : {wrong, 1 - wrong}) add("all_reduce f32[1]", offset);
          break;
        case Planted::kPlacements: add(fmt::format("declare S({}) f32[6]", wrong)); break;
        case Planted::kReplicate: add(fmt::format("declare R f32[6] value={}", 1 + wrong)); break;
        case Planted::kParameter: add(fmt::format("step value={}", 1 + wrong)); break;
        default:
          // Each rank makes a NaN of its own too, which goes nowhere.
          add("compute aten::log from=1 to=9 nan", 3);
          add(fmt::format("compute aten::div from=1 to=2 {}", wrong != 0 ? nan : ""));
          add(fmt::format("compute c10d::allreduce_ from=2 to=2 {}", nan), 1);
          add(fmt::format("compute aten::add_ from=2 to=3 parameter {}", nan), 2);
      }
    }
    constexpr std::array<std::string_view, 7> kFindings{"",
                                                        "error missing-collective",
                                                        "warning order-mismatch",
                                                        "error sharding-divergence",
                                                        "error replica-divergence",
                                                        "error replica-divergence",
                                                        "error non-finite"};
    const std::string lines = kind == Planted::kNan
                                  ? fmt::format("{}", line)
                                  : fmt::format("{},{}", line + (kind == Planted::kLines ? 1 : 0), line);
    if (is_faulty) expected_ = fmt::format("{} [{}] {}", name_in(kFindings, kind), odd, lines);
  }

  std::mt19937 random_;
  int size_;
  std::array<Ranks, 3> groups_;
  std::string text_;
  std::string expected_;
};

TEST(SilentFault, ExactlyWhatIsPlantedIsFoundInWhateverOrderTheLogsAreRead) {
  for (unsigned seed = 1; seed <= 105; ++seed) {
    const RandomTraining job(seed, static_cast<Planted>(seed % 7));
    const Script script = job.script();
    for (const unsigned order : {0U, seed})
      ASSERT_EQ(outline(script.diagnose(Stop::kJobEnded, order)), job.expected()) << "seed " << seed;
  }
}

TEST(SilentFault, AHangIsAConsequenceOfTheLayoutsThatLedToIt) {
  const Diagnosis diagnosis = Script(3, R"(
      !1: declare S(0) f32[6] @5
      1: declare R f32[6] @5
      !1: all_gather f32[2] blocks @6
      1: declare R f32[6] @7
      1: barrier blocks @8)")
                                  .diagnose(Stop::kCannotGoOn);
  EXPECT_EQ(outline(diagnosis), "error sharding-divergence [1] 5,5");
  EXPECT_FALSE(diagnosis.findings[0].consequences.empty());
}

TEST(SilentFault, ADTensorOfOneRanksOwnIsNotPaired) {
  EXPECT_EQ(outline(Script(2, "0: declare R f32[1] @5\nall: declare S(0) f32[6] @5\nall: exit 0").diagnose()), "");
}

TEST(SilentFault, PlainParametersThatDriftAreAWarningExceptInAPipeline) {
  const std::string steps = "all: step plain @1\n0: step plain value=2 @2\n1: step plain @2\nall: step plain @3\n";
  EXPECT_EQ(outline(Script(2, steps + "all: exit 0").diagnose()), "warning replica-divergence [] 2,2");
  EXPECT_EQ(outline(Script(2, steps + "0: send peer=1\n1: recv peer=0\nall: exit 0").diagnose()), "");
}

TEST(SilentFault, ReductionsFromDifferentLinesAreIdiomaticInMpi) {
  const std::string calls = "0: all_reduce f32[1] @1\n1: all_reduce f32[1] @2\nall: finalize\nall: exit 0";
  EXPECT_EQ(outline(Script(2, calls).diagnose()), "warning collective-mismatch [] 1,2");
  EXPECT_EQ(outline(Script(2, calls, Api::kMpi).diagnose()), "");
}

// The launcher has ended rank 3 before it came to the DTensor.
TEST(SilentFault, LayoutsAreComparedAmongTheRanksThatGotThere) {
  const Script script(4, R"(
      0,2: declare S(0) f32[6] @5
      1: declare S(1) f32[6] @5
      0,2: all_gather send:f32[2] recv_split:f32[8] blocks @6
      1: all_gather send:f32[3] recv_split:f32[12] blocks @6
      1: signal 6
      !1: signal 15 launcher)");
  EXPECT_EQ(outline(script.diagnose()), "error sharding-divergence [1] 5,5");
}

TEST(SilentFault, OnlyARankThatIsOftenLateIsAStraggler) {
  const auto late = [](int times) {
    std::string text;
    while (times-- > 0) text += "!2: all_reduce f32[1] @3\nall: sleep 0.5\n2: all_reduce f32[1] @3\n";
    return outline(Script(3, text + "all: exit 0").diagnose());
  };
  EXPECT_EQ(late(1), "");
  EXPECT_EQ(late(5), "note straggler [2] 3");
}

TEST(SilentFault, WaitsThatOverlapCountOnce) {
  std::string text;
  for (int round = 0; round < 5; ++round)
    text += "x200 !2: all_reduce f32[1] async @3\nall: sleep 1\nx200 2: all_reduce f32[1] async @3\nall: wait\n";
  EXPECT_THAT(Script(3, text + "all: exit 0").diagnose().findings.at(0).message,
              testing::HasSubstr("waiting for 5.0 s of 5.0 s"));
}

// The hosts make each call together, and run ahead of their devices.
TEST(SilentFault, ASlowDeviceIsAStraggler) {
  std::string text;
  for (int step = 0; step < 6; ++step)
    text += "!2: all_reduce f32[1] started @3\n2: all_reduce f32[1] @3\nall: sleep 0.5\nall: ran\n";
  const Diagnosis diagnosis = Script(3, text + "all: exit 0", Api::kNccl).diagnose();
  ASSERT_EQ(outline(diagnosis), "note straggler [2] 3");
  EXPECT_THAT(diagnosis.findings.front().message, testing::StartsWith("the device of rank 2 came last"));
}

}  // namespace
}  // namespace oddrank::test
