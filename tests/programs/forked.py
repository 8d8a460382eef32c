"""Usage: forked.py 'RANKS SCRIPT ARGUMENT...'... Runs each as a job of its own, one after another.

Importing PyTorch is most of what a small job costs, so these ranks are forked after that.
"""

import multiprocessing
import os
import runpy
import shlex
import socket
import sys

import torch._dynamo
import torch.distributed.fsdp
import torch.distributed.tensor.parallel  # noqa: F401


def run(rank, size, port, words):
    os.environ.update(RANK=str(rank), WORLD_SIZE=size, MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
    sys.argv = words
    runpy.run_path(words[0], run_name="__main__")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


for job in sys.argv[1:]:
    size, *words = shlex.split(job)
    port, fork = free_port(), multiprocessing.get_context("fork").Process
    ranks = [fork(target=run, args=(rank, size, port, words)) for rank in range(int(size))]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()
    assert not any(process.exitcode for process in ranks), job
