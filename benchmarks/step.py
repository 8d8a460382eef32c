"""Usage: step.py RANKS TOOL. Each line of input names a workload and a count. Prints the seconds that one took."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import time
from collections.abc import Iterator

import torch
import torch.distributed as dist
from torch import nn

ranks, tool_name = int(sys.argv[1]), sys.argv[2]
# multiprocessing closes sys.stdin in its children.
lines = os.fdopen(os.dup(0))
tokens, small = torch.randint(256, (8, 64), generator=torch.manual_seed(0)), torch.zeros(16)


@contextlib.contextmanager
def tool() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if tool_name.startswith("DebugMode"):
            from torch.utils._debug_mode import DebugMode

            stack.enter_context(DebugMode(record_nn_module=True))
            if tool_name == "DebugMode with hashes":
                stack.enter_context(DebugMode.log_tensor_hashes())
        if tool_name == "CommDebugMode":
            from torch.distributed.tensor.debug import CommDebugMode

            stack.enter_context(CommDebugMode())
        if tool_name == "torch.profiler":
            stack.enter_context(torch.profiler.profile(record_shapes=True))
        yield


@functools.cache
def model_and_optimizer() -> tuple[nn.Module, torch.optim.Optimizer]:
    layer = nn.TransformerEncoderLayer(128, 4, 512, dropout=0, batch_first=True)
    model = nn.Sequential(nn.Embedding(256, 128), nn.TransformerEncoder(layer, 4), nn.Linear(128, 256))
    return nn.parallel.DistributedDataParallel(model) if ranks > 1 else model, torch.optim.AdamW(model.parameters())


def transformer() -> None:
    model, optimizer = model_and_optimizer()
    nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten()).backward()
    optimizer.step()
    optimizer.zero_grad()


def requests(rank: int) -> Iterator[list[str]]:
    """On two ranks, the first passes them on."""
    while True:
        request = [lines.readline() if rank == 0 else ""]
        if ranks > 1:
            dist.broadcast_object_list(request)
        if not request[0]:
            return
        yield request[0].split()


def serve(rank: int) -> None:
    workloads = {"transformer": transformer, "tiny": small.neg, "all_reduce": lambda: dist.all_reduce(small)}
    dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=ranks)
    for name, count in requests(rank):
        workload = workloads[name]
        with tool():
            start = time.perf_counter()
            for _ in range(int(count)):
                workload()
            seconds = time.perf_counter() - start
        if rank == 0:
            print(seconds / int(count), flush=True)
    dist.destroy_process_group()


if ranks == 1:
    serve(0)
else:
    # Forked, to save an import of PyTorch.
    torch.multiprocessing.start_processes(serve, nprocs=ranks, start_method="fork")
