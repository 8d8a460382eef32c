"""Python's ways to NCCL, on the stand-ins: PyTorch's CUDA build, and ctypes."""

import json
import os
import subprocess
import sys
import tarfile

import pytest
from check import copied_fingerprints
from forking import forking_torchrun
from harness import PROGRAMS, marked_lines, mpirun, torchrun
from scenarios import TORCH_FAULTS
from standins import LIBRARIES, SHARED, SOURCES, needs_cuda_torch, needs_standins

pytestmark = needs_standins

TRAIN = SOURCES / "train.py"
CTYPES = PROGRAMS / "ctypes_nccl.py"


def train(*words):
    return [sys.executable, PROGRAMS / "on_standins.py", LIBRARIES, *forking_torchrun(3, TRAIN, *words)[1:]]


@needs_cuda_torch
@pytest.mark.parametrize("scenario", TORCH_FAULTS, ids=lambda scenario: scenario.name)
def test_a_c10d_call_and_its_nccl_calls_give_one_finding(oddrank, scenario):
    run = oddrank.run(train(scenario.name))
    finding = run.expect_finding(scenario.kind, list(scenario.culprits), marked_lines(TRAIN, f"# {scenario.name}"))
    assert scenario.says in run.stderr
    assert not any("nccl" in place["activity"] for place in finding["locations"])

    twin = oddrank.run(train(scenario.name, "healthy"))
    twin.expect_clean()
    assert twin.report["coverage"]["notes"] == []
    assert twin.report["devices"][1]["memory"]["tensors"]["peak_bytes"] >= 32


@needs_cuda_torch
def test_the_device_kernel_compiles_and_gives_the_hashes_of_the_cpu(oddrank):
    """The real NVRTC compiles it. The stand-in then runs the same source on the CPU."""
    run = oddrank.run(torchrun(1, PROGRAMS / "on_standins.py", LIBRARIES, TRAIN, "values"), ["--level", "values"])
    run.expect_clean()
    on_cpu, on_device = zip(*copied_fingerprints(oddrank.command, run.out), strict=True)
    assert on_cpu == on_device
    assert len({hashes[0] for hashes in on_device}) == 5


def test_ctypes_reaches_the_hooks(oddrank):
    job = mpirun(3, sys.executable, CTYPES, LIBRARIES, "reduction")
    oddrank.run(job).expect_finding("argument-mismatch", [1], marked_lines(CTYPES, "# reduction"))
    oddrank.run([*job, "healthy"]).expect_clean()


def test_mpi_nccl_and_c10d_share_one_wait_for_graph(oddrank):
    job = mpirun(3, sys.executable, CTYPES, LIBRARIES, "mixed")
    finding = oddrank.run(job).expect_finding("deadlock", [])
    assert {"ncclAllReduce", "MPI_Barrier", "all_reduce"} <= {
        place["activity"].split()[0] for place in finding["locations"]
    }
    oddrank.run([*job, "healthy"]).expect_clean()


def gpu_check(out, devices, *words):
    env = {**os.environ, "LD_LIBRARY_PATH": str(LIBRARIES), "STANDIN_DEVICES": str(devices)}
    command = [sys.executable, SOURCES / "check.py", "--out", out, "--program", SHARED, *words]
    return subprocess.run(command, env=env, capture_output=True, text=True)


def test_the_gpu_check_fails_without_a_gpu(tmp_path):
    result = gpu_check(tmp_path, 0)
    assert result.returncode == 1
    assert "there is no GPU here" in result.stderr


def test_the_gpu_check_keeps_recordings_and_names_the_device(tmp_path):
    result = gpu_check(tmp_path, 1, "reduction")
    assert result.returncode == 0, result.stdout + result.stderr
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (summary["gpu"], summary["results"]) == ("stand-in", {"reduction": True, "reduction-healthy": True})
    with tarfile.open(tmp_path / "recordings.tar.xz") as archive:
        assert "reduction/out/report.json" in archive.getnames()
