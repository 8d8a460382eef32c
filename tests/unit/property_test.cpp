#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "tests/unit/script.h"

namespace oddrank::test {
namespace {

constexpr unsigned kSeeds = 60;

// A correct job over several overlapping groups, into which one wrong argument can be planted.
class RandomJob {
 public:
  RandomJob(unsigned seed, bool with_fault) : random_(seed), size_(3 + pick(6)) {
    for (int group = 0; group < 3; ++group) add_group();
    const int faulty_step = with_fault ? pick(kSteps) : -1;
    for (int step = 0; step < kSteps; ++step) {
      step == faulty_step || pick(3) != 0 ? add_collective(step + 10, step == faulty_step) : add_message(step + 10);
    }
    text_ += "all: wait\nall: finalize\nall: exit 0";
  }

  [[nodiscard]] Script script(Api api = Api::kC10d) const { return {size_, text_, api}; }
  [[nodiscard]] const std::string& expected() const { return expected_; }

 private:
  static constexpr int kSteps = 30;

  int pick(int limit) { return static_cast<int>(random_() % static_cast<unsigned>(limit)); }

  void add_group() {
    Ranks members;
    while (members.size() < 3) {
      members.clear();
      for (Rank rank = 0; rank < size_; ++rank) {
        if (pick(3) != 0) members.push_back(rank);
      }
    }
    text_ += fmt::format("group g{} {}\n", groups_.size(), fmt::join(members, ","));
    groups_.push_back(members);
  }

  void add_collective(int line, bool is_faulty) {
    const auto group = static_cast<std::size_t>(pick(3));
    const Ranks& members = groups_[group];
    const Rank odd = is_faulty ? members[static_cast<std::size_t>(pick(static_cast<int>(members.size())))] : -1;
    const std::string op = pick(2) == 0 ? "all_reduce" : fmt::format("broadcast root={}", pick(3));
    const int count = 1 + pick(9);
    for (const Rank rank : members) {
      text_ += fmt::format("{}: {} f32[{}] on=g{} {} @{}\n", rank, op, count + (rank == odd ? 1 : 0), group,
                           pick(2) == 0 ? "async" : "", line);
    }
    if (is_faulty) expected_ = fmt::format("error argument-mismatch [{}] {},{}", odd, line, line);
  }

  void add_message(int line) {
    const int sender = pick(size_);
    const int receiver = (sender + 1 + pick(size_ - 1)) % size_;
    const std::string data = fmt::format("f32[{}] tag={} @{}", 1 + pick(9), pick(3), line);
    text_ += fmt::format("{}: send {} peer={}\n", sender, data, receiver);
    const int style = pick(3);
    text_ += fmt::format("{}: recv {} peer={}{} {}\n", receiver, data, style == 0 ? "any from=" : "", sender,
                         style == 1 ? "async" : "");
  }

  std::mt19937 random_;
  int size_;
  std::vector<Ranks> groups_;
  std::string text_;
  std::string expected_;
};

TEST(Property, ACorrectJobIsCleanInWhateverOrderItsLogsAreRead) {
  for (unsigned seed = 1; seed <= kSeeds; ++seed) {
    const Script script = RandomJob(seed, false).script(seed % 2 == 0 ? Api::kMpi : Api::kC10d);
    for (const unsigned order : {0U, seed}) {
      const Diagnosis diagnosis = script.diagnose(Stop::kJobEnded, order);
      ASSERT_EQ(outline(diagnosis), "") << "seed " << seed;
      ASSERT_TRUE(diagnosis.coverage.is_complete);
      ASSERT_EQ(diagnosis.statistics.collectives + diagnosis.statistics.messages, 30U);
    }
  }
}

TEST(Property, OnePlantedFaultGivesExactlyItsFinding) {
  for (unsigned seed = 1; seed <= kSeeds; ++seed) {
    const RandomJob job(seed, true);
    for (const unsigned order : {0U, seed}) {
      ASSERT_EQ(outline(job.script().diagnose(Stop::kJobEnded, order)), job.expected()) << "seed " << seed;
    }
  }
}

}  // namespace
}  // namespace oddrank::test
