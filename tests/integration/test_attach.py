"""`oddrank attach`, on jobs that were started without oddrank."""

import contextlib
import json
import os
import signal
import subprocess
import sys

import pytest
from harness import (
    ENVIRONMENT,
    FAULT,
    INCONCLUSIVE,
    LIMIT_S,
    PROGRAMS,
    TESTS,
    USAGE,
    lines_of,
    marked_lines,
    mpirun,
    torchrun,
    wait_until,
)

ATTACHED = PROGRAMS / "attached.py"


@pytest.fixture
def plain(tmp_path):
    """Starts a job without oddrank, and ends it with the test."""
    jobs = []

    def start(command):
        env = {**ENVIRONMENT, **os.environ}
        jobs.append(
            subprocess.Popen(
                list(map(str, command)),
                cwd=tmp_path,
                env=env,
                stdout=subprocess.PIPE,
                text=True,
                start_new_session=True,
            )
        )
        return jobs[-1]

    yield start
    for job in jobs:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(job.pid, signal.SIGTERM)
        job.communicate(timeout=LIMIT_S)


def attach_until(oddrank, is_there, *words):
    """The job may not have got to its hang yet. Returns the exit status and the report."""
    results = []

    def look():
        results.append(result := oddrank("attach", *words, "--format", "json"))
        return result.returncode != USAGE and is_there(json.loads(result.stdout)["findings"][0])

    try:
        wait_until(look)
    except AssertionError:
        pytest.fail(results[-1].stdout + results[-1].stderr)
    return results[-1].returncode, json.loads(results[-1].stdout)


def start_ranks(plain, tmp_path, fault):
    job = plain(torchrun(3, ATTACHED, fault))
    wait_until(lambda: len(list(tmp_path.glob("ready.*"))) == 3)
    return job


def test_a_slow_rank_is_named_and_the_job_goes_on_as_it_was(oddrank, plain, tmp_path):
    job = start_ranks(plain, tmp_path, "late")
    status, report = attach_until(
        oddrank, lambda finding: finding["culprit_ranks"] == [1], job.pid, "--out", "stacks", "--flight-recorder"
    )
    assert (status, {finding["severity"] for finding in report["findings"]}) == (INCONCLUSIVE, {"note"})
    assert report["findings"][0]["locations"][0]["line"] in marked_lines(ATTACHED, "@late")
    assert sorted(path.name for path in (tmp_path / "stacks").glob("trace_*")) == ["trace_0", "trace_1", "trace_2"]

    # Each node stores its own ranks.
    (stored,) = (tmp_path / "stacks").glob("stacks-*.json")
    whole = json.loads(stored.read_text())
    for node, ranks in enumerate((whole["ranks"][:1], whole["ranks"][1:])):
        (tmp_path / f"node{node}").mkdir()
        (tmp_path / f"node{node}" / stored.name).write_text(json.dumps({**whole, "ranks": ranks}))
    assert "the stacks of ranks 1-2 are missing" in oddrank("analyze", "node0").stdout
    merged = json.loads(oddrank("analyze", "node0", "node1", "--format", "json").stdout)
    assert merged["findings"] == report["findings"][:1]
    assert "rank 0 is in both" in oddrank("analyze", "node0", "stacks").stderr

    assert oddrank("attach", (tmp_path / "ready.2").read_text(), "--hang-timeout", 1).returncode == FAULT
    (tmp_path / "go").touch()
    assert (job.stdout.read().count("finished"), job.wait(LIMIT_S)) == (3, 0)


def test_a_skipped_call_is_a_deadlock_and_the_buffers_give_its_number(oddrank, plain, tmp_path):
    job = start_ranks(plain, tmp_path, "skip")
    status, report = attach_until(oddrank, lambda finding: finding["kind"] == "deadlock", job.pid)
    (finding,) = report["findings"]
    assert (status, finding["culprit_ranks"], report["job"]["basis"]) == (FAULT, [1], "stacks")
    assert finding["locations"][0]["line"] in marked_lines(ATTACHED, "@skip")
    first = json.loads(oddrank("attach", job.pid, "--flight-recorder", "--format", "json").stdout)["findings"][0]
    assert (first["culprit_ranks"], first["call"]) == ([1], 2)


def test_ranks_of_torch_multiprocessing_are_found(oddrank, plain, tmp_path):
    (tmp_path / "job.py").write_text(
        "import time, torch.multiprocessing as mp\n"
        "def run(rank):\n"
        "    if rank == 2: time.sleep(600)\n"
        "    time.sleep(600)\n"
        "mp.start_processes(run, nprocs=3, start_method='fork')\n"
    )
    job = plain([sys.executable, "job.py"])
    _, report = attach_until(oddrank, lambda finding: finding["culprit_ranks"] == [2], job.pid)
    assert report["findings"][0]["locations"][0]["line"] == 3


@pytest.mark.parametrize("library", ["openmpi", "mpich"])
def test_an_mpi_deadlock_is_shown_with_its_lines(oddrank, plain, compiled, library):
    source = TESTS / "cases" / "mpi_send_ring.c"
    job = plain(mpirun(2, compiled(source, library=library), library=library))
    status, report = attach_until(oddrank, lambda finding: "MPI_Send" in finding["locations"][0]["activity"], job.pid)
    assert (status, report["findings"][0]["kind"]) == (FAULT, "deadlock")
    assert lines_of(report["findings"][0]) <= marked_lines(source, "# FAULT")
    assert job.poll() is None


def test_what_is_no_job_or_may_not_be_read_is_refused(oddrank, plain):
    idle = plain(["sleep", "600"])
    result = oddrank("attach", idle.pid)
    assert (result.returncode, "is no rank, and has none beneath it" in result.stderr) == (USAGE, True)
    assert "there is no process" in oddrank("attach", 2**30).stderr
    if os.geteuid() == 0:
        without_right = ["setpriv", "--bounding-set=-all", "--inh-caps=-all", "oddrank", "attach", str(idle.pid)]
        assert "ptrace" in subprocess.run(without_right, capture_output=True, text=True).stderr
