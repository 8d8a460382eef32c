"""Usage: awkward.py NAME... Correct PyTorch jobs that do what tools tend to break on, each on two forked ranks."""

import atexit
import contextlib
import os
import resource
import signal
import subprocess
import sys
import threading

import torch
import torch.distributed as dist
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))


def step(batch=None):
    model(torch.full((2, 4), 1.0 + dist.get_rank()) if batch is None else batch).sum().backward()
    dist.all_reduce(model[0].weight.grad)


def say(name):
    if dist.get_rank() == 0:
        os.write(1, f"{name} {model[0].weight.grad.sum().item().hex()}\n".encode())


@contextlib.contextmanager
def work_on_another_thread():
    """So that the recorder's locks are often held."""
    is_over = threading.Event()
    alone = [dist.new_group([rank]) for rank in range(2)][dist.get_rank()]

    def compute():
        while not is_over.is_set():
            for tensor in (torch.ones(1000), model[2].bias.detach()):
                dist.all_reduce(tensor, group=alone)
                nn.Tanh()(tensor)

    thread = threading.Thread(target=compute)
    thread.start()
    yield
    is_over.set()
    thread.join()


def data_loader():
    rows = torch.arange(32.0).reshape(8, 4)
    loader = torch.utils.data.DataLoader(rows, batch_size=2, num_workers=2, multiprocessing_context="fork")
    for _ in range(2):
        for batch in loader:
            step(batch)


def fork_and_exec():
    with work_on_another_thread():
        for status in range(5):
            child = os.fork()
            if child == 0:
                os._exit(int(torch.ones(status).sum()))
            assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == status
    assert subprocess.run(["sh", "-c", "kill $$"]).returncode == -signal.SIGTERM
    step()


def two_threads():
    """Indexing runs operators with the GIL held, and so does naming a new module."""
    with work_on_another_thread():
        for _ in range(50):
            nn.Linear(1, 1)(torch.tensor([1.0])[0:1])
    step()


def short_threads():
    step()
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    for _ in range(60):
        thread = threading.Thread(target=step)
        thread.start()
        thread.join()
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 16 * 1024


def signal_handlers():
    ticks = []

    def tick(*_):
        ticks.append(nn.Tanh()(torch.ones(1)))
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.001)

    signal.signal(signal.SIGVTALRM, tick)
    tick()
    while len(ticks) < 20:
        nn.Linear(4, 4)(torch.ones(4)).sum().backward()
    step()
    signal.signal(signal.SIGVTALRM, signal.SIG_IGN)


def no_descriptors():
    resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))
    step()
    with contextlib.suppress(OSError):
        while True:
            os.dup(0)
    for _ in range(30):
        step()


class Trainer:
    def __del__(self):
        assert sys.is_finalizing()
        dist.all_reduce(model[0].weight.grad)
        say("finalizer")
        dist.destroy_process_group()
        os.write(1, b"destroyed\n")


def shutdown():
    global trainer
    step()
    atexit.register(lambda: (step(), say("atexit")))
    # A module's variables go after sys.meta_path has, when nothing can be imported any more.
    trainer = Trainer()
    sys.exit(0)


def run(name, rank):
    dist.init_process_group("gloo", f"file://{os.getcwd()}/store-{name}", rank=rank, world_size=2)
    globals()[name]()
    dist.barrier()
    say(name)
    os._exit(0)


for scenario in sys.argv[1:]:
    ranks = [os.fork() or run(scenario, rank) for rank in range(2)]
    assert [os.waitpid(pid, 0)[1] for pid in ranks] == [0, 0], scenario
