"""The cost of recording operators and their values, beside PyTorch's own tools."""

from __future__ import annotations

import contextlib
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict

from common import BUILT, ENVIRONMENT, HERE, measure

LAUNCHES = 4
WARM_UP_TURNS = 3
TURNS = 15
FINGERPRINT_ROUNDS = 7
LEVELS = ("comm", "ops", "values")
TOOLS = ("plain", *LEVELS, "torch.profiler", "CommDebugMode", "DebugMode", "DebugMode with hashes")
WORKLOADS = ("transformer", "tiny")
# Otherwise the C library returns memory to the kernel, and faults it in again, in some processes and not in others.
STEADY_HEAP = {"MALLOC_TRIM_THRESHOLD_": str(1 << 30), "MALLOC_MMAP_THRESHOLD_": str(1 << 25)}


def start(launcher: list[str], tool: str, **variables: str) -> subprocess.Popen[str]:
    command = [*launcher, sys.executable, str(HERE / "step.py"), tool]
    pipe, env = subprocess.PIPE, {**ENVIRONMENT, **STEADY_HEAP, **variables}
    return subprocess.Popen(command, env=env, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, text=True)


def take_turn(worker: subprocess.Popen[str], workload: str) -> float:
    assert worker.stdin and worker.stdout
    print(workload, file=worker.stdin, flush=True)
    return float(worker.stdout.readline())


def print_operator_tables() -> None:
    """Each tool has a process of its own. They take turns, a step at a time."""
    seconds: dict[tuple[str, str], list[float]] = defaultdict(list)
    for _ in range(LAUNCHES):
        with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
            launchers = {
                level: ["oddrank", "run", "--out", f"{folder}/{level}", "--level", level, "--"] for level in LEVELS
            }
            workers = {tool: stack.enter_context(start(launchers.get(tool, []), tool)) for tool in TOOLS}
            for workload in WORKLOADS:
                turns = [[take_turn(workers[tool], workload) for tool in TOOLS] for _ in range(WARM_UP_TURNS + TURNS)]
                for tool, times in zip(TOOLS, zip(*turns[WARM_UP_TURNS:], strict=True), strict=True):
                    seconds[tool, workload] += times
    print("| Tool | Step, ms | Ratio to plain | Added to a tiny operator, ns |\n|---|---|---|---|")
    for tool in TOOLS:
        steps, tiny = (zip(seconds["plain", work], seconds[tool, work], strict=True) for work in WORKLOADS)
        print(
            f"| {f'`--level {tool}`' if tool in LEVELS else tool} "
            f"| {1e3 * statistics.median(seconds[tool, 'transformer']):.1f} "
            f"| {statistics.median(traced / plain for plain, traced in steps):.3f} "
            f"| {1e9 * statistics.median(traced - plain for plain, traced in tiny):.0f} |"
        )


def print_replica_table() -> None:
    two_ranks = 'RANK=1 "$@" >/dev/null & RANK=0 "$@"; wait'
    ratios = []
    for _ in range(LAUNCHES):
        with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
            workers = [
                stack.enter_context(
                    start(
                        ["oddrank", "run", "--out", f"{folder}/{index}", *options, "--", "sh", "-c", two_ranks, "sh"],
                        "ops",
                        STORE=f"file://{folder}/store{index}",
                    )
                )
                for index, options in enumerate(([], ["--check-replicas", "10"]))
            ]
            turns = [[take_turn(worker, "ten steps") for worker in workers] for _ in range(1 + TURNS)]
            ratios += [checked / plain for plain, checked in turns[1:]]
    print("| DistributedDataParallel on two ranks | Ratio to `--level ops` |\n|---|---|")
    print(f"| `--check-replicas 10` | {statistics.median(ratios):.3f} |")


def print_fingerprint_table() -> None:
    rounds = [measure(BUILT / "oddrank_fingerprint_benchmark") for _ in range(FINGERPRINT_ROUNDS)]
    print("| One pass over memory | GB/s | Share of the read bandwidth |\n|---|---|---|")
    for key in rounds[0]:
        speed = statistics.median(2**29 / times[key] for times in rounds)
        share = statistics.median(times["reading"] / times[key] for times in rounds)
        print(f"| {key} | {speed:.1f} | {share:.0%} |")
