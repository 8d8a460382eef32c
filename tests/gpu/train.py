"""PyTorch on NCCL. Usage: train.py SCENARIO [healthy]. A comment with a scenario's name marks its line."""

import os
import sys

import torch
import torch.distributed as dist

scenario, is_faulty = sys.argv[1], len(sys.argv) == 2
rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
is_odd = is_faulty and rank == 1
if torch.cuda.device_count() < size:
    # NCCL lets ranks share a GPU if it takes them to be on different hosts.
    os.environ["NCCL_HOSTID"] = f"host{rank}"
device = torch.device("cuda", rank % torch.cuda.device_count())
torch.cuda.set_device(device)
dist.init_process_group("nccl", device_id=device if scenario == "crossed" else None)
data = torch.ones(8, device=device)
dist.all_reduce(data)


def size_differs():
    dist.all_reduce(torch.ones(4 << 20 if is_odd else 8 << 20, device=device))  # size_differs


def crossed():
    groups = [dist.new_group(), dist.new_group()]
    for group in groups:
        dist.all_reduce(data, group=group)
    for group in reversed(groups) if is_odd else groups:
        dist.all_reduce(data, group=group, async_op=True).wait()  # crossed


def swallowed():
    try:
        if is_odd:
            torch.empty(1 << 42, dtype=torch.uint8, device=device)  # swallowed
        dist.all_reduce(data)
    except torch.OutOfMemoryError:
        pass


def batch():
    received = torch.empty(8, device=device)
    steps = [dist.P2POp(dist.isend, data, (rank + 1) % size), dist.P2POp(dist.irecv, received, (rank - 1) % size)]
    for work in dist.batch_isend_irecv(steps[:1] if is_odd else steps):  # batch
        work.wait()


def values():
    """Each tensor is made on the CPU and copied. The fingerprints of the two must be equal."""
    for dtype in (torch.float32, torch.bfloat16, torch.float64, torch.int64, torch.uint8):
        torch.arange(5000).to(dtype).to(device)  # values


globals()[scenario]()
data.cpu()
torch.cuda.synchronize()
dist.destroy_process_group()
