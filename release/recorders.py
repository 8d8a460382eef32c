"""Compiles the recorders that the wheel ships: a probe for each Python, and three libraries for each PyTorch."""

from __future__ import annotations

import importlib.metadata
import os
import runpy
import shutil
import sys
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import toolchain
from toolchain import COMPILER, ROOT, WORK, run

PYTHONS = "3.10 3.11 3.12 3.13 3.14"
TORCHES = "2.7.0 2.7.1 2.8.0 2.9.0 2.9.1 2.10.0 2.11.0 2.12.0 2.12.1 2.13.0 2.14.0 2.14.1 2.15.0 2.16.0"
_BUILD = runpy.run_path(str(ROOT / "python" / "oddrank" / "_build.py"))
_STUBS = "stubs"
# A recorder shares exceptions and streams with PyTorch, so it must use the job's C++ library. Only what the oldest one
# lacks is linked in. The last symbol is never called: GCC 13 names it to rule out older libraries.
_WITH_JOBS_LIBSTDCXX = (toolchain.OLDEST_LIBSTDCXX, "-static-libstdc++", "-Wl,--defsym=_ZSt21ios_base_library_initv=0")


def build(output: Path, pythons: list[str], torches: list[str], is_quick: bool) -> None:
    _make_stubs(output / _STUBS)
    interpreters = [toolchain.install_python(version) for version in pythons]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        jobs = [pool.submit(_build_probe, output, python) for python in interpreters]
        # Releases with one minor version are compiled in turn, so that the second finds its objects in ccache.
        for minor in dict.fromkeys(_minor_of(release) for release in torches):
            releases = [release for release in torches if _minor_of(release) == minor]
            jobs.append(pool.submit(_build_for_torch, output, releases, is_quick))
        for job in jobs:
            job.result()


def _minor_of(release: str) -> str:
    return release.rpartition(".")[0]


def _make_stubs(folder: Path) -> None:
    """Empty libraries with the names of PyTorch's, to link against. In a job those names are loaded already."""
    folder.mkdir(parents=True)
    for name in {library for _, libraries in _BUILD["RECORDERS"].values() for library in libraries}:
        file = f"lib{name}.so"
        run(COMPILER, "-shared", "-nostdlib", "-x", "c++", os.devnull, f"-Wl,-soname,{file}", "-o", folder / file)
        run("patchelf", "--remove-rpath", folder / file)


def _python_headers(python: Path) -> str:
    return run(python, "-c", "import sysconfig; print(end=sysconfig.get_path('include'))")


def _build_probe(output: Path, python: Path) -> None:
    key = run(python, "-c", "import sysconfig; print(end=sysconfig.get_config_var('SOABI'))")
    library = _compile(output, "probe", key, ROOT, ["-isystem", _python_headers(python), *_BUILD["PROBE_FLAGS"]])
    run("patchelf", "--remove-rpath", library)


def _build_for_torch(output: Path, releases: list[str], is_quick: bool) -> None:
    flags = ["-isystem", "include", "-isystem", _python_headers(toolchain.PYTHON)]
    flags += ["-isystem", str(toolchain.nvidia_headers()), *(["-O0"] if is_quick else [])]
    for release in releases:
        torch = _fetch_torch(release)
        facts = runpy.run_path(str(torch / "version.py"))
        key = _BUILD["torch_key"](facts["__version__"], facts["git_version"], True, False)
        for name in ("c10d", "operators") if is_quick else ("c10d", "operators", "allocator"):
            run("patchelf", "--set-rpath", f"$ORIGIN/{_STUBS}", _compile(output, name, key, torch, flags))


def _fetch_torch(release: str) -> Path:
    """Return a folder that holds the release's headers and its version.py."""
    for installed in importlib.metadata.distributions(name="torch"):
        folder = Path(str(installed.locate_file("torch")))
        if installed.version == release and (folder / "lib" / "libc10_cuda.so").exists():
            return folder
    folder = WORK / f"torch-{release}"
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=WORK) as download:
            toolchain.pip("download", "--no-deps", "--no-cache-dir", "--dest", download, f"torch=={release}")
            with zipfile.ZipFile(next(Path(download).glob("*.whl"))) as wheel:
                wanted = [name for name in wheel.namelist() if name.startswith(("torch/include/", "torch/version.py"))]
                wheel.extractall(download, wanted)
            shutil.move(Path(download, "torch"), folder)
    return folder


def _compile(output: Path, name: str, key: str, folder: Path, flags: list[str]) -> Path:
    source, libraries = _BUILD["RECORDERS"][name]
    library = output / f"{name}-{key}.so"
    print(f"Compiling {library.name}", file=sys.stderr, flush=True)
    unit = library.with_suffix(".o")
    # Paths that differ between releases would keep ccache from finding an object, and would end up in the library.
    options = [*_BUILD["FLAGS"], f"-ffile-prefix-map={ROOT}/=", f"-I{ROOT}", *flags]
    run("ccache", COMPILER, *options, "-c", ROOT / source, "-o", unit, folder=folder, CCACHE_BASEDIR="")
    link: list[str | Path] = [
        COMPILER,
        "-shared",
        "-s",
        unit,
        *flags,
        f"-Wl,--version-script={ROOT / _BUILD['EXPORTS']}",
        "-pthread",
    ]
    stubs = [output / _STUBS / f"lib{stub}.so" for stub in libraries]
    link += ["-Wl,--push-state,--no-as-needed", *stubs, "-Wl,--pop-state,--as-needed,--gc-sections", "-ldl"]
    run(*link, *(_WITH_JOBS_LIBSTDCXX if libraries else ()), "-o", library)
    unit.unlink()
    return library
