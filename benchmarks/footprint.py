"""What oddrank adds around a job: time at either end, the launcher's share of a core, and memory."""

from __future__ import annotations

import contextlib
import re
import statistics
import subprocess
import time
from pathlib import Path

from common import Table, ask, compiled, descendants, judge, started, torchrun, under_oddrank
from mpi import TWO_RANKS
from pytorch import worker

STEPS = 10
CALLS = 1_000_000


def seconds_of(command: list[str], after_request: str = "") -> float:
    start = time.monotonic()
    with started(command) as job:
        if after_request:
            ask(job, after_request)
            start = time.monotonic()
        job.communicate()
        return time.monotonic() - start


def start_table() -> Table:
    table = [["Job on two ranks", "Plain, s", "Added, s", "Target"]]
    with compiled("reduce_on_request") as binary:
        mpi = [*TWO_RANKS, binary]
        for title, job, request, rounds in (
            ("the shortest under `mpirun`, all of it", mpi, "", 9),
            ("the shortest under `torchrun`, all of it", torchrun(2, "shortest.py"), "", 4),
            (f"the end, after {CALLS:,} calls of `MPI_Allreduce`", mpi, str(CALLS), 1),
            (f"the end, after {10 * CALLS:,}", mpi, str(10 * CALLS), 1),
        ):
            pairs = [[seconds_of([*tool, *job], request) for tool in ([], under_oddrank())] for _ in range(rounds)]
            # The machine only ever adds time, and more than oddrank does.
            plain, traced = map(min, zip(*pairs, strict=True))
            table.append([title, f"{plain:.2f}", f"{traced - plain:.2f}", judge(0.3, traced - plain)])
    return table


def cpu_seconds(pid: int) -> float:
    return sum(int(file.read_text().split()[0]) for file in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


def peak_megabytes(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def megabytes_beside_the_log(pid: int) -> float:
    mappings = re.findall(r"^[0-9a-f]+-(.*)\n(?:.*\n)*?Anonymous: +(\d+)", Path(f"/proc/{pid}/smaps").read_text(), re.M)
    return sum(int(resident) for name, resident in mappings if not name.endswith(".oddlog")) * 1024 / 1e6


def rank_megabytes(job: subprocess.Popen[str]) -> float:
    """The ranks are the two largest processes that have no children. `oddrank run` has a small helper with none."""
    sizes = sorted(megabytes_beside_the_log(pid) for pid in descendants(job.pid) if not descendants(pid))
    return statistics.mean(sizes[-2:])


def row(title: str, plain: subprocess.Popen[str], traced: subprocess.Popen[str], request: str) -> list[str]:
    ask(plain, request)
    cpu, start = cpu_seconds(traced.pid), time.monotonic()
    ask(traced, request)
    share = 100 * (cpu_seconds(traced.pid) - cpu) / (time.monotonic() - start)
    launcher, added = peak_megabytes(traced.pid), rank_megabytes(traced) - rank_megabytes(plain)
    targets = "; ".join((judge(2, share), judge(100, launcher), judge(32, added)))
    return [title, f"{share:.1f}", f"{launcher:.1f}", f"{added:.1f}", targets]


def footprint_table() -> Table:
    table = [["Job on two ranks", "Launcher, % of a core", "Launcher's peak, MB", "Added to a rank, MB", "Target"]]
    with worker([], 2) as plain, worker(under_oddrank(), 2) as traced:
        for job in (plain, traced):
            ask(job, "transformer 1")
        for steps, more in ((STEPS, STEPS), (10 * STEPS, 9 * STEPS)):
            table.append(row(f"transformer, {steps} steps", plain, traced, f"transformer {more}"))
    with compiled("reduce_on_request") as binary, contextlib.ExitStack() as stack:
        plain, traced = (stack.enter_context(started([*tool, *TWO_RANKS, binary])) for tool in ([], under_oddrank()))
        for job in (plain, traced):
            ask(job, "1")
        for calls, more in ((CALLS, CALLS), (10 * CALLS, 9 * CALLS)):
            table.append(row(f"nothing but `MPI_Allreduce`, {calls:,} calls", plain, traced, str(more)))
    return table
