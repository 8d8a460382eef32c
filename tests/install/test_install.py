"""Installs oddrank into new environments, as a user would, around real installations of PyTorch.

This downloads about 10 GB, so it is not part of `make test`. The install from git is of the last commit.
SECOND_PYTHON names a Python 3.12 if none is on PATH.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from harness import ENVIRONMENT, FAULT, ROOT

LIMIT_S = 3600
REBUILDING = "oddrank: building the c10d recorder for PyTorch "


class Environment:
    """Never activated, and with nothing of the checkout's on its PATH."""

    def __init__(self, python, folder):
        self.folder = folder
        self.bin = folder / "venv" / "bin"
        path = [entry for entry in os.environ["PATH"].split(os.pathsep) if not Path(entry, "oddrank").exists()]
        inherited = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}
        self.variables = ENVIRONMENT | inherited
        self.variables |= {"PATH": os.pathsep.join(path), "ODDRANK_CACHE_DIR": str(folder / "cache")}
        # With the paths and the compiler's name of the main build, ccache has most objects already.
        self.variables |= {"TMPDIR": str(folder), "CCACHE_BASEDIR": str(folder), "CXX": os.environ.get("CXX", "c++")}
        self.run(python, "-m", "venv", folder / "venv")

    def run(self, *words, status=0):
        result = subprocess.run(
            words, cwd=self.folder, env=self.variables, capture_output=True, text=True, timeout=LIMIT_S
        )
        assert result.returncode == status, result.stdout + result.stderr
        return result.stdout + result.stderr

    def pip(self, *words):
        self.run(self.bin / "python", "-m", "pip", *words)

    def expect_only_the_mpi_demo(self):
        output = self.run(self.bin / "oddrank", "demo", "--python", self.bin / "python")
        assert "error[deadlock]" in output
        assert "has no PyTorch" in output

    def expect_a_cmake_package(self):
        (home,) = self.folder.glob("venv/lib/*/site-packages/oddrank")
        (self.folder / "main.c").write_text("#include <oddrank.h>\nint main(void) { oddrank_step(1); }")
        (self.folder / "CMakeLists.txt").write_text(
            "cmake_minimum_required(VERSION 3.22)\nproject(main C)\nfind_package(oddrank REQUIRED)\n"
            "add_executable(main main.c)\ntarget_link_libraries(main oddrank::annotations)"
        )
        self.run("cmake", "-B", "consumer", f"-DCMAKE_PREFIX_PATH={home}")
        self.run("cmake", "--build", "consumer")

    def expect_the_main_job(self):
        job = shutil.copy(ROOT / "examples" / "skipped_all_reduce.py", self.folder)
        launch = [self.bin / "torchrun", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", "3", job]
        output = self.run(self.bin / "oddrank", "run", "--", *launch, status=FAULT)
        assert "error[missing-collective]: rank 1 skipped the all_reduce at skipped_all_reduce.py:29" in output
        assert "Coverage:" not in output
        return output

    def expect_any_order_to_work(self, oddrank, torch):
        self.pip("install", *oddrank)
        self.expect_only_the_mpi_demo()
        self.expect_a_cmake_package()

        self.pip("install", "--no-compile", torch, "numpy")
        assert REBUILDING in self.expect_the_main_job()

        self.pip("uninstall", "--yes", "oddrank")
        self.pip("install", "--no-cache-dir", *oddrank)
        assert REBUILDING not in self.expect_the_main_job()
        output = self.run(self.bin / "oddrank", "demo")
        assert "error[missing-collective]" in output
        assert "error[deadlock]" in output


@pytest.fixture
def folder(tmp_path):
    yield tmp_path
    shutil.rmtree(tmp_path / "venv", ignore_errors=True)


def second_python():
    candidates = [os.environ.get("SECOND_PYTHON"), shutil.which("python3.12")]
    candidates += Path.home().glob(".pyenv/versions/3.12*/bin/python3")
    for candidate in filter(None, candidates):
        if subprocess.run([candidate, "--version"], capture_output=True).returncode == 0:
            return candidate
    pytest.fail("there is no Python 3.12. Name one with SECOND_PYTHON")


def test_pip_installs_from_git(folder):
    source = ["--config-settings=build-dir=build", f"git+file://{ROOT}"]
    Environment(sys.executable, folder).expect_any_order_to_work(source, "torch")


def test_a_wheel_serves_another_python_and_an_upgraded_pytorch(folder):
    builder = Environment(sys.executable, folder)
    builder.variables["CCACHE_BASEDIR"] = str(ROOT)
    builder.pip("wheel", f"--config-settings=build-dir={ROOT / 'build-wheel'}", "--wheel-dir", folder, ROOT)
    shutil.rmtree(folder / "venv")

    environment = Environment(second_python(), folder)
    environment.expect_any_order_to_work(list(folder.glob("*.whl")), "torch==2.11.*")

    environment.pip("install", "--no-compile", "--upgrade", "torch")
    environment.variables["CXX"] = "absent-compiler"
    script = "import torch.distributed as d; d.init_process_group('gloo', store=d.HashStore(), rank=0, world_size=1)"
    output = environment.run(
        environment.bin / "oddrank", "run", "--", environment.bin / "python", "-c", script, status=4
    )
    assert "there is no C++ compiler named absent-compiler. Install g++, or set CXX" in output
    del environment.variables["CXX"]
    output = environment.expect_the_main_job()
    assert REBUILDING in output
    assert f"{REBUILDING}2.11" not in output
