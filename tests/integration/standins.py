"""Where the simulated device is, and how a job comes to run NVIDIA's NCCL on it."""

import importlib.metadata
import os
import sys
import sysconfig
from pathlib import Path

import pytest
from harness import ROOT, TESTS, marked_lines

BUILT = ROOT / "build" / "tests" / "standins"
LIBRARIES = BUILT / "lib"
SHARED, STATIC = BUILT / "gpu_shared", BUILT / "gpu_static"
SOURCES = TESTS / "gpu"

WHEELS = Path(sysconfig.get_path("purelib"), "nvidia")
REAL_NCCL = next(WHEELS.glob("*/lib/libnccl.so.2"), None)
needs_cuda_torch = pytest.mark.skipif(REAL_NCCL is None, reason="this PyTorch is not built for CUDA")
needs_device = pytest.mark.skipif(
    REAL_NCCL is None or not SHARED.exists(), reason="the simulated device needs x86-64, and PyTorch for CUDA 13"
)

# As scripts/install-nccl and scripts/install-older-torch name them. `pinned` is the one that PyTorch has brought.
NCCL_FOLDER = Path(sys.prefix, "nccl")
OLDER_NCCL, OLDER_TORCH = "2.28.9", "2.11.0"
NCCL_VERSIONS = ["pinned", OLDER_NCCL]
if chosen := os.environ.get("TEST_NCCL"):
    NCCL_VERSIONS = sorted(path.name for path in NCCL_FOLDER.glob("2.*")) if chosen == "all" else chosen.split()


def release_of(version):
    text = importlib.metadata.version("nvidia-nccl-cu13") if version == "pinned" else version
    return tuple(map(int, text.split(".")[:3]))


def on_device(nccl="pinned", **more):
    """The environment of a job. The simulated kernel knows only rings, and connections within a node."""
    return {
        "LD_LIBRARY_PATH": f"{LIBRARIES}:{NCCL_FOLDER / nccl}",
        "PYTHONPATH": str(TESTS / "standins" / "python"),
        "STANDIN_NCCL": str(NCCL_FOLDER / nccl / "libnccl.so.2"),
        "NCCL_TOPO_FILE": str(TESTS / "standins" / "nccl" / "topology.xml"),
        "NCCL_ALGO": "Ring",
        "NCCL_NVLS_ENABLE": "0",
        "NCCL_MNNVL_ENABLE": "0",
        "NCCL_NET": "Socket",
        "NCCL_NET_PLUGIN": "none",
        "NCCL_SOCKET_IFNAME": "lo",
        "NCCL_RAS_ENABLE": "0",
        "NCCL_MAX_NCHANNELS": "4",
        # NCCL 2.27 spreads a message over more channels than this in another order than the simulated kernel does.
        "NCCL_MAX_P2P_NCHANNELS": "2",
        "NCCL_BUFFSIZE": str(1 << 19),
        **more,
    }


def with_torch(version, **more):
    """Each PyTorch runs on the NCCL that it was released with."""
    if version == "newest":
        return on_device(**more)
    env = on_device(OLDER_NCCL, **more)
    return {**env, "PYTHONPATH": f"{env['PYTHONPATH']}:{Path(sys.prefix, 'torch', version)}"}


def marked_places(marker):
    """The files and lines of the C++ program that a comment marks so."""
    pattern = rf"; +// (\w+ )*{marker}"
    sources = [path for path in SOURCES.iterdir() if path.suffix in (".cpp", ".h")]
    places = {(path.name, line) for path in sources for line in marked_lines(path, pattern, may_lack=True)}
    assert places, f"no line is marked {marker}"
    return places


def notes(run):
    return " ".join(run.report["coverage"]["notes"])
