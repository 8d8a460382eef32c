"""Jobs that run without oddrank, and leave Flight Recorder dumps in FOLDER/SCENARIO[-healthy].

Usage: dumped.py FOLDER BACKEND SCENARIO[-healthy]...
Under torchrun, give one scenario. Otherwise three ranks are forked for each. A comment marks a scenario's line.
"""

import contextlib
import importlib
import multiprocessing
import os
import socket
import sys
import time
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from torch._C import _distributed_c10d as c10d

SIZE = 3
TIMEOUT = timedelta(seconds=0.3)
folder, backend, *names = sys.argv[1:]
DEVICE = "cpu" if backend == "gloo" else "cuda"


def tensor(*shape, dtype=torch.float32):
    return torch.empty(*shape, dtype=dtype, device=DEVICE)


def tensors(*shape):
    return [tensor(*shape) for _ in range(SIZE)]


def meet(purpose):
    """A barrier that leaves nothing in the dumps."""
    place = Path(folder, ".meetings", f"{os.environ['SCENARIO']}.{purpose}")
    place.mkdir(parents=True, exist_ok=True)
    (place / str(dist.get_rank())).touch()
    while len(list(place.iterdir())) < SIZE:
        time.sleep(0.01)


def expect_hang(*groups):
    meet("hang")
    for group in groups if DEVICE == "cpu" else ():
        dist.distributed_c10d._set_pg_timeout(TIMEOUT, group)


def every_call(rank, _is_faulty):
    data = tensor(2, 3)
    dist.all_reduce(data)
    dist.broadcast(data, 1)
    dist.reduce(data, 2)
    dist.all_gather(tensors(2, 3), data)
    dist.all_gather_into_tensor(tensor(6, 3), data)
    dist.gather(data, tensors(2, 3) if rank == 1 else None, 1)
    dist.scatter(data, tensors(2, 3) if rank == 1 else None, 1)
    dist.reduce_scatter_tensor(data, tensor(6, 3))
    dist.reduce_scatter(data, tensors(2, 3))
    dist.all_to_all_single(tensor(3 * (rank + 1)), tensor(6), [rank + 1] * 3, [1, 2, 3])
    ring = [dist.P2POp(dist.isend, data, (rank + 1) % SIZE), dist.P2POp(dist.irecv, tensor(2, 3), (rank - 1) % SIZE)]
    for work in dist.batch_isend_irecv(ring):
        work.wait()
    if DEVICE == "cpu":
        dist.monitored_barrier()
        tagged_messages(rank)
    else:
        dist.all_gather([tensor(other + 1) for other in range(SIZE)], tensor(rank + 1))
        dist.reduce_scatter(tensor(rank + 1), [tensor(other + 1) for other in range(SIZE)])
    for members in ([0, 2], [1, 2]):
        group = dist.new_group(members)
        if rank in members:
            dist.all_reduce(tensor(members[0] + 1), group=group)
    dist.barrier()


def tagged_messages(rank):
    if rank == 0:
        for work in [dist.isend(tensor(size), 1, tag=size) for size in (1, 2)]:
            work.wait()
        dist.send(tensor(3), 2)
    elif rank == 1:
        for size in (2, 1):
            dist.recv(tensor(size), 0, tag=size)
    else:
        dist.recv(tensor(3))


def skipped(rank, is_faulty):
    for batch in range(4):
        if is_faulty and batch == 3:
            expect_hang(None)
        if not (is_faulty and (rank, batch) == (1, 3)):
            dist.all_reduce(tensor(8))  # skipped


def wrapped(rank, is_faulty):
    early = dist.new_group([0, 1])
    if rank < 2:
        dist.all_reduce(tensor(1), group=early)
    # Rank 0's buffer loses its only call on that group, and rank 1's keeps it.
    late = dist.new_group([0, 2])
    for _ in range(20 if rank != 1 else 0):
        dist.all_reduce(tensor(2), group=late)
    skipped(rank, is_faulty)


def operation(rank, is_faulty):
    if is_faulty:
        expect_hang(None)
    if is_faulty and rank == 1:
        dist.broadcast(tensor(8), 0, async_op=True).wait(TIMEOUT)  # operation
    else:
        dist.all_reduce(tensor(8))


def dtype(rank, is_faulty):
    dist.all_reduce(tensor(8, dtype=torch.int32 if is_faulty and rank == 2 else torch.float32))  # dtype


def splits(rank, is_faulty):
    expected = [2, 1, 1] if is_faulty and rank == 1 else [1, 1, 1]
    dist.all_to_all_single(tensor(sum(expected)), tensor(3), expected, [1, 1, 1])  # splits


def crossed(rank, is_faulty):
    groups = [dist.new_group(group_desc=name) for name in ("dp", "tp")]
    for group in groups:
        dist.all_reduce(tensor(8), group=group)
    if is_faulty:
        expect_hang(*groups)
    for group in reversed(groups) if is_faulty and rank == 1 else groups:
        dist.all_reduce(tensor(8), group=group)  # crossed


def ring(rank, is_faulty):
    if is_faulty:
        expect_hang()
    elif rank == 0:
        dist.send(tensor(4), 1)
    dist.irecv(tensor(4), (rank - 1) % SIZE).wait(TIMEOUT if is_faulty else timedelta(minutes=1))  # ring
    if rank != 0:
        dist.send(tensor(4), (rank + 1) % SIZE)


def dump(form):
    if DEVICE == "cpu":
        return getattr(c10d, f"_dump_fr_trace{form}")()
    if torch.__version__ >= "2.16":
        return getattr(c10d, f"_dump_fr_trace{form}")(backend="nccl2")
    return getattr(c10d, f"_dump_nccl_trace{form}")()


def play(name):
    scenario, _, twin = name.partition("-")
    os.environ["SCENARIO"] = name
    os.environ["TORCH_FR_BUFFER_SIZE"] = "8" if scenario == "wrapped" else "100"
    rank = int(os.environ["RANK"])
    if DEVICE == "cuda":
        torch.cuda.set_device(rank)
    dist.init_process_group(backend)
    dist.barrier()
    with contextlib.suppress(*([] if twin else [RuntimeError])):
        globals()[scenario](rank, not twin)
    if DEVICE == "cuda":
        time.sleep(2)
    for suffix in ("", ".json"):
        path = Path(folder, name, "json" if suffix else "pickle", f"trace_{rank}{suffix}")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(dump("_json" if suffix else ""))
    # Rank 0 holds the store, and a peer that goes takes its connections along.
    meet("end")
    os._exit(0)


def play_forked(name, rank, port):
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(SIZE), MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
    play(name)


if "RANK" in os.environ:
    play(names[0])
# Each rank would import this on its way, which takes longer than all that it does.
importlib.import_module("torch._dynamo")
for name in names:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    ranks = [
        multiprocessing.get_context("fork").Process(target=play_forked, args=(name, rank, port)) for rank in range(SIZE)
    ]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()
    assert not any(process.exitcode for process in ranks), name
