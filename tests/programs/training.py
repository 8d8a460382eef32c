"""Usage: training.py SCENARIO... Faults of training that give wrong numbers, and correct programs that come close.

They are run as silent.py's are. A comment with a scenario's name marks its line.
"""

import copy

import silent
import torch
import torch.distributed as dist
from silent import line, network, train
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, post_localSGD_hook
from torch.distributed.algorithms.join import Join
from torch.distributed.algorithms.model_averaging.averagers import PeriodicModelAverager
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import PostLocalSGDOptimizer, ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel


def average(tensors):
    for tensor in tensors:
        dist.all_reduce(tensor)  # @average
        tensor.div_(dist.get_world_size())


def gradients(model):
    return [parameter.grad for parameter in model.parameters()]


def plain_sgd(model):
    return torch.optim.SGD(model.parameters(), lr=0.1)


class Summed(torch.autograd.Function):
    @staticmethod
    def forward(_, part, group):
        whole = part.clone()
        dist.all_reduce(whole, group=group)
        return whole

    @staticmethod
    def backward(_, gradient):
        return gradient, None


class TensorParallel(nn.Module):
    """Each rank has a shard of its own, and a copy of the head. All get the same batches."""

    def __init__(self, group=None):
        super().__init__()
        self.group = group
        torch.manual_seed(10 + dist.get_rank(group))
        self.shard = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 4, bias=False))
        torch.manual_seed(0)
        self.head = nn.Linear(4, 4)

    def forward(self, x):
        return self.head(nn.functional.dropout(Summed.apply(self.shard(x), self.group), 0.3))


def train_on_shared_batches(model, after_backward=lambda: None):
    optimizer, data = plain_sgd(model), torch.Generator().manual_seed(1)
    for _ in range(5):
        optimizer.zero_grad()
        model(torch.randn(3, 4, generator=data)).square().mean().backward()  # @shared_batches
        after_backward()
        optimizer.step()


def resumed_alone():
    model = DistributedDataParallel(network())
    if not silent.is_odd:
        model.load_state_dict({name: value + 1 for name, value in model.state_dict().items()})  # @resumed_alone
    train(model)


def reloaded_late():
    model = DistributedDataParallel(network())

    def reload(step, _):
        if step == 20:
            model.load_state_dict({name: value + silent.is_odd for name, value in model.state_dict().items()})

    train(model, reload, steps=24)


def drift_between_samples():
    model = DistributedDataParallel(network())
    train(model, lambda step, _: silent.is_odd and step == 20 and model.module[2].bias.grad.mul_(2) is None, steps=34)


def late_scheduler():
    def schedule(step, optimizer):
        optimizer.param_groups[0]["lr"] = 0.05 if silent.is_odd and step >= 10 else 0.1

    train(fully_shard(network()), schedule, steps=12)


def unsynchronised_tail():
    model = DistributedDataParallel(network())
    optimizer = plain_sgd(model)
    for _ in range(2):
        train(model, steps=2, optimizer=optimizer)
        with model.no_sync() if silent.is_faulty else torch.enable_grad():
            train(model, steps=1, optimizer=optimizer)


def drift_by_hand():
    model = network()

    def reduce(step, _):
        average(gradients(model))
        if silent.is_odd and step == 5:
            nn.utils.clip_grad_norm_(model.parameters(), 1e-3)

    train(model, reduce, steps=10)


def reordered_parameters():
    class Heads(nn.ModuleDict):
        def forward(self, x):
            return self["left"](x) - self["right"](x)

    names = ("right", "left") if silent.is_odd else ("left", "right")
    DistributedDataParallel(Heads({name: nn.Linear(4, 4) for name in names}))  # @reordered_parameters


def same_batches():
    model = fully_shard(nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4)))
    train_on_shared_batches(model) if silent.is_faulty else train(model)


def same_inputs():
    """The twin's ranks all run the model on the whole batch, and each has labels of its own."""
    model, data = DistributedDataParallel(network()), torch.Generator().manual_seed(1)
    optimizer, criterion = plain_sgd(model), nn.CrossEntropyLoss()
    torch.manual_seed(silent.rank)
    for _ in range(5):
        inputs, labels = torch.randn(6, 4, generator=data), torch.randint(4, (3, 6), generator=data)
        labels = labels[0 if silent.is_faulty else silent.rank]
        optimizer.zero_grad()
        criterion(model(inputs), labels).backward()  # @same_inputs
        optimizer.step()


def same_batches_compiled():
    model = torch.compile(DistributedDataParallel(network()), backend="eager")
    train_on_shared_batches(model) if silent.is_faulty else train(model)


def own_rows_of_one_graph():
    model, data = DistributedDataParallel(network()), torch.Generator().manual_seed(1)
    train(lambda _: model(torch.randn(6, 4, generator=data))[silent.rank :: 3], optimizer=plain_sgd(model), steps=5)


def batch_divided_by_the_model():
    class Divider(nn.Linear):
        def forward(self, x):
            return super().forward(x.chunk(3)[silent.rank])

    model, data = DistributedDataParallel(Divider(4, 4)), torch.Generator().manual_seed(1)
    train(lambda _: model(torch.randn(6, 2, 4, generator=data)), optimizer=plain_sgd(model), steps=5)


def model_that_draws_its_data():
    class Sampler(nn.Linear):
        def forward(self, scale):
            return super().forward(scale * torch.randn(3, 4))

    model, scales = DistributedDataParallel(Sampler(4, 4)), iter(torch.arange(1.0, 6))
    train(lambda _: model(next(scales)), optimizer=plain_sgd(model), steps=5)


def unfrozen_later():
    inner = network()
    inner[0].requires_grad_(False)
    model, optimizer = DistributedDataParallel(inner), plain_sgd(inner)
    train(model, optimizer=optimizer)
    inner.requires_grad_(True)
    train(model if silent.is_faulty else DistributedDataParallel(inner), optimizer=optimizer, steps=8)


def ignored_by_the_wrapper():
    model = network()
    DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(model, ["2.weight", "2.bias"])
    train(DistributedDataParallel(model), steps=6)


def adapted_after_training():
    model = DistributedDataParallel(network())
    train(model)
    dist.all_reduce(torch.ones(2))
    train(model.module, steps=6, optimizer=torch.optim.SGD(model.parameters(), lr=0.01 * (1 + silent.rank)))


def rounds_never_averaged():
    """The twin is federated averaging, with a new optimizer in each round."""
    model = network()
    for _ in range(3):
        train(model, steps=3)
        if not silent.is_faulty:
            average(parameter.data for parameter in model.parameters())


def meta_learning():
    model = network()
    optimizer = plain_sgd(model)
    for _ in range(3):
        adapted = copy.deepcopy(model)
        train(adapted, steps=3)
        for parameter, target in zip(model.parameters(), adapted.parameters(), strict=True):
            parameter.grad = (parameter - target).detach()
        average(gradients(model))
        optimizer.step()


def unwaited_gather():
    parts = [torch.zeros(4) for _ in range(dist.get_world_size())]
    # Rank 0's call cannot be over before the others have heard from it.
    if silent.rank != 0:
        dist.recv(torch.zeros(1), 0)
    work = dist.all_gather(parts, torch.ones(4), async_op=True)
    if silent.is_faulty and silent.rank == 0:
        parts[1].sum()  # @unwaited_gather
    for peer in (1, 2) if silent.rank == 0 else ():
        dist.send(torch.zeros(1), peer)
    work.wait()
    parts[1].sum()


def reused_send_buffer():
    buffer = torch.ones(4)
    if silent.rank == 1:
        work = dist.isend(buffer, 0)
        buffer.zero_() if silent.is_faulty else buffer.sum()  # @reused_send_buffer
        work.wait()
    elif silent.rank == 0:
        dist.recv(buffer, 1)


def strided_sum():
    column = torch.ones(4, 3)[:, 1]
    dist.all_reduce(column if silent.is_odd else column.contiguous())  # @strided_sum


def transposed_sum():
    square = torch.arange(9.0).view(3, 3)
    dist.all_reduce(square.T if silent.is_odd else square)  # @transposed_sum


def other_weights():
    torch.manual_seed(silent.rank if silent.is_faulty else 0)
    model = network()
    train(model, lambda *_: average(gradients(model)))


def summed_twice():
    model = DistributedDataParallel(network())
    train(model, lambda *_: silent.is_faulty and dist.all_reduce(model.module[0].weight.grad))  # @summed_twice


def whole_gradient_summed():
    model = TensorParallel()
    train_on_shared_batches(model, lambda: silent.is_faulty and dist.all_reduce(model.head.weight.grad))  # @whole


def local_clipping():
    model = fully_shard(nn.Sequential(nn.Linear(4, 6), nn.Linear(6, 6)), mesh=line())

    def clip(*_):
        shards = [gradient.to_local() for gradient in gradients(model)]
        norm = torch.stack([shard.norm() for shard in shards]).norm()
        if silent.is_faulty:
            torch._foreach_mul_(shards, 1e-3 / norm)  # @local_clipping
        else:
            nn.utils.clip_grad_norm_(model.parameters(), 1e-3)

    train(model, clip)


def clipped_within_wrapper():
    """Two ranks share the layers, and a wrapper joins each to its copy in the other pair."""
    pair, _ = dist.new_subgroups(2)
    copies, _ = dist.new_subgroups_by_enumeration([[0, 2], [1, 3]])
    model = DistributedDataParallel(TensorParallel(pair), process_group=copies)
    train_on_shared_batches(model, lambda: silent.is_faulty and nn.utils.clip_grad_norm_(model.parameters(), 1e-3))


def models_side_by_side():
    pair, _ = dist.new_subgroups(2)
    train(DistributedDataParallel(network(), process_group=pair))


def lone_draw():
    model = TensorParallel()
    if silent.is_odd:
        torch.rand(2)  # @lone_draw
    train_on_shared_batches(model)


def pipeline(stage, after_backward=lambda: None):
    """The ranks are three stages."""
    optimizer, rank = torch.optim.SGD(stage.parameters(), lr=0.1), silent.rank
    for step in range(5):
        optimizer.zero_grad()
        given, gradient = torch.empty(5, 4), torch.ones(5, 4)
        if rank > 0:
            dist.recv(given, rank - 1)
        hidden = stage(given.requires_grad_() if rank > 0 else (torch.arange(5) + step) % 8)
        if rank < 2:
            dist.send(hidden.detach(), rank + 1)
            dist.recv(gradient, rank + 1)
        hidden.backward(gradient) if rank < 2 else hidden.square().mean().backward()
        if rank > 0:
            dist.send(given.grad, rank - 1)
        after_backward()
        optimizer.step()


def tied_table():
    ends, words = dist.new_group([0, 2]), nn.Embedding(8, 4)
    stage = nn.Sequential((words, nn.Linear(4, 4), nn.Linear(4, 8, bias=False))[silent.rank])
    if silent.rank == 2:
        stage[0].weight = words.weight
    is_summed = silent.rank != 1 and not silent.is_faulty
    pipeline(stage, lambda: is_summed and dist.all_reduce(words.weight.grad, group=ends))


def metrics_in_own_order():
    scores = torch.rand(8)
    metrics = {"loss": scores.mean()}
    metrics["best"] = scores.max()
    for name in sorted(metrics, reverse=silent.is_odd):
        dist.all_reduce(metrics[name].clone())  # @metrics_in_own_order


def uninitialised():
    class Gain(nn.Module):
        def __init__(self):
            super().__init__()
            self.gain = nn.Parameter(torch.empty(4) if silent.is_faulty else torch.ones(4))

        def forward(self, x):
            return x * self.gain

    # This setting makes fresh memory hold NaNs for certain.
    torch.use_deterministic_algorithms(True)
    train(fully_shard(nn.Sequential(nn.Linear(4, 4), Gain())))


def stages_that_share_a_seed():
    layer = nn.Linear(4, 4)
    pipeline(nn.Sequential(layer) if silent.rank else nn.Sequential(nn.Embedding(8, 4)))


def shards_that_share_a_seed():
    class Halves(nn.Linear):
        def forward(self, x):
            return Summed.apply(super().forward(x.roll(silent.rank, 1)), None)

    train_on_shared_batches(Halves(4, 4))


def local_sgd_by_hand():
    model = network()

    def mix(step, _):
        if step < 4:
            average(gradients(model))
        elif step % 5 == 1:
            average(parameter.data for parameter in model.parameters())

    optimizer = plain_sgd(model)
    train(model, mix, steps=19, optimizer=optimizer)


def post_local_sgd():
    model = DistributedDataParallel(network())
    alone, _ = dist.new_subgroups(1)
    model.register_comm_hook(
        post_localSGD_hook.PostLocalSGDState(None, alone, 2), post_localSGD_hook.post_localSGD_hook
    )
    optimizer = PostLocalSGDOptimizer(plain_sgd(model), PeriodicModelAverager(3, 2))
    train(model, steps=10, optimizer=optimizer)


def compressed_gradients():
    model = DistributedDataParallel(network(), gradient_as_bucket_view=True, bucket_cap_mb=1e-5)
    model.register_comm_hook(None, default_hooks.fp16_compress_hook)
    train(model, steps=6)


def sharded_optimizer():
    model = DistributedDataParallel(network())
    train(model, steps=6, optimizer=ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam, lr=0.1))


def one_constant_batch():
    model, batch = DistributedDataParallel(network()), torch.randn(3, 4)
    optimizer = plain_sgd(model)
    for _ in range(6):
        optimizer.zero_grad()
        model(batch).sum().backward()
        optimizer.step()


def long_join():
    model = DistributedDataParallel(network())
    optimizer = plain_sgd(model)
    for _ in range(3):
        with Join([model]):
            train(model, steps=6 + 2 * silent.rank, optimizer=optimizer)


def adversaries():
    forger, judge = (DistributedDataParallel(network()) for _ in range(2))
    optimizers = [torch.optim.Adam(model.parameters(), lr=rate) for model, rate in ((forger, 0.1), (judge, 0.2))]
    teacher = copy.deepcopy(judge.module)
    torch.manual_seed(silent.rank)
    for step in range(8):
        optimizer = optimizers[step % 3 != 0]
        optimizer.zero_grad()
        (judge(forger(torch.randn(3, 4))) - teacher(torch.ones(3, 4))).square().mean().backward()
        optimizer.step()


def sharpness_aware():
    model = DistributedDataParallel(network())
    optimizer = plain_sgd(model)
    torch.manual_seed(silent.rank)
    for _ in range(6):
        batch, kept = torch.randn(3, 4), copy.deepcopy(model.state_dict())
        with model.no_sync():
            model(batch).square().mean().backward()
        for parameter in model.parameters():
            parameter.data.add_(parameter.grad, alpha=0.05)
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        model.load_state_dict(kept)
        optimizer.step()
        optimizer.zero_grad()


def overlapped_sums():
    model, works = network(), []
    for parameter in model.parameters():
        parameter.register_post_accumulate_grad_hook(
            lambda done: works.append(dist.all_reduce(done.grad, async_op=True))
        )

    def finish(step, _):
        while works:
            work = works.pop()
            work.get_future().wait() if step % 2 else work.wait()
        torch._foreach_div_(gradients(model), dist.get_world_size())

    train(model, finish, steps=6)
    rows = torch.ones(6, 2)
    for work in [dist.all_reduce(half, async_op=True) for half in rows.chunk(2)]:
        while not work.is_completed():
            torch.zeros_like(rows)
    rows.sum()


def experts_beside_copies():
    class Mixture(nn.Module):
        def __init__(self):
            super().__init__()
            self.trunk, self.own = nn.Linear(4, 4), nn.Linear(4, 4)

        def forward(self, x):
            tokens = torch.empty_like(x)
            dist.all_to_all_single(tokens, x)
            return self.own(tokens) + self.trunk(x)

    model = Mixture()
    train(model, lambda *_: average(gradients(model.trunk)), steps=6)


if __name__ == "__main__":
    silent.run_all(globals())
