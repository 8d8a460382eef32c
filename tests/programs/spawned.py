"""Usage: spawned.py START_METHOD [--fixed]. Starts its own ranks, twice; in the second job rank 1 raises."""

import os
import sys

import torch
import torch.distributed as dist


def work(rank, job):
    dist.init_process_group("gloo", init_method=f"file://{os.getcwd()}/store{job}", rank=rank, world_size=2)
    dist.barrier()
    if (rank, job) == (1, 1) and "--fixed" not in sys.argv:
        raise KeyError("größe")  # @raises
    dist.all_reduce(torch.ones(3))
    dist.destroy_process_group()


if __name__ == "__main__":
    for job in range(2):
        torch.multiprocessing.start_processes(work, (job,), nprocs=2, start_method=sys.argv[1])
