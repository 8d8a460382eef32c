"""Ranks that are stuck outside any collective. A comment with the scenario's name marks the line to report."""

import ctypes
import fcntl
import os
import queue
import signal
import socket
import threading
import time

import torch
import torch.distributed as dist
from spawner import FORK, main, on_ranks


@on_ranks(2)
def waits_alone(rank, _):
    if rank == 0:
        dist.barrier()  # @waits_alone
    time.sleep(600)


@on_ranks(3)
def odd_one_idle(rank, _):
    dist.barrier()
    if rank == 1:
        queue.Queue().get()  # @odd_one_idle
    threading.Event().wait()


@on_ranks(2)
def store_key(rank, _):
    if rank == 0:
        dist.distributed_c10d._get_default_store().wait(["shard-list"])
    time.sleep(600)  # @store_key


@on_ranks(2)
def lock_file(rank, _):
    with open("cache.lock", "w") as lock:
        if rank == 0:
            fcntl.flock(lock, fcntl.LOCK_EX)
        dist.barrier()
        if rank == 1:
            fcntl.flock(lock, fcntl.LOCK_EX)  # @lock_file
        dist.barrier()


@on_ranks(2)
def dead_worker(rank, _):
    batches = FORK.SimpleQueue()
    FORK.Process(target=lambda: os.kill(os.getpid(), signal.SIGKILL) if rank else batches.put(1)).start()
    batches.get()  # @dead_worker
    dist.barrier()


@on_ranks(2)
def held_gil(rank, _):
    if rank == 1:
        threading.Timer(0.1, lambda: ctypes.PyDLL(None).sleep(600)).start()
        time.sleep(0.3)  # @held_gil
    dist.barrier()


@on_ranks(2)
def training_thread(rank, _):
    def train():
        dist.all_reduce(torch.ones(4))
        if rank == 0:
            threading.Event().wait()  # @training_thread
        dist.all_reduce(torch.ones(4))

    threading.Thread(target=train, daemon=True).start()
    time.sleep(600)


SLOW_S = 5


@on_ranks(1)
def slow_download(_rank, _):
    """It uses next to no processor time, and recv counts in no counter of /proc."""
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()) as client:
        peer, _ = server.accept()

        def serve():
            for _ in range(SLOW_S * 5):
                time.sleep(0.2) or peer.send(bytes(4000))
            peer.close()

        threading.Thread(target=serve).start()
        client.recv(1 << 20, socket.MSG_WAITALL)


@on_ranks(1)
def long_computation(_rank, _):
    deadline = time.monotonic() + SLOW_S
    while time.monotonic() < deadline: sum(range(10**5)); time.sleep(0.005)  # fmt: skip  # noqa: E701, E702


if __name__ == "__main__":
    main(globals())
