"""Usage: scenarios.py NAME, under torchrun. A comment with the scenario's name marks the lines to report."""

import ctypes
import os
import sys
import threading
import time
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

RANK = int(os.environ["RANK"])


def every_call():
    import torch.distributed._functional_collectives as functional

    dist.init_process_group("gloo")
    pair = dist.new_group([0, 1], group_desc="pair")
    dist.all_reduce(torch.ones(2, 3), op=dist.ReduceOp.MAX, group=pair)  # @first
    dist.broadcast(torch.ones(4, dtype=torch.int64), src=1)
    dist.reduce(torch.ones(4), dst=0)
    dist.all_gather([torch.ones(3), torch.ones(3)], torch.ones(3))
    dist.all_gather_into_tensor(torch.ones(6), torch.ones(3))
    dist.reduce_scatter_tensor(torch.ones(3), torch.ones(6))
    dist.gather(torch.ones(2), [torch.ones(2), torch.ones(2)] if RANK == 0 else None, dst=0)
    dist.scatter(torch.ones(2), [torch.ones(2), torch.ones(2)] if RANK == 0 else None, src=0)
    dist.all_to_all_single(torch.ones(2 + 4 * RANK, 2), torch.ones(4, 2), [1 + 2 * RANK] * 2, [1, 3])
    functional.all_reduce(torch.ones(5), "sum", pair).sum().item()
    dist.monitored_barrier()
    if RANK == 0:
        dist.send(torch.ones(7), dst=1, tag=3)
        # Refused before it begins, so it must not count as a call.
        try:
            dist.all_gather([torch.ones(3)], torch.ones(3))
        except (RuntimeError, ValueError):
            print("refused")
    else:
        assert dist.recv(torch.ones(7), tag=3) == 0
    with torch.profiler.profile():
        dist.barrier()
    dist.destroy_process_group()


def helpers_are_no_ranks():
    dist.init_process_group("gloo")
    for method in ("fork", "spawn"):
        for batch in torch.utils.data.DataLoader(range(4), num_workers=1, multiprocessing_context=method):
            dist.all_reduce(batch)
    assert os.system(f"{sys.executable} -c 'raise SystemExit(5)'") != 0
    os._exit(0)


def two_worlds():
    for epoch in range(2):
        dist.init_process_group("gloo", init_method=f"file://{os.getcwd()}/store{epoch}", rank=RANK, world_size=2)
        dist.all_reduce(torch.ones(epoch + 1))
        dist.destroy_process_group()


def late_helper_thread():
    dist.init_process_group("gloo")
    helper = threading.Timer(2.5, lambda: dist.send(torch.ones(1), dst=1 - RANK))
    helper.start()
    dist.recv(torch.ones(1), src=1 - RANK)
    helper.join()


def overlapped_backward():
    """Each rank reduces in a hook, on its own group first, and waits only after a long while."""
    dist.init_process_group("gloo")
    groups = [dist.new_group(), dist.new_group()]
    weight, pending = torch.ones(2, requires_grad=True), []
    weight.register_post_accumulate_grad_hook(
        lambda tensor: pending.append(dist.all_reduce(tensor.grad, group=groups[RANK], async_op=True))
    )
    weight.sum().backward()
    time.sleep(2)
    dist.all_reduce(torch.ones(2), group=groups[1 - RANK])
    pending[0].wait()


def ddp_across_groups():
    dist.init_process_group("gloo")
    statistics = dist.new_group(group_desc="statistics")
    model = DistributedDataParallel(nn.Linear(2, 1))
    loss = model(torch.ones(2)).sum()
    if RANK == 0:
        dist.all_reduce(torch.ones(1), group=statistics)
    loss.backward()  # @ddp_across_groups


def swapped_groups():
    dist.init_process_group("gloo")
    names = ["data", "tensor"] if RANK == 0 else ["tensor", "data"]
    groups = {name: dist.new_group(group_desc=name) for name in names}  # @swapped_groups
    dist.all_reduce(torch.ones(1), group=groups[names[0]])


def holds_the_gil():
    dist.init_process_group("gloo")
    if RANK == 1:
        ctypes.PyDLL(None).sleep(600)  # @holds_the_gil
    dist.barrier()


def waits_on_a_future():
    dist.init_process_group("gloo")
    if RANK == 1:
        time.sleep(600)  # @waits_on_a_future
    dist.all_reduce(torch.ones(1), async_op=True).get_future().wait()


def polls():
    dist.init_process_group("gloo")
    if RANK == 1:
        time.sleep(600)  # @polls
    work = dist.all_reduce(torch.ones(1), async_op=True)
    while not work.is_completed():
        time.sleep(0.01)


def never_joins():
    if RANK == 1:
        time.sleep(600)  # @never_joins
    dist.init_process_group("gloo")


def times_out():
    dist.init_process_group("gloo")
    impatient = dist.new_group(timeout=timedelta(seconds=4))
    if RANK == 1:
        time.sleep(600)  # @times_out
    dist.all_reduce(torch.ones(1), group=impatient)


def raises_before_joining():
    if RANK == 1:
        raise FileNotFoundError("no such shard")  # @raises_before_joining
    dist.init_process_group("gloo")


def barrier_in_finally():
    dist.init_process_group("gloo")
    try:
        if RANK == 1:
            raise ValueError("bad batch")  # @barrier_in_finally
        dist.all_reduce(torch.ones(1))
    finally:
        dist.barrier()


def exits_on_exception():
    dist.init_process_group("gloo")
    try:
        assert RANK == 0, "bad configuration"  # @exits_on_exception
    except AssertionError:
        sys.exit(1)
    dist.barrier()


def own_excepthook():
    dist.init_process_group("gloo")
    sys.excepthook = lambda *error: print("something went wrong")
    assert RANK == 0  # @own_excepthook
    dist.barrier()


def segfaults():
    dist.init_process_group("gloo")
    if RANK == 1:
        ctypes.string_at(0)  # @segfaults
    dist.barrier()


def fails_once():
    restarts = os.environ["TORCHELASTIC_RESTART_COUNT"]
    dist.init_process_group("gloo", init_method=f"file://{os.getcwd()}/store{restarts}", rank=RANK, world_size=2)
    dist.barrier()
    assert (RANK, restarts) != (1, "0")  # @fails_once
    dist.all_reduce(torch.ones(1))
    print("recovered")
    # Gloo can abort a program that ends with its threads still running.
    dist.destroy_process_group()


if __name__ == "__main__":
    globals()[sys.argv[1]]()
