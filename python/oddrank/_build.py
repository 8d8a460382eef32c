"""Compiles the parts of the recorder that depend on the user's Python and PyTorch, once for each.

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
_PREBUILT = HOME / "prebuilt"
_FLAGS = ("-std=c++20", "-O2", "-DNDEBUG", "-fPIC", "-fno-plt", "-shared", "-fvisibility=hidden", "-w")


class BuildError(Exception):
    """Says what is missing, and what to do about it."""


class Target(NamedTuple):
    name: str
    source: str
    flags: tuple[str, ...]
    made_for: str
    fingerprint: str


def python_probe() -> Target:
    version = f"Python {sys.version_info.major}.{sys.version_info.minor}"
    if not (3, 10) <= sys.version_info[:2] <= (3, 13) or sys.implementation.name != "cpython":
        raise BuildError(f"oddrank supports CPython 3.10 to 3.13, and this is {version}")
    headers = sysconfig.get_path("include")
    # The job may later load a newer C++ library than the compiler's, so the probe must not load that first.
    flags = ("-isystem", headers, "-fno-exceptions", "-static-libstdc++", "-static-libgcc")
    return Target("probe", "tracer/python/probe.cpp", flags, version, sys.version + sys.abiflags)


def torch_adapter() -> Target:
    return _torch_target("c10d", "comm/c10d/adapter.cpp", "-ltorch_cpu")


def torch_operators() -> Target:
    python = python_probe()
    target = _torch_target("operators", "tracer/torch/operators.cpp", *python.flags[:2], "-ltorch_cpu")
    return target._replace(fingerprint=f"{target.fingerprint} {python.fingerprint}")


def torch_allocator() -> Target:
    return _torch_target("allocator", "tracer/torch/allocator.cpp", *_cuda_header_flags(), "-lc10_cuda")


def _torch_target(name: str, source: str, *more_flags: str) -> Target:
    import torch

    if tuple(int(part) for part in torch.__version__.split(".")[:2]) < (2, 10):
        raise BuildError(f"oddrank supports PyTorch 2.10 and later, and this is {torch.__version__}")
    root = Path(torch.__file__).parent
    flags = (
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        *("-isystem", str(root / "include")),
        *(f"-L{root / 'lib'}", *more_flags, "-lc10", "-ldl"),
    )
    fingerprint = f"{torch.version.git_version} {(root / 'lib' / 'libtorch_cpu.so').stat().st_size}"
    return Target(name, source, flags, f"PyTorch {torch.__version__}", fingerprint)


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


def library(target: Target) -> Path:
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
    digest = hashlib.sha256(repr((target.made_for, target.fingerprint, _FLAGS, os.uname().machine)).encode())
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


def _find_compiler() -> list[str]:
    import shlex
    import shutil

    compiler = shlex.split(os.environ.get("CXX") or "c++")
    if shutil.which(compiler[0]) is None:
        raise BuildError(f"there is no C++ compiler named {compiler[0]}. Install g++, or set CXX")
    return compiler


def _compile(target: Target, output: Path) -> None:
    import shlex
    import subprocess

    compiler = _find_compiler()
    notice = f"oddrank: building the {target.name} recorder for {target.made_for}; this is done once"
    print(notice, file=sys.stderr, flush=True)
    partial = output.with_suffix(".partial")
    command = [*compiler, *_FLAGS, f"-I{_SOURCES}", str(_SOURCES / target.source), *target.flags, "-o", str(partial)]
    command += ["-Xlinker", f"--version-script={_SOURCES / 'tracer/python/exports.map'}"]
    result = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", check=False
    )
    if result.returncode == 0:
        partial.replace(output)
        return
    if "Python.h" in result.stderr and "No such file" in result.stderr:
        raise BuildError(f"the headers of {target.made_for} are missing. Install them (Debian: python3-dev)")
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
            is_built = any((folder / _file_name(target)).exists() for folder in (_PREBUILT, _user_cache()))
            if not is_built:
                _find_compiler()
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
    try:
        targets = [make_target() for make_target in _wanted_targets().values()]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            paths = list(pool.map(lambda target: _build_once(target, folder / _file_name(target)), targets))
    except BuildError as error:
        print(f"oddrank: {error}", file=sys.stderr)
        return 2
    for target, path in zip(targets, paths, strict=True):
        print(f"{target.made_for}: {path}")
    return 0


if __name__ == "__main__":
    sys.exit(_describe() if "--describe" in sys.argv else _prebuild())
