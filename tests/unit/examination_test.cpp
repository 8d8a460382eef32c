// Neither the size of the rings nor the times at which they are examined may change a finding, except to say that calls
// went unread.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <deque>
#include <random>
#include <set>

#include "aggregator/digests/excerpt.h"
#include "launcher/analysis/examiner.h"
#include "launcher/analysis/log_server.h"
#include "tests/unit/event_writer.h"
#include "tests/unit/script.h"
#include "tracer/base/node_folder.h"
#include "tracer/log/writer.h"

namespace oddrank::test {
namespace {

class GrowingLog {
 public:
  GrowingLog(const std::filesystem::path& path, std::uint64_t bytes) : writer_(LogWriter::create(path, bytes)) {}

  TailBuilder tail() { return TailBuilder(storage_); }
  template <class Body>
  void add(format::Lane lane, Nanoseconds /*time*/, const Body& body, Bytes tail) {
    // A script defines a site anew for each call.
    if constexpr (std::is_same_v<Body, format::Site>) {
      if (!sites_.insert(body.id).second) return;
    }
    writer_->append(lane, body, tail);
  }
  static void lose(format::Lane /*lane*/, std::uint64_t /*records*/) {}

 private:
  std::unique_ptr<LogWriter> writer_;
  std::set<SiteId> sites_;
  std::vector<std::byte> storage_ = std::vector<std::byte>(TailBuilder::kMaxBytes);
};

// Each log is written up to a share of its own, so that some ranks are always ahead of others.
Diagnosis follow(const Script& script, std::uint64_t ring_bytes, int examinations, Depth depth, std::mt19937& random) {
  std::string folder = std::filesystem::temp_directory_path() / "oddrank-test-XXXXXX";
  mkdtemp(folder.data());
  std::deque<GrowingLog> logs;
  for (Rank rank = 0; rank < script.size(); ++rank)
    logs.emplace_back(fmt::format("{}/rank-{}.oddlog", folder, rank), ring_bytes);
  std::vector<std::size_t> written(logs.size());
  const JobFile job{.host = own_host_name().data()};
  LogServer server({folder}, LogServer::Time::kLive);
  Examiner examiner;
  for (int round = 1; round <= examinations; ++round) {
    for (std::size_t rank = 0; rank < logs.size(); ++rank) {
      const std::vector<Event>& events = script.events_of(static_cast<Rank>(rank));
      const double lag = round == examinations ? 0 : std::uniform_real_distribution(0.0, 0.9)(random);
      const auto end = static_cast<std::size_t>(static_cast<double>(events.size()) * (round - lag) / examinations);
      for (; written[rank] < end; ++written[rank])
        std::visit(EventWriter<GrowingLog>{logs[rank], static_cast<Rank>(rank), script.size()},
                   events[written[rank]].body);
    }
    server.refresh();
    examiner.examine({.sources = {&server}, .job = job, .depth = depth});
  }
  JobState& state = examiner.logs().attempts().front().state;
  for (Rank rank = 0; rank < script.size(); ++rank) state.observe(rank, script.observation_of(rank));
  NoSymbols symbols;
  Diagnosis diagnosis = diagnose(state, {Stop::kJobEnded, read_clock(CLOCK_MONOTONIC), 0}, symbols);
  // The times are those of writing, so each rank is late in its turn.
  std::erase_if(diagnosis.findings, [](const Finding& finding) { return finding.kind == FindingKind::kStraggler; });
  std::filesystem::remove_all(folder);
  return diagnosis;
}

// Steps of one size make a loop in the log. Steps of ever new sizes fill the smallest ring twice over.
std::string make_steps(int count, bool are_regular, std::mt19937& random) {
  std::string text;
  for (int step = 0; step < count; ++step) {
    text +=
        fmt::format("all: all_reduce f32[{0}] op=sum @10\n0: send f32[{0}] peer=2 @12\n2: recv f32[{0}] peer=0 @13\n",
                    are_regular ? 4 : 1 + random() % 99);
  }
  return text;
}

TEST(Examinations, FindTheSameWhateverTheRingAndWheneverTheyCome) {
  constexpr int kSteps = 2500;
  constexpr std::array kFaults{"", "!2: all_reduce f32[4] op=sum @10\n2: all_reduce f32[4] op=max @10\n",
                               "0: send i32[4] peer=2 @12\n2: recv f32[4] peer=0 @13\n",
                               "1: send f32[3] peer=0 tag=7 @14\n"};
  std::mt19937 random(3);
  int inconclusive = 0;
  for (const std::string_view fault : kFaults) {
    for (const bool are_regular : {true, false}) {
      const int before = static_cast<int>(random() % (kSteps / 4));
      const Script script(3,
                          fmt::format("{}{}{}all: finalize\nall: exit 0\n", make_steps(before, are_regular, random),
                                      fault, make_steps(kSteps - before, are_regular, random)),
                          Api::kMpi);
      const Diagnosis whole = script.diagnose(Stop::kJobEnded, 1);
      ASSERT_EQ(whole.findings.empty(), fault.empty());
      for (const auto& [ring, examinations] : {std::pair(1U, 1), {1U, 2}, {1U, 17}, {64U, 1}, {64U, 7}}) {
        SCOPED_TRACE(fmt::format("{} at step {}, {} MiB, {} examinations", fault, before, ring, examinations));
        const Depth depth = random() % 3 == 0 ? Depth::kUsual : Depth::kFewestCalls;
        const Diagnosis followed = follow(script, ring << 20U, examinations, depth, random);
        const bool may_lose = ring == 1 && examinations < 17 && !are_regular;
        if (may_lose && !followed.coverage.is_complete) {
          ++inconclusive;
          EXPECT_LE(followed.findings.size(), whole.findings.size());
          continue;
        }
        EXPECT_EQ(outline(followed), outline(whole));
        EXPECT_TRUE(followed.coverage.is_complete);
        if (!fault.empty()) continue;
        EXPECT_EQ(followed.statistics.collectives, whole.statistics.collectives);
        EXPECT_EQ(followed.statistics.messages, whole.statistics.messages);
      }
    }
  }
  EXPECT_GE(inconclusive, 4);
}

// Each examination counts scopes afresh, and may begin in the midst of an operator whose results have fingerprints.
TEST(Examinations, KeepTheEndOfAScopeThatBeganInAnEarlierOne) {
  std::string records;
  append_record(records, 1, format::Leave{.thread = 7});
  append_record(records, 2, format::Enter{.thread = 7, .kind = ScopeKind::kOperator});
  append_record(records, 3, format::Leave{.thread = 8});
  append_record(records, 4, format::Leave{.thread = 7});
  ScopeCounter counter;
  std::vector<Nanoseconds> kept;
  for (const Record& record : Records(bytes_in(records))) {
    if (!counter.absorbs(record)) kept.push_back(record.header.time);
  }
  EXPECT_THAT(kept, testing::ElementsAre(1, 3));
}

}  // namespace
}  // namespace oddrank::test
