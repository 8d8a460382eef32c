"""Finds the parts of the recorder that depend on Python or PyTorch. One that the wheel does not ship is compiled, once.

Run as a script, it builds them ahead of time into the installation or, with --describe, says whether it could.
"""

from __future__ import annotations

import fcntl
import hashlib
import os
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

HOME = Path(__file__).absolute().parent
_SOURCES = HOME / "src"
_SHIPPED = HOME / "recorders"
_PREBUILT = HOME / "prebuilt"
FLAGS = ("-std=c++20", "-O2", "-DNDEBUG", "-fPIC", "-fno-plt", "-fvisibility=hidden", "-w")
# The job may later load a newer C++ library than the compiler's, so the probe must not load that first.
PROBE_FLAGS = ("-fno-exceptions", "-static-libstdc++", "-static-libgcc")
EXPORTS = "tracer/python/exports.map"
# Each recorder's source, and the libraries of PyTorch's that it calls.
RECORDERS = {
    "probe": ("tracer/python/probe.cpp", ()),
    "c10d": ("comm/c10d/adapter.cpp", ("torch_cpu", "c10")),
    "operators": ("tracer/torch/operators.cpp", ("torch_cpu", "c10")),
    "allocator": ("tracer/torch/allocator.cpp", ("c10_cuda", "c10")),
}


class BuildError(Exception):
    """Says what is missing, and what to do about it."""


class Target(NamedTuple):
    name: str
    made_for: str
    key: str  # Equal keys mean that one library fits both.
    find_flags: Callable[[], list[str]]


def torch_key(version: str, commit: str, has_cxx11_abi: bool, is_debug: bool) -> str:
    """The CPU and CUDA builds of a release share a commit, which settles the layout of PyTorch's classes."""
    return f"torch-{version.partition('+')[0]}-{commit[:12]}-abi{int(has_cxx11_abi)}{'-debug' * is_debug}"


def python_probe() -> Target:
    version = f"Python {sys.version_info.major}.{sys.version_info.minor}"
    if not (3, 10) <= sys.version_info[:2] <= (3, 14) or sys.implementation.name != "cpython":
        raise BuildError(f"oddrank supports CPython 3.10 to 3.14, and this is {sys.implementation.name} {version[7:]}")
    if "t" in sys.abiflags:
        raise BuildError("oddrank does not support Python without the GIL")
    # CPython's layouts are fixed from the first final release of a minor version.
    stage = "" if sys.version_info.releaselevel == "final" else f"-{sys.hexversion:x}"
    key = f"{sysconfig.get_config_var('SOABI')}{stage}"
    return Target("probe", version, key, lambda: [*_python_header_flags(), *PROBE_FLAGS])


def torch_adapter() -> Target:
    return _torch_target("c10d", list)


def torch_operators() -> Target:
    return _torch_target("operators", _python_header_flags)


def torch_allocator() -> Target:
    return _torch_target("allocator", _cuda_header_flags)


def _torch_target(name: str, find_more_flags: Callable[[], list[str]]) -> Target:
    import torch

    if tuple(int(part) for part in torch.__version__.split(".")[:2]) < (2, 7):
        raise BuildError(f"oddrank supports PyTorch 2.7 and later, and this is {torch.__version__}")
    root, has_cxx11_abi = Path(torch.__file__).parent, torch.compiled_with_cxx11_abi()
    flags = [f"-D_GLIBCXX_USE_CXX11_ABI={int(has_cxx11_abi)}", "-isystem", str(root / "include"), f"-L{root / 'lib'}"]
    key = torch_key(torch.__version__, torch.version.git_version, has_cxx11_abi, torch.version.debug)
    return Target(name, f"PyTorch {torch.__version__}", key, lambda: [*flags, "-ldl", *find_more_flags()])


def _python_header_flags() -> list[str]:
    return ["-isystem", sysconfig.get_path("include")]


def _cuda_header_flags() -> list[str]:
    """NVIDIA's runtime wheel lacks the crt folder that its own headers include. Triton's has it."""
    import torch

    packages = Path(torch.__file__).parent.parent
    toolkits = (os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda")
    folders = [
        *sorted(packages.glob("nvidia/*/include")),
        packages / "triton" / "backends" / "nvidia" / "include",
        *(Path(toolkit, "include") for toolkit in toolkits if toolkit),
    ]
    flags = []
    for header in ("cuda_runtime_api.h", "crt/host_defines.h"):
        folder = next((folder for folder in folders if (folder / header).exists()), None)
        if folder is None:
            raise BuildError("CUDA's headers were not found. Set CUDA_HOME to the toolkit's folder")
        flags += ["-isystem", str(folder)]
    return flags


def shipped_library(target: Target) -> Path | None:
    path = _SHIPPED / f"{target.name}-{target.key}.so"
    return path if path.exists() else None


def compiled_library(target: Target) -> Path:
    """Return the target's shared library, which is built if no earlier job has done so."""
    name = _file_name(target)
    if (_PREBUILT / name).exists():
        return _PREBUILT / name
    return _build_once(target, _user_cache() / name)


def _user_cache() -> Path:
    if chosen := os.environ.get("ODDRANK_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "oddrank")


def _file_name(target: Target) -> str:
    # Builds from a changed tree, and those of some vendors, have no commit to tell them apart.
    torch = sys.modules["torch"] if target.name != "probe" else None
    size = Path(str(torch.__file__)).with_name("lib").joinpath("libtorch_cpu.so").stat().st_size if torch else 0
    digest = hashlib.sha256(repr((target.made_for, target.key, size, FLAGS, os.uname().machine)).encode())
    for source in sorted(path for path in _SOURCES.rglob("*") if path.is_file()):
        digest.update(source.read_bytes())
    return f"{target.name}-{digest.hexdigest()[:20]}.so"


def _build_once(target: Target, output: Path) -> Path:
    if output.exists():
        return output
    # This name has a random part. The folder of logs would not do, since a later run may use the same one.
    job = os.environ.get("ODDRANK_LOCAL_DIR") or os.urandom(8).hex()
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        with output.with_suffix(".lock").open("a+") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            # A failure is left in the lock file, or every rank would take its turn at failing.
            lock.seek(0)
            failed_job, _, failure = lock.read().partition("\n")
            if failed_job == job:
                raise BuildError(failure)
            try:
                if not output.exists():
                    _compile(target, output)
            except BuildError as error:
                lock.truncate(0)
                lock.write(f"{job}\n{error}")
                raise
    except OSError as error:
        raise BuildError(f"{error}. Set ODDRANK_CACHE_DIR to a folder that you can write to") from error
    return output


def _find_compiler(target: Target) -> list[str]:
    import shlex
    import shutil

    compiler = shlex.split(os.environ.get("CXX") or "c++")
    if shutil.which(compiler[0]) is None:
        raise BuildError(
            f"no recorder is built for {target.made_for}, and there is no C++ compiler named {compiler[0]}. "
            "Install g++, or set CXX"
        )
    return compiler


def _compile(target: Target, output: Path) -> None:
    import shlex
    import subprocess

    compiler, flags = _find_compiler(target), target.find_flags()
    notice = f"oddrank: building the {target.name} recorder for {target.made_for}; this is done once"
    print(notice, file=sys.stderr, flush=True)
    partial = output.with_suffix(".partial")
    source, libraries = RECORDERS[target.name]
    command = [*compiler, *FLAGS, "-shared", f"-I{_SOURCES}", str(_SOURCES / source), *flags, "-o", str(partial)]
    command += [*(f"-l{library}" for library in libraries), "-Xlinker", f"--version-script={_SOURCES / EXPORTS}"]
    result = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", check=False
    )
    if result.returncode == 0:
        partial.replace(output)
        return
    if "Python.h" in result.stderr and "No such file" in result.stderr:
        raise BuildError("Python's headers are missing. Install them (Debian and Ubuntu: python3-dev)")
    transcript = output.with_suffix(".log")
    transcript.write_text(f"{shlex.join(command)}\n{result.stderr}")
    raise BuildError(f"the recorder does not compile for {target.made_for}; see {transcript}")


def _wanted_targets() -> dict[str, Callable[[], Target]]:
    import importlib.util

    makers = {"Python stacks": python_probe}
    if importlib.util.find_spec("torch"):
        import torch

        makers["PyTorch calls"] = torch_adapter
        makers["operators and modules"] = torch_operators
        if torch.version.cuda:
            makers["PyTorch's GPU memory"] = torch_allocator
    return makers


def _describe() -> int:
    import json

    parts = []
    for what, make_target in _wanted_targets().items():
        try:
            target = make_target()
            compiled = (folder / _file_name(target) for folder in (_PREBUILT, _user_cache()))
            is_built = shipped_library(target) or any(path.exists() for path in compiled)
            if not is_built:
                _find_compiler(target)
                target.find_flags()
            state = "" if is_built else "; built on first use, or now with `oddrank prepare`"
            parts.append({"what": what, "is_available": True, "detail": target.made_for + state})
        except BuildError as error:
            parts.append({"what": what, "is_available": False, "detail": str(error)})
    if len(parts) == 1:
        parts.append({"what": "PyTorch calls", "is_available": False, "detail": f"{sys.executable} has no PyTorch"})
    wheels = [str(library) for folder in sys.path[1:] for library in Path(folder).glob("nvidia/*/lib/*.so.*")]
    print(json.dumps({"parts": parts, "libraries": wheels}))
    return 0


def _prebuild() -> int:
    from concurrent.futures import ThreadPoolExecutor

    folder = _PREBUILT if os.access(HOME, os.W_OK) else _user_cache()

    def provide(target: Target) -> Path:
        return shipped_library(target) or _build_once(target, folder / _file_name(target))

    try:
        targets = [make_target() for make_target in _wanted_targets().values()]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            paths = list(pool.map(provide, targets))
    except BuildError as error:
        print(f"oddrank: {error}", file=sys.stderr)
        return 2
    for target, path in zip(targets, paths, strict=True):
        print(f"{target.made_for}: {path}")
    return 0


if __name__ == "__main__":
    sys.exit(_describe() if "--describe" in sys.argv else _prebuild())
