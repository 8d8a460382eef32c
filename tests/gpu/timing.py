"""Usage: timing.py transformer|elementwise. Prints the median milliseconds of a training step under DDP."""

import os
import statistics
import sys
import time

import torch
import torch.distributed as dist

WARM_UP, STEPS = 8, 30


class Elementwise(torch.nn.Module):
    """For the simulated device, which has no cuBLAS."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(512))

    def forward(self, x):
        return x * self.weight


def transformer():
    layer = torch.nn.TransformerEncoderLayer(512, 8, 2048, batch_first=True)
    return torch.nn.TransformerEncoder(layer, 6, enable_nested_tensor=False)


torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
model = (transformer if sys.argv[1] == "transformer" else Elementwise)().cuda()
model = torch.nn.parallel.DistributedDataParallel(model, init_sync=False, find_unused_parameters=True)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-4, foreach=False)
batch = torch.ones(16, 256, 512, device="cuda")
times = []
for _ in range(WARM_UP + STEPS):
    start = time.perf_counter()
    model(batch).backward(batch)
    optimizer.step()
    optimizer.zero_grad()
    torch.cuda.synchronize()
    times.append(time.perf_counter() - start)
# One write from one rank, since the ranks share their output.
if dist.get_rank() == 0:
    os.write(1, f"\nfigures: {1000 * statistics.median(times[WARM_UP:])}\n".encode())
dist.destroy_process_group()
