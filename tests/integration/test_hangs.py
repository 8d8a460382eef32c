"""Hangs outside any collective, under `oddrank run`."""

import json
import os
import signal

from harness import FAULT, PROGRAMS, lines_of, marked_lines, scenarios, text_of, wait_until

SOURCE = PROGRAMS / "hangs.py"
# The culprits, and what the finding must say.
HANGS = {
    "odd_one_idle": ([1], "nothing has moved on any rank"),
    "store_key": ([1], "Rank 0 waits for the store key shard-list."),
    "lock_file": ([1], "cache.lock."),
    "dead_worker": ([1], "was ended by SIGKILL"),
    "held_gil": ([1], "waits for Python's GIL, which another thread holds at hangs.py"),
    "training_thread": ([0], "rank 0 is busy elsewhere"),
    "waits_alone": ([0], "only rank 0 makes this call"),
}


def test_each_hang_is_ended_and_says_what_the_rank_waits_for(oddrank):
    run = oddrank.run(scenarios("hangs.py", *HANGS), ["--level", "comm", "--hang-timeout", 1])
    assert (run.status, [finding["launch"] for finding in run.findings]) == (FAULT, [1, 2, 3, 4, 5, 6, 7]), run.stderr
    for finding, (name, (culprits, says)) in zip(run.findings, HANGS.items(), strict=True):
        assert (finding["kind"], finding["severity"], finding["culprit_ranks"]) == ("stall", "error", culprits), name
        assert says in text_of(finding), run.stderr
        assert marked_lines(SOURCE, f"@{name}") <= lines_of(finding), run.stderr
    odd, usual = (line for line in run.findings[0]["details"] if "- hangs.py" in line)
    assert (odd.split()[:2], usual.split()[:2]) == (["rank", "1"], ["ranks", "0,2"])
    assert any("binary" in frame for frame in run.findings[2]["locations"][0]["stack"]), "no native frames"
    assert json.loads(oddrank("analyze", run.out, "--format", "json").stdout) == run.report


def test_logging_a_stack_is_no_progress_even_if_the_log_is_flushed_at_once(oddrank):
    run = oddrank.start(scenarios("hangs.py", "odd_one_idle"), ["--level", "comm", "--hang-timeout", 1])

    def flush_until_ended():
        for path in run.out.glob("logs/*.oddlog"):
            with path.open("rb") as log:
                os.fsync(log.fileno())
        return run.process.poll() is not None

    wait_until(flush_until_ended)
    run.finish().expect_finding("stall", [1])


def test_a_download_and_a_computation_are_progress(oddrank):
    run = oddrank.run(
        scenarios("hangs.py", "slow_download", "long_computation"), ["--level", "comm", "--hang-timeout", 1]
    )
    run.expect_clean()


def test_a_standstill_gets_a_notice_and_status_and_an_interruption_have_the_stacks(oddrank):
    run = oddrank.start(scenarios("hangs.py", "odd_one_idle"), ["--level", "comm", "--notice-after", 1])
    wait_until(lambda: "note[stall]: nothing has moved" in run.stderr)
    (line,) = marked_lines(SOURCE, "@odd_one_idle")
    assert f"hangs.py:{line} in odd_one_idle" in oddrank("status", run.out).stdout
    os.killpg(run.process.pid, signal.SIGTERM)
    (finding,) = run.finish().findings
    assert finding["severity"] == "note"
    assert f"hangs.py:{line} in odd_one_idle" in text_of(finding)
