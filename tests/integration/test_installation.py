import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from harness import PROGRAMS, ROOT, mpirun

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
    others = {name for name in exports(preload) if not name.startswith(("MPI_", "PMPI_", "nccl", "cupti", "oddrank_"))}
    assert others == {"_exit", "_Exit", "dlsym"} | ({"InitializeInjection"} & others)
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


def test_pip_installs_a_working_command(oddrank, compiled, tmp_path, monkeypatch):
    venv = tmp_path / "venv"
    output_of(sys.executable, "-m", "venv", "--without-pip", venv)
    # Beside the main build and with its name for the compiler, it finds its objects in ccache.
    monkeypatch.setenv("CXX", os.environ.get("CXX", "c++"))
    settings = [f"--config-settings=build-dir={ROOT / 'build-wheel'}"]
    output_of(sys.executable, "-m", "pip", "wheel", "--no-build-isolation", *settings, "-w", tmp_path, ROOT)
    output_of(sys.executable, "-m", "pip", "--python", venv / "bin" / "python", "install", *tmp_path.glob("*.whl"))
    oddrank.command = venv / "bin" / "oddrank"
    oddrank.run(mpirun(3, compiled(FAULTS), "operation")).expect_finding("argument-mismatch", [2])
    assert "probe-" in oddrank("prepare", "--python", venv / "bin" / "python").stdout
