// The supervisor, on a clock that moves only while it sleeps, and with a job that has no processes.
#include "launcher/supervisor/supervisor.h"

#include <gmock/gmock.h>

#include <csignal>
#include <map>

#include "tests/unit/script_logs.h"

namespace oddrank::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr const char* kDeadlock = "0: recv f32[4] peer=1 blocks @3\n1: recv f32[4] peer=0 blocks @4";
constexpr const char* kLateRank = "all: barrier\n0: barrier blocks @3";
constexpr const char* kPollingHosts = R"(
  group a all
  group b all
  0: all_reduce f32[8] on=a unwatched
  1: all_reduce f32[8] on=b unwatched
  0: all_reduce f32[8] on=b unwatched
  1: all_reduce f32[8] on=a unwatched)";

// Times are seconds since the script's last event.
class Supervised : public testing::Test, private Job {
 protected:
  Report watch(const Script& script) {
    const ScriptLogs logs(script);
    now_ = start_ = script.now();
    options_.out = logs.folder() / "out";
    RunContext context(options_, [this] { return now_; });
    for (Rank rank = 0; rank < script.size(); ++rank) std::filesystem::copy(logs.file_of(rank), context.own_logs);
    Publisher publisher(options_);
    testing::internal::CaptureStderr();
    Report report = std::get<Report>(Supervisor(context, *this, publisher).watch());
    output_ = testing::internal::GetCapturedStderr();
    return report;
  }

  [[nodiscard]] int count_notices() const {
    int count = 0;
    for (std::size_t at = 0; (at = output_.find("oddrank: notice", at)) != std::string::npos; ++at) ++count;
    return count;
  }

  RunOptions options_;
  double exits_at_ = 1000;
  std::multimap<double, Interruption> signals_;
  std::vector<int> passed_on_;
  std::optional<double> launcher_cpu_share_;  // set if the launcher outlives its ranks
  std::pair<double, double> suspension_;
  double ranks_ended_at_ = 0;
  double ended_at_ = 0;
  std::string output_;

 private:
  [[nodiscard]] double seconds() const { return static_cast<double>(now_ - start_) / kSecond; }

  std::optional<Interruption> wait(Nanoseconds timeout, int /*also*/) override {
    now_ += timeout;
    if (seconds() >= suspension_.first && seconds() < suspension_.second)
      now_ = start_ + from_seconds(suspension_.second);
    if (signals_.empty() || signals_.begin()->first > seconds()) return std::nullopt;
    return signals_.extract(signals_.begin()).mapped();
  }
  [[nodiscard]] std::optional<int> exit_status() const override {
    return ended_at_ != 0 ? 128 + SIGTERM : seconds() >= exits_at_ ? std::optional(0) : std::nullopt;
  }
  [[nodiscard]] int descriptor() const override { return -1; }
  [[nodiscard]] bool has_processes() const override { return !exit_status(); }
  void pass_on(int signal) override { passed_on_.push_back(signal); }
  bool end_ranks(const std::vector<pid_t>& /*ranks*/) override {
    ranks_ended_at_ = seconds();
    if (!launcher_cpu_share_) ended_at_ = seconds();
    return true;
  }
  [[nodiscard]] std::optional<Nanoseconds> cpu_time_of(Launchers launchers) const override {
    if (launchers != Launchers::kOfEndedRanks || !launcher_cpu_share_) return std::nullopt;
    return from_seconds(seconds() * *launcher_cpu_share_);
  }
  void end(Launchers /*launchers*/, Nanoseconds /*patience*/) override { ended_at_ = seconds(); }
  void end_all(Nanoseconds /*patience*/) override { ended_at_ = seconds(); }

  Nanoseconds start_ = 0;
  Nanoseconds now_ = 0;
};

TEST_F(Supervised, ADeadlockIsStoppedAfterASecond) {
  const Report report = watch({2, kDeadlock});
  EXPECT_NEAR(ended_at_, 1, 0.15);
  EXPECT_EQ(report.job.stop, Stop::kCannotGoOn);
  EXPECT_EQ(outline({report.findings}), "error deadlock [] 3,4");
}

TEST_F(Supervised, AJobThatIsKeptAliveIsReportedOnceAndNeverSignalled) {
  options_.keep_alive = true;
  exits_at_ = 30;
  watch({2, kDeadlock});
  EXPECT_EQ(ended_at_, 0);
  EXPECT_THAT(output_, HasSubstr("the job is kept alive"));
  EXPECT_EQ(output_.find("error[deadlock]"), output_.rfind("error[deadlock]"));
}

TEST_F(Supervised, ALongWaitIsNeverStoppedAndItsNoticesGrowRarer) {
  for (const auto& [duration, notices] : {std::pair(14, 0), {16, 1}, {59, 1}, {62, 2}}) {
    exits_at_ = duration;
    watch({2, kLateRank});
    EXPECT_EQ(count_notices(), notices) << duration;
  }
  EXPECT_EQ(ended_at_, 0);
}

TEST_F(Supervised, TheHangTimeoutEndsALongWait) {
  options_.hang_timeout = 20;
  EXPECT_EQ(watch({2, kLateRank}).job.stop, Stop::kHangTimeout);
  EXPECT_NEAR(ended_at_, 20, 0.15);
}

TEST_F(Supervised, HostsThatMayGiveUpAreToldAtOnceAndStoppedAfterThePatience) {
  options_.patience = 12;
  watch({2, kPollingHosts, Api::kNccl});
  EXPECT_NEAR(ended_at_, 12, 0.15);
  EXPECT_EQ(count_notices(), 1);
  EXPECT_THAT(output_, HasSubstr("stopped after 12 s (--patience)"));
}

TEST_F(Supervised, TimeInSuspensionDoesNotCount) {
  options_.hang_timeout = 20;
  suspension_ = {5, 105};
  watch({2, kLateRank});
  EXPECT_NEAR(ended_at_, 120, 0.3);
}

TEST_F(Supervised, StopNeverEndsNothing) {
  options_.stop = "never";
  options_.hang_timeout = 5;
  exits_at_ = 200;
  watch({2, kDeadlock});
  EXPECT_EQ(ended_at_ + ranks_ended_at_, 0);
  EXPECT_THAT(output_, HasSubstr("error[deadlock]"));
}

TEST_F(Supervised, ALauncherThatWorksOnIsLeftAloneAndTheFindingIsShownMeanwhile) {
  launcher_cpu_share_ = 0.5;
  exits_at_ = 200;
  const Report report = watch({2, kDeadlock});
  EXPECT_NEAR(ranks_ended_at_, 1, 0.15);
  EXPECT_EQ(ended_at_, 0);
  EXPECT_EQ(count_notices(), 1);
  EXPECT_EQ(outline({report.findings}), "error deadlock [] 3,4");
}

TEST_F(Supervised, ALauncherThatStaysIdleIsEndedToo) {
  launcher_cpu_share_ = 0;
  watch({2, kDeadlock});
  EXPECT_NEAR(ended_at_, 31, 0.3);
}

TEST_F(Supervised, SignalsArePassedOnOnceAndTheJobTakesItsTime) {
  signals_ = {{2, {SIGTERM, false}}, {5, {SIGINT, true}}, {8, {SIGINT, true}}};
  exits_at_ = 100;
  EXPECT_EQ(watch({2, kLateRank}).job.stop, Stop::kInterrupted);
  EXPECT_THAT(passed_on_, ElementsAre(SIGTERM));
  EXPECT_EQ(ended_at_, 0);
}

TEST_F(Supervised, TheGraceSetsALimit) {
  options_.grace = 10;
  signals_ = {{2, {SIGTERM, false}}};
  watch({2, kLateRank});
  EXPECT_NEAR(ended_at_, 12, 0.15);
}

TEST_F(Supervised, ASecondCtrlCEndsTheGrace) {
  options_.grace = 10;
  signals_ = {{2, {SIGINT, true}}, {5, {SIGINT, true}}};
  watch({2, kLateRank});
  EXPECT_THAT(passed_on_, ElementsAre());
  EXPECT_NEAR(ended_at_, 5, 0.15);
}

}  // namespace
}  // namespace oddrank::test
