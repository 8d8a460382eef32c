import json
import os
import shutil
import subprocess

import pytest
from harness import ENVIRONMENT, FAULT, PROGRAMS, is_alive, marked_lines, mpirun

FAULTS = PROGRAMS / "faults.c"
EXPECTED = {
    "other_collective": ("collective-mismatch", [2]),
    "blocking_with_immediate": ("collective-mismatch", [0]),
    "count": ("argument-mismatch", [1]),
    "datatype": ("argument-mismatch", [1]),
    "operation": ("argument-mismatch", [2]),
    "root": ("argument-mismatch", [2]),
    "splits": ("argument-mismatch", []),
    "skipped_reduce": ("missing-collective", [0]),
    "in_subgroup": ("argument-mismatch", [0]),
    "creation_order": ("collective-mismatch", [1]),
    "crossed_communicators": ("deadlock", []),
    "wait_cycle": ("deadlock", []),
    "truncation": ("argument-mismatch", []),
    "message_type": ("argument-mismatch", []),
    "tag": ("argument-mismatch", []),
    "unreceived": ("missing-collective", [2]),
    "threads": ("deadlock", []),
    "crash": ("rank-failure", [1]),
    "overflow": ("rank-failure", [1]),
    "killed": ("rank-failure", [2]),
    "aborts": ("rank-failure", [2]),
    "leaves": ("rank-failure", [1]),
    "spins": ("stall", [1]),
}


@pytest.mark.parametrize("name", EXPECTED)
def test_fault(name, oddrank, compiled):
    run = oddrank.run(mpirun(3, compiled(FAULTS), name), ["--hang-timeout", 3] if name == "spins" else [])
    run.expect_finding(*EXPECTED[name], marked_lines(FAULTS, f"@{name}"))
    assert json.loads(oddrank("analyze", run.out, "--format", "json").stdout) == run.report
    assert not any(map(is_alive, run.rank_pids))


@pytest.mark.parametrize("name", EXPECTED)
def test_healthy_twin(name, oddrank, compiled):
    oddrank.run(mpirun(3, compiled(FAULTS), name, "--fixed")).expect_clean()


def test_legal_patterns_are_clean_and_give_the_same_result(oddrank, compiled):
    job = mpirun("4", compiled(PROGRAMS / "legal.c"))
    plain = subprocess.run(job, env={**ENVIRONMENT, **os.environ}, capture_output=True, text=True, check=True)
    run = oddrank.run(job)
    run.expect_clean()
    assert run.stdout == plain.stdout != ""
    assert run.report["coverage"]["notes"] == []
    assert len(run.logs) == 4


@pytest.mark.parametrize("flags", ["-g", "-g -O2", "-g -no-pie"])
def test_callers_of_a_shared_helper_are_told_apart(flags, oddrank, compiled):
    source = PROGRAMS / "helpers.cpp"
    oddrank.run(mpirun(3, compiled(source, flags), "--fixed")).expect_clean()
    run = oddrank.run(mpirun(3, compiled(source, flags)))
    finding = run.expect_finding("missing-collective", [1], marked_lines(source, "@helper"))
    for place, marker in zip(finding["locations"], ["@odd", "@usual"], strict=True):
        assert "sum" in place["function"]
        assert {place["stack"][1]["line"]} == marked_lines(source, marker)
    assert "called from" in run.stderr


def test_code_without_debug_information_is_named_by_function(oddrank, compiled):
    run = oddrank.run(mpirun(3, compiled(FAULTS, "-O0"), "datatype"))
    place = run.expect_finding("argument-mismatch", [1])["locations"][0]
    assert (place["file"], place["function"]) == (None, "datatype")
    assert "Compile it with -g" in run.stderr


def test_a_rebuilt_binary_gives_no_lines(oddrank, compiled, tmp_path):
    binary = shutil.copy(compiled(FAULTS), tmp_path / "job")
    run = oddrank.run(mpirun(3, binary, "datatype"))
    shutil.copy(compiled(FAULTS, "-g -O2"), binary)
    later = oddrank("analyze", run.out)
    assert later.returncode == FAULT
    assert "has changed since the run" in later.stdout
    assert "faults.c:" not in later.stdout


@pytest.mark.parametrize("faulty_step", [-1, 10, 29_990])
def test_a_log_that_wraps(faulty_step, oddrank, compiled):
    source = PROGRAMS / "long_run.c"
    run = oddrank.run(mpirun(3, compiled(source), 30_000, faulty_step), ["--log-limit", 1])
    assert all(log.stat().st_size <= 2**20 for log in run.logs)
    later = json.loads(oddrank("analyze", run.out, "--format", "json").stdout)
    assert "overwritten" in later["coverage"]["notes"][0]
    if faulty_step < 0:
        run.expect_clean()
        assert later["verdict"] == "clean"
    else:
        assert run.status == FAULT
        (finding,) = later["findings"]
        assert finding["culprit_ranks"] == [1]
        assert ("overwritten" in finding["message"]) == (faulty_step == 10)


def test_the_users_own_preload_keeps_working(oddrank, compiled):
    tool = compiled(PROGRAMS / "other_tool.c", "-shared -fPIC")
    run = oddrank.run(mpirun(3, compiled(FAULTS), "other_collective"), env={"LD_PRELOAD": str(tool)})
    run.expect_finding("collective-mismatch", [2])
    assert "the other tool saw a barrier" in oddrank.run(
        mpirun(3, compiled(FAULTS), "count", "--fixed"), env={"LD_PRELOAD": str(tool)}
    ).stdout


def test_each_job_of_a_script_is_an_attempt(oddrank, compiled):
    job = " ".join(mpirun("3", str(compiled(FAULTS)), "operation"))
    run = oddrank.run(["sh", "-c", f"{job} --fixed && {job}"])
    assert run.expect_finding("argument-mismatch", [2])["attempt"] == 2
    assert run.report["job"]["attempts"] == 2


def test_a_program_run_without_mpirun_is_one_rank(oddrank, compiled):
    run = oddrank.run([compiled(FAULTS), "datatype"])
    run.expect_clean()
    assert run.report["job"]["ranks"] == 1
