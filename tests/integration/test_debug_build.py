import subprocess

import pytest
from harness import USAGE, mpirun

SOURCES = {
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.22)
        project(job C)
        add_subdirectory(parts)
        add_executable(job main.c)
        target_link_libraries(job parts)""",
    "parts/CMakeLists.txt": "add_library(parts STATIC sum.c other.c)",
    "parts/other.c": "int other(void) { return 0; }",
    "parts/sum.c": """#include <mpi.h>
        int sum(int rank) {
          MPI_Allreduce(MPI_IN_PLACE, &rank, 1, MPI_INT, rank == 1 ? MPI_MAX : MPI_SUM, MPI_COMM_WORLD);
          return rank;
        }""",
    "main.c": """#include <mpi.h>
        int sum(int), other(void);
        int main(int argc, char** argv) {
          MPI_Init(&argc, &argv);
          MPI_Comm_rank(MPI_COMM_WORLD, &argc);
          sum(argc);
          return MPI_Finalize() + other();
        }""",
}


@pytest.fixture(params=["Ninja", "Unix Makefiles"])
def project(request, tmp_path):
    root = tmp_path / "my project"
    for name, text in SOURCES.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + "\n")
    options = ["-G", request.param, "-DCMAKE_BUILD_TYPE=Release", "-DCMAKE_C_COMPILER=mpicc.openmpi"]
    subprocess.run(["cmake", "-S", root, "-B", root / "build", *options], check=True, capture_output=True)
    build(root)
    return root


def build(root):
    return subprocess.run(["cmake", "--build", root / "build"], check=True, capture_output=True, text=True).stdout


def state_of(root):
    return {
        path: (path.read_bytes(), path.stat().st_mtime_ns) for path in (root / "build").rglob("*") if path.is_file()
    }


def test_only_the_named_file_gets_lines_and_all_can_be_restored(project, oddrank):
    def reported_stack():
        run = oddrank.run(mpirun(3, project / "build" / "job"))
        stack = run.expect_finding("argument-mismatch", [1])["locations"][0]["stack"]
        return [(frame["function"], frame["line"]) for frame in stack[:2]]

    before = state_of(project)
    assert reported_stack() == [("sum", None), ("main", None)]
    assert "oddrank debug-build" in oddrank.runs[0].stderr

    dry_run = oddrank("debug-build", project / "build", project / "parts/sum.c", "--dry-run")
    assert (len(dry_run.stdout.splitlines()), dry_run.stdout.count("-O0 -g")) == (3, 1), dry_run.stderr
    assert state_of(project) == before

    assert oddrank("debug-build", project / "build", project / "parts/sum.c").returncode == 0
    assert reported_stack() == [("sum", 3), ("main", None)]
    assert oddrank("debug-build", project / "build", project / "main.c").returncode == 0
    assert reported_stack() == [("sum", 3), ("main", 6)]

    assert oddrank("debug-build", project / "build", "--restore").returncode == 0
    assert state_of(project) == before
    assert "Building" not in build(project)


@pytest.mark.parametrize("breakage", ["this does not compile", "int missing(void); int f(void) { return missing(); }"])
def test_a_failure_leaves_the_build_as_it_was(breakage, project, oddrank):
    before = state_of(project)
    with (project / "parts/sum.c").open("a") as source:
        source.write(breakage)
    result = oddrank("debug-build", project / "build", project / "main.c", project / "parts/sum.c")
    assert (result.returncode, state_of(project)) == (1, before)


def test_originals_that_a_later_build_has_outdated_are_not_restored(project, oddrank):
    oddrank("debug-build", project / "build", project / "parts/sum.c")
    (project / "parts/other.c").write_text("int other(void) { return 0; }\nint added;\n")
    build(project)
    assert "Build it again" in oddrank("debug-build", project / "build", "--restore").stderr
    build(project)
    binary = (project / "build" / "job").read_bytes()
    assert b"added" in binary
    assert b".debug_line" not in binary


def test_wrong_usage(project, oddrank):
    for words, complaint in (
        ([project, project / "main.c"], "not a CMake build folder"),
        ([project / "build", project / "CMakeLists.txt"], "does not compile"),
        ([project / "build", "nothing.c"], "cannot find nothing.c"),
        ([project / "build"], "name the source files"),
    ):
        result = oddrank("debug-build", *words)
        assert result.returncode == USAGE
        assert complaint in result.stderr
