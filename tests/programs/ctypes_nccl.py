"""NCCL through ctypes, as vLLM calls it, beside MPI and Gloo. Usage: ctypes_nccl.py FOLDER SCENARIO [healthy]."""

import ctypes
import sys
from pathlib import Path

from mpi4py import MPI

FLOAT, SUM, MAX = 7, 0, 2
world = MPI.COMM_WORLD
is_odd = len(sys.argv) == 3 and world.rank == 1


class UniqueId(ctypes.Structure):
    _fields_ = (("internal", ctypes.c_byte * 128),)


cuda, nccl = (ctypes.CDLL(str(Path(sys.argv[1], name))) for name in ("libcudart.so", "libnccl.so"))
cuda.cudaSetDevice(world.rank)
unique = UniqueId()
nccl.ncclGetUniqueId(ctypes.byref(unique))
world.Bcast(memoryview(unique).cast("B"))
communicator = ctypes.c_void_p()
assert nccl.ncclCommInitRank(ctypes.byref(communicator), world.size, unique, world.rank) == 0


def all_reduce(op=SUM):
    assert nccl.ncclAllReduce(None, None, ctypes.c_size_t(8), FLOAT, op, communicator, None) == 0  # reduction
    cuda.cudaStreamSynchronize(None)


if sys.argv[2] == "reduction":
    all_reduce(MAX if is_odd else SUM)
else:
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo", init_method=f"file://{Path.cwd()}/store", rank=world.rank, world_size=world.size)
    steps = [all_reduce, world.Barrier, lambda: dist.all_reduce(torch.ones(1))]
    first = world.rank if len(sys.argv) == 3 else 0
    for step in steps[first:] + steps[:first]:
        step()
    dist.destroy_process_group()
nccl.ncclCommDestroy(communicator)
