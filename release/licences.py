"""Gathers the licences of the libraries that the wheel holds, whether compiled in or bundled."""

from __future__ import annotations

import json
import shutil
from pathlib import Path

from toolchain import LIBRARIES, PACKAGES, PREFIX

# elfutils brings the first two. GCC's runtime libraries are linked in statically.
_INDIRECT = ("bzip2", "liblzma", "libstdcxx")
_GCC_EXCEPTION = PREFIX / "share" / "licenses" / "libstdc++"
_PROTOZERO = Path("/usr/share/doc/libprotozero-dev/copyright")


def gather(output: Path) -> None:
    packages = {package["name"]: package for package in map(_read, PREFIX.glob("conda-meta/*.json"))}
    (py_spy,) = PACKAGES.glob("py_spy-*.dist-info")
    lines = ["protozero, BSD-2-Clause", f"{py_spy.stem}, MIT; its list of parts names their licences"]
    for part in ("licenses", "sboms"):
        shutil.copytree(py_spy / part, output / "py-spy", dirs_exist_ok=True)
    for name in sorted((*LIBRARIES, *_INDIRECT)):
        package = packages[name]
        info = Path(package["extracted_package_dir"], "info")
        # GCC's packages install their licence, and the others only carry it.
        shutil.copytree(_GCC_EXCEPTION if name == "libstdcxx" else info / "licenses", output / name)
        version = "" if name == "libstdcxx" else f" {package['version']}"
        lines.append(f"{name}{version}, {package['license']}, {_read(info / 'about.json').get('home', '')}")
    (output / "protozero").mkdir()
    shutil.copy(_PROTOZERO, output / "protozero")
    preface = (
        "The wheel holds these libraries, unchanged. Those in oddrank/lib/bundled are shared, and can be replaced."
    )
    (output / "README.txt").write_text("\n".join([preface, "", *sorted(lines), ""]))


def _read(path: Path) -> dict[str, str]:
    facts: dict[str, str] = json.loads(path.read_text())
    return facts
