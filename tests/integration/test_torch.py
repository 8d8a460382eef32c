import os
import signal
import subprocess

import pytest
from forking import forking_torchrun
from harness import ENVIRONMENT, INCONCLUSIVE, PROGRAMS, ROOT, is_alive, marked_lines, torchrun, wait_until

SCENARIOS = PROGRAMS / "scenarios.py"
# These depend on how a rank's own interpreter starts or ends.
NEED_AN_INTERPRETER = {
    *("helpers_are_no_ranks", "raises_before_joining", "never_joins", "exits_on_exception", "own_excepthook"),
    "segfaults",
}


def scenario(name):
    return (torchrun if name in NEED_AN_INTERPRETER else forking_torchrun)(2, SCENARIOS, name)


def test_every_call_is_recorded_with_its_arguments(oddrank):
    run = oddrank.run(torchrun(2, SCENARIOS, "every_call"))
    run.expect_clean()
    assert "refused" in run.stdout
    events = oddrank.events(run, 1)
    calls = [event for event in events if event["event"] == "call"]
    assert [call["op"] for call in calls] == [
        *("init_process_group", "new_group", "all_reduce", "broadcast", "reduce", "all_gather", "all_gather"),
        *("reduce_scatter", "gather", "scatter", "all_to_all", "all_reduce", "monitored_barrier", "recv", "barrier"),
    ]
    first = calls[2]
    assert (first["group"], first["members"], first["reduce_op"], first["call"]) == ("pair", "0-1", "max", 1)
    assert first["operands"] == [{"role": "data", "type": "f32", "count": 6, "shape": [2, 3]}]
    assert (first["file"], {first["line"]}) == (str(SCENARIOS), marked_lines(SCENARIOS, "@first"))
    assert [frame["function"] for frame in first["stack"] if frame["user_code"]] == ["every_call", "<module>"]
    assert (calls[3]["root"], calls[3]["operands"][0]["type"]) == (1, "i64")
    assert [operand["counts"] for operand in calls[10]["operands"]] == [[2, 6], [6, 6]]
    assert (calls[13]["peer"], calls[13]["tag"]) == (None, 3)
    assert {event["id"] for event in events if event["event"] == "completed"} == {call["id"] for call in calls}
    assert events[-1]["event"] == "exit"


def test_frameworks_are_clean_and_compute_the_same(oddrank, tmp_path):
    job = forking_torchrun("4", PROGRAMS / "frameworks.py")
    environment = {**ENVIRONMENT, **os.environ}
    plain = subprocess.run(job, cwd=tmp_path, env=environment, capture_output=True, text=True, check=True)
    run = oddrank.run(job, ["--level", "values"])
    run.expect_clean()
    assert run.stdout == plain.stdout != ""
    assert run.report["coverage"]["notes"] == []


@pytest.mark.parametrize("name", ["helpers_are_no_ranks", "two_worlds", "late_helper_thread", "overlapped_backward"])
def test_correct_program(name, oddrank):
    run = oddrank.run(scenario(name))
    run.expect_clean()
    # An agent that forks has imported PyTorch as a program does, and has a log too.
    assert len(run.logs) == (2 if name in NEED_AN_INTERPRETER else 3)


@pytest.mark.parametrize(
    ("name", "kind", "culprits"),
    [
        ("ddp_across_groups", "deadlock", [0]),
        ("swapped_groups", "order-mismatch", []),
        ("times_out", "stall", [1]),
        ("raises_before_joining", "rank-failure", [1]),
        ("barrier_in_finally", "collective-mismatch", [1]),
        ("exits_on_exception", "rank-failure", [1]),
        ("own_excepthook", "rank-failure", [1]),
        ("segfaults", "rank-failure", [1]),
    ],
)
def test_fault(name, kind, culprits, oddrank):
    oddrank.run(scenario(name)).expect_finding(kind, culprits, marked_lines(SCENARIOS, f"@{name}"))


@pytest.mark.parametrize("name", ["holds_the_gil", "never_joins", "waits_on_a_future", "polls"])
def test_a_busy_rank_is_shown_with_its_stack(name, oddrank):
    run = oddrank.run(scenario(name), ["--hang-timeout", 5, "--notice-after", 1])
    finding = run.expect_finding("stall", [1])
    assert {finding["locations"][0]["line"]} == marked_lines(SCENARIOS, f"@{name}")
    assert "note[stall]: rank 1 is busy elsewhere" in run.stderr


def test_a_signal_to_the_whole_process_group_is_no_ranks_fault(oddrank):
    run = oddrank.start(torchrun(2, SCENARIOS, "holds_the_gil"), ["--notice-after", 2.5, "--grace", 1])
    wait_until(lambda: "PyDLL" in run.stderr)
    os.killpg(run.process.pid, signal.SIGINT)
    run.finish().expect_finding("stall", [1], marked_lines(SCENARIOS, "@holds_the_gil"), severity="warning")
    assert not any(map(is_alive, run.rank_pids))


def test_an_elastic_restart_is_left_to_recover_and_gets_its_own_logs(oddrank):
    # In a store that outlives the restart, Gloo may find a peer's old address.
    fresh_store = {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}
    run = oddrank.run(torchrun(2, "--max-restarts", 1, SCENARIOS, "fails_once"), env=fresh_store)
    assert run.expect_finding("rank-failure", [1], marked_lines(SCENARIOS, "@fails_once"))["attempt"] == 1
    assert run.stdout.count("recovered") == 2
    assert (run.report["job"]["attempts"], run.report["job"]["exit_status"], len(run.logs)) == (2, 0, 4)


def test_ranks_from_spawn(oddrank):
    source = PROGRAMS / "spawned.py"
    finding = oddrank.run(["python3", source, "spawn"]).expect_finding(
        "rank-failure", [1], marked_lines(source, "@raises")
    )
    assert (finding["message"], finding["launch"], finding["attempt"]) == ("rank 1 raised KeyError: 'größe'", 2, 1)


def test_ranks_from_fork(oddrank):
    run = oddrank.run(["python3", PROGRAMS / "spawned.py", "fork", "--fixed"])
    run.expect_clean()
    assert run.report["coverage"]["collectives"] == 4


def test_without_a_compiler_the_job_runs_and_the_report_says_why(oddrank, installed_copy, tmp_path):
    oddrank.command = installed_copy(without="prebuilt")
    environment = {"CXX": "no-such-compiler", "ODDRANK_CACHE_DIR": str(tmp_path / "cache")}
    run = oddrank.run(["python3", PROGRAMS / "spawned.py", "fork", "--fixed"], env=environment)
    assert (run.status, run.report["job"]["exit_status"]) == (INCONCLUSIVE, 0)
    assert "no C++ compiler named no-such-compiler" in run.report["coverage"]["notes"][0]


@pytest.mark.parametrize("is_fixed", [False, True])
def test_the_example(is_fixed, oddrank):
    run = oddrank.run(
        (forking_torchrun if is_fixed else torchrun)(
            3, ROOT / "examples" / "skipped_all_reduce.py", *["--fixed"] * is_fixed
        )
    )
    if is_fixed:
        run.expect_clean()
    else:
        run.expect_finding("missing-collective", [1])
        assert run.stderr.split("error[")[1].split("\n")[0] in (ROOT / "README.md").read_text()
