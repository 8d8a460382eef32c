"""Installs what builds the wheel: conda-forge's GCC for glibc 2.28, the libraries, and each Python."""

from __future__ import annotations

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).absolute().parent.parent
WORK = ROOT / ".cache" / "wheel"
PREFIX = WORK / "toolchain"
PYTHON = PREFIX / "bin" / "python"
MACHINE = platform.machine()
COMPILER = PREFIX / "bin" / f"{MACHINE}-conda-linux-gnu-g++"
# The newest C++ library that manylinux_2_28 lets a wheel count on.
OLDEST_LIBSTDCXX = WORK / "libstdcxx" / "lib" / "libstdc++.so.6"
PACKAGES = PREFIX / "lib" / "python3.12" / "site-packages"
LIBRARIES = (
    "asio",
    "cli11",
    "elfutils",
    "fmt",
    "libsodium",
    "mimalloc",
    "nlohmann_json",
    "pugixml",
    "tomlplusplus",
    "zstd",
)
ENVIRONMENT = {
    **os.environ,
    "PATH": f"{PREFIX / 'bin'}{os.pathsep}{os.environ['PATH']}",
    "CC": str(COMPILER).removesuffix("g++") + "gcc",
    "CXX": str(COMPILER),
}


def run(*words: str | Path, folder: Path = ROOT, **variables: str) -> str:
    return subprocess.run(
        words, cwd=folder, env=ENVIRONMENT | variables, stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def pip(*words: str | Path) -> None:
    run(PYTHON, "-m", "pip", "--quiet", "--disable-pip-version-check", *words)


def install_python(version: str) -> Path:
    return _create(WORK / f"python-{version}", [f"python={version}", "pip"]) / "bin" / "python"


def install() -> None:
    subfolder = "linux-64" if MACHINE == "x86_64" else f"linux-{MACHINE}"
    tools = [f"gxx_{subfolder}=13", f"sysroot_{subfolder}=2.28", "ccache", "cmake", "ninja", "patchelf"]
    _create(PREFIX, [*tools, "python=3.12", "pip", *LIBRARIES])
    requirements = run(PYTHON, "-c", _PRINT_BUILD_REQUIREMENTS).splitlines()
    pip("install", "--root-user-action=ignore", "auditwheel", "py-spy", "wheel", *requirements)
    _create(OLDEST_LIBSTDCXX.parent.parent, ["libstdcxx-ng=7.5"], "--no-deps")


def nvidia_headers() -> Path:
    (folder,) = PACKAGES.glob("nvidia/*/include")
    return folder


_PRINT_BUILD_REQUIREMENTS = (
    "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['build-system']['requires'], sep='\\n')"
)


def _create(prefix: Path, packages: list[str], *options: str) -> Path:
    stamp = prefix / "requested.txt"
    if stamp.exists() and stamp.read_text().split() == packages:
        return prefix
    if shutil.which("micromamba") is None:
        sys.exit("The wheel's compiler comes from conda-forge. Install micromamba first")
    shutil.rmtree(prefix, ignore_errors=True)
    run("micromamba", "create", "--quiet", "--yes", "--prefix", prefix, "--channel", "conda-forge", *options, *packages)
    stamp.write_text("\n".join(packages))
    return prefix
