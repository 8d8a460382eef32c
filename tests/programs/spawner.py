"""Runs a file's scenarios one after another, each on forked ranks, so that PyTorch is imported only once.

A scenario is named by its function. With `:fixed` after the name, its healthy twin runs.
"""

import multiprocessing
import multiprocessing.connection
import os
import sys
import tempfile
from datetime import timedelta

import torch.distributed as dist

FORK = multiprocessing.get_context("fork")


def on_ranks(count):
    def mark(function):
        function.ranks = count
        return function

    return mark


def join(folder, name, rank, size, timeout=600):
    dist.init_process_group(
        "gloo", init_method=f"file://{folder}/{name}", rank=rank, world_size=size, timeout=timedelta(seconds=timeout)
    )


def spawn(target, count, *arguments):
    """As a launcher does, it ends the other processes soon after one has failed."""
    processes = [FORK.Process(target=target, args=(index, *arguments)) for index in range(count)]
    for process in processes:
        process.start()
    while any(process.exitcode is None for process in processes) and not any(process.exitcode for process in processes):
        multiprocessing.connection.wait([process.sentinel for process in processes if process.exitcode is None], 0.2)
    for process in processes:
        process.join(1)
        process.terminate()
        process.join()


def _run_rank(rank, scenario, folder, is_faulty):
    join(folder, "store", rank, scenario.ranks)
    scenario(rank, is_faulty)
    if dist.is_initialized():
        dist.destroy_process_group()


def main(scenarios):
    for word in sys.argv[1:]:
        name, _, twin = word.partition(":")
        scenario, folder = scenarios[name], tempfile.mkdtemp(prefix=f"{name}-", dir=os.getcwd())
        if hasattr(scenario, "ranks"):
            spawn(_run_rank, scenario.ranks, scenario, folder, not twin)
        else:
            scenario(folder, not twin)
