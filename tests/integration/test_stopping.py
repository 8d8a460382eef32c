"""What is stopped, and what is left to finish."""

import json
import shlex
import sys

import pytest
from forking import forking_torchrun
from harness import FAULT, PROGRAMS, is_alive, mpirun, torchrun, wait_until

FAULTS, UNUSUAL, RECOVERING = PROGRAMS / "faults.c", PROGRAMS / "unusual.c", PROGRAMS / "recovering.py"
WARNINGS = {
    "shared_handle": None,
    "buffered_beside_slow_receive": "deadlock",
    "buffered_beside_slow_transfer": "deadlock",
    "late_cancel": None,
    "callback_in_finalize": None,
    "callback_in_free": None,
    "error_handler_that_sends": None,
    "refusals": None,
    "synonyms": "argument-mismatch",
    "isolated_rank": "missing-collective",
}


def outline(run):
    return [(finding["severity"], finding["kind"]) for finding in run.findings]


def shell(*jobs):
    return ["sh", "-c", "; ".join(shlex.join(map(str, job)) for job in jobs)]


@pytest.mark.parametrize("library", ["openmpi", "mpich"])
@pytest.mark.parametrize("name", WARNINGS)
def test_an_unusual_mpi_program_finishes(name, library, oddrank, compiled):
    run = oddrank.run(mpirun(3, compiled(UNUSUAL, library=library), name, library=library), ["--settle", 0.1])
    assert (run.status, run.report["verdict"], run.report["job"]["end"]) == (0, "clean", "job-ended"), run.stderr
    assert outline(run) == ([("warning", WARNINGS[name])] if WARNINGS[name] else []), run.stderr


def test_a_groups_own_timeout_is_left_to_fire(oddrank):
    run = oddrank.run(forking_torchrun(2, RECOVERING, "regroups_after_timeout"))
    assert (run.status, run.stdout.count("finished")) == (0, 2), run.stderr
    assert outline(run) == [("warning", "missing-collective")]
    assert "the process group's own timeout" in run.stderr


def test_an_unknown_thread_gets_a_notice_and_the_patience(oddrank):
    run = oddrank.run(forking_torchrun(2, RECOVERING, "idle_event_loop"), ["--patience", 4])
    run.expect_finding("deadlock", [])
    assert "note[deadlock]" in run.stderr
    assert "only another thread of rank" in run.stderr


def test_the_threads_of_a_data_loader_and_an_idle_pool_delay_nothing(oddrank):
    run = oddrank.run(forking_torchrun(2, RECOVERING, "usual_helpers"), ["--patience", 3600])
    run.expect_finding("deadlock", [])
    assert "another thread" not in run.stderr


def test_a_launcher_with_restarts_left_restarts_a_stuck_job(oddrank):
    run = oddrank.run(torchrun(2, "--max-restarts", 1, RECOVERING, "hangs_once"))
    assert run.expect_finding("deadlock", [])["launch"] == 1
    assert (run.report["job"]["end"], run.report["job"]["exit_status"]) == ("job-ended", 0)
    assert run.stdout.count("finished") == 2


def test_a_script_goes_on_after_its_stuck_job(oddrank, compiled):
    stuck, healthy = mpirun(3, compiled(FAULTS), "wait_cycle"), mpirun(3, compiled(FAULTS), "wait_cycle", "--fixed")
    run = oddrank.run(shell(healthy, stuck, healthy, ["echo", "last"]))
    assert run.expect_finding("deadlock", [])["launch"] == 2
    assert run.stdout.endswith("last\n")
    assert (run.launches, run.report["job"]["end"]) == (3, "job-ended")
    assert json.loads(oddrank("analyze", run.out, "--format", "json").stdout) == run.report


def test_a_launcher_that_hangs_after_its_ranks_were_ended_is_ended_too(oddrank):
    driver = f"""
import os, runpy, signal, sys
for rank in "01":
    if os.fork() == 0:
        os.environ.update(RANK=rank, TORCHELASTIC_RESTART_COUNT="0")
        sys.argv[1:] = ["hangs_once"]
        runpy.run_path({str(RECOVERING)!r})
signal.pause()
"""
    run = oddrank.run(shell([sys.executable, "-c", driver], ["echo", "last"]), ["--patience", 2])
    assert (run.status, outline(run), run.stdout) == (FAULT, [("error", "deadlock")], "last\n")
    assert "the launcher has been idle" in run.stderr


def test_stop_never_leaves_a_deadlock_and_exits_with_the_jobs_status(oddrank, compiled):
    run = oddrank.run(mpirun(3, compiled(FAULTS), "operation"), ["--stop", "never"])
    assert (run.status, run.report["verdict"]) == (0, "fault")
    run = oddrank.start(mpirun(3, compiled(FAULTS), "wait_cycle"), ["--stop", "never", "--hang-timeout", 0.5])
    wait_until(lambda: run.stderr.count("gdb -p") >= 3)
    assert all(map(is_alive, run.rank_pids))
    run.process.terminate()
    assert run.finish().status == run.report["job"]["exit_status"] != FAULT
