"""NCCL through ctypes, as vLLM calls it, beside MPI and Gloo. Usage: ctypes_nccl.py SCENARIO [healthy]."""

import ctypes
import os
import sys
from pathlib import Path

from mpi4py import MPI

FLOAT, SUM, MAX = 7, 0, 2
world = MPI.COMM_WORLD
scenario, is_faulty = sys.argv[1], len(sys.argv) == 2
is_odd = is_faulty and world.rank == 1


class UniqueId(ctypes.Structure):
    _fields_ = (("internal", ctypes.c_byte * 128),)


def connect():
    unique, communicator = UniqueId(), ctypes.c_void_p()
    if world.rank == 0:
        nccl.ncclGetUniqueId(ctypes.byref(unique))
    world.Bcast(memoryview(unique).cast("B"))
    assert nccl.ncclCommInitRank(ctypes.byref(communicator), world.size, unique, world.rank) == 0
    all_reduce(communicator)
    return communicator


def all_reduce(communicator, op=SUM):
    assert nccl.ncclAllReduce(data, data, ctypes.c_size_t(8), FLOAT, op, communicator, None) == 0  # reduction
    cuda.cudaStreamSynchronize(None)


cuda, nccl = ctypes.CDLL("libcudart.so.13"), ctypes.CDLL("libnccl.so.2")
data = ctypes.c_void_p()
cuda.cudaSetDevice(world.rank)
cuda.cudaMalloc(ctypes.byref(data), ctypes.c_size_t(32))
communicators = [connect()]

if scenario == "reduction":
    all_reduce(communicators[0], MAX if is_odd else SUM)
elif scenario == "second_runtime":
    communicators.append(connect())
    cuda = ctypes.CDLL("libcudart.vendored.so.13")
    for communicator in communicators[::-1] if is_odd else communicators:
        all_reduce(communicator)
elif scenario == "second_nccl":
    first, first_communicator = nccl, communicators.pop()
    nccl = ctypes.CDLL(os.environ["SECOND_NCCL"])
    ctypes.CDLL("libcuda_adoption.so").standin_adopt_nccl()
    # A group of one copy does not hold back the calls of the other.
    first.ncclGroupStart()
    communicators.append(connect())
    all_reduce(communicators[0], MAX if is_odd else SUM)
    first.ncclGroupEnd()
    first.ncclCommDestroy(first_communicator)
elif scenario == "nvshmem":
    ctypes.CDLL(os.environ["NVSHMEM_LIBRARY"]).nvshmem_malloc(64)
elif scenario == "custom_kernel":
    driver, kernel, no_time = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_uint64()
    driver.cuModuleGetFunction(ctypes.byref(kernel), None, b"_ZN4vllm26cross_device_reduce_1stageEv")
    driver.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, None, (ctypes.c_void_p * 1)(ctypes.addressof(no_time)), None)
else:
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo", init_method=f"file://{Path.cwd()}/store", rank=world.rank, world_size=world.size)
    steps = [lambda: all_reduce(communicators[0]), world.Barrier, lambda: dist.all_reduce(torch.ones(1))]
    first = world.rank if is_faulty else 0
    for step in steps[first:] + steps[:first]:
        step()
    dist.destroy_process_group()
for communicator in communicators:
    nccl.ncclCommDestroy(communicator)
