#include <gmock/gmock.h>

#include "report/escaping.h"
#include "report/formats.h"
#include "tests/unit/script.h"
#include "tracer/reader/notation.h"

namespace oddrank::test {
namespace {

using testing::HasSubstr;
using testing::Not;

Report report_of(const Script& script) {
  const Diagnosis diagnosis = script.diagnose();
  return {{{"torchrun"}, "/job", 4, 1, 0, Stop::kJobEnded},
          "my out",
          diagnosis.findings,
          diagnosis.coverage,
          diagnosis.statistics};
}

TEST(Report, TextShowsBothSides) {
  Report report = report_of(Script(4, "!1: all_reduce f32[8] @41\n1: all_reduce i32[8] @41\nall: exit 0"));
  for (Location& location : report.findings[0].locations) location.source = "dist.all_reduce(x)";
  EXPECT_EQ(render_text(report),
            "error[argument-mismatch]: the dtype in all_reduce differs: rank 1 passed i32[8], ranks 0,2-3 passed "
            "f32[8]    group default, call #1\n"
            "\n"
            "  rank  1      all_reduce i32[8] op=sum   train.py:41   dist.all_reduce(x)\n"
            "  ranks 0,2-3  all_reduce f32[8] op=sum   train.py:41   dist.all_reduce(x)\n"
            "\n"
            "  Hint: data is passed on as bytes and never converted. Use one type on both sides.\n"
            "  More: oddrank show 'my out' --rank 1 --around default:1\n"
            "\n"
            "oddrank: fault: 1 error in 1 collective and 0 messages on 4 ranks.\n");
  EXPECT_THAT(render_text(report, {.use_colour = true}), HasSubstr("\x1b[1;31merror[argument-mismatch]\x1b[0m"));
}

TEST(Report, AStackSkipsLibrariesBetweenTheUsersFrames) {
  Report report = report_of(Script(2, "1: raise E\n0: signal 15 launcher"));
  const Frame library{"/lib/x.py", 2, "call"};
  const Frame own{"/job/a.py", 1, "step", "", 0, true};
  report.findings[0].locations[0].stack = {library, own, library, library, library, own, library};
  report.findings[0].locations[0].focus = 1;
  EXPECT_THAT(
      render_text(report),
      HasSubstr(
          "first:\n    /lib/x.py:2 in call\n    a.py:1 in step\n    ... 3 library frames\n    a.py:1 in step\n\n"));
}

TEST(Report, TheJobsTextStaysText) {
  const Report report = report_of(Script(4, "1: raise </failure>\x1b[2J\xff&\n!1: signal 15 launcher"));
  EXPECT_THAT(render_text(report), HasSubstr("raised </failure>\\x1b[2J\\xff&"));
  EXPECT_THAT(render_junit(report), HasSubstr("raised &lt;/failure&gt;\\x1b[2J\\xff&amp;"));
  EXPECT_THAT(render_json(report), HasSubstr("raised </failure>\\u001b[2J\xef\xbf\xbd&"));
  EXPECT_THAT(render_text(report) + render_junit(report), Not(HasSubstr("\x1b")));
}

TEST(Report, PrintableKeepsLettersAndEscapesControls) {
  EXPECT_EQ(printable("größe 数据 🙂"), "größe 数据 🙂");
  EXPECT_EQ(printable("a\nb\xc2\x9b\xc0\x80\xed\xa0\x80"), "a\\nb\\xc2\\x9b\\xc0\\x80\\xed\\xa0\\x80");
}

TEST(Report, ShellWordsAreQuoted) {
  EXPECT_EQ(shell_word("runs/a-1.b"), "runs/a-1.b");
  EXPECT_EQ(shell_word("it's $(x)"), "'it'\\''s $(x)'");
  EXPECT_EQ(shell_word("a\n'b"), "$'a\\n\\'b'");
}

TEST(Report, RanksAreFolded) {
  EXPECT_EQ(fold_ranks({3, 0, 2}), "0,2-3");
  EXPECT_EQ(fold_ranks({1, 9, 17, 25, 33, 41, 50}), "1,9,...,41,50");
  Ranks scattered;
  for (int index = 0; index < 100; ++index) scattered.push_back(index * index + index);
  EXPECT_THAT(fold_ranks(scattered), testing::EndsWith("and 84 more"));
}

}  // namespace
}  // namespace oddrank::test
