"""Usage: step.py TOOL. For each line of input, times the workload that it names under that tool."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from collections.abc import Iterator

import torch
from torch import nn

TINY_OPERATORS = 2000


@contextlib.contextmanager
def tool(name: str) -> Iterator[None]:
    from torch.distributed.tensor.debug import CommDebugMode
    from torch.utils._debug_mode import DebugMode

    with contextlib.ExitStack() as stack:
        if name.startswith("DebugMode"):
            stack.enter_context(DebugMode(record_nn_module=True))
        if name == "DebugMode with hashes":
            stack.enter_context(DebugMode.log_tensor_hashes())
        if name == "CommDebugMode":
            stack.enter_context(CommDebugMode())
        if name == "torch.profiler":
            stack.enter_context(torch.profiler.profile(record_shapes=True))
        yield


torch.manual_seed(0)
layer = nn.TransformerEncoderLayer(128, 4, 512, dropout=0, batch_first=True)
model = nn.Sequential(nn.Embedding(256, 128), nn.TransformerEncoder(layer, 4), nn.Linear(128, 256))
optimizer = torch.optim.AdamW(model.parameters())
tokens, small = torch.randint(256, (8, 64)), torch.ones(4)


def transformer() -> None:
    nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten()).backward()
    optimizer.step()
    optimizer.zero_grad()


def tiny() -> None:
    for _ in range(TINY_OPERATORS):
        small.neg()


def ten_steps() -> None:
    for _ in range(10):
        transformer()


def requests() -> Iterator[str]:
    """On two ranks, the first passes them on."""
    while True:
        request = [sys.stdin.readline().strip() if os.environ.get("RANK", "0") == "0" else ""]
        if torch.distributed.is_initialized():
            torch.distributed.broadcast_object_list(request)
        if not request[0]:
            return
        yield request[0]


if "RANK" in os.environ:
    torch.distributed.init_process_group("gloo", os.environ["STORE"], rank=int(os.environ["RANK"]), world_size=2)
    model = nn.parallel.DistributedDataParallel(model)
for name in requests():
    workload = {"transformer": transformer, "tiny": tiny, "ten steps": ten_steps}[name]
    # The first run brings the caches back, which the other processes have emptied.
    (tiny if workload is tiny else transformer)()
    with tool(sys.argv[1]):
        start = time.perf_counter()
        workload()
        seconds = time.perf_counter() - start
    print(seconds / (TINY_OPERATORS if workload is tiny else 1), flush=True)
