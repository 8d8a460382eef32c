"""The hooks reach a program's calls of NCCL, and change neither which library serves them nor what it answers."""

import ctypes
import os
import re
import subprocess
import sys

import pytest
from harness import PROGRAMS, ROOT, mpirun
from standins import BUILT, LIBRARIES, REAL_NCCL, SHARED, needs_cuda_torch, needs_device, notes, on_device
from test_installation import exports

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


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("binding")
    for output, source, *flags in (
        ("libnccl.so.2", "library.c", "-shared", '-DNAME="the first copy"'),
        ("libnccl-vendored.so", "library.c", "-shared", '-DNAME="the second copy"'),
        ("first.so", "client.c", "-shared", "-l:libnccl.so.2"),
        ("second.so", "client.c", "-shared", "-l:libnccl-vendored.so"),
        ("client", "client.c", "-l:libnccl.so.2"),
        ("client-at-fixed-address", "client.c", "-l:libnccl.so.2", "-fno-pic", "-no-pie"),
        ("client-without-plt", "client.c", "-l:libnccl.so.2", "-fno-plt", "-Wl,-z,now"),
        ("libvendor.so", "library.c", "-shared", '-DNAME=""', "-DncclGroupStart=start", "-DncclGroupEnd=end"),
        ("libnccl-net.so", "helper_thread.c", "-shared", "-lvendor"),
        ("libusers.so", "helper_thread.c", "-shared", "-lvendor"),
        ("host", "host.c"),
        ("tool.so", "tool.c", "-shared"),
    ):
        command = ["cc", "-fPIC", PROGRAMS / "binding" / source, "-L.", "-Wl,-rpath,$ORIGIN", *flags, "-o", output]
        subprocess.run(command, cwd=folder, check=True)
    return folder


def same_output(oddrank, job, env=None):
    plain = subprocess.run(job, env={**os.environ, **(env or {})}, capture_output=True, text=True, check=True)
    run = oddrank.run(job, env=env)
    assert (run.stdout, run.report["job"]["exit_status"]) == (plain.stdout, 0), run.stderr
    return run.stdout


@needs_cuda_torch
def test_every_export_of_nccl_is_wrapped_or_known_to_be_harmless():
    functions = {name for name in exports(REAL_NCCL) if name.startswith("nccl")}
    harmless = {name for name in functions if re.fullmatch("|".join(HARMLESS.values()), name.removeprefix("nccl"))}
    wrapped = set(re.findall(r"^\w+\((nccl\w+)", (ROOT / "comm/nccl/entry_points.def").read_text(), re.MULTILINE))
    assert functions - harmless - wrapped == set()
    assert harmless & wrapped == set()


@pytest.mark.parametrize("client", ["client", "client-at-fixed-address", "client-without-plt"])
def test_a_function_that_nccl_lacks_stays_missing(oddrank, built, client):
    assert "weak reference: 0\nlookup of what it lacks: 0" in same_output(oddrank, [built / client])


@pytest.mark.parametrize("mode", ["now", "lazy", "lazy close", "deep", "global", "lazy global", "global deep"])
def test_each_library_keeps_its_own_copy_of_nccl(oddrank, built, mode):
    output = same_output(oddrank, [built / "host", mode, f"{built}/first.so:{built}/second.so"])
    assert output.count("of the second copy") == (0 if mode.endswith("global") else 4)


@pytest.mark.parametrize("order", ["{} $LD_PRELOAD", "$LD_PRELOAD {}"], ids=["before", "after"])
@pytest.mark.parametrize(
    ("library", "text"), [("libnccl-vendored.so", "of the second copy"), ("tool.so", "the tool saw")]
)
def test_another_preloaded_library_keeps_its_calls(oddrank, built, order, library, text):
    script = f'LD_PRELOAD="{order.format(built / library)}" exec "$0"'
    assert same_output(oddrank, ["sh", "-c", script, built / "client"]).count(text) >= 3


@needs_device
@pytest.mark.parametrize("order", ["{} $LD_PRELOAD", "$LD_PRELOAD {}"], ids=["before", "after"])
def test_calls_are_seen_beside_a_preloaded_nccl_or_tool(oddrank, built, order):
    for library in ("libnccl.so.2", built / "tool.so"):
        job = mpirun(3, "sh", "-c", f'LD_PRELOAD="{order.format(library)}" exec "$0" first_messages', SHARED)
        oddrank.run(job, env=on_device()).expect_finding("deadlock", [])


@needs_device
@pytest.mark.parametrize("mode", ["now", "lazy", "lazy deep"])
def test_calls_are_seen_in_a_library_that_is_opened_later(oddrank, built, mode):
    job = mpirun(3, built / "host", mode, BUILT / "lib" / "libgpu_module.so", "one_stream")
    oddrank.run(job, env=on_device()).expect_finding("deadlock", [])


@needs_device
@pytest.mark.parametrize(("library", "end"), [("libnccl-net.so", "cannot-go-on"), ("libusers.so", "hang-timeout")])
def test_only_a_thread_of_the_users_may_yet_end_a_deadlock(oddrank, built, library, end):
    job = mpirun(3, "sh", "-c", f'LD_PRELOAD="$LD_PRELOAD {built / library}" exec "$0" ring', SHARED)
    run = oddrank.run(job, ["--hang-timeout", "5"], on_device())
    assert run.report["job"]["end"] == end


@needs_device
def test_nvshmem_gets_a_note(oddrank, built):
    job = mpirun(2, sys.executable, PROGRAMS / "ctypes_nccl.py", "nvshmem", "healthy")
    run = oddrank.run(job, env=on_device(NVSHMEM_LIBRARY=str(built / "libnccl-vendored.so")))
    run.expect_clean()
    assert run.stdout.count("nvshmem_malloc(64)") == 2
    assert "NVSHMEM was used" in notes(run)


@needs_cuda_torch
@has_no_driver
def test_errors_are_the_same_with_and_without_the_hooks(oddrank):
    job = [sys.executable, PROGRAMS / "without_driver.py", REAL_NCCL]
    plain = subprocess.run(job, env={**os.environ, **LOOPBACK}, capture_output=True, text=True, check=True)
    run = oddrank.run(job, env=LOOPBACK)
    assert "no communicator: 4" in plain.stdout
    assert run.stdout == plain.stdout
    assert (run.status, run.report["findings"]) == (0, [])
    assert any("driver is not loaded" in note for note in run.report["coverage"]["notes"])


@needs_cuda_torch
@has_no_driver
def test_doctor_says_what_is_missing(oddrank):
    result = oddrank("doctor", "--python", sys.executable)
    assert result.returncode == 0
    assert re.search(r"^yes +PyTorch calls", result.stdout, re.MULTILINE)
    assert re.search(r"^no +GPU +NVIDIA's driver", result.stdout, re.MULTILINE)
    assert re.search(r"^no +NCCL calls +NCCL 2\.\d+\.\d+ is here, and needs a GPU", result.stdout, re.MULTILINE)


@needs_device
def test_doctor_finds_a_driver_and_survives_a_missing_python(oddrank, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(LIBRARIES))
    text = oddrank("doctor", "--python", "/no/such/python").stdout
    assert "Name the job's with --python" in text
    assert re.search(r"^yes +kernels, device memory", text, re.MULTILINE)
