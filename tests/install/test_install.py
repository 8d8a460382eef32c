"""Installs oddrank as its users do: in a new environment outside the checkout, not as root, and with no compiler.

WHEEL names the wheel. The tests marked `exhaustive` download PyTorch, several gigabytes each. The others borrow the
checkout's.
"""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import zipfile
from pathlib import Path

import pytest
from harness import ENVIRONMENT, FAULT, INCONCLUSIVE, ROOT, TESTS, mpirun, torchrun

LIMIT_S = 3600
NOBODY = 65534
TOOLCHAIN = ROOT / ".cache" / "wheel" / "toolchain"
COMPILER = re.compile(r"(.*-)?(cc|c\+\+|g\+\+|gcc|clang.*|ld|as)(-\d+)?")


@pytest.fixture(scope="session")
def wheel():
    return Path(os.environ["WHEEL"]).absolute()


class User:
    def __init__(self, folder, python):
        self.folder, self.bin = folder, folder / "venv" / "bin"
        subprocess.run([python, "-m", "venv", "--without-pip", folder / "venv"], check=True)
        (folder / "tools").mkdir()
        for tool in Path("/usr/bin").iterdir():
            if not COMPILER.fullmatch(tool.name):
                (folder / "tools" / tool.name).symlink_to(tool)
        (folder / "home").mkdir()
        self.ids = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.geteuid() == 0 else {}
        if self.ids:
            os.chown(folder / "home", NOBODY, NOBODY)

    def install(self, *words):
        """The environment is not writable for the job, as in a container image."""
        subprocess.run(
            [sys.executable, "-m", "pip", "--quiet", "--python", self.bin / "python", "install", *words], check=True
        )

    def run(self, *words, status=0, **more):
        home = str(self.folder / "home")
        env = {**ENVIRONMENT, "PATH": f"{self.bin}:{self.folder / 'tools'}", "HOME": home, "TMPDIR": home, **more}
        result = subprocess.run(
            list(map(str, words)), cwd=home, env=env, capture_output=True, text=True, timeout=LIMIT_S, **self.ids
        )
        assert result.returncode == status, result.stdout + result.stderr
        return result.stdout + result.stderr

    def expect_a_skipped_layer(self):
        job = shutil.copy(TESTS / "cases" / "fsdp_skipped_layer.py", self.folder)
        launch = ["python", "-m", "torch.distributed.run", *torchrun(3, job)[1:]]
        output = self.run("oddrank", "run", "--", *launch, status=FAULT)
        assert re.search(r"error\[missing-collective\]: rank 1 skipped the all_gather of layers\.1", output), output
        assert "building" not in output
        assert "Coverage:" not in output

    def expect_a_deadlock(self, program):
        output = self.run(
            "oddrank", "run", "--out", "ring", "--", *mpirun(2, shutil.copy(program, self.folder)), status=FAULT
        )
        assert "error[deadlock]" in output
        assert "mpi_send_ring.c:" in output


@pytest.fixture
def folder():
    """pytest's own folders are closed to other users."""
    with tempfile.TemporaryDirectory(prefix="oddrank-install-") as name:
        os.chmod(name, 0o755)
        yield Path(name)


def with_python(folder, version):
    subprocess.run(
        [
            "micromamba",
            "create",
            "--quiet",
            "--yes",
            "--prefix",
            folder / "python",
            "--channel",
            "conda-forge",
            f"python={version}",
        ],
        check=True,
    )
    return User(folder, folder / "python" / "bin" / "python")


def borrow_pytorch(user):
    """Hard links, because the checkout may lie where only its owner can go."""
    (packages,) = (user.folder / "venv" / "lib").glob("python3.*/site-packages")
    subprocess.run(["cp", "--archive", "--link", sysconfig.get_path("purelib"), user.folder / "borrowed"], check=False)
    if not (user.folder / "borrowed" / "torch" / "__init__.py").exists():
        shutil.rmtree(user.folder / "borrowed", ignore_errors=True)
        (user.folder / "borrowed").symlink_to(sysconfig.get_path("purelib"))
    (packages / "borrowed.pth").write_text(f"{user.folder / 'borrowed'}\n")
    return packages / "oddrank"


def test_the_wheel_serves_a_user_with_no_compiler(folder, wheel, compiled):
    user = with_python(folder, "{}.{}".format(*sys.version_info))
    user.install(wheel)
    home = borrow_pytorch(user)
    user.expect_a_skipped_layer()
    user.expect_a_deadlock(compiled(TESTS / "cases" / "mpi_send_ring.c"))

    # The dynamic linker and the C library of glibc 2.28 run the command, and a program with the preload in it.
    (root,) = TOOLCHAIN.glob("*/sysroot")
    # This machine's C++ library needs a newer glibc.
    libraries = [root / "lib64", TOOLCHAIN.with_name("libstdcxx") / "lib", TOOLCHAIN / "lib"]
    old = [next(root.glob("lib64/ld-2.28.so")), "--library-path", os.pathsep.join(map(str, libraries))]
    report = subprocess.run(
        [*old, home / "bin" / "oddrank", "analyze", folder / "home" / "ring"], capture_output=True, text=True
    )
    assert (report.returncode, "error[deadlock]" in report.stdout) == (FAULT, True), report.stderr
    preload = {"LD_PRELOAD": str(home / "lib" / "liboddrank_front.so"), "LD_DEBUG": "files"}
    version = subprocess.run(
        [*old, root / "usr" / "bin" / "getconf", "GNU_LIBC_VERSION"], env=preload, capture_output=True, text=True
    )
    assert (version.stdout, f"calling init: {home}/lib/liboddrank_preload.so" in version.stderr) == (
        "glibc 2.28\n",
        True,
    )

    # As with a nightly build of PyTorch.
    for recorder in home.glob("recorders/*-torch-*"):
        recorder.unlink()
    script = (
        "import time, torch.distributed as d; d.init_process_group('gloo', store=d.HashStore(), rank=0, world_size=1)"
    )
    assert "there is no C++ compiler" in user.run("oddrank", "run", "--", "python", "-c", script, status=INCONCLUSIVE)
    output = user.run(
        "oddrank", "run", "--hang-timeout", 1, "--", "python", "-c", script + "\ntime.sleep(600)", status=FAULT
    )
    assert "<string>:2" in output


def test_the_wheel_is_small_and_self_contained_and_keeps_its_libraries_to_itself(wheel, tmp_path):
    assert wheel.stat().st_size <= 30_000_000
    shown = subprocess.run(
        [TOOLCHAIN / "bin" / "auditwheel", "show", wheel], capture_output=True, text=True, check=True
    ).stdout
    assert re.search(
        r'consistent with the following platform tag: "manylinux_2_(1\d|2[0-8])_', " ".join(shown.split())
    ), shown
    zipfile.ZipFile(wheel).extractall(tmp_path)
    assert {"fmt", "elfutils", "py-spy"} <= {path.name for path in tmp_path.glob("*.dist-info/licenses/bundled/*")}
    for library in [*tmp_path.glob("oddrank/lib/*.so"), *tmp_path.glob("oddrank/recorders/*.so")]:
        listing = subprocess.run(["nm", "-DCg", "--defined-only", library], capture_output=True, text=True).stdout
        assert "::" not in listing, library
    assert b"cuptiSubscribe" in (tmp_path / "oddrank" / "lib" / "liboddrank_preload.so").read_bytes()


@pytest.mark.exhaustive
@pytest.mark.parametrize(("python", "torch"), [("3.10", "2.8.0"), ("3.12", "2.11.0"), ("3.14", "2.16.0")])
def test_the_wheel_serves_other_pythons_and_pytorches(folder, wheel, python, torch):
    user = with_python(folder, python)
    user.install(wheel, f"torch=={torch}", "numpy")
    user.expect_a_skipped_layer()


@pytest.mark.exhaustive
def test_pip_installs_the_last_commit_from_git(folder, compiled):
    user = with_python(folder, "3.12")
    user.install(f"git+file://{ROOT}")
    user.expect_a_deadlock(compiled(TESTS / "cases" / "mpi_send_ring.c"))
