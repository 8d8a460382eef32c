"""Faults that show only some way from their cause. A comment with the scenario's name marks the lines to report."""

import contextlib
import signal
import threading
import time

import torch
import torch.distributed as dist
from spawner import main, on_ranks
from torch import nn
from torch.utils.checkpoint import checkpoint


def mean(value):
    total = torch.tensor(float(value))
    dist.all_reduce(total)
    return total


def gather(value):
    values = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


def save():
    dist.barrier()


def end_epoch():
    dist.barrier()
    mean(1)


@on_ranks(2)
def stray_barrier(rank, is_faulty):
    is_main_process = rank == 0 or not is_faulty
    if is_main_process:  # @stray_barrier
        save()  # @stray_barrier
    end_epoch()


@on_ranks(3)
def stray_gather(rank, is_faulty):
    """The gathered objects are of the wrong kind, so an innocent rank raises first."""
    for step in range(3):
        if step == 2 and (rank == 2 or not is_faulty):  # @stray_gather
            gather("sample text")  # @stray_gather
        sum(gather(step))


@on_ranks(2)
def barriers_by_design(rank, is_faulty):
    """The usual way to let one rank go first is no part of the fault that follows."""
    if rank != 0:
        dist.barrier()
    if rank == 0:
        dist.barrier()
    if rank == 1 and is_faulty:
        raise KeyError("vocabulary")  # @barriers_by_design
    mean(1)


@on_ranks(2)
def skip_then_other_group(rank, is_faulty):
    other = dist.new_group()
    for step in range(3):
        dist.barrier()
        if not (is_faulty and step == 2 and rank == 1):  # @skip_then_other_group
            mean(1)  # @skip_then_other_group
        dist.all_reduce(torch.ones(2), group=other)


@on_ranks(3)
def guarded_skip(rank, is_faulty):
    for step in range(3):
        dist.barrier()
        if is_faulty and (rank, step) == (2, 1):  # @guarded_skip
            continue
        mean(1)  # @guarded_skip


class Decoder(nn.Module):
    def forward(self, x, fails):
        if fails:
            raise ValueError("a corrupt shard")  # @caught_exception @dropped_batch
        return x * 2


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale, self.decoder = nn.Linear(2, 2), Decoder()

    def forward(self, x, fails):
        return self.decoder(self.scale(x), fails)


@on_ranks(2)
def caught_exception(rank, is_faulty):
    model = Model()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    def train():
        for step in range(4):
            # An exception that is part of every step is no cause.
            with contextlib.suppress(ValueError):
                model(torch.ones(2), fails=True)
            mean(model(torch.ones(2), is_faulty and (rank, step) == (1, 2)).sum().item())
            optimizer.step()

    with contextlib.suppress(ValueError):
        train()


@on_ranks(2)
def dropped_batch(rank, is_faulty):
    """The twin's rank 1 stands in for the call that it would have missed."""
    model = Model()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    def step(fails):
        mean(model(torch.ones(2), fails).sum().item())
        optimizer.step()

    for number in range(6):
        try:
            step((rank, number) == (1, 2))
        except ValueError:
            if not is_faulty:
                mean(0)
    dist.barrier()


@on_ranks(3)
def stray_metric(rank, is_faulty):
    for step in range(3):
        dist.all_reduce(torch.ones(4))
        if step == 1 and (rank == 2 or not is_faulty):
            mean(1)  # @stray_metric


@on_ranks(2)
def one_call_in_two_arms(rank, _):
    total = torch.ones(1)
    for _ in range(3):
        if rank == 0:
            total.mul_(2)
            dist.all_reduce(total)
        else:
            dist.all_reduce(total)
        if rank == 0:
            dist.all_reduce(total.mul(2))
        else:
            nothing = torch.zeros_like(total)
            dist.all_reduce(nothing)
        if rank == 0:
            work = dist.all_reduce(total.view(1, 1), op=dist.ReduceOp.SUM, async_op=True)
            work.wait()
        else:
            dist.all_reduce(total.view(1, 1))

    def join(*_):
        dist.all_reduce(total, group=None)

    if rank == 0:
        signal.signal(signal.SIGUSR1, join)
        signal.raise_signal(signal.SIGUSR1)
    else:
        dist.all_reduce(total)


@on_ranks(2)
def one_name_in_two_helpers(rank, is_faulty):
    def sum_losses():
        total = torch.ones(1)
        dist.all_reduce(total)  # @one_name_in_two_helpers

    def count_hits():
        total = torch.ones(1) * 7
        dist.all_reduce(total, async_op=False)

    if rank == 1 and is_faulty:
        count_hits()
    else:
        sum_losses()


@on_ranks(2)
def refused_everywhere(rank, is_faulty):
    time.sleep(0.05 * rank)
    dist.all_reduce(torch.ones(4), op=dist.ReduceOp.BAND if is_faulty else dist.ReduceOp.SUM)  # @refused_everywhere


@on_ranks(2)
def racing_threads(rank, is_faulty):
    group = None if is_faulty else dist.new_group()

    def report():
        time.sleep(0.5 * rank)
        dist.broadcast(torch.ones(1), 0, group=group)  # @racing_threads

    reporter = threading.Thread(target=report)
    reporter.start()
    time.sleep(0.5 * (1 - rank))
    dist.barrier()  # @racing_threads
    reporter.join()


@on_ranks(2)
def recomputation(rank, is_faulty):
    runs = []

    def block(x):
        runs.append(None)
        tokens = 3 if is_faulty and rank == 1 and len(runs) == 2 else 2
        dist.all_gather([torch.ones(tokens), torch.ones(tokens)], torch.ones(tokens))  # @recomputation
        return x.sin().cos()

    checkpoint(block, torch.ones(2, requires_grad=True), use_reentrant=False).sum().backward()


if __name__ == "__main__":
    main(globals())
