"""Generated programs on the real libraries. TEST_BATCHES sets how many batches of ten each library gets."""

import os
import shlex
import subprocess
import sys

import pytest
from harness import FAULT, TESTS, marked_lines, mpirun
from plan import SIZE, fault_of, plan
from sources import GLOO, MPI, write_c, write_python

GENERATOR = TESTS / "generator"
BATCHES = int(os.environ.get("TEST_BATCHES", "1"))
PROGRAMS_IN_BATCH = 10
FAULTS_IN_BATCH = 3
# A quarter of the time for which a rank dawdles, so that any false deadlock is taken for proved.
HASTY = ["--level", "comm", "--settle", 0.1]

libraries = pytest.mark.parametrize("library", ["openmpi", "mpich", "gloo"])
batches = pytest.mark.parametrize("batch", range(BATCHES))


def build(folder, library, plans):
    """Return the source, and the program that runs it."""
    if library == "gloo":
        (folder / "programs.py").write_text(write_python(plans))
        return folder / "programs.py", [sys.executable, folder / "programs.py"]
    (folder / "programs.c").write_text(write_c(plans))
    sources = [folder / "programs.c", GENERATOR / "runtime.c"]
    command = [f"mpicc.{library}", "-g", "-w", "-pthread", f"-I{GENERATOR}", *sources, "-o", folder / "programs"]
    subprocess.run(command, check=True)
    return sources[0], mpirun(SIZE, folder / "programs", library=library)


def make_plans(library, batch, count, has_faults):
    first = (["openmpi", "mpich", "gloo"].index(library) * 10_000 + batch) * count
    dialect = GLOO if library == "gloo" else MPI
    seeds = range(first, first + count)
    return [plan(seed, dialect, batch % 2 == 1, fault_of(seed) if has_faults else None) for seed in seeds]


def thread_level(batch):
    return "multiple" if batch % 2 == 1 else "single"


@libraries
@batches
def test_correct_programs_are_left_alone(library, batch, oddrank, tmp_path):
    _, job = build(tmp_path, library, make_plans(library, batch, PROGRAMS_IN_BATCH, has_faults=False))
    run = oddrank.run([*job, 0, PROGRAMS_IN_BATCH, thread_level(batch)], HASTY, {"PYTHONPATH": str(GENERATOR)})
    # Ranks dawdle on purpose here, so straggler notes are true.
    assert [finding for finding in run.report["findings"] if finding["kind"] != "straggler"] == [], run.stderr
    assert (run.status, run.report["verdict"]) == (0, "clean"), run.stderr
    assert library != "gloo" or run.stdout.count("finished") == PROGRAMS_IN_BATCH


@libraries
@batches
def test_a_planted_fault_is_named_with_its_line(library, batch, oddrank, tmp_path):
    source, job = build(tmp_path, library, make_plans(library, batch, FAULTS_IN_BATCH, has_faults=True))
    if library != "gloo":
        launches = ([*job, number, number + 1, thread_level(batch)] for number in range(FAULTS_IN_BATCH))
        job = ["sh", "-c", "; ".join(shlex.join(map(str, launch)) for launch in launches)]
    # A rank that polls proves no deadlock, so a fault may need the timeout.
    run = oddrank.run(job, [*HASTY, "--hang-timeout", 3, "--patience", 2], {"PYTHONPATH": str(GENERATOR)})
    assert (run.status, run.launches) == (FAULT, FAULTS_IN_BATCH), run.stderr
    for number in range(FAULTS_IN_BATCH):
        (error,) = (f for f in run.report["findings"] if (f["launch"], f["severity"]) == (number + 1, "error"))
        cited = {place["line"] for place in error["locations"] if place["file"] == str(source)}
        assert cited & marked_lines(source, f"@fault{number}"), run.stderr
