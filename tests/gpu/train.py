"""PyTorch on NCCL. Usage: train.py SCENARIO [healthy]. A comment with a scenario's name marks its line.

The models only multiply element by element, because the simulated device has no cuBLAS.
"""

import ctypes
import datetime
import os
import sys
import time
from pathlib import Path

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
data = torch.ones(8, device=device)


def capture(body):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        body()
    return graph


def begin(backend="nccl", **options):
    """As a real job begins: with broadcasts, an all-to-all and a graph."""
    dist.init_process_group(backend, **options)
    for _ in range(3):
        dist.broadcast(data, 0)
    dist.all_to_all_single(torch.empty(size, device=device), torch.ones(size, device=device), [1] * size, [1] * size)
    dist.all_reduce(data)
    graph = capture(lambda: dist.all_reduce(data))
    graph.replay()
    torch.cuda.synchronize()


def two_groups():
    groups = [dist.new_group(), dist.new_group()]
    for group in groups:
        dist.all_reduce(data, group=group)
    return groups[::-1] if is_odd else groups


def in_backward(hook):
    """On a GPU, the autograd thread runs the hook."""
    result = torch.ones(8, device=device, requires_grad=True) * 2
    result.register_hook(lambda _gradient: hook())
    result.backward(data)


class Scale(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(96, device=device))

    def forward(self, x):
        return x * self.weight


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.ModuleList(Scale() for _ in range(3))

    def forward(self, x, dropped=None):
        for number, layer in enumerate(self.layers):
            result = layer(x)
            x = x if number == dropped else result
        return x


def train(model, steps, dropped=lambda _step: None):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, foreach=False)
    for step in range(steps):
        result = model(torch.ones(96, device=device), dropped(step))
        result.backward(torch.ones(96, device=device))  # ddp fsdp
        optimizer.step()
        optimizer.zero_grad()
        result.detach().cpu()


def size_differs():
    begin()
    dist.all_reduce(torch.ones(4 << 20 if is_odd else 8 << 20, device=device))  # size_differs


def crossed():
    begin(device_id=device)
    for group in two_groups():
        dist.all_reduce(data, group=group, async_op=True).wait()  # crossed


def swallowed():
    begin()
    try:
        if is_odd:
            torch.empty(1 << 42, dtype=torch.uint8, device=device)  # swallowed
        dist.all_reduce(data)
    except torch.OutOfMemoryError:
        pass


def exchange(next_rank, previous_rank, receives=True):
    steps = [dist.P2POp(dist.isend, data, next_rank), dist.P2POp(dist.irecv, torch.empty_like(data), previous_rank)]
    for work in dist.batch_isend_irecv(steps if receives else steps[:1]):  # batch
        work.wait()


def batch():
    begin()
    exchange((rank + 1) % size, (rank - 1) % size, receives=not is_odd)


def receives_first():
    begin()
    steps = [lambda: dist.recv(data, (rank - 1) % size), lambda: dist.send(data, (rank + 1) % size)]  # receives_first
    for step in steps[::-1] if rank == 0 and not is_faulty else steps:
        step()


def backward_crossed():
    begin()
    groups = two_groups()

    def reduce():
        for group in groups:
            dist.all_reduce(data, group=group)  # backward_crossed
            data.cpu()

    in_backward(reduce)


def backward_late():
    begin()
    time.sleep(60 if is_odd else 0)  # backward_late

    def reduce():
        dist.all_reduce(data)
        data.cpu()

    in_backward(reduce)


def ddp():
    begin()
    # These two options keep the model from reading what was sent, since the simulated device moves no data.
    model = torch.nn.parallel.DistributedDataParallel(Net(), init_sync=False, find_unused_parameters=True)
    train(model, 2 if is_odd else 3)


def fsdp():
    """Rank 1 runs a layer and drops its result, so only the backward passes differ."""
    from torch.distributed.fsdp import fully_shard

    begin()
    model = Net()
    for part in (*model.layers, model):
        fully_shard(part)
    train(model, 4, lambda step: 1 if is_odd and step == 2 else None)


def replay():
    begin()
    graph = capture(lambda: dist.all_reduce(data.mul_(1)))
    for _ in range(2 if is_odd else 3):
        graph.replay()  # replay
    torch.cuda.synchronize()


def other_device():
    begin("cpu:gloo,cuda:nccl")
    dist.all_reduce(data.cpu() if is_odd else data)  # other_device


def first_exchange(late_rank=size - 1):
    """A group's first use is a batched exchange. PyTorch 2.11 makes the communicator within the first isend."""
    dist.init_process_group("nccl")
    time.sleep(2.5 * (rank == late_rank))
    exchange((rank + 1) % size, (rank - 1) % size)


def first_exchange_in_pairs():
    """Ranks 2 and 3 exchange only with each other, and yet they wait for rank 0's id."""
    dist.init_process_group("nccl")
    time.sleep(2.5 * (rank == 0))
    exchange(rank ^ 1, rank ^ 1)


def two_backends():
    """A thread uses Gloo while the main thread uses NCCL."""
    import torch.distributed.checkpoint as checkpoint

    begin("cpu:gloo,cuda:nccl")
    saving = checkpoint.async_save({"weight": torch.ones(1000)}, checkpoint_id="checkpoint")
    for _ in range(100):
        dist.all_reduce(data)
        torch.cuda.synchronize()
        time.sleep(0.005)
    saving.result()


def every_call():
    begin(device_id=device)
    alone, _ = dist.new_subgroups(1)
    dist.all_reduce(data, group=alone)
    dist.barrier()
    dist.all_reduce(torch.empty(0, device=device))
    dist.all_gather([torch.empty(8 + r, device=device) for r in range(size)], torch.empty(8 + rank, device=device))
    dist.all_gather_into_tensor(torch.empty(8 * size, device=device), data)
    dist.reduce_scatter_tensor(data, torch.empty(8 * size, device=device))
    parts = [torch.empty_like(data) for _ in range(size)] if rank == 0 else None
    dist.gather(data, parts, 0)
    dist.scatter(data, parts, 0)
    dist.all_to_all_single(torch.empty(size, device=device), torch.ones(size, device=device))
    # Each rank sends to the next alone.
    sent, received = ([8 * (peer == (rank + shift) % size) for peer in range(size)] for shift in (1, -1))
    dist.all_to_all_single(torch.empty_like(data), data, received, sent)


def profiler():
    begin()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        dist.all_reduce(data.mul_(1))
        torch.cuda.synchronize()
    print("kernels that the profiler saw:", sum("kernel" in event.name.lower() for event in profile.events()))
    dist.all_reduce(data)


def values():
    """Each tensor is made on the CPU and copied. The fingerprints of the two must be equal."""
    dist.init_process_group("nccl")
    for dtype in (torch.float32, torch.bfloat16, torch.float64, torch.int64, torch.uint8):
        torch.arange(5000).to(dtype).to(device)


def shrunk():
    begin(device_id=device)
    if rank == 2:
        dist.distributed_c10d._abort_process_group()
        return
    group = dist.shrink_group([2])
    dist.all_reduce(data, dist.ReduceOp.MAX if is_odd else dist.ReduceOp.SUM, group)  # shrunk


def weight_sync():
    """Rank 2 is an engine with a world of its own. It gets its weights over a communicator that is made by hand."""
    world, place, members = ("engine", 0, 1) if rank == 2 else ("trainer", rank, 2)
    dist.init_process_group(
        "nccl", store=dist.FileStore(f"{world}-{is_faulty}", members), rank=place, world_size=members
    )
    dist.all_reduce(data)
    if rank != 0:
        store, kind = dist.FileStore(f"sync-{is_faulty}", 2), dist.ProcessGroup.BackendType.NCCL
        group = dist.ProcessGroup(store, rank - 1, 2)
        group._set_default_backend(kind)
        group._register_backend(device, kind, dist.ProcessGroupNCCL(store, rank - 1, 2))
        group.broadcast([data]).wait()
        dist.all_reduce(data, dist.ReduceOp.MAX if is_odd else dist.ReduceOp.SUM, group)  # weight_sync


def watchdog(break_something):
    """Only on the simulated device."""
    begin()
    group = dist.new_group(timeout=datetime.timedelta(seconds=4))
    dist.barrier()
    dist.all_reduce(data, group=group)
    dist.barrier()
    torch.cuda.synchronize()
    break_something()
    dist.all_reduce(data, group=group, async_op=True).wait()  # watchdog


def stuck_device():
    def launch_endless_kernel():
        driver, kernel, nanoseconds = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_uint64(10**12)
        driver.cuModuleGetFunction(ctypes.byref(kernel), None, b"endless")
        arguments = (ctypes.c_void_p * 1)(ctypes.addressof(nanoseconds))
        driver.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, None, arguments, None)

    watchdog(launch_endless_kernel if rank == 1 else lambda: None)


def broken_link():
    def cut_once_all_are_through():
        Path(f"through-{rank}").touch()
        while len(list(Path().glob("through-*"))) < size:
            time.sleep(0.01)
        Path("link-is-down").touch()

    if rank == 1:
        os.environ.update(NCCL_PROTO="Simple", NCCL_PLUGIN_TOKEN="hunter2")
    watchdog(cut_once_all_are_through)


globals()[scenario]()
data.cpu()
torch.cuda.synchronize()
if dist.is_initialized():
    dist.destroy_process_group()
