"""Usage: silent.py SCENARIO... Faults that a job survives, and their healthy twins, named SCENARIO:healthy.

Each runs as a job of its own, on ranks that are forked so that PyTorch is imported once. A comment with a
scenario's name marks its line.
"""

import math
import multiprocessing
import sys
import time

import torch
import torch._dynamo
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.join import Join
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DeviceMesh, DTensor, Partial, Replicate, Shard, distribute_tensor, init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel

RANKS = {"hybrid_shards": 4, "clipped_within_wrapper": 4, "models_side_by_side": 4}
rank, is_odd, is_faulty = 0, False, False


def line():
    return init_device_mesh("cpu", (dist.get_world_size(),))


def network():
    return nn.Sequential(nn.Linear(4, 4), nn.Dropout(0.1), nn.Linear(4, 4))


def train(model, after_backward=None, steps=4, optimizer=None):
    """`after_backward` returns True to leave out the step."""
    optimizer = optimizer or torch.optim.SGD(model.parameters(), lr=0.1, foreach=False)
    torch.manual_seed(100 + rank)
    for step in range(steps):
        optimizer.zero_grad()
        model(torch.randn(3, 4)).square().mean().backward()
        if not (after_backward and after_backward(step, optimizer)):
            optimizer.step()  # @step


def other_dtype():
    local = torch.ones(2, dtype=torch.int32 if is_odd else torch.float32)
    DTensor.from_local(local, line(), [Shard(0)])  # @other_dtype


def other_mesh():
    meshes = [DeviceMesh("cpu", order) for order in ([0, 1, 2], [2, 1, 0])]
    DTensor.from_local(torch.ones(2), meshes[is_odd], [Shard(0)]).full_tensor()  # @other_mesh


def uneven_without_shape():
    shape = {} if is_faulty else {"shape": (7, 2), "stride": (2, 1)}
    DTensor.from_local(torch.ones(1 if rank == 1 else 3, 2), line(), [Shard(0)], **shape)  # @uneven_without_shape


def short_shard():
    DTensor.from_local(torch.ones(1 if is_odd else 2), line(), [Shard(0)], shape=(6,), stride=(1,))  # @short_shard


def branches():
    mesh = line()
    if rank == 1:
        tensor = DTensor.from_local(torch.ones(3), mesh, [Partial("max" if is_odd else "sum")])  # @branches
    else:
        tensor = DTensor.from_local(torch.ones(3), mesh, [Partial()])
    tensor.to_local()


def other_target():
    tensor = distribute_tensor(torch.ones(3, 3), line(), [Replicate()])
    tensor.redistribute(placements=[Shard(int(is_odd))])  # @other_target


def other_plan():
    plan = {"2": RowwiseParallel() if is_odd else ColwiseParallel()}
    parallelize_module(network(), line(), plan, src_data_rank=None)  # @other_plan


def own_dtensors():
    mesh = line()
    for size in range(1 + (rank == 0), 0, -1):
        DTensor.from_local(torch.full((size,), rank), mesh, [Shard(0)])
    dist.barrier()
    DTensor.from_local(torch.empty(1000), mesh, [Replicate()]).zero_()
    DTensor.from_local(torch.full((2,), rank), mesh, [Partial()]).full_tensor()


def learning_rate():
    def schedule(step, optimizer):
        optimizer.param_groups[0]["lr"] = 0.05 if is_odd and step >= 2 else 0.1

    train(DistributedDataParallel(network()), schedule)


def dropped_step():
    train(DistributedDataParallel(network()), lambda step, _: is_odd and step == 1, steps=12)


def late_drift():
    model = DistributedDataParallel(network())

    def decay(step, _):
        if is_odd and step == 12:
            model.module[2].bias.grad.mul_(2)

    train(model, decay, steps=25)


def bypassed_wrapper():
    model = DistributedDataParallel(network())
    train(model.module if is_faulty else model)


def hybrid_shards():
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("replicate", "shard"))
    model = fully_shard(network(), mesh=mesh)

    def scale(step, _):
        if is_odd and step == 1:
            model[0].weight.grad.mul_(2)

    train(model, scale)


def other_gradients():
    class Heads(nn.ModuleDict):
        def forward(self, x):
            return self["right" if is_odd else "left"](self["trunk"](x))

    model = Heads({name: nn.Linear(4, 4, bias=False) for name in ("trunk", "left", "right")})
    model(torch.ones(1, 4)).sum().backward()
    for parameter in model.parameters():
        if parameter.grad is not None:
            dist.all_reduce(parameter.grad)  # @other_gradients


def mean(value):
    total = torch.tensor(float(value))
    dist.all_reduce(total)
    return total / dist.get_world_size()


def swapped_callers():
    loss, accuracy = 2, 1
    if is_odd:
        mean(accuracy)
        mean(loss)
    else:
        mean(loss)
        mean(accuracy)


def two_ways_in():
    def work(_is_logging):
        dist.all_reduce(torch.ones(1))
        dist.all_reduce(torch.ones(2))

    mean(0)
    if rank == 0:
        work(True)
    else:
        work(False)


class Attention(nn.Module):
    def forward(self, x):
        mask = torch.full((3, 3), -math.inf).triu(0 if is_odd else 1)
        return (x @ x.T + mask).softmax(-1) @ x  # @masked_row


def masked_row():
    train(DistributedDataParallel(nn.Sequential(nn.Linear(4, 4), Attention())))


def overflow_in_backward():
    class Root(nn.Module):
        def forward(self, x):
            return (x * (not is_odd)).abs().sqrt()  # @overflow_in_backward

    train(DistributedDataParallel(nn.Sequential(nn.Linear(4, 4), Root())))


def sharded_nan():
    class Logarithm(nn.Module):
        def forward(self, x):
            return (x.abs() * (-1 if is_odd else 1)).log()  # @sharded_nan

    train(fully_shard(nn.Sequential(Logarithm(), nn.Linear(4, 4))))


def nan_metric():
    mean(torch.zeros(1).div(0 if is_odd else 1).item())  # @nan_metric


def scaler():
    model, scaler = DistributedDataParallel(network()), torch.amp.GradScaler("cpu", init_scale=2.0**20)
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(8):
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.float16):
            loss = model(torch.randn(3, 4) + rank).float().square().mean()
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1).item()
        scaler.step(optimizer)
        scaler.update()
    assert scaler.get_scale() < 2**20


def padded_metrics():
    gathered = [torch.empty(2) for _ in range(dist.get_world_size())]
    dist.all_gather(gathered, torch.tensor([1.0, math.nan if rank else 2.0]).clone())
    torch.stack(gathered).nanmean().item()
    dist.all_reduce(torch.full((1,), math.inf), dist.ReduceOp.MIN)


def joined_epochs():
    model = DistributedDataParallel(network())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(2):
        with Join([model]):
            train(model, steps=2 + rank, optimizer=optimizer)


def local_steps():
    model = DistributedDataParallel(network())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(2):
        with model.no_sync():
            train(model, steps=3, optimizer=optimizer)
        for parameter in model.parameters():
            dist.all_reduce(parameter.data.div_(dist.get_world_size()))


def own_optimizer_shards():
    model = DistributedDataParallel(network())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    def keep_own(_step, _):
        for index, parameter in enumerate(model.parameters()):
            parameter.grad = parameter.grad if index % 3 == rank else None

    for _ in range(3):
        train(model, keep_own, steps=1, optimizer=optimizer)
        for index, parameter in enumerate(model.parameters()):
            dist.broadcast(parameter.data, index % 3)


def experts():
    class Routed(nn.Linear):
        def forward(self, x):
            tokens = torch.empty_like(x)
            dist.all_to_all_single(tokens, x)
            return super().forward(tokens)

    train(Routed(4, 4))


def shared_with_numpy():
    array = torch.ones(4).numpy()
    dist.all_reduce(torch.from_numpy(array))
    array += rank
    torch.ones(1)


def straggler():
    class Slow(nn.Linear):
        def forward(self, x):
            time.sleep(0.15 * is_odd)
            return super().forward(x)

    train(DistributedDataParallel(nn.Sequential(nn.Linear(4, 4), Slow(4, 4))), steps=8)


def run(scenarios, scenario, number, own_rank, size):
    global rank, is_odd, is_faulty
    name, _, twin = scenario.partition(":")
    rank, is_faulty = own_rank, not twin
    is_odd = is_faulty and rank == 1
    dist.init_process_group("gloo", f"file:///proc/self/cwd/store{number}", rank=rank, world_size=size)
    torch.manual_seed(0)
    scenarios[name]()
    dist.barrier()
    dist.destroy_process_group()


def run_all(scenarios):
    for number, scenario in enumerate(sys.argv[1:]):
        size = RANKS.get(scenario.partition(":")[0], 3)
        fork = multiprocessing.get_context("fork").Process
        ranks = [fork(target=run, args=(scenarios, scenario, number, own, size)) for own in range(size)]
        for process in ranks:
            process.start()
        for process in ranks:
            process.join()
        assert not any(process.exitcode for process in ranks), scenario


if __name__ == "__main__":
    run_all(globals())
