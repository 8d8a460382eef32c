import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from harness import PROGRAMS, ROOT, mpirun
from pages import code_blocks

HOME = Path(shutil.which("oddrank")).resolve().parent.parent
FAULTS = PROGRAMS / "faults.c"


def output_of(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def exports(library):
    return {line.split()[-1] for line in output_of("nm", "-D", "--defined-only", library).splitlines()}


def dependencies(library):
    return set(re.findall(r"NEEDED.*\[(?:lib)?([\w+-]+)", output_of("readelf", "-d", library)))


def test_the_preload_exports_only_its_hooks_and_needs_only_libc():
    preload = HOME / "lib" / "liboddrank_preload.so"
    others = {name for name in exports(preload) if not name.startswith(("MPI_", "PMPI_", "oddrank_"))}
    assert {"_exit", "_Exit", "__gmon_start__"} <= others
    for_libraries = {"InitializeInjection", "mca_base_var_process_env_list_from_file"}
    assert others <= {
        "_exit",
        "_Exit",
        "__gmon_start__",
        "sigaction",
        "signal",
        "__sysv_signal",
        "pthread_create",
        *for_libraries,
    }
    assert {name for name in dependencies(preload) if not name.startswith("ld-linux")} == {"c"}


def test_the_adapters_export_only_their_hooks_and_need_only_what_the_job_has():
    for library in output_of("oddrank", "prepare", "--python", sys.executable).splitlines():
        path = library.partition(": ")[2]
        assert all(name.startswith("oddrank_") for name in exports(path))
        needed = {name for name in dependencies(path) if not name.startswith("ld-linux")}
        assert needed <= (
            {"c", "m"} if "probe" in path else {"c", "m", "stdc++", "gcc_s", "c10", "c10_cuda", "torch_cpu"}
        )


def test_a_moved_installation_works_and_needs_no_python(oddrank, installed_copy, compiled):
    oddrank.command = installed_copy(without="*.py")
    oddrank.run(mpirun(3, compiled(FAULTS), "operation")).expect_finding("argument-mismatch", [2])


def test_a_moved_cmake_installation_is_a_package(oddrank, tmp_path):
    output_of("cmake", "--install", ROOT / "build", "--prefix", tmp_path / "first")
    prefix = (tmp_path / "first").rename(tmp_path / "moved here")
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.22)\nproject(solver C)\nadd_executable(solver solver.c)\n"
        + code_blocks(ROOT / "docs" / "guide" / "install.md", "cmake")[0]
    )
    shutil.copy(PROGRAMS / "traffic.c", tmp_path / "solver.c")
    build = tmp_path / "build"
    settings = [f"-DCMAKE_PREFIX_PATH={prefix}", "-DCMAKE_C_COMPILER=mpicc.openmpi"]
    output_of("cmake", "-S", tmp_path, "-B", build, "-G", "Unix Makefiles", *settings)
    output_of("cmake", "--build", build)
    assert f"{prefix}/include" in "".join(path.read_text() for path in build.rglob("flags.make"))
    oddrank.command = prefix / "bin" / "oddrank"
    finding = oddrank.run(mpirun(3, build / "solver", 1, "mismatch")).expect_finding("argument-mismatch", [1])
    assert finding["module"] == "layers.0"


def test_pip_installs_a_working_command(oddrank, tmp_path, monkeypatch):
    venv = tmp_path / "venv"
    output_of(sys.executable, "-m", "venv", "--without-pip", venv)
    # Beside the main build and with its name for the compiler, it finds its objects in ccache.
    monkeypatch.setenv("CXX", os.environ.get("CXX", "c++"))
    settings = [f"--config-settings=build-dir={ROOT / 'build-wheel'}"]
    output_of(sys.executable, "-m", "pip", "wheel", "--no-build-isolation", *settings, "-w", tmp_path, ROOT)
    output_of(sys.executable, "-m", "pip", "--python", venv / "bin" / "python", "install", *tmp_path.glob("*.whl"))
    oddrank.command = venv / "bin" / "oddrank"
    demo = oddrank("demo", "--python", venv / "bin" / "python")
    assert (demo.returncode, "error[deadlock]" in demo.stdout, "halo_exchange.c:24" in demo.stdout) == (0, True, True)
    assert "the torch job is left out" in demo.stderr
    assert "probe-" in oddrank("prepare", "--python", venv / "bin" / "python").stdout
