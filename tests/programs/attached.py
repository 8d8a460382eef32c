"""Usage: attached.py skip|late, under torchrun. Rank 1 is the odd one. A late rank goes on once `go` exists."""

import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank, fault = dist.get_rank(), sys.argv[1]
dist.barrier()
Path(f"ready.{rank}").write_text(str(os.getpid()))
while rank == 1 and fault == "late" and not os.path.exists("go"): time.sleep(0.2)  # fmt: skip  # noqa: E701  # @late
if rank != 1 or fault != "skip":
    dist.all_reduce(torch.ones(4))
dist.barrier()  # @skip
print("finished", flush=True)
dist.destroy_process_group()
