"""Several worlds in one run, and jobs that `oddrank run` does not start as a whole."""

import json
import os
import re
import shlex
import socket
import subprocess
import sys

from forking import forking_torchrun
from harness import (
    ENVIRONMENT,
    FAULT,
    INCONCLUSIVE,
    LIMIT_S,
    PROGRAMS,
    USAGE,
    lines_of,
    marked_lines,
    mpirun,
    scenarios,
    text_of,
    torchrun,
)

SOURCE = PROGRAMS / "worlds.py"
ONE_POD = PROGRAMS / "one_pod.py"
HEALTHY = [
    "side_by_side",
    "renumbered",
    "replaced",
    "two_programs",
    "weight_sync",
    "stateless",
    "dismissed",
    "probes_mpi",
]


def sizes_of(run):
    return [[world["ranks"] for world in launch["worlds"]] for launch in run.report["job"]["launches"]]


def test_healthy_worlds_are_told_apart_and_joined(oddrank):
    run = oddrank.run(scenarios("worlds.py", *(f"{name}:fixed" for name in HEALTHY)), ["--expect-ranks", 26])
    run.expect_clean()
    assert sizes_of(run) == [[2], [2], [3], [2], [2], [2], [2], [2, 1], [1, 1], [1, 1], [2], [2]]
    assert run.report["job"]["attempts"] == 1
    assert json.loads(oddrank("analyze", run.out, "--format", "json").stdout) == run.report
    assert oddrank("analyze", run.out, "--calls", "fewest").returncode == 0
    short = oddrank("analyze", run.out, "--expect-ranks", 27)
    assert (short.returncode, "27 ranks were expected, and 26 were recorded" in short.stdout) == (INCONCLUSIVE, True)


def test_faults_are_found_within_and_across_worlds(oddrank):
    faults = {
        "side_by_side": ("missing-collective", "rank 1 never called the all_reduce"),
        "weight_sync": ("deadlock", "ranks 0,2 wait for each other"),
        "stateless": ("collective-mismatch", "rank 0 called broadcast where rank 1 called all_reduce"),
        "probes_mpi": ("argument-mismatch", "the reduce op"),
        "claimed_twice": ("argument-mismatch", "two processes both claim to be rank 0"),
        "two_addresses": (None, "the ranks meet at different addresses: rank 2 at"),
    }
    run = oddrank.run(scenarios("worlds.py", *faults), ["--level", "comm"])
    assert (run.status, len(run.findings)) == (FAULT, len(faults)), run.stderr
    for name, (kind, says) in faults.items():
        (finding,) = (finding for finding in run.findings if says in finding["message"])
        assert kind in (None, finding["kind"]), run.stderr
        assert name in ("claimed_twice", "two_addresses") or marked_lines(SOURCE, f"@{name}") <= lines_of(finding)
    (across,) = (finding for finding in run.findings if finding["kind"] == "deadlock")
    assert re.search(r"rank 2: c10d file .*/engine", text_of(across))
    assert "recv" in oddrank("show", run.out, "--launch", across["launch"], "--rank", 2).stdout
    assert json.loads(oddrank("analyze", run.out, "--format", "json").stdout) == run.report


def test_worlds_that_cannot_be_told_apart_are_inconclusive(oddrank):
    run = oddrank.run(scenarios("worlds.py", "one_store", "outliving"), ["--level", "comm", "--settle", 0.1])
    assert (run.status, run.findings) == (INCONCLUSIVE, []), run.stderr
    assert "cannot be told apart" in run.stderr
    assert "went on to another world, so its calls were not compared" in run.stderr


def test_a_driver_whose_workers_go_unrecorded_is_inconclusive(oddrank):
    driver = "import subprocess, sys, torch; subprocess.run([sys.executable, '-c', ''], env={})"
    run = oddrank.run([sys.executable, "-c", driver])
    assert (run.status, "without oddrank's environment" in run.stderr) == (INCONCLUSIVE, True), run.stderr


def test_a_world_size_that_is_not_the_launchers_is_named(oddrank):
    run = oddrank.run(forking_torchrun(2, ONE_POD), ["--hang-timeout", 1, "--level", "comm"], {"CLAIMED_SIZE": "4"})
    finding = run.expect_finding("argument-mismatch", [], marked_lines(ONE_POD, "@start"))
    assert finding["message"] == "ranks 0-1 joined a world of 4 ranks, but the launcher's WORLD_SIZE is 2"


def test_mpich_jobs_that_start_together_are_two_worlds(oddrank, compiled):
    job = shlex.join(map(str, mpirun(3, compiled(PROGRAMS / "faults.c", library="mpich"), library="mpich")))
    run = oddrank.run(["bash", "-c", f"{job} count --fixed & {job} operation --fixed; wait"])
    run.expect_clean()
    assert len({launch["worlds"][0]["name"] for launch in run.report["job"]["launches"]}) == 2


def start_pods(oddrank, *words, **more):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(listener.getsockname()[1]), "WORLD_SIZE": "2"}
    job = [sys.executable, ONE_POD, *words]
    return [oddrank.start(job, ["--level", "comm"], {**meeting, "RANK": str(rank), **more}) for rank in range(2)]


def test_one_run_in_each_pod_gives_one_report_at_rank_0(oddrank):
    first, second = (pod.finish() for pod in start_pods(oddrank, "skip"))
    assert marked_lines(ONE_POD, "@skipped") <= lines_of(first.findings[0]), first.stderr
    assert (first.status, second.status, first.report["job"]["ranks"]) == (FAULT, FAULT, 2), second.stderr


def test_the_folders_of_pods_that_never_met_are_merged_afterwards(oddrank):
    # A rank that takes itself for torchrun's leaves the introduction to an agent that is not there.
    pods = [pod.finish() for pod in start_pods(oddrank, TORCHELASTIC_RUN_ID="none")]
    assert [pod.status for pod in pods] == [INCONCLUSIVE, INCONCLUSIVE]
    merged = oddrank("analyze", *(pod.out for pod in pods))
    assert (merged.returncode, "2 collectives" in merged.stdout) == (0, True), merged.stdout


def test_variables_alone_record_a_job_and_watch_ends_it_only_if_told_to(oddrank, compiled):
    variables = json.loads(oddrank("env", "out", "--format", "json").stdout)
    command = mpirun(3, compiled(PROGRAMS / "faults.c"), "other_collective")
    job = subprocess.Popen(list(map(str, command)), env={**ENVIRONMENT, **os.environ, **variables}, cwd=oddrank.folder)
    try:
        observed = subprocess.Popen(
            ["oddrank", "watch", "out", "--until", "enough"], cwd=oddrank.folder, stderr=subprocess.PIPE, text=True
        )
        next(line for line in observed.stderr if "collective-mismatch" in line)
        assert job.poll() is None
        observed.kill()
        observed.communicate()
        stopping = subprocess.Popen(
            ["oddrank", "watch", "out", "--stop", "stuck", "--until", "enough"], cwd=oddrank.folder
        )
        assert job.wait(LIMIT_S) != 0
        (oddrank.folder / "enough").touch()
        assert stopping.wait(LIMIT_S) == FAULT
    finally:
        job.terminate()
    assert json.loads((oddrank.folder / "out" / "report.json").read_text())["findings"][0]["culprit_ranks"] == [2]
    assert oddrank("watch", "out").returncode == USAGE


def test_the_pytest_plugin_gives_each_test_its_own_verdict(tmp_path):
    (tmp_path / "test_ranks.py").write_text((PROGRAMS / "suite_with_ranks.py").read_text())
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "--oddrank", "--oddrank-level=comm", "-n1", "-q"],
        cwd=tmp_path,
        env={**ENVIRONMENT, **env, "PYTHONPATH": str(PROGRAMS)},
        capture_output=True,
        text=True,
        timeout=LIMIT_S,
    )
    verdicts = dict(
        reversed(pair) for pair in re.findall(r"^(\w+) +test_ranks.py::(?:\w+::)?(\w+)$", result.stdout, re.MULTILINE)
    )
    assert verdicts == {
        "test_deadlock": "fault",
        "test_silent": "fault",
        "test_healthy": "clean",
        "test_spawned_deadlock": "fault",
    }, result.stdout
    assert "3 failed, 2 passed" in result.stdout
    assert "error[deadlock]: ranks 0-1 wait for each other" in result.stdout
    assert len(list((tmp_path / "oddrank-runs").iterdir())) == len(verdicts)


def test_a_rank_that_is_claimed_again_later_is_an_error_at_the_hang_timeout(oddrank, tmp_path):
    script = tmp_path / "claims.py"
    script.write_text(
        "import os, time\n"
        "import torch.distributed as dist\n"
        "rank = int(os.environ['RANK'])\n"
        "time.sleep(rank == 2)\n"
        "dist.init_process_group('gloo', rank=rank % 2, world_size=3)\n"
    )
    run = oddrank.run(torchrun(3, script), ["--level", "comm", "--hang-timeout", 6])
    assert run.status == FAULT, run.stderr
    assert ["both claim to be rank 0" in finding["message"] for finding in run.findings] == [True]
