"""What PyTorch programs pay, beside PyTorch's own tools. Each tool has processes of its own, and they take turns."""

from __future__ import annotations

import contextlib
import statistics
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterable

from common import HERE, Table, ask, judge, median_ratio, started, under_oddrank

LAUNCHES = 2
WARM_UP_TURNS = 3
TURNS = 10
LEVEL_TARGETS = {"comm": 1.01, "ops": 1.04, "values": 1.30}
SLOW_TOOLS = ("CommDebugMode", "DebugMode", "DebugMode with hashes")
# Otherwise the C library returns memory to the kernel, and faults it in again, in some processes and not in others.
STEADY_HEAP = {"MALLOC_TRIM_THRESHOLD_": str(1 << 30), "MALLOC_MMAP_THRESHOLD_": str(1 << 25)}

Workers = dict[str, subprocess.Popen[str]]


def worker(
    launcher: Iterable[str], ranks: int, tool: str = "", **variables: str
) -> contextlib.AbstractContextManager[subprocess.Popen[str]]:
    return started([*launcher, sys.executable, str(HERE / "step.py"), str(ranks), tool], **STEADY_HEAP, **variables)


def take_turns(workers: Workers, request: str, turns: int) -> dict[str, list[float]]:
    seconds = defaultdict(list)
    for _ in range(turns):
        for tool, job in workers.items():
            seconds[tool].append(float(ask(job, request)))
    return seconds


def gloo_table() -> Table:
    calls, turns = 50, 2 * TURNS
    unrecorded = {"TORCH_FR_BUFFER_SIZE": "0"}
    detail = "`TORCH_DISTRIBUTED_DEBUG=DETAIL`"
    tools = {
        "plain": worker([], 2, **unrecorded),
        "`--level comm`": worker(under_oddrank("--level", "comm"), 2, **unrecorded),
        "`--level ops`": worker(under_oddrank(), 2, **unrecorded),
        "Flight Recorder": worker([], 2, TORCH_FR_BUFFER_SIZE="2000"),
        detail: worker([], 2, TORCH_DISTRIBUTED_DEBUG="DETAIL", **unrecorded),
    }
    with contextlib.ExitStack() as stack:
        workers = {tool: stack.enter_context(starting) for tool, starting in tools.items()}
        take_turns(workers, f"all_reduce {calls}", WARM_UP_TURNS)
        seconds = take_turns(workers, f"all_reduce {calls}", turns)
        del workers[detail]
        for tool, more in take_turns(workers, f"all_reduce {calls}", 9 * turns).items():
            seconds[tool] += more
    table = [["Tool", "Call, µs", f"Ratio over {calls * turns:,} calls", f"Over {10 * calls * turns:,}", "Target"]]
    ratios = {tool: [median_ratio(seconds[tool][:end], seconds["plain"]) for end in (turns, None)] for tool in tools}
    for tool, (short, long) in ratios.items():
        target = judge(round(ratios["Flight Recorder"][1], 3), long) if "--level" in tool else ""
        call = f"{1e6 * statistics.median(seconds[tool]):.0f}"
        table.append([tool, call, f"{short:.3f}", f"{long:.3f}" if tool != detail else "", target])
    return table


def operator_table() -> Table:
    tools = ("plain", *LEVEL_TARGETS, "torch.profiler", *SLOW_TOOLS)
    first, every, tiny = (defaultdict[str, list[float]](list) for _ in range(3))
    for launch in range(LAUNCHES):
        launched = [tool for tool in tools if launch == 0 or tool not in SLOW_TOOLS]
        with contextlib.ExitStack() as stack:
            launchers = {level: under_oddrank("--level", level) for level in LEVEL_TARGETS}
            workers = {tool: stack.enter_context(worker(launchers.get(tool, []), 1, tool)) for tool in launched}
            take_turns(workers, "transformer 1", WARM_UP_TURNS)
            early = take_turns(workers, "transformer 1", TURNS)
            quick = {tool: job for tool, job in workers.items() if tool not in SLOW_TOOLS}
            late = take_turns(quick, "transformer 1", 9 * TURNS)
            small = take_turns(workers, "tiny 1000", TURNS)
        for tool in launched:
            first[tool] += early[tool]
            every[tool] += early[tool] + late[tool]
            tiny[tool] += small[tool]
    table = [["Tool", "Step, ms", f"Ratio over {TURNS} steps", f"Over {10 * TURNS}", "Target", "Tiny operator, + ns"]]
    for tool in tools:
        ratios = [median_ratio(times[tool], times["plain"]) for times in (first, every)]
        added = statistics.median(time - plain for time, plain in zip(tiny[tool], tiny["plain"], strict=False))
        table.append(
            [
                f"`--level {tool}`" if tool in LEVEL_TARGETS else tool,
                f"{1e3 * statistics.median(every[tool]):.1f}",
                f"{ratios[0]:.3f}",
                f"{ratios[1]:.3f}" if tool not in SLOW_TOOLS else "",
                judge(LEVEL_TARGETS[tool], *ratios) if tool in LEVEL_TARGETS else "",
                f"{1e9 * added:.0f}",
            ]
        )
    return table


def replica_table() -> Table:
    """Single steps take turns. Their times are summed, since a median would leave out those that are checked."""
    longest_interval = 256
    options = {
        "none": ["--check-replicas", "0"],
        "the default": [],
        "`--check-replicas 10`": ["--check-replicas", "10"],
    }
    with contextlib.ExitStack() as stack:
        workers = {title: stack.enter_context(worker(under_oddrank(*words), 2)) for title, words in options.items()}
        seconds = take_turns(workers, "transformer 1", 3 * longest_interval)
    totals = {title: sum(times[longest_interval:]) for title, times in seconds.items()}
    table = [["DistributedDataParallel on two ranks", "Ratio to `--check-replicas 0`", "Target"]]
    for title, target in zip(list(options)[1:], (1.01, 1.02), strict=True):
        ratio = totals[title] / totals["none"]
        table.append([title, f"{ratio:.3f}", judge(target, ratio)])
    return table
