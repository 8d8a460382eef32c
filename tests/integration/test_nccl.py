"""C++ programs on NVIDIA's own NCCL, over the simulated device."""

import os
from collections import Counter
from pathlib import Path

import pytest
from harness import INCONCLUSIVE, mpirun, wait_until
from scenarios import FAULTS, HEALTHY
from standins import BUILT, NCCL_VERSIONS, SHARED, STATIC, marked_places, needs_device, notes, on_device, release_of

pytestmark = needs_device

BY_NAME = {scenario.name: scenario for scenario in FAULTS}
SEEDS = range(1, 1 + int(os.environ.get("TEST_SEEDS", "10")))


def expect(oddrank, scenario, program=SHARED, options=(), env=None):
    run = oddrank.run(mpirun(scenario.ranks, program, scenario.name), (*scenario.options, *options), env or on_device())
    finding = run.expect_finding(scenario.kind, list(scenario.culprits), severity=scenario.severity)
    places = {(Path(place["file"] or "").name, place["line"]) for place in finding["locations"]}
    assert places & marked_places(scenario.marker or scenario.name), run.stderr
    assert scenario.says in run.stderr
    return run


def expect_clean(oddrank, ranks, *words, env):
    run = oddrank.run(mpirun(ranks, *words), env=env)
    run.expect_clean()
    assert notes(run) == ""
    assert "notice" not in run.stderr


@pytest.mark.parametrize(
    ("nccl", "name"),
    [
        (nccl, fault.name)
        for nccl in NCCL_VERSIONS
        for fault in FAULTS
        if SHARED.exists() and release_of(nccl) >= fault.nccl
    ],
)
def test_a_fault_is_found_and_its_twin_is_clean(oddrank, nccl, name):
    expect(oddrank, BY_NAME[name], env=on_device(nccl))
    expect_clean(oddrank, BY_NAME[name].ranks, SHARED, name, "healthy", env=on_device(nccl))


@pytest.mark.parametrize("nccl", NCCL_VERSIONS)
@pytest.mark.parametrize("scenario", HEALTHY, ids=lambda scenario: scenario.name)
def test_a_correct_program_is_clean(oddrank, nccl, scenario):
    expect_clean(oddrank, scenario.ranks, SHARED, scenario.name, env=on_device(nccl))


@pytest.mark.parametrize("nccl", NCCL_VERSIONS)
@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_correct_program_is_clean(oddrank, nccl, seed):
    expect_clean(oddrank, 2 + seed % 3, STATIC if seed % 4 == 0 else SHARED, "random", seed, env=on_device(nccl))


@pytest.mark.parametrize("name", ["through_event", "replay", "ring"])
def test_cupti_sees_the_waits_of_a_static_runtime(oddrank, name):
    expect(oddrank, BY_NAME[name], STATIC)


def test_events_serve_a_static_runtime_without_cupti(oddrank):
    run = expect(oddrank, BY_NAME["slow_kernel"], STATIC, ["--level", "comm"])
    assert "device progress" not in notes(run)
    assert run.report["devices"] == []


def test_a_host_that_polls_is_reported_at_once_and_left_to_recover(oddrank):
    run = oddrank.start(mpirun(2, SHARED, "recovers"), env=on_device())
    wait_until(lambda: "stopped after 120 s (--patience)" in run.stderr)
    assert "rank 1 never called the ncclAllReduce of rank 0" in run.stderr
    (run.folder / "give-up").touch()
    run.finish().expect_finding("missing-collective", [], severity="warning")
    assert (run.status, run.report["job"]["end"]) == (0, "job-ended")


def test_opposite_launch_orders_are_an_error_once_they_hang(oddrank):
    run = oddrank.run(mpirun(3, SHARED, "two_streams"), env=on_device(STANDIN_ONE_KERNEL="1"))
    run.expect_finding("deadlock", [])


def test_nccls_profiler_plugin_is_left_to_the_user(oddrank):
    assert oddrank.run(["sh", "-c", "echo ${NCCL_PROFILER_PLUGIN-unset}"]).stdout == "unset\n"
    plugin = str(BUILT / "plugin" / "libnccl-profiler.so")
    run = expect(oddrank, BY_NAME["skipped"], env=on_device(NCCL_PROFILER_PLUGIN=plugin))
    assert run.stdout.count("the user's plugin is loaded") == 3


@pytest.mark.parametrize(("name", "ranks"), [("reduction", 3), ("devices", 2)])
def test_with_no_launcher_the_first_communicator_numbers_the_ranks(oddrank, name, ranks):
    script = f'for r in $(seq 0 {ranks - 1}); do TEST_RANK=$r TEST_SIZE={ranks} "$0" "$@" & done; wait'
    job = ["sh", "-c", script, SHARED, name]
    oddrank.run(job, env=on_device()).expect_finding("argument-mismatch", [1 if ranks == 3 else 2])
    oddrank.run([*job, "healthy"], env=on_device()).expect_clean()


def test_a_member_without_a_log_makes_the_run_inconclusive(oddrank):
    script = 'TEST_RANK=1 LD_PRELOAD= CUDA_INJECTION64_PATH= "$0" legal & "$0" legal; wait'
    run = oddrank.run(["sh", "-c", script, SHARED], env=on_device(TEST_SIZE="2"))
    assert (run.status, run.report["findings"]) == (INCONCLUSIVE, [])
    assert "1 of the 2 members of nccl-" in notes(run)


@pytest.mark.parametrize("name", ["one_stream", "first_messages"])
def test_a_later_analysis_agrees(oddrank, name):
    run = expect(oddrank, BY_NAME[name])
    assert oddrank("analyze", run.out, "--format", "json").stdout == (run.out / "report.json").read_text()
    assert "error[deadlock]" in oddrank("analyze", run.out, "--calls", "fewest").stdout


def test_show_names_peers_by_world_rank_and_links_kernels_to_calls(oddrank):
    events = oddrank.events(oddrank.run(mpirun(4, SHARED, "split", "healthy"), env=on_device()), 1)
    call = [event for event in events if event.get("function") == "ncclAllReduce"][-1]
    assert call["members"] == "1-3"
    stages = Counter(event["event"] for event in events if event.get("id") == call["id"])
    assert stages - Counter(["started"]) == Counter(["call", "launched", "completed"])
    (kernel,) = (event for event in events if event.get("cause") == call["id"] and event["event"] == "kernel")
    assert kernel["name"].startswith("ncclDevKernel_AllReduce")


def test_memory_that_is_shared_between_processes_gets_a_note(oddrank):
    run = oddrank.run(mpirun(2, SHARED, "shared_memory"), ["--level", "comm"], on_device())
    run.expect_clean()
    assert "as for a custom all-reduce" in notes(run)
