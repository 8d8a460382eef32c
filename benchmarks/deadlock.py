"""Usage: deadlock.py TIMEOUT_SECONDS. Every rank prints the time, and receives before it sends."""

import os
import sys
import time
from datetime import timedelta

import torch
import torch.distributed as dist

dist.init_process_group("gloo", timeout=timedelta(seconds=int(sys.argv[1])))
os.write(1, f"{time.monotonic()}\n".encode())
dist.recv(torch.ones(4), src=(dist.get_rank() + 1) % dist.get_world_size())
