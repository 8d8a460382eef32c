"""The hooks against NVIDIA's own libraries, as far as they go with no GPU."""

import ctypes
import os
import re
import subprocess
import sys

import pytest
from harness import PROGRAMS
from standins import LIBRARIES, REAL_NCCL, needs_cuda_torch, needs_standins
from test_installation import HOME, exports

pytestmark = needs_cuda_torch

HARMLESS = {
    "answers a question, locally": r"Get(Version|UniqueId|ErrorString|LastError)|Comm(Count|CuDevice|UserRank|MemStats)"
    r"|CommQueryProperties|WinGetUserPtr|Team\w+|Get\w+(DevicePointer|DeviceLeInfo)",
    "changes only this process's settings": r"Param\w+|ResetDebugInit(Internal)?|SetEncryption",
    "makes or frees a local resource": r"Mem(Alloc|Free)|Comm(Register|Deregister|WindowDeregister)|DevCommDestroy"
    r"|RedOp(CreatePreMulSum|Destroy)",
    "fills in a request for ncclDevCommCreate": r"\w+CreateRequirement|LLA2ACalcSlots",
}
LOOPBACK = {"NCCL_SOCKET_IFNAME": "lo"}


def has_driver():
    try:
        return ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
    except OSError:
        return False


has_no_driver = pytest.mark.skipif(has_driver(), reason="this machine has a driver")


def test_every_export_of_nccl_is_wrapped_or_known_to_be_harmless():
    functions = {name for name in exports(REAL_NCCL) if name.startswith("nccl")}
    harmless = {name for name in functions if re.fullmatch("|".join(HARMLESS.values()), name.removeprefix("nccl"))}
    wrapped = exports(HOME / "lib" / "liboddrank_preload.so")
    assert functions - harmless - wrapped == set()
    assert harmless & wrapped == set()


def test_pytorch_binds_its_nccl_symbols_to_the_hooks(oddrank, tmp_path):
    env = {"LD_DEBUG": "bindings", "LD_DEBUG_OUTPUT": str(tmp_path / "bindings"), "LD_BIND_NOW": "1"}
    library = REAL_NCCL.parents[3] / "torch" / "lib" / "libtorch_cuda.so"
    job = ["env", *(f"{name}={value}" for name, value in env.items()), sys.executable, "-S", "-c"]
    oddrank.run([*job, f"import ctypes; ctypes.CDLL({str(library)!r})"])
    binding = re.compile(r"libtorch_cuda\.so \[0\] to (\S+) \[0\]: normal symbol `(nccl\w+)'")
    lines = (line for path in tmp_path.glob("bindings.*") for line in path.open() if "`nccl" in line)
    bound = {found[2]: found[1] for line in lines if (found := binding.search(line))}
    wrapped = exports(HOME / "lib" / "liboddrank_preload.so") & bound.keys()
    assert {"ncclAllReduce", "ncclGroupEnd", "ncclCommInitRankConfig", "ncclCommSplit"} <= wrapped
    assert {os.path.basename(bound[name]) for name in wrapped} == {"liboddrank_preload.so"}


@has_no_driver
def test_errors_are_the_same_with_and_without_the_hooks(oddrank):
    job = [sys.executable, PROGRAMS / "without_driver.py", REAL_NCCL]
    plain = subprocess.run(job, env={**os.environ, **LOOPBACK}, capture_output=True, text=True, check=True)
    run = oddrank.run(job, env=LOOPBACK)
    assert "no communicator: 4" in plain.stdout
    assert run.stdout == plain.stdout
    assert (run.status, run.report["findings"]) == (0, [])
    assert any("driver is not loaded" in note for note in run.report["coverage"]["notes"])


@has_no_driver
def test_doctor_says_what_is_missing(oddrank):
    result = oddrank("doctor", "--python", sys.executable)
    assert result.returncode == 0
    assert re.search(r"^yes +PyTorch calls", result.stdout, re.MULTILINE)
    assert re.search(r"^no +GPU +NVIDIA's driver", result.stdout, re.MULTILINE)
    assert re.search(r"^no +NCCL calls +NCCL 2\.\d+\.\d+ is here, and needs a GPU", result.stdout, re.MULTILINE)


@needs_standins
def test_doctor_finds_a_driver_and_survives_a_missing_python(oddrank, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(LIBRARIES))
    text = oddrank("doctor", "--python", "/no/such/python").stdout
    assert "Name the job's with --python" in text
    assert re.search(r"^yes +kernels, device memory", text, re.MULTILINE)
    assert "through NCCL's profiler plugin" in text
