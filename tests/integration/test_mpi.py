import json
import os
import shutil
import subprocess

import pytest
from harness import ENVIRONMENT, FAULT, INCONCLUSIVE, LIMIT_S, PROGRAMS, findings_in, is_alive, marked_lines, mpirun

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
    "buffered_cycle": ("deadlock", []),
    "struct_order": ("argument-mismatch", [2]),
    "within_one_call": ("argument-mismatch", []),
    "matched_probe": ("argument-mismatch", []),
    "neighbors": ("argument-mismatch", [1]),
    "fence": ("missing-collective", [2]),
    "file": ("collective-mismatch", [0]),
    "polls": ("stall", []),
    "crash": ("rank-failure", [1]),
    "overflow": ("rank-failure", [1]),
    "killed": ("rank-failure", [2]),
    "aborts": ("rank-failure", [2]),
    "leaves": ("rank-failure", [1]),
    "spins": ("stall", [1]),
    "thread_overflow": ("rank-failure", [1]),
    "bad_destination": ("rank-failure", [2]),
    "grid": ("argument-mismatch", [1]),
    "bridge": ("missing-collective", [0]),
    "detach": ("deadlock", []),
    "stolen": ("missing-collective", [0]),
    "lucky": ("deadlock", [0]),
    "unwaited": ("unfinished-request", [0]),
    "one_lost_send": ("unfinished-request", [0]),
}


both_libraries = pytest.mark.parametrize("library", ["openmpi", "mpich"])


@both_libraries
@pytest.mark.parametrize("name", EXPECTED)
def test_fault(name, library, oddrank, compiled):
    job = mpirun(3, compiled(FAULTS, library=library), name, library=library)
    run = oddrank.run(job, ["--hang-timeout", 2] if EXPECTED[name][0] == "stall" else [])
    severity = "warning" if name in ("buffered_cycle", "lucky", "unwaited", "one_lost_send") else "error"
    kind, culprits = EXPECTED[name]
    # A library that aborts may do so before the third rank has made the call, which leaves a tie.
    callers = [rank for finding in run.findings for place in finding["locations"] for rank in place["ranks"]]
    is_tie = kind.endswith("mismatch") and len(callers) == 2 and run.report["job"]["exit_status"] != 0
    run.expect_finding(kind, [] if is_tie else culprits, marked_lines(FAULTS, f"@{name}"), severity)
    assert json.loads(oddrank("analyze", run.out, "--format", "json").stdout) == run.report
    assert not any(map(is_alive, run.rank_pids))


def test_a_lost_send_counts_once_among_those_that_share_its_handle(oddrank, compiled):
    (finding,) = oddrank.run(mpirun(3, compiled(FAULTS), "one_lost_send")).findings
    assert finding["message"] == "rank 0 called MPI_Finalize without completing its MPI_Isend"


@pytest.mark.parametrize("name", EXPECTED)
def test_healthy_twin(name, oddrank, compiled):
    """Those of Open MPI are among the hundred jobs of test_harmlessness.py."""
    oddrank.run(mpirun(3, compiled(FAULTS, library="mpich"), name, "--fixed", library="mpich")).expect_clean()


@both_libraries
def test_legal_patterns_are_clean_and_give_the_same_result(library, oddrank, compiled):
    job = mpirun("4", compiled(PROGRAMS / "legal.c", library=library), library=library)
    plain = subprocess.run(job, env={**ENVIRONMENT, **os.environ}, capture_output=True, text=True, check=True)
    run = oddrank.run(job)
    run.expect_clean()
    assert run.stdout == plain.stdout != ""
    assert run.report["coverage"]["notes"] == []
    assert len(run.logs) == 4


@pytest.mark.parametrize(
    ("name", "culprits"), [("large_count", [1]), ("persistent", [2]), ("exchange", []), ("none", None)]
)
def test_functions_of_mpi_4(name, culprits, oddrank, compiled):
    source = PROGRAMS / "mpi4.c"
    run = oddrank.run(mpirun(3, compiled(source, library="mpich"), name, library="mpich"))
    if culprits is None:
        run.expect_clean()
        assert (run.report["coverage"]["collectives"], run.report["coverage"]["messages"]) == (7, 3)
    else:
        run.expect_finding("argument-mismatch", culprits, marked_lines(source, f"@{name}"))


@both_libraries
@pytest.mark.parametrize("binding", ["HEADER", "MODULE", "F08"])
def test_fortran(binding, library, oddrank, compiled):
    source = PROGRAMS / "bindings.f90"
    binary = compiled(source, f"-g -cpp -fallow-argument-mismatch -w -D{binding}", library)
    oddrank.run(mpirun(3, binary, "--fixed", library=library)).expect_clean()
    run = oddrank.run(mpirun(3, binary, library=library))
    place = run.expect_finding("argument-mismatch", [1])["locations"][0]
    assert (place["file"], {place["line"]}) == (str(source), marked_lines(source, "@fault"))


def test_mpi_and_c10d_share_one_wait_for_graph(oddrank):
    source = PROGRAMS / "mixed.py"
    oddrank.run(mpirun(2, "python3", source, "--fixed")).expect_clean()
    finding = oddrank.run(mpirun(2, "python3", source)).expect_finding("deadlock", [])
    assert {place["line"] for place in finding["locations"]} == marked_lines(source, "@fault")


def test_an_unknown_library_is_left_alone(oddrank, tmp_path):
    source = PROGRAMS / "unknown_mpi.c"
    subprocess.run(["cc", "-DLIBRARY", "-shared", "-fPIC", source, "-o", tmp_path / "libstub.so"], check=True)
    subprocess.run(["cc", source, tmp_path / "libstub.so", "-o", tmp_path / "job"], check=True)
    run = oddrank.run([tmp_path / "job"])
    assert (run.status, run.stdout) == (INCONCLUSIVE, "barrier on 42\n")
    assert "neither Open MPI nor MPICH" in run.report["coverage"]["notes"][0]


@pytest.mark.parametrize("flags", ["-g", "-g -O2", "-g -no-pie"])
def test_callers_of_a_shared_helper_are_told_apart(flags, oddrank, compiled):
    source = PROGRAMS / "helpers.cpp"
    oddrank.run(mpirun(3, compiled(source, flags), "--fixed")).expect_clean()
    run = oddrank.run(mpirun(3, compiled(source, flags)))
    finding = run.expect_finding("missing-collective", [1], marked_lines(source, "@helper"))
    for place, marker in zip(finding["locations"][:2], ["@odd", "@usual"], strict=True):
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
def test_a_log_that_wraps_unread(faulty_step, oddrank, compiled):
    """With `env` and no `watch`, nothing reads the logs while the job runs."""
    variables = json.loads(oddrank("env", "out", "--log-limit", 1, "--format", "json").stdout)
    job = mpirun(3, compiled(PROGRAMS / "long_run.c"), 30_000, faulty_step, "ragged")
    subprocess.run(list(map(str, job)), env={**ENVIRONMENT, **os.environ, **variables}, check=True, timeout=LIMIT_S)
    assert all(log.stat().st_size <= 2**20 for log in (oddrank.folder / "out" / "logs").glob("*.oddlog"))
    later = json.loads(oddrank("analyze", "out", "--format", "json").stdout)
    assert any("overwritten unread" in note for note in later["coverage"]["notes"])
    if faulty_step < 0:
        assert later["verdict"] == "inconclusive"
    else:
        (finding,) = findings_in(later)
        assert finding["culprit_ranks"] == [1]
        assert ("overwritten" in finding["message"]) == (faulty_step == 10)


def test_the_users_own_preload_keeps_working(oddrank, compiled):
    tool = compiled(PROGRAMS / "other_tool.c", "-shared -fPIC")
    run = oddrank.run(mpirun(3, compiled(FAULTS), "other_collective"), env={"LD_PRELOAD": str(tool)})
    run.expect_finding("collective-mismatch", [2])
    assert (
        "the other tool saw a barrier"
        in oddrank.run(mpirun(3, compiled(FAULTS), "count", "--fixed"), env={"LD_PRELOAD": str(tool)}).stdout
    )


def test_a_program_built_with_address_sanitizer(oddrank, compiled):
    job = mpirun(3, compiled(FAULTS, "-g -fsanitize=address"), "operation")
    run = oddrank.run(job, env={"ASAN_OPTIONS": "detect_leaks=0"})
    run.expect_finding("argument-mismatch", [2], marked_lines(FAULTS, "@operation"))
    assert run.report["job"]["exit_status"] == 0


def test_each_job_of_a_script_is_a_launch(oddrank, compiled):
    job = " ".join(mpirun("3", str(compiled(FAULTS)), "operation"))
    run = oddrank.run(["sh", "-c", f"{job} --fixed && {job}"])
    assert run.expect_finding("argument-mismatch", [2])["launch"] == 2
    assert run.launches == 2


def test_a_program_run_without_mpirun_is_one_rank(oddrank, compiled):
    run = oddrank.run([compiled(FAULTS), "datatype"])
    run.expect_clean()
    assert run.report["job"]["ranks"] == 1
