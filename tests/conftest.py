import functools
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness")

from harness import ROOT, TESTS, Oddrank, mpirun  # noqa: E402

os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
COMPILERS = {".c": "mpicc", ".cpp": "mpicxx", ".f90": "mpifort"}


@pytest.fixture
def oddrank(tmp_path):
    runner = Oddrank(tmp_path)
    yield runner
    for run in runner.runs:
        run.abandon()


@pytest.fixture(scope="session")
def compiled(tmp_path_factory):
    @functools.cache
    def build(source, flags="-g", library="openmpi"):
        binary = tmp_path_factory.mktemp("bin") / source.stem
        compiler = f"{COMPILERS[source.suffix]}.{library}"
        subprocess.run([compiler, source, "-pthread", *flags.split(), "-o", binary], cwd=binary.parent, check=True)
        return binary

    return build


@pytest.fixture
def installed_copy(tmp_path):
    """Moves the installation to a folder with an awkward name, and returns its command."""

    def copy(without=""):
        home = Path(shutil.which("oddrank")).resolve().parent.parent
        moved = shutil.copytree(home, tmp_path / "my tools" / "oddrank", ignore=shutil.ignore_patterns(without))
        return moved / "bin" / "oddrank"

    return copy


@pytest.fixture(scope="session")
def recorded(tmp_path_factory, compiled):
    """Runs an MPI program on three ranks, once, for the tests that only read its folder."""
    runner = Oddrank(tmp_path_factory.mktemp("recorded"))

    @functools.cache
    def record(source, *words):
        return runner.run(mpirun(3, compiled(source, f"-g -I{ROOT / 'include'}"), *words)).out

    return record


@pytest.fixture(scope="session")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    shutil.unpack_archive(TESTS / "samples" / "format-1.tar.xz", folder)
    return folder


def pytest_addoption(parser):
    parser.addoption("--expected-skips", metavar="REGEX", help="fail a test that is skipped for another reason")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    expected = item.config.getoption("--expected-skips")
    if report.skipped and expected is not None and not re.search(expected, reason := report.longrepr[2]):
        report.outcome, report.longrepr = "failed", f"this skip was not expected: {reason}"
    return report
