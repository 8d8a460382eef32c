"""Usage: mixed.py [--fixed], under mpirun. Rank 0 takes its MPI and c10d calls in the opposite order."""

import os
import sys

import torch
import torch.distributed as dist
from mpi4py import MPI

world = MPI.COMM_WORLD
dist.init_process_group("gloo", init_method=f"file://{os.getcwd()}/store", rank=world.rank, world_size=world.size)
assert world.sendrecv({"from": world.rank}, dest=1 - world.rank) == {"from": 1 - world.rank}
is_odd = world.rank == 0 and "--fixed" not in sys.argv
if is_odd:
    world.Barrier()  # @fault
dist.all_reduce(torch.ones(1))  # @fault
if not is_odd:
    world.Barrier()
