"""Where the stand-ins for NVIDIA's libraries are, and how a job comes to use them."""

import sysconfig
from pathlib import Path

import pytest
from harness import ROOT, TESTS

BUILT = ROOT / "build" / "tests" / "standins"
LIBRARIES = BUILT / "lib"
SHARED, STATIC = BUILT / "gpu_shared", BUILT / "gpu_static"
SOURCES = TESTS / "gpu"

needs_standins = pytest.mark.skipif(not SHARED.exists(), reason="the headers of NCCL and CUPTI were not found")

WHEELS = Path(sysconfig.get_path("purelib"), "nvidia")
REAL_NCCL = next(WHEELS.glob("*/lib/libnccl.so.2"), None)
needs_cuda_torch = pytest.mark.skipif(REAL_NCCL is None, reason="this PyTorch is not built for CUDA")
