#include <gmock/gmock.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>
#include <mutex>
#include <nlohmann/json.hpp>
#include <random>
#include <span>
#include <thread>

#include <set>

#include "tracer/log/tail_builder.h"
#include "tracer/log/writer.h"
#include "tracer/reader/reader.h"

namespace oddrank {
namespace {

namespace fs = std::filesystem;
using format::Lane;

struct Contents {
  std::vector<std::uint64_t> sequences;
  std::uint64_t lost = 0;
  std::string damage;

  // What was read and what was counted as lost must add up, in order.
  void take(const Event& event) {
    if (const auto* gap = std::get_if<event::Gap>(&event.body)) lost += gap->records;
    if (const auto* call = std::get_if<event::Call>(&event.body)) {
      EXPECT_EQ(call->sequence, sequences.size() + lost);
      EXPECT_EQ(call->operands.size(), call->sequence % 3);
      sequences.push_back(call->sequence);
    }
  }
};

class Log : public testing::Test {
 protected:
  void TearDown() override { fs::remove(path_); }

  [[nodiscard]] std::unique_ptr<LogWriter> create(std::uint64_t limit = LogWriter::kMinLimitBytes) const {
    auto writer = LogWriter::create(path_, limit);
    const std::array<std::byte, 8> empty_text{};
    writer->append(Lane::kDefinitions, format::Identity{.rank = 2, .world_size = 4}, empty_text);
    return writer;
  }

  static void append(LogWriter& writer, std::uint64_t sequence) {
    const std::array<format::Operand, 2> operands{};
    // The digests keep the calls from making a loop.
    writer.append(Lane::kCommunication, format::Call{.sequence = sequence, .digest = sequence * sequence},
                  std::as_bytes(std::span(operands).first(sequence % 3)));
  }

  void write(std::uint64_t count) const {
    const auto writer = create();
    for (std::uint64_t sequence = 0; sequence < count; ++sequence) append(*writer, sequence);
  }

  [[nodiscard]] Contents read() const {
    Contents contents;
    LogReader reader(path_);
    while (reader.read_some([&](Event&& event) { contents.take(event); })) {
    }
    contents.damage = reader.damage();
    return contents;
  }

  void overwrite(std::uint64_t offset, const std::string& bytes) const {
    std::fstream(path_, std::ios::in | std::ios::out | std::ios::binary).seekp(static_cast<std::streamoff>(offset))
        << bytes;
  }

  fs::path path_ = fs::path(testing::TempDir()) / ("oddrank-test-" + std::to_string(getpid()) + ".oddlog");
};

TEST_F(Log, ReadsBackWhatWasWritten) {
  write(2500);
  EXPECT_EQ(LogReader(path_).identity().rank, 2U);
  const Contents contents = read();
  EXPECT_EQ(contents.sequences.size(), 2500U);
  EXPECT_EQ(contents.damage, "");
}

TEST_F(Log, IsBoundedAndCountsWhatItOverwrites) {
  write(200'000);
  const Contents contents = read();
  EXPECT_LE(fs::file_size(path_), LogWriter::kMinLimitBytes);
  EXPECT_GT(contents.lost, 0U);
  EXPECT_EQ(contents.sequences.back(), 199'999U);
  EXPECT_EQ(contents.damage, "");
}

// Each turn has calls of several shapes, in which some words grow, and now and then one breaks the pattern.
TEST_F(Log, LoopsOfAnyLengthComeBackWordForWord) {
  for (const std::uint64_t turn : {1U, 2U, 7U, 150U}) {
    fs::remove(path_);
    std::mt19937 random(static_cast<unsigned>(turn));
    std::vector<std::tuple<std::uint64_t, std::uint64_t, SiteId, std::size_t>> written;
    {
      const auto writer = create(64U << 20);
      for (std::uint64_t index = 0; index < 200'000; ++index) {
        const format::Call call{.sequence = index,
                                .digest = index / turn * 0x9E3779B97F4A7C15ULL + (random() % 20'000 == 0 ? 1 : 0),
                                .site = static_cast<SiteId>(index % turn)};
        const std::array<format::Operand, 2> operands{};
        writer->append(Lane::kCommunication, call, std::as_bytes(std::span(operands).first(index % turn % 3)));
        written.emplace_back(call.sequence, call.digest, call.site, index % turn % 3);
      }
    }
    decltype(written) read;
    Nanoseconds last = 0;
    LogReader reader(path_);
    while (reader.read_some([&](Event&& event) {
      const auto* call = std::get_if<event::Call>(&event.body);
      if (call == nullptr) return;
      read.emplace_back(call->sequence, call->digest, call->site, call->operands.size());
      EXPECT_GE(event.time, std::exchange(last, event.time));
    })) {
    }
    EXPECT_TRUE(read == written) << "with a turn of " << turn;
    EXPECT_LT(reader.header().chunk_count * format::kChunkBytes, written.size() * sizeof(format::Call) / 3) << turn;
  }
}

TEST_F(Log, TheRingGoesRoundAPinnedChunk) {
  const auto writer = create();
  const std::array<std::byte, 8> empty_text{};
  for (std::int32_t code = 0; code < 100'000; ++code) {
    writer->append(Lane::kLife, format::Life{.code = code}, empty_text);
    if (code == 5'000) writer->pin(Lane::kLife);
  }
  std::set<std::int32_t> codes;
  std::uint64_t lost = 0;
  LogReader reader(path_);
  while (reader.read_some([&](Event&& event) {
    if (const auto* life = std::get_if<event::Life>(&event.body)) codes.insert(life->code);
    if (const auto* gap = std::get_if<event::LifeGap>(&event.body)) lost += gap->records;
  })) {
  }
  EXPECT_TRUE(codes.contains(5'000) && codes.contains(99'999) && !codes.contains(50'000));
  EXPECT_EQ(codes.size() + lost, 100'000U);
}

TEST_F(Log, IsPrivateAndNeverOverwritten) {
  write(1);
  EXPECT_EQ(fs::status(path_).permissions(), fs::perms::owner_read | fs::perms::owner_write);
  EXPECT_EQ(LogWriter::create(path_, 0), nullptr);
  EXPECT_EQ(read().sequences.size(), 1U);
}

TEST_F(Log, DescribesItself) {
  write(1);
  std::string text;
  std::getline(std::ifstream(path_).seekg(sizeof(format::FileHeader)), text, '\0');
  const auto schema = nlohmann::json::parse(text);
  EXPECT_EQ(schema["structures"]["Call"]["fields"]["digest"], nlohmann::json({8, 8}));
  EXPECT_EQ(schema["op"][static_cast<std::size_t>(Op::kAllReduce)], "all_reduce");
}

TEST_F(Log, CanBeFollowedWhileItWraps) {
  constexpr std::uint64_t kCount = 300'000;
  const auto writer = create();
  LogReader reader(path_);
  const std::jthread writing([&] {
    for (std::uint64_t sequence = 0; sequence < kCount; ++sequence) append(*writer, sequence);
  });
  Contents contents;
  while (contents.sequences.size() + contents.lost < kCount)
    reader.read_some([&](Event&& event) { contents.take(event); });
  EXPECT_EQ(reader.damage(), "");
}

// Two threads write as fast as they can, so a kill finds one in the middle of a record, of growth, or of wrapping.
TEST_F(Log, LosesNothingToTwoHundredSigkills) {
  auto* acknowledged = static_cast<std::atomic<std::uint64_t>*>(
      mmap(nullptr, 8, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  std::mt19937 random(1);
  for (int round = 0; round < 200; ++round) {
    fs::remove(path_);
    *acknowledged = 0;
    const pid_t child = fork();
    if (child == 0) {
      const auto writer = create();
      const auto write_for_ever = [&] {
        for (;;) {
          const auto held = writer->hold(Lane::kCommunication);
          append(*writer, *acknowledged);
          ++*acknowledged;
        }
      };
      const std::jthread other(write_for_ever);
      write_for_ever();
    }
    for (const std::uint64_t goal = 1 + random() % 5000; *acknowledged < goal;) usleep(random() % 100);
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
    const Contents contents = read();
    ASSERT_EQ(contents.damage, "");
    ASSERT_GE(contents.sequences.back() + 1, *acknowledged);
  }
}

TEST_F(Log, StopsWhenAThreadComesBackToARecordThatItLeftUnfinished) {
  const auto writer = create();
  writer->lock(Lane::kCommunication).lock();
  EXPECT_FALSE(writer->lock(Lane::kCommunication).lock_or_give_up());
  {
    const auto held = writer->hold(Lane::kCommunication);
    append(*writer, 0);
  }
  EXPECT_EQ(LogReader(path_).header().stop_errno, static_cast<std::uint32_t>(EDEADLK));
  EXPECT_EQ(read().sequences.size(), 0U);
}

TEST_F(Log, SaysSoWhenItsPagesHaveBeenLost) {
  const auto writer = create();
  append(*writer, 0);
  EXPECT_FALSE(writer->survive_fault(&writer));
  ASSERT_TRUE(writer->survive_fault(&writer->header()));
  append(*writer, 1);
  EXPECT_EQ(LogReader(path_).header().stop_errno, static_cast<std::uint32_t>(EIO));
  EXPECT_EQ(read().sequences.size(), 1U);
}

TEST_F(Log, WrapsEarlyRatherThanPassAFileSizeLimit) {
  const pid_t child = fork();
  if (child == 0) {
    const rlimit limit{520'000, 520'000};
    setrlimit(RLIMIT_FSIZE, &limit);
    write(50'000);
    _exit(0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(read().sequences.back(), 49'999U);
}

TEST_F(Log, StopsAndSaysSoWhenDefinitionsOutgrowTheirShare) {
  const auto writer = create();
  const std::array<std::byte, 1024> tail{};
  for (int index = 0; index < 1000; ++index) writer->append(Lane::kDefinitions, format::Note{}, tail);
  append(*writer, 0);
  EXPECT_EQ(LogReader(path_).header().stop_errno, static_cast<std::uint32_t>(EOVERFLOW));
  EXPECT_EQ(read().sequences.size(), 0U);
}

TEST_F(Log, DamageIsNoticedAndTheRestIsRead) {
  write(2500);
  overwrite(format::kHeaderBytes + format::kChunkBytes + 1000, "garbage");
  const Contents contents = read();
  EXPECT_THAT(contents.damage, testing::HasSubstr("record"));
  EXPECT_EQ(contents.sequences.back(), 2499U);
}

TEST_F(Log, TruncationIsNoticed) {
  write(2500);
  fs::resize_file(path_, fs::file_size(path_) / 4);
  EXPECT_EQ(read().damage, "the file is cut short");
  fs::resize_file(path_, 20);
  EXPECT_THROW(LogReader{path_}, UnreadableLog);
}

TEST_F(Log, RandomDamageNeverYieldsAWrongRecordSilently) {
  std::mt19937 random(2);
  for (int round = 0; round < 200; ++round) {
    fs::remove(path_);
    write(1500);
    // Half of the hits fall on the headers, where there is most to go wrong.
    const std::uint64_t chunk = format::kHeaderBytes + random() % 6 * format::kChunkBytes;
    const std::uint64_t offset = round % 2 == 0   ? chunk + random() % format::kChunkBytes
                                 : round % 4 == 1 ? chunk + random() % 32
                                                  : 16 + random() % 180;
    overwrite(offset, std::string(1, static_cast<char>(1 + random() % 255)));
    std::uint64_t calls = 0;
    try {
      LogReader reader(path_);
      while (
          reader.read_some([&](Event&& event) { calls += std::holds_alternative<event::Call>(event.body) ? 1 : 0; })) {
      }
      ASSERT_TRUE(calls == 1500 || !reader.damage().empty()) << "offset " << offset;
    } catch (const UnreadableLog&) {
      ASSERT_EQ(calls, 0U);
    }
  }
}

TEST_F(Log, ANewerFormatIsRefused) {
  write(1);
  overwrite(offsetof(format::FileHeader, version), "\x03");
  EXPECT_THROW(LogReader{path_}, NewerLogFormat);
}

TEST(FastClock, FollowsTheRealClock) {
  FastClock clock;
  for (const Nanoseconds end = read_clock() + 30 * kMillisecond; read_clock() < end;) {
    const Nanoseconds before = read_clock();
    const Nanoseconds fast = clock.now();
    ASSERT_GE(fast + kMillisecond, before);
    ASSERT_LE(fast, read_clock() + kMillisecond);
  }
}

}  // namespace
}  // namespace oddrank
