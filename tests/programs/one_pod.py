"""One rank, which knows only RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT. With any argument, rank 1 skips a call."""

import os
import sys

import torch
import torch.distributed as dist

dist.init_process_group("gloo", world_size=int(os.environ.get("CLAIMED_SIZE", "-1")))  # @start
if dist.get_rank() == 0 or len(sys.argv) == 1:
    dist.all_reduce(torch.ones(4))  # @skipped
dist.barrier()
dist.destroy_process_group()
