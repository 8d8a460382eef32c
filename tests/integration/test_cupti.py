"""Kernels and device memory, from the stand-in for CUPTI."""

from collections import Counter

import pytest
from harness import mpirun
from standins import SHARED, marked_places, needs_device, notes, on_device

pytestmark = needs_device

MIB = 1 << 20
SPIN = "spin(unsigned long)"


def spins(oddrank, run, rank):
    """The steps in which the rank's kernel was recorded, and those in which it was also timed."""
    kernels = [event for event in oddrank.events(run, rank) if event.get("name") == SPIN]
    return [kernel["step"] for kernel in kernels], [kernel["step"] for kernel in kernels if "nanoseconds" in kernel]


def test_kernels_and_memory_are_recorded(oddrank):
    run = oddrank.run(mpirun(2, SHARED, "memory"), env=on_device())
    events = oddrank.events(run, 1)
    (kernel,) = (event for event in events if event.get("name") == SPIN)
    assert (kernel["grid"], kernel["block"], kernel["device"]) == ([3, 2, 1], [32, 1, 1], 1)
    assert kernel["nanoseconds"] >= 20_000_000

    sizes = [MIB << shift for shift in range(6)]
    before = events[: events.index(kernel)]
    assert [event["bytes"] for event in before if event["event"] == "allocate"][-6:] == sizes
    assert [event["bytes"] for event in before if event["event"] == "copy"][-1] == MIB
    assert [event["bytes"] for event in events[len(before) :] if event["event"] == "free"][:6] == sizes

    (device,) = (device for device in run.report["devices"] if device["rank"] == 1)
    memory = device["memory"]["driver"]
    # The buffer was allocated before the process became a rank, and outlives all that NCCL takes.
    assert (device["device"], memory["bytes"]) == (1, 128 * MIB)
    assert memory["peak_bytes"] >= 128 * MIB + sum(sizes)
    ((_, line),) = marked_places("memory")
    assert {"bytes": 32 * MIB, "line": line}.items() <= next(
        holder for holder in memory["live_at_peak"] if holder["line"] == line
    ).items()


def test_kernels_of_a_graph_are_listed(oddrank):
    events = oddrank.events(oddrank.run(mpirun(2, SHARED, "replay", "healthy"), env=on_device()), 0)
    # Two launches of one kernel as the job begins, and then three of two.
    assert Counter(event["event"] for event in events if event.get("in_graph") or event["event"] == "graph") == {
        "graph": 5,
        "kernel": 8,
    }


@pytest.mark.parametrize(
    ("options", "timed"),
    [((), [0, 1, 2, 3, 4, 50]), (("--kernel-times", "all"), list(range(60))), (("--kernel-times", "none"), [])],
)
def test_kernels_are_timed_in_a_sample_of_steps_and_the_report_says_so(oddrank, options, timed):
    run = oddrank.run(mpirun(2, SHARED, "steps"), options, on_device())
    run.expect_clean()
    assert spins(oddrank, run, 0) == (list(range(60)), timed)
    assert ("timed in a sample of the steps" in notes(run)) == (options == ())


def test_ranks_and_steps_choose_the_kernels_too(oddrank):
    run = oddrank.run(mpirun(2, SHARED, "steps"), ["--ranks", "1", "--steps", "20-21"], on_device())
    run.expect_clean()
    assert spins(oddrank, run, 1) == ([20, 21], [20, 21])
    assert not {"kernel", "allocate"} & {event["event"] for event in oddrank.events(run, 0)}
    assert all(device["memory"]["driver"]["peak_bytes"] >= 128 * MIB for device in run.report["devices"])


@pytest.mark.parametrize("version", ["19", "26", "130001"])
def test_one_build_serves_cuda_12_and_13(oddrank, version):
    run = oddrank.run(mpirun(2, SHARED, "memory"), env=on_device(STANDIN_CUPTI_VERSION=version))
    assert notes(run) == ""
    assert len([event for event in oddrank.events(run, 0) if event.get("name") == SPIN and "nanoseconds" in event]) == 1


@pytest.mark.parametrize(
    ("name", "env", "reason"),
    [
        ("profiler", {}, "after a profiler in the job"),
        ("legal", {"STANDIN_CUPTI_TAKEN": "1"}, "Nsight"),
        ("legal", {"STANDIN_CUPTI_VERSION": "990000"}, "the CUPTI of CUDA 99"),
        ("legal", {"STANDIN_CUPTI_VERSION": "18"}, "the CUPTI of CUDA 11"),
        ("legal", {"CUDA_INJECTION64_PATH": "/no/such/tool.so"}, "names another tool"),
    ],
)
def test_the_report_says_why_kernels_were_not_recorded(oddrank, name, env, reason):
    run = oddrank.run(mpirun(2, SHARED, name), env=on_device(**env))
    run.expect_clean()
    assert reason in notes(run)
