"""Usage: paced.py FOLDER. All ranks reduce until the file FOLDER/end exists. Other files there make things happen."""

import datetime
import itertools
import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

folder = Path(sys.argv[1])
dist.init_process_group("gloo", timeout=datetime.timedelta(seconds=int(os.environ.get("TIMEOUT_S", "300"))))
is_last = dist.get_rank() == dist.get_world_size() - 1
for step in itertools.count():
    if is_last and (folder / "raise").exists():
        (folder / "raise").unlink()
        raise KeyError("once")  # @raises
    if is_last and (folder / "differ").exists():
        dist.barrier()  # @differs
    ends = torch.tensor([float((folder / "end").exists())])
    dist.all_reduce(ends)  # @reduces
    if dist.get_rank() == 0 and step % 10 == 0:
        print(f"step {step}", flush=True)
    if ends:
        break
    time.sleep(0.02)
dist.destroy_process_group()
print("finished", flush=True)
