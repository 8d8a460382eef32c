"""Tensor parallelism on two ranks. With --changed, one placement is changed: it still trains, but with all-gathers.

oddrank run --save-baseline collectives.toml -- python examples/changed_placement.py
oddrank run --baseline collectives.toml -- python examples/changed_placement.py --changed
"""

import sys
import tempfile
from collections import OrderedDict

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.tensor import Replicate, init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

RANKS = 2


def train(rank: int, folder: str) -> None:
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=RANKS)
    plan = {"up": ColwiseParallel(), "down": RowwiseParallel()}
    if "--changed" in sys.argv:
        plan = {"up": ColwiseParallel(output_layouts=Replicate()), "down": RowwiseParallel(input_layouts=Replicate())}
    torch.manual_seed(0)
    layers = OrderedDict(up=nn.Linear(4, 8), act=nn.ReLU(), down=nn.Linear(8, 4))
    model = parallelize_module(nn.Sequential(layers), init_device_mesh("cpu", (RANKS,)), plan, src_data_rank=None)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for batch in torch.randn(3, 2, 4):
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
    dist.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(train, (folder,), RANKS, start_method="fork")
