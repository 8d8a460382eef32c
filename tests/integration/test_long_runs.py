"""Runs with more calls than a log holds, and their analysis by several processes."""

import json
import os
import re
import subprocess
import sys

import pytest
from harness import ENVIRONMENT, FAULT, PROGRAMS, USAGE, lines_of, marked_lines, mpirun, wait_until

LONG_RUN = PROGRAMS / "long_run.c"
TIGHT_LOOPS = PROGRAMS / "tight_loops.c"
CROWDED = PROGRAMS / "crowded.py"


def analyze_under(launcher, run, *options, env=None):
    words = [*map(str, launcher), "oddrank", "analyze", run.out, "--format", "json", *options]
    return subprocess.run(words, env={**ENVIRONMENT, **os.environ, **(env or {})}, capture_output=True, text=True)


def test_a_mismatch_after_millions_of_calls_keeps_its_line(oddrank, compiled):
    """A step is three calls."""
    run = oddrank.run(mpirun(2, compiled(LONG_RUN), 700_000, 699_000))
    finding = run.expect_finding("argument-mismatch", [], marked_lines(LONG_RUN, "@reduce"))
    assert finding["call"] == 699_001
    assert all(log.stat().st_size <= 128 * 2**20 for log in run.logs)


@pytest.mark.parametrize(("fault", "kind"), [("mistyped", "argument-mismatch"), ("unreceived", "missing-collective")])
def test_an_early_message_keeps_its_line_in_the_smallest_log(fault, kind, oddrank, compiled):
    run = oddrank.run(mpirun(2, compiled(LONG_RUN), 500_000, 3, fault), ["--log-limit", 1])
    assert (run.status, [finding["kind"] for finding in run.findings]) == (FAULT, [kind]), run.stderr
    assert lines_of(run.findings[0]) & marked_lines(LONG_RUN, "@send")
    assert json.loads(oddrank("analyze", run.out, "--format", "json").stdout)["findings"][0] == run.findings[0]


def test_a_long_healthy_run_is_clean_because_every_call_was_compared(oddrank, compiled):
    run = oddrank.run(mpirun(2, compiled(LONG_RUN), 1_000_000, -1))
    run.expect_clean()
    coverage = run.report["coverage"]
    assert (coverage["complete"], coverage["collectives"], coverage["messages"]) == (True, 1_000_000, 2_000_000)


def test_calls_that_were_compared_before_they_were_overwritten_leave_the_run_clean(oddrank, compiled):
    (oddrank.folder / "flood").touch()
    run = oddrank.start(mpirun(2, compiled(PROGRAMS / "paced.c"), oddrank.folder), ["--log-limit", 4])
    wait_until(lambda: "step 150" in run.stdout)
    (oddrank.folder / "end").touch()
    run.finish().expect_clean()
    later = oddrank("analyze", run.out)
    assert (later.returncode, "overwritten since `oddrank run` compared them" in later.stdout) == (0, True)


def test_calls_that_are_echoed_leave_the_log_that_they_would_have_left(oddrank, compiled):
    """The other tool passes each barrier on to a second hook, from hardly any deeper in the stack."""
    tool = compiled(PROGRAMS / "other_tool.c", "-O2 -shared -fPIC")
    program = compiled(TIGHT_LOOPS, f"-g {tool}")
    steady, shifting = (oddrank.run(mpirun(2, program, stack)) for stack in ("steady", "shifting"))
    steady.expect_finding("argument-mismatch", [], marked_lines(TIGHT_LOOPS, "@pass"))

    def records(run, rank):
        listing = oddrank("show", run.out, "--rank", rank, "--format", "jsonl").stdout
        return [line for line in re.sub(r'"(time|thread)":[^,]*', "", listing).splitlines() if "world_size" not in line]

    for rank in (0, 1):
        pairs = list(zip(records(steady, rank), records(shifting, rank), strict=True))
        assert len(pairs) > 30_000
        assert [(echoed, full) for echoed, full in pairs if echoed != full][:1] == []


def test_freed_communicators_use_up_nothing(oddrank, compiled):
    """The log's room for definitions would hold a tenth of them."""
    run = oddrank.run(mpirun(2, compiled(LONG_RUN), 60_000, 59_990, "churn"), ["--log-limit", 4])
    run.expect_finding("argument-mismatch", [], marked_lines(LONG_RUN, "@reduce"))


def test_the_stacks_of_many_threads_do_not_evict_a_crash(oddrank):
    run = oddrank.run(mpirun(2, sys.executable, CROWDED), ["--log-limit", 1])
    assert "SIGSEGV" in run.expect_finding("rank-failure", [1], marked_lines(CROWDED, "@crash"))["message"]


def test_several_processes_find_what_one_does(oddrank, compiled):
    run = oddrank.run(mpirun(3, compiled(LONG_RUN), 3000, 1500))
    assert run.status == FAULT
    for calls, launcher in (("all", mpirun(2)), ("fewest", mpirun(4)), ("fewest", mpirun(2, library="mpich"))):
        alone = oddrank("analyze", run.out, "--format", "json", "--calls", calls)
        together = analyze_under(launcher, run, "--calls", calls)
        assert together.returncode == FAULT, together.stderr
        # MPICH's launcher may add words of its own.
        report = json.JSONDecoder().raw_decode(together.stdout)[0]
        assert report == json.loads(alone.stdout)
        assert report["findings"] == run.findings + [f for f in report["findings"] if f["kind"] == "straggler"]
        assert report["coverage"]["collectives"] == 3000

    refused = analyze_under(mpirun(2), run, env={"ODDRANK_MPI_LIBRARY": "libabsent.so"})
    assert (refused.returncode, "its library was not found" in refused.stderr) == (USAGE, True)


@pytest.mark.parametrize("scenario", [["count"], ["count", "--fixed"]])
def test_logs_on_a_local_disk_are_packed_into_the_folder(scenario, oddrank, compiled):
    local = oddrank.folder / "local disk"
    run = oddrank.run(mpirun(3, compiled(PROGRAMS / "faults.c"), *scenario), ["--local-logs", local])
    assert run.status == (0 if "--fixed" in scenario else FAULT), run.stderr
    assert (run.logs, list(local.iterdir())) == ([], [])
    packed = list((run.out / "logs").glob("*.zst"))
    assert [log.stat().st_mode & 0o777 for log in packed] == [0o600] * 3
    from_packed = json.loads(oddrank("analyze", run.out, "--format", "json").stdout)
    assert from_packed["findings"] == run.report["findings"]
    subprocess.run(["zstd", "--quiet", "--rm", "--decompress", *packed], check=True)
    assert json.loads(oddrank("analyze", run.out, "--format", "json").stdout) == from_packed
