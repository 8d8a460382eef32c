"""Looks at the machine, and compiles all that `make gpu-check` needs before any check is timed."""

import hashlib
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).absolute().parent


def examine(oddrank):
    """What `oddrank doctor` prints, the number of GPUs, and NCCL's version."""
    text = subprocess.run([oddrank, "doctor", "--python", sys.executable], capture_output=True, text=True).stdout
    gpus = re.search(r"^yes +GPU +(\d+)", text, re.MULTILINE)
    nccl = re.search(r"NCCL (\d+)\.(\d+)", text)
    return text, int(gpus[1]) if gpus else 0, tuple(map(int, nccl.groups())) if nccl else ()


def name_build(oddrank, machine):
    home = Path(oddrank).resolve().parent.parent
    digest = hashlib.sha256(machine.encode())
    for path in sorted((*home.rglob("*"), *HERE.iterdir())):
        if path.is_file() and path.suffix not in (".pyc", ".json"):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


def find(pattern):
    """The wheels come first, so that the C++ program runs on the same NCCL as PyTorch."""
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    wheels = [wheel for packages in sys.path for wheel in Path(packages).glob("nvidia/*")]
    roots = [*wheels, toolkit, toolkit / "extras" / "CUPTI", Path("/usr")]
    found = next((path for root in roots for path in sorted(root.glob(pattern))), None)
    if found is None:
        sys.exit(f"gpu-check: {pattern} was not found in PyTorch's wheels or in {toolkit}. Set CUDA_HOME")
    return found


def build(command):
    if subprocess.run(command, stdout=subprocess.DEVNULL).returncode != 0:
        sys.exit(f"gpu-check: nothing was checked, because this failed: {' '.join(map(str, command))}")


def prepare(oddrank, program):
    compiler = [os.environ.get("CXX", "c++"), "-std=c++20", "-g", "-pthread"]
    headers = [find(f"include/{name}").parent for name in ("cuda_runtime_api.h", "cupti.h", "nccl.h")]
    headers += [find("include/crt/host_config.h").parent.parent, HERE.parent.parent]
    sources = [] if program.exists() else sorted(HERE.glob("*.cpp"))
    objects = [program.with_name(source.stem + ".o") for source in sources]
    commands = [[oddrank, "prepare", "--python", sys.executable], [sys.executable, "-c", "import torch._dynamo"]]
    for source, output in zip(sources, objects, strict=True):
        commands.append([*compiler, *(f"-I{folder}" for folder in headers), "-c", source, "-o", output])
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(build, commands))
    if sources:
        libraries = [find(f"lib*/**/lib{name}.so.*") for name in ("nccl", "cudart", "cupti")]
        # The driver is wherever the dynamic linker finds it.
        driver = [f"-L{folder}" for folder in os.environ.get("LD_LIBRARY_PATH", "").split(":") if folder]
        paths = [f"-Wl,--enable-new-dtags,-rpath,{library.parent}" for library in libraries]
        build([*compiler, *objects, *libraries, *driver, "-l:libcuda.so.1", *paths, "-o", program])
