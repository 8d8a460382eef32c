"""Programs whose operators are recorded. The argument names one."""

import hashlib
import sys

import models
import torch
import torch.distributed as dist
from torch import nn
from torch.utils.checkpoint import checkpoint


class Foo(nn.Module):
    def __init__(self):
        super().__init__()
        self.l1, self.l2 = nn.Linear(4, 4), nn.Linear(4, 4)

    def forward(self, x):
        return self.l2(self.l1(x))  # @linear


class Bar(nn.Module):
    def __init__(self):
        super().__init__()
        self.abc, self.xyz = Foo(), nn.Linear(4, 4)

    def forward(self, x):
        return self.xyz(checkpoint(self.abc, x, use_reentrant=False) if "--checkpoint" in sys.argv else self.abc(x))


def train():
    model = Bar()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(3):
        x = torch.randn(4, 4)
        if step == 2 and "--nudge" in sys.argv:
            with torch.no_grad():
                model.abc.l2.bias.numpy(force=True)[1] += 1e-6
        with torch.profiler.record_function("loss <&>"):
            loss = model(x).square().mean()
        loss.backward()
        if step == 1 and "--clip" in sys.argv:
            nn.utils.clip_grad_value_(model.parameters(), 1e9)  # @clip
        optimizer.step()
        optimizer.zero_grad()


def unchanged():
    """Prints all that tracing must leave alone."""
    for build in models.ALL:
        step = build()
        print(build.__name__, [step().item().hex() for _ in range(2)])

    def broken(module, x):
        y = module(x)
        torch._dynamo.graph_break()
        return module(y).sum()

    def backend(graph, _inputs):
        print(hashlib.sha256(graph.code.encode()).hexdigest())
        return graph

    model = Bar()
    for rows in (2, 2, 3):
        torch.compile(broken, backend=backend)(model, torch.ones(rows, 4)).backward()
    torch.compile(model, backend=backend, fullgraph=True)(torch.ones(1, 4))
    print(dict(torch._dynamo.utils.counters["frames"]), sum(torch._dynamo.utils.counters["graph_break"].values()))
    with torch.profiler.profile(profile_memory=True) as profile:
        model(torch.ones(2, 4)).sum().backward()
    print(sorted((event.key, event.count, event.self_cpu_memory_usage) for event in profile.key_averages()))


def parallel():
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.tensor import Replicate, Shard, distribute_tensor
    from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

    mesh = init_device_mesh("cpu", (2,), mesh_dim_names=("tp",))
    model = Bar()
    parallelize_module(model.abc, mesh, {"l1": ColwiseParallel(), "l2": RowwiseParallel()})
    model(torch.ones(4, 4)).sum().backward()
    rows = distribute_tensor(torch.ones(4, 4), mesh, [Shard(0)])
    rows.redistribute(mesh, [Replicate()])  # @explicit
    rows.softmax(0)  # @implicit
    total = torch.full((3,), dist.get_rank() + 1.0)
    work = dist.all_reduce(total, async_op=True)
    work.wait()
    torch.full((3,), 3.0)
    dist.destroy_process_group()


def recompile():
    import oddrank

    dist.init_process_group("gloo")
    layer = nn.Linear(4, 4)

    @torch.compile(backend="eager", dynamic=False)
    def forward(x):
        oddrank.annotate("inside")
        return layer(x)

    for step in range(10, 13):
        oddrank.step(step)
        is_odd = dist.get_rank() == 1 and step == 12 and "--fixed" not in sys.argv
        dist.all_reduce(forward(torch.ones(3 if is_odd else 2, 4)).sum().detach())  # @recompile
    dist.destroy_process_group()


def slow_recompile():
    import threading

    dist.init_process_group("gloo")

    def backend(graph, inputs):
        if len(inputs[0]) == 3:
            threading.Event().wait()
        return graph

    double = torch.compile(lambda x: 2 * x, backend=backend, dynamic=False)
    for size in (2, 2 + dist.get_rank()):
        dist.all_reduce(double(torch.ones(size)).sum())


def crash():
    import ctypes

    Bar()(torch.ones(4, 4)).tanh()
    ctypes.string_at(0)


if __name__ == "__main__":
    torch.manual_seed(0)
    globals()[sys.argv[1]]()
