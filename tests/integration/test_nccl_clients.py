"""Python's ways to NVIDIA's own NCCL, over the simulated device: two releases of PyTorch, and ctypes."""

import sys

import pytest
from forking import forking_torchrun
from harness import PROGRAMS, marked_lines, mpirun, torchrun
from judges import copied_fingerprints
from scenarios import TORCH_FAULTS, TORCH_HEALTHY, Scenario
from standins import NCCL_FOLDER, OLDER_NCCL, OLDER_TORCH, SOURCES, needs_device, notes, on_device, with_torch

pytestmark = needs_device

TRAIN = SOURCES / "train.py"
CTYPES = PROGRAMS / "ctypes_nccl.py"
BY_NAME = {scenario.name: scenario for scenario in TORCH_FAULTS}
# Otherwise a watchdog waits up to a minute for Flight Recorder's dump.
HASTY_WATCHDOG = {"TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC": "100"}
# The simulated device runs no kernel, which oddrank must notice before it compares any sums.
NOTHING_COMPUTED = "replicas on the device were not compared: it did not compute a known number"

on_each_torch = pytest.mark.parametrize("torch", ["newest", OLDER_TORCH])


def expect(oddrank, scenario, env, options=()):
    run = oddrank.run(forking_torchrun(scenario.ranks, TRAIN, scenario.name), (*scenario.options, *options), env)
    lines = marked_lines(TRAIN, rf"  # (\w+ )*{scenario.name}")
    finding = run.expect_finding(scenario.kind, list(scenario.culprits), lines)
    assert scenario.says in run.stderr
    assert not scenario.module or finding["module"] == scenario.module
    return finding


def expect_clean(oddrank, scenario, env):
    run = oddrank.run(forking_torchrun(scenario.ranks, TRAIN, scenario.name, "healthy"), env=env)
    run.expect_clean()
    assert notes(run) == (NOTHING_COMPUTED if scenario.name in ("ddp", "fsdp") else "")
    assert "notice" not in run.stderr
    return run


@on_each_torch
@pytest.mark.parametrize("name", BY_NAME)
def test_a_c10d_call_and_its_nccl_calls_give_one_finding(oddrank, torch, name):
    finding = expect(oddrank, BY_NAME[name], with_torch(torch))
    assert not any(place["activity"].startswith("ncclS") for place in finding["locations"])
    twin = expect_clean(oddrank, BY_NAME[name], with_torch(torch))
    assert any(
        device["memory"]["tensors"]["peak_bytes"] >= 32
        for device in twin.report["devices"]
        if "tensors" in device["memory"]
    )


@on_each_torch
@pytest.mark.parametrize("scenario", TORCH_HEALTHY, ids=lambda scenario: scenario.name)
def test_a_correct_program_is_clean(oddrank, torch, scenario):
    expect_clean(oddrank, scenario, with_torch(torch))


@pytest.mark.parametrize("name", ["shrunk", "weight_sync"])
def test_a_group_with_other_ranks_than_its_worlds_is_followed(oddrank, name):
    scenario = Scenario(name, "argument-mismatch", (), says="the reduce op")
    expect(oddrank, scenario, with_torch(OLDER_TORCH))
    expect_clean(oddrank, scenario, with_torch(OLDER_TORCH))


def test_a_hang_in_backward_is_found_with_communication_alone(oddrank):
    expect(oddrank, BY_NAME["backward_crossed"], with_torch("newest"), ["--level", "comm"])


def test_non_blocking_communicators_are_watched(oddrank):
    env = with_torch(OLDER_TORCH, TORCH_NCCL_USE_COMM_NONBLOCKING="1")
    expect(oddrank, BY_NAME["crossed"], env)
    expect_clean(oddrank, BY_NAME["crossed"], env)


@pytest.mark.parametrize(
    ("torch", "env"),
    [
        ("newest", {}),
        (OLDER_TORCH, {}),
        (OLDER_TORCH, {"TORCH_NCCL_ASYNC_ERROR_HANDLING": "1"}),
        (OLDER_TORCH, {"TORCH_NCCL_BLOCKING_WAIT": "1"}),
    ],
    ids=["newest", "older", "older-aborts-first", "older-blocking-wait"],
)
def test_a_watchdogs_abort_is_blamed_on_the_device_that_never_reached_the_call(oddrank, torch, env):
    run = oddrank.run(forking_torchrun(3, TRAIN, "stuck_device"), env=with_torch(torch, **HASTY_WATCHDOG, **env))
    finding = run.expect_finding("stall", [1], marked_lines(TRAIN, "# watchdog"))
    assert "the device of rank 1 never reached the all_reduce" in finding["message"]


@on_each_torch
def test_if_all_devices_reached_the_call_the_machine_is_the_suspect(oddrank, torch):
    run = oddrank.run(forking_torchrun(3, TRAIN, "broken_link"), env=with_torch(torch, **HASTY_WATCHDOG))
    finding = run.expect_finding("stall", [], marked_lines(TRAIN, "# watchdog"))
    assert "the calls agree" in finding["message"]
    assert "the machine or the network is the suspect" in finding["hint"]
    assert "  NCCL_PROTO: Simple on rank 1; not set on ranks 0,2" in finding["details"]
    assert "  NCCL_PLUGIN_TOKEN: (not recorded) on rank 1; not set on ranks 0,2" in finding["details"]
    assert not any(b"hunter2" in path.read_bytes() for path in run.out.rglob("*") if path.is_file())


def test_oddrank_yields_cupti_to_torch_profiler_and_still_follows_the_device(oddrank):
    run = oddrank.run(torchrun(2, TRAIN, "profiler"), env=with_torch("newest"))
    run.expect_clean()
    assert "such as torch.profiler, took CUPTI" in notes(run)
    assert "device progress" not in notes(run)


def test_the_device_kernel_compiles_and_gives_the_hashes_of_the_cpu(oddrank):
    """The real NVRTC compiles it. The stand-in then runs the same source on the CPU."""
    run = oddrank.run(forking_torchrun(1, TRAIN, "values"), ["--level", "values"], with_torch("newest"))
    run.expect_clean()
    on_cpu, on_gpu = zip(*copied_fingerprints(oddrank.events(run, 0)), strict=True)
    assert on_cpu == on_gpu
    assert len({hashes[0] for hashes in on_gpu}) == 5


def test_symmetric_memory_gets_a_note(oddrank):
    code = (
        "import contextlib, torch, torch.distributed._symmetric_memory as memory\n"
        "with contextlib.suppress(Exception): memory.rendezvous(torch.ones(1), 'group')"
    )
    assert "symmetric memory was used" in notes(oddrank.run([sys.executable, "-c", code]))


def test_ctypes_reaches_the_hooks(oddrank):
    job = mpirun(3, sys.executable, CTYPES, "reduction")
    oddrank.run(job, env=on_device()).expect_finding("argument-mismatch", [1], marked_lines(CTYPES, "# reduction"))
    oddrank.run([*job, "healthy"], env=on_device()).expect_clean()


def test_waits_through_a_second_copy_of_the_runtime_are_seen(oddrank):
    job = mpirun(3, sys.executable, CTYPES, "second_runtime")
    oddrank.run(job, ["--level", "comm"], on_device()).expect_finding("deadlock", [])
    oddrank.run([*job, "healthy"], ["--level", "comm"], on_device()).expect_clean()


def test_two_releases_of_nccl_work_in_one_process(oddrank):
    job = mpirun(3, sys.executable, CTYPES, "second_nccl")
    env = on_device(SECOND_NCCL=str(NCCL_FOLDER / OLDER_NCCL / "libnccl.so.2"))
    oddrank.run(job, env=env).expect_finding("argument-mismatch", [1], marked_lines(CTYPES, "# reduction"))
    oddrank.run([*job, "healthy"], env=env).expect_clean()


def test_a_kernel_that_communicates_by_itself_gets_a_note(oddrank):
    run = oddrank.run(mpirun(2, sys.executable, CTYPES, "custom_kernel"), env=on_device())
    run.expect_clean()
    assert "such as a custom all-reduce" in notes(run)


def test_mpi_nccl_and_c10d_share_one_wait_for_graph(oddrank):
    job = mpirun(3, sys.executable, CTYPES, "mixed")
    finding = oddrank.run(job, env=on_device()).expect_finding("deadlock", [])
    assert {"ncclAllReduce", "MPI_Barrier", "all_reduce"} <= {
        place["activity"].split()[0] for place in finding["locations"]
    }
    oddrank.run([*job, "healthy"], env=on_device()).expect_clean()
