#include "tracer/recorder/echo.h"

#include <gmock/gmock.h>
#include <unistd.h>

#include <random>

#include "tracer/reader/reader.h"

namespace oddrank {
namespace {

// Records blocking calls as the MPI hooks do: by an echo if it can, and otherwise in full.
class EchoedLog {
 public:
  EchoedLog(const std::string& name, CallId last_id, bool echoes)
      : path_(testing::TempDir() + name + std::to_string(getpid())), last_id_(last_id), echoes_(echoes) {
    const std::array<std::byte, 8> empty_text{};
    log_->append(format::Lane::kDefinitions, format::Identity{.world_size = 2}, empty_text);
  }
  EchoedLog(const EchoedLog&) = delete;
  EchoedLog& operator=(const EchoedLog&) = delete;
  ~EchoedLog() { std::filesystem::remove(path_); }

  void call(const CallSpec& spec, bool is_disturbed) {
    const Echo::Key key{static_cast<std::uint64_t>(spec.op), spec.site, spec.agreement};
    const Echo::Call* expected = echo_.expected_in(log_.get());
    GroupNumbering::Counter before;
    const CallId echoed = expected != nullptr && expected->key == key ? echo_.begin_call(*expected, before) : 0;
    if (echoed == 0) {
      if (++last_id_ == 0) ++last_id_;
      format::Call record{.id = last_id_, .site = spec.site, .peer = spec.peer, .tag = spec.tag, .op = spec.op};
      numbering_.number(spec, record);
      log_->append(format::Lane::kCommunication, record);
    }
    if (is_disturbed) log_->append(format::Lane::kCommunication, format::Resume{});
    if (echoed != 0 && echo_.end_call(*expected)) {
      ++echoed_calls;
      return;
    }
    log_->append(format::Lane::kCommunication, format::Done{.id = last_id_});
    if (echoed == 0 && echoes_) echo_.observe(*log_, last_id_, key, {}, spec, numbering_);
  }

  void stop_numbering_receives() {
    numbering_.stop_numbering_receives();
    log_->interrupt();
  }

  [[nodiscard]] std::vector<std::array<std::uint64_t, 5>> read() const {
    std::vector<std::array<std::uint64_t, 5>> records;
    LogReader reader(path_);
    while (reader.read_some([&](Event&& event) {
      if (const auto* call = std::get_if<event::Call>(&event.body))
        records.push_back({call->id, call->sequence, call->digest, call->site, call->flags});
      if (const auto* done = std::get_if<event::Done>(&event.body)) records.push_back({done->id});
    })) {
    }
    return records;
  }

  std::size_t echoed_calls = 0;

 private:
  std::string path_;
  std::unique_ptr<LogWriter> log_ = LogWriter::create(path_, 64U << 20);
  CallId last_id_;
  bool echoes_;
  GroupNumbering numbering_;
  Echo echo_;
};

// Now and then a call differs, or another thread writes a record. Midway the ids wrap, and later a receive is
// cancelled.
TEST(Echo, GivesTheRecordsThatWritingThemInFullGives) {
  constexpr std::uint32_t kCalls = 40'000;
  constexpr std::array kOps{Op::kAllReduce, Op::kSend, Op::kReceive};
  for (const std::uint32_t turn : {1U, 2U, 3U, 7U, 60U}) {
    std::mt19937 random(turn);
    EchoedLog echoed("echoed", 0 - kCalls / 2, true);
    EchoedLog full("full", 0 - kCalls / 2, false);
    for (std::uint32_t index = 0; index < kCalls; ++index) {
      const CallSpec spec{.op = kOps[index % turn % kOps.size()],
                          .site = random() % 8000 == 0 ? turn : index % turn,
                          .peer = 1,
                          .tag = 4,
                          .agreement = index % turn};
      const bool is_disturbed = random() % 8000 == 0;
      for (EchoedLog* log : {&echoed, &full}) {
        if (index == kCalls * 3 / 4) log->stop_numbering_receives();
        log->call(spec, is_disturbed);
      }
    }
    EXPECT_EQ(full.read().size(), 2 * kCalls);
    EXPECT_TRUE(echoed.read() == full.read()) << "with a turn of " << turn;
    EXPECT_GT(echoed.echoed_calls, kCalls / 2) << "with a turn of " << turn;
  }
}

// The log's loop predicts a site that grows, so one call that matches it says nothing of the next.
TEST(Echo, TakesNoCallForTheSameWhereTheLoopHasItChange) {
  EchoedLog log("growing", 0, true);
  constexpr SiteId kLast = 5000;
  for (SiteId site = 1; site <= kLast + 1; ++site) log.call({.op = Op::kBarrier, .site = std::min(site, kLast)}, false);
  EXPECT_EQ(log.read().end()[-2][3], kLast);
}

}  // namespace
}  // namespace oddrank
