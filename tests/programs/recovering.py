"""Usage: recovering.py NAME, under torchrun with two ranks. Each scenario looks deadlocked for a while, or for good."""

import asyncio
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader

RANK = int(os.environ["RANK"])
LAUNCH = os.environ["TORCHELASTIC_RESTART_COUNT"]


def regroups_after_timeout():
    impatient = dist.new_group(timeout=timedelta(seconds=3))
    try:
        if RANK == 0:
            dist.all_reduce(torch.ones(1), group=impatient)
    except RuntimeError:
        print("timed out")
    dist.barrier()


def hangs_once():
    if LAUNCH == "0":
        dist.recv(torch.ones(1), 1 - RANK)


def idle_event_loop():
    threading.Thread(target=asyncio.new_event_loop().run_forever, daemon=True).start()
    dist.recv(torch.ones(1), 1 - RANK)


def usual_helpers():
    batches = iter(DataLoader(range(100), num_workers=1))
    pool = ThreadPoolExecutor(1)
    pool.submit(next, batches).result()
    dist.recv(torch.ones(1), 1 - RANK)


dist.init_process_group("gloo", init_method=f"file://{os.getcwd()}/store{LAUNCH}", rank=RANK, world_size=2)
globals()[sys.argv[1]]()
dist.destroy_process_group()
print("finished")
