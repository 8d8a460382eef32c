"""`make gpu-check`, rehearsed on the simulated device."""

import json
import os
import random
import subprocess
import sys
import zipfile
from types import SimpleNamespace

import pytest
from checks import checks_in_order
from harness import ENVIRONMENT
from judges import Recording
from results import Results
from standins import OLDER_TORCH, SHARED, SOURCES, needs_device, on_device, with_torch
from test_nccl_binding import has_no_driver

CHECKS = checks_in_order("program", 1, "elementwise")


def gpu_check(folder, out, *words, env):
    command = [sys.executable, SOURCES / "check.py", "--out", folder / out, "--work", folder / "work"]
    command += ["--model", "elementwise", *words]
    result = subprocess.run(command, env={**ENVIRONMENT, **os.environ, **env}, capture_output=True, text=True)
    summary = folder / out / "summary.json"
    return result, json.loads(summary.read_text()) if summary.exists() else None


def statuses(summary):
    return {name: result["status"] for name, result in summary["checks"].items()}


@needs_device
def test_it_compiles_checks_times_and_keeps_recordings(tmp_path):
    names = ["memory", "profiler", "skipped", "torch-values", "step-plain-1", "step-ops-1", "calls-comm-1"]
    env = with_torch(OLDER_TORCH, STANDIN_DEVICES="3")
    # The program that it compiles knows nothing of the simulated device.
    env["LD_PRELOAD"] = "libnccl.so.2 libcuda_adoption.so"
    result, summary = gpu_check(tmp_path, "out", *names, "devices", env=env)
    assert statuses(summary) == {**dict.fromkeys(names, "passed"), "devices": "skipped"}, result.stdout + result.stderr
    assert result.returncode == 0
    assert summary["costs"]["step-plain"]["ratios"] == [1]
    assert summary["costs"]["step-ops"]["ratios"][0] > 0
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["log.txt", "recordings-1.zip", "summary.json"]
    assert "skipped.tar.gz" in zipfile.ZipFile(tmp_path / "out" / "recordings-1.zip").namelist()


@needs_device
def test_checks_fail_if_cupti_records_nothing(tmp_path):
    names = ["legal", "memory", "profiler", "calls-ops-1"]
    env = on_device(CUDA_INJECTION64_PATH="/no/such/tool.so")
    result, summary = gpu_check(tmp_path, "out", "--program", SHARED, *names, env=env)
    assert (result.returncode, statuses(summary)) == (1, dict.fromkeys(names, "failed"))
    assert "no allocate of 32 MiB was recorded" in result.stdout


@needs_device
def test_it_stops_in_time_and_counts_what_an_earlier_run_did(tmp_path):
    gpu_check(tmp_path, "first", "--program", SHARED, "legal", env=on_device())
    result, _ = gpu_check(tmp_path, "second", "--program", SHARED, "--seconds", "1", env=on_device())
    assert result.returncode == 4
    assert f"1 passed, 0 failed, 0 skipped, {len(CHECKS) - 1} to run" in result.stdout


@has_no_driver
def test_it_fails_without_a_gpu(tmp_path):
    result, summary = gpu_check(tmp_path, "out", env={})
    assert (result.returncode, summary) == (1, None)
    assert "there is no GPU here, so nothing was checked" in result.stderr


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.name)
def test_no_check_passes_a_run_in_which_nothing_was_recorded(check):
    report = {"verdict": "clean", "job": {"exit_status": 0}, "findings": [], "coverage": {"notes": []}}
    assert check.judge(Recording(report, "" if check.options is None else "figures: 1"))


def test_it_resumes_with_what_teaches_most(tmp_path):
    old = Results(tmp_path, tmp_path, [], [], "old")
    old.add("passed before", "passed")
    old.add("failed before", "failed")
    new = Results(tmp_path, tmp_path, [], [], "new")
    new.add("passed", "passed")
    new.add("failed", "failed")
    elsewhere = Results(tmp_path, tmp_path / "another machine", [tmp_path / "summary.json"], [], "new")
    checks = [SimpleNamespace(name=name) for name in ("passed", "failed", "passed before", "never", "failed before")]
    assert [check.name for check in elsewhere.pending(checks)] == ["failed before", "never", "passed before", "failed"]


def test_recordings_fill_at_most_six_archives(tmp_path, monkeypatch):
    monkeypatch.setattr("results.ARCHIVE_BYTES", 12_000)
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / "log").write_bytes(random.Random(0).randbytes(8000))
    results = Results(tmp_path, tmp_path, [], [], "build")
    kept = [results.keep_recording(tmp_path / "run") for _ in range(7)]
    assert kept == [*(f"recordings-{number}.zip" for number in range(1, 7)), None]
