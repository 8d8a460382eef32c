"""What a generated Gloo program uses. Each program is a world of its own, whose ranks are forked."""

import asyncio
import multiprocessing
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import torch
import torch.distributed as dist

SIZE = 4
DELAY_S = 0.4
LONG_TIME = timedelta(seconds=100)
_joins = []


def blocks(count, group):
    return [torch.ones(count) for _ in range(group.size())]


def dawdle():
    time.sleep(DELAY_S)


def _send(peer, group, tag):
    dist.send(torch.ones(1), peer, group=group, tag=tag)


def _start(thread):
    thread.start()
    _joins.append(thread.join)


def send_from_thread(*where):
    _start(threading.Thread(target=lambda: (dawdle(), _send(*where))))


def send_from_timer(*where):
    _start(threading.Timer(DELAY_S, _send, where))


def send_from_loop(*where):
    loop = asyncio.new_event_loop()
    loop.call_later(DELAY_S, lambda: (_send(*where), loop.stop()))
    _start(threading.Thread(target=loop.run_forever))


def send_from_pool(*where):
    pool = ThreadPoolExecutor(1)
    pool.submit(time.sleep, DELAY_S)
    _joins.append(pool.submit(_send, *where).result)


def _run(program, rank):
    dist.init_process_group("gloo", f"file://{os.getcwd()}/{program.__name__}", rank=rank, world_size=SIZE)
    patient, pairs = dist.new_group(timeout=LONG_TIME), [dist.new_group([0, 2]), dist.new_group([1, 3])]
    program(rank, [dist.group.WORLD, patient, pairs[rank % 2], dist.new_group(), dist.new_group()], {})
    for join in _joins:
        join()
    dist.barrier()
    dist.destroy_process_group()


def main(programs):
    for program in programs:
        ranks = [multiprocessing.get_context("fork").Process(target=_run, args=(program, n)) for n in range(SIZE)]
        for process in ranks:
            process.start()
        for process in ranks:
            process.join()
        print(program.__name__, "finished" if not any(process.exitcode for process in ranks) else "failed", flush=True)
