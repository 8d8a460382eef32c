"""Builds a manylinux_2_28 wheel that needs neither a compiler nor a system library."""

from __future__ import annotations

import argparse
import importlib.metadata
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import licences
import recorders
import toolchain
from toolchain import MACHINE, PREFIX, PYTHON, ROOT, WORK, run

LARGEST_BYTES = 30_000_000


def build_plain_wheel(folder: Path, is_quick: bool) -> Path:
    # conda-forge has no protozero. Its headers are copied, so that the compiler sees no other of the system's.
    shutil.copytree("/usr/include/protozero", PREFIX / "include" / "protozero", dirs_exist_ok=True)
    definitions = {"CMAKE_PREFIX_PATH": str(PREFIX), "ODDRANK_SELF_CONTAINED": "ON"}
    if is_quick:
        definitions |= {"ODDRANK_HOST_OPTIMISATION": "-O0"}
    settings = [f"cmake.define.{name}={value}" for name, value in definitions.items()]
    settings.append(f"build-dir={WORK / ('quick-build' if is_quick else 'build')}")
    toolchain.pip("wheel", "--no-build-isolation", *(f"-C{one}" for one in settings), "--wheel-dir", folder, ROOT)
    (wheel,) = folder.glob("*.whl")
    return wheel


def build_wheel(output: Path, pythons: list[str], torches: list[str], is_quick: bool) -> Path:
    toolchain.install()
    with tempfile.TemporaryDirectory(dir=WORK) as name, ThreadPoolExecutor(1) as pool:
        stage = Path(name)
        plain = pool.submit(build_plain_wheel, stage / "plain", is_quick)
        recorders.build(stage / "recorders", pythons, torches, is_quick)
        run(PYTHON, "-m", "wheel", "unpack", "--dest", stage, plain.result())
        (tree,) = stage.glob("oddrank-*")
        shutil.move(stage / "recorders", tree / "oddrank")
        licences.gather(next(tree.glob("*.dist-info")) / "licenses" / "bundled")
        # conda's compiler writes its own folder into everything that it links.
        for library in tree.glob("oddrank/lib/*.so"):
            run("patchelf", "--remove-rpath", library)
        shutil.copy(PREFIX / "bin" / "py-spy", tree / "oddrank" / "bin")
        run(PYTHON, "-m", "wheel", "pack", "--dest-dir", stage, tree)
        repair = ["repair", "--plat", f"manylinux_2_28_{MACHINE}", "--only-plat", "--lib-sdir", "/lib/bundled"]
        repaired = stage / "repaired"
        run("auditwheel", *repair, "-w", repaired, *stage.glob("*.whl"), AUDITWHEEL_LD_LIBRARY_PATH=str(PREFIX / "lib"))
        (wheel,) = repaired.glob("*.whl")
        if wheel.stat().st_size > LARGEST_BYTES:
            sys.exit(f"The wheel has {wheel.stat().st_size} bytes, and may have {LARGEST_BYTES}")
        output.mkdir(parents=True, exist_ok=True)
        return Path(shutil.copy(wheel, output))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=ROOT / "dist")
    parser.add_argument("--pythons", default=recorders.PYTHONS, help="minor versions, separated by spaces")
    parser.add_argument("--torches", default=recorders.TORCHES, help="PyTorch's releases, separated by spaces")
    parser.add_argument("--quick", action="store_true", help="for tests: unoptimised, for this Python and its PyTorch")
    options = parser.parse_args()
    if options.quick:
        options.pythons, options.torches = "{}.{}".format(*sys.version_info), importlib.metadata.version("torch")
    try:
        print(build_wheel(options.out, options.pythons.split(), options.torches.split(), options.quick))
    except subprocess.CalledProcessError as error:
        sys.exit(f"{error.output}{Path(error.cmd[0]).name} failed, so there is no wheel")


if __name__ == "__main__":
    main()
