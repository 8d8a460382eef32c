"""Loads the stand-ins and the chosen NCCL before PyTorch can load the copies in its wheels."""

import ctypes
import os

if nccl := os.environ.get("STANDIN_NCCL"):
    for library in ("libcudart.so.13", "libcupti.so.13", nccl, "libcuda_adoption.so"):
        ctypes.CDLL(library)
