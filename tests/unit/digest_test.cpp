// Leaving agreed calls unread, spreading logs over shards, and skewing clocks must change no finding.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <fstream>
#include <random>

#include "aggregator/digests/heartbeat.h"
#include "tests/unit/script_logs.h"
#include "tracer/reader/packer.h"

namespace oddrank::test {
namespace {

using testing::Contains;
using testing::HasSubstr;

std::string in_words(const Diagnosis& diagnosis) {
  std::string text = fmt::format("{}{} collectives, {} messages\n", outline(diagnosis),
                                 diagnosis.statistics.collectives, diagnosis.statistics.messages);
  for (const Finding& finding : diagnosis.findings)
    text += fmt::format("{} #{}\n", finding.message, finding.call_number.value_or(0));
  return text;
}

std::string steps(int count) {
  std::string text;
  for (int step = 0; step < count; ++step) {
    text +=
        "all: all_reduce f32[4] op=sum @10\n"
        "0-1: all_gather send:f32[2] recv_split:f32[4] on=pair @11\n"
        "0: send f32[3] peer=2 @12\n2: recv f32[3] peer=0 @13\n";
  }
  return text;
}

struct Planted {
  const char* name;
  const char* lines;
  bool ends_the_job;
  const char* outline;
};

constexpr std::array kPlanted{
    Planted{"nothing", "", false, ""},
    Planted{"size", "!2: all_reduce f32[4] op=sum @10\n2: all_reduce f32[5] op=sum @10\n", false,
            "argument-mismatch [2]"},
    Planted{"shape", "!2: all_reduce f32[2,3] op=sum @10\n2: all_reduce f32[3,2] op=sum @10\n", false,
            "argument-mismatch [2]"},
    Planted{"at odds with itself", "0-1: all_gather send:f32[2] recv_split:f32[6] on=pair @11\n", false,
            "argument-mismatch"},
    Planted{"message type", "0: send i32[3] peer=2 @12\n2: recv f32[3] peer=0 @13\n", false, "argument-mismatch"},
    Planted{"unreceived", "3: send f32[3] peer=1 @14\n", false, "error"},
    Planted{"operation", "!1: all_reduce f32[4] op=sum blocks @10\n1: barrier blocks @20\n", true, "[1]"},
    Planted{"cycle", "0: recv f32[3] peer=2 blocks @21\n2: recv f32[3] peer=0 blocks @13\n1,3: barrier blocks @20\n",
            true, "deadlock"},
    Planted{"exception", "3: raise KeyError @22\n3: exit 1\n!3: all_reduce f32[4] op=sum blocks @10\n", true,
            "rank-failure [3]"},
};

Script with_fault(const Planted& fault, int before, int after, Api api) {
  const std::string ending =
      fault.ends_the_job ? "" : steps(after) + (api == Api::kMpi ? "all: finalize\n" : "") + "all: exit 0\n";
  return {4, "group pair 0-1\n" + steps(before) + fault.lines + ending, api};
}

TEST(Digests, FindWhatReadingEveryCallFinds) {
  std::mt19937 random(7);
  for (const Planted& fault : kPlanted) {
    for (const Api api : {Api::kC10d, Api::kMpi}) {
      if (api == Api::kMpi && std::string_view(fault.name) == "shape") continue;
      const int before = 300 + static_cast<int>(random() % 64);
      SCOPED_TRACE(fmt::format("{} after {} steps", fault.name, before));
      const Script script = with_fault(fault, before, 60 + static_cast<int>(random() % 32), api);
      const Stop stop = fault.ends_the_job ? Stop::kCannotGoOn : Stop::kJobEnded;
      const ScriptLogs logs(script);
      const Diagnosis digested = logs.diagnose(stop, Depth::kFewestCalls, 1 + static_cast<int>(random() % 4));
      EXPECT_EQ(in_words(digested), in_words(logs.diagnose(stop, Depth::kEveryCall)));
      EXPECT_THAT(outline(digested), HasSubstr(fault.outline));
      EXPECT_EQ(digested.findings.empty(), *fault.outline == '\0');
      EXPECT_THAT(digested.coverage.notes, Contains(HasSubstr("agreed by their digests")));
    }
  }
}

TEST(Digests, KeepACallThatHasBeenOpenForLong) {
  const Script script(4, "group pair 0-1\n3: recv f32[1] peer=1 async @30\n" + steps(400) +
                             "3: wait blocks @31\n!3: barrier blocks @20\n");
  const ScriptLogs logs(script);
  const Diagnosis digested = logs.diagnose(Stop::kCannotGoOn, Depth::kCommunication, 2);
  EXPECT_THAT(outline(digested), HasSubstr("deadlock"));
  EXPECT_EQ(in_words(digested), in_words(logs.diagnose(Stop::kCannotGoOn, Depth::kEveryCall)));
}

TEST(Digests, KeepLaunchesThatADeviceHasNotFinished) {
  std::string text = "group a 0-1\ngroup b 0-1\n";
  for (int step = 0; step < 200; ++step) text += "all: all_reduce f32[4] op=sum on=a @10\nall: ran\n";
  text +=
      "0: all_reduce f32[4] op=sum on=a started @10\n1: all_reduce f32[4] op=sum on=b started @11\n"
      "0: all_reduce f32[4] op=sum on=b @11\n1: all_reduce f32[4] op=sum on=a @10\n"
      "x100 all: all_reduce f32[4] op=sum on=a @10\nall: sync blocks @12\n";
  const Script script(2, text, Api::kNccl);
  const ScriptLogs logs(script);
  const Diagnosis digested = logs.diagnose(Stop::kCannotGoOn, Depth::kFewestCalls, 2);
  EXPECT_THAT(outline(digested), HasSubstr("error"));
  EXPECT_THAT(digested.coverage.notes, Contains(HasSubstr("agreed by their digests")));
  EXPECT_EQ(in_words(digested), in_words(logs.diagnose(Stop::kCannotGoOn, Depth::kEveryCall)));
}

TEST(Digests, RevealAMismatchThatWasOverwritten) {
  const Script script(
      4, "group pair 0-1\nall: lose 2\n!2: all_reduce f32[4] op=sum\n2: all_reduce f32[4] op=max\nall: barrier\n" +
             steps(100) + "all: exit 0\n");
  const Diagnosis digested = ScriptLogs(script).diagnose(Stop::kJobEnded, Depth::kFewestCalls, 3);
  ASSERT_EQ(digested.findings.size(), 1);
  EXPECT_THAT(digested.findings.front().message, HasSubstr("overwritten"));
  EXPECT_EQ(digested.findings.front().culprits, Ranks{2});
}

TEST(Digests, BlameTheMinorityThoughRingsWrapAtDifferentCalls) {
  const Script script(3,
                      "0-1: lose 1\n2: lose 2\n0: all_reduce f32[4] op=max\n1-2: all_reduce f32[4] op=sum\n"
                      "x3 all: barrier\nall: exit 0\n");
  const Diagnosis diagnosis = script.diagnose();
  ASSERT_EQ(diagnosis.findings.size(), 1);
  EXPECT_EQ(diagnosis.findings.front().culprits, Ranks{0});
}

TEST(Clocks, SkewDoesNotChangeWhoFailedFirst) {
  for (const auto& [first, second] : {std::pair(0, 3), std::pair(3, 0)}) {
    const Script script(4, fmt::format("group pair 0-1\n{0}{1}: raise KeyError @22\n{1}: exit 1\nall: sleep 1\n{2}: "
                                       "raise OSError @23\n{2}: exit 1\n1-2: barrier blocks\n",
                                       steps(3), first, second));
    const Diagnosis skewed = ScriptLogs(script, 86'400 * kSecond).diagnose(Stop::kCannotGoOn, Depth::kUsual, 2);
    ASSERT_EQ(skewed.findings.size(), 1);
    EXPECT_EQ(skewed.findings.front().culprits, Ranks{first});
  }
}

std::vector<Nanoseconds> times_in(LogReader& reader) {
  std::vector<Nanoseconds> times;
  while (reader.read_some([&](Event&& event) { times.push_back(event.time); })) {
  }
  return times;
}

TEST(PackedLogs, HoldEveryEventAndGiveWhatIsIntactWhenCutShort) {
  const Script script(4, "group pair 0-1\n" + steps(600));
  const ScriptLogs logs(script);
  LogReader plain(logs.file_of(0));
  std::string packed;
  for (LogPacker packer(plain); !packer.is_done();) packed += packer.next(1000);
  EXPECT_LT(packed.size() * 3, std::filesystem::file_size(logs.file_of(0)));
  const std::string path = logs.file_of(0).string() + ".zst";
  const std::vector<Nanoseconds> expected = times_in(plain);

  std::ofstream(path) << packed;
  LogReader whole(path);
  EXPECT_EQ(times_in(whole), expected);
  EXPECT_EQ(whole.damage(), "");

  std::ofstream(path) << packed.substr(0, packed.size() * 2 / 3);
  LogReader cut(path);
  EXPECT_GT(times_in(cut).size(), expected.size() / 3);
  EXPECT_EQ(cut.damage(), "the file is cut short");
}

// Two members that report at their own pace, and so hardly ever at the same call.
std::uint64_t call_at_which_conflict_shows(std::uint64_t faulty_call, std::uint64_t calls) {
  DigestSampleBook book;
  std::array takers{HeartbeatTaker(0, 0), HeartbeatTaker(0, 1)};
  std::string group;
  const format::RankRun members{0, 1, 2};
  std::array<std::byte, 24> tail{};
  std::memcpy(tail.data(), &members, sizeof members);
  append_record(group, 1, format::Group{.key = 5, .id = 1, .runs = 1}, tail);
  for (HeartbeatTaker& taker : takers) taker.add({format::Lane::kDefinitions, bytes_in(group)});
  for (std::uint64_t sequence = 0; sequence < calls; ++sequence) {
    for (std::size_t member = 0; member < 2; ++member) {
      std::string record;
      const std::uint64_t digest = mix(sequence, member == 1 && sequence >= faulty_call ? 1 : 0);
      append_record(record, 1,
                    format::Call{.sequence = sequence, .digest = digest, .id = 1, .group = 1, .op = Op::kBarrier});
      takers.at(member).add({format::Lane::kCommunication, bytes_in(record)});
      if ((sequence + 1) % (member == 0 ? 997 : 1009) != 0) continue;
      for (const DigestSample& sample : takers.at(member).take_samples(10)) book.add(sample);
    }
    if (book.conflicts() != 0) return sequence;
  }
  return 0;
}

TEST(Heartbeats, RevealAMismatchWithinAFewReports) {
  EXPECT_EQ(call_at_which_conflict_shows(100'000, 50'000), 0);
  for (const std::uint64_t faulty_call : {5U, 12'345U, 47'000U}) {
    const std::uint64_t shown = call_at_which_conflict_shows(faulty_call, 52'000);
    EXPECT_GE(shown, faulty_call);
    EXPECT_LE(shown, faulty_call + 3'000);
  }
}

}  // namespace
}  // namespace oddrank::test
