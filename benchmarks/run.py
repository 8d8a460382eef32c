"""Measures the cost of a record and of a call, and the time to a verdict, each beside its peers."""

from __future__ import annotations

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

from common import BUILT, ENVIRONMENT, HERE, measure
from operators import print_fingerprint_table, print_operator_tables, print_replica_table

RECORD_BENCHMARK = BUILT / "oddrank_record_benchmark"
RECORD_ROUNDS = 9
ROUNDS = 5
SHORT_TIMEOUT_S = 10


def print_record_table() -> None:
    rounds = [measure(RECORD_BENCHMARK) for _ in range(RECORD_ROUNDS)]
    print("| Record | ns | Ratio to the bare ring |\n|---|---|---|")
    for key, title in (
        ("ring", "oddrank, once the log has wrapped"),
        ("growing", "oddrank, while the file grows"),
        ("bare_ring", "bare ring: a timestamp and 64 bytes, in private memory"),
        ("write_each", "one `write` for each record"),
    ):
        cost = statistics.median(costs[key] for costs in rounds)
        ratio = statistics.median(costs[key] / costs["bare_ring"] for costs in rounds)
        print(f"| {title} | {cost:.1f} | {ratio:.2f} |")


def print_device_table() -> None:
    benchmark = RECORD_BENCHMARK.with_name("oddrank_device_benchmark")
    if not benchmark.exists():
        print("NCCL and CUPTI were not measured: their headers are missing.")
        return
    preload = str(HERE.parent / "build" / "oddrank" / "lib" / "liboddrank_preload.so")
    hooks = {"LD_PRELOAD": preload, "NCCL_PROFILER_PLUGIN": preload, "ODDRANK_LEVEL": "ops"}
    rounds = [{**measure(RECORD_BENCHMARK), **measure(benchmark, **hooks)} for _ in range(RECORD_ROUNDS)]
    print("| Added on the host | ns | Ratio to one record in a bare ring |\n|---|---|---|")
    for key, title in (
        ("call", "`ncclAllReduce`, with the plugin"),
        ("call_growing", "the same, while the file grows"),
        ("launch", "both callbacks of `cuLaunchKernel`"),
        ("launch_growing", "the same, while the file grows"),
    ):
        added = [costs[key] - (costs["bare_call"] if key.startswith("call") else 0) for costs in rounds]
        ratio = statistics.median(cost / costs["bare_ring"] for cost, costs in zip(added, rounds, strict=True))
        print(f"| {title} | {statistics.median(added):.0f} | {ratio:.1f} |")


def compiled(name: str, folder: str) -> str:
    subprocess.run(["mpicc", "-g", "-O2", str(HERE / f"{name}.c"), "-o", f"{folder}/{name}"], check=True)
    return f"{folder}/{name}"


def run(job: list[str], *, is_traced: bool) -> subprocess.CompletedProcess[str]:
    with tempfile.TemporaryDirectory() as folder:
        command = ["oddrank", "run", "--out", folder, "--", *job] if is_traced else job
        return subprocess.run(command, env=ENVIRONMENT, stdin=subprocess.DEVNULL, capture_output=True, text=True)


def print_call_table(folder: str) -> None:
    binary = compiled("all_reduce", folder)
    print("| 8-byte `MPI_Allreduce` | Plain, ns | Under `oddrank run`, ns | Ratio |\n|---|---|---|---|")
    for ranks, title in (("1", "one rank, so that the aggregator has a core"), ("2", "two ranks")):
        job = ["mpirun", "-n", ranks, binary]
        rounds = [[float(run(job, is_traced=is_traced).stdout) for is_traced in (False, True)] for _ in range(ROUNDS)]
        plain, traced = map(statistics.median, zip(*rounds, strict=True))
        print(f"| {title} | {plain:.0f} | {traced:.0f} | {statistics.median(b / a for a, b in rounds):.1f} |")


def seconds_to_end(job: list[str], *, is_traced: bool) -> float:
    """From the last rank blocking until the command has ended. Each rank prints when it is about to block."""
    result = run(job, is_traced=is_traced)
    end = time.monotonic()
    if is_traced and "error[deadlock]" not in result.stderr:
        raise RuntimeError(result.stderr)
    return end - max(map(float, result.stdout.split()))


def print_verdict_table(folder: str) -> None:
    mpi = ["mpirun", "--oversubscribe", "-n", "3", compiled("deadlock", folder)]
    torch = [
        "torchrun",
        "--standalone",
        "--local-addr",
        "127.0.0.1",
        "--nproc-per-node",
        "3",
        str(HERE / "deadlock.py"),
    ]
    peer = f"torchrun alone, timeout cut from 30 min to {SHORT_TIMEOUT_S} s"
    jobs: dict[str, Callable[[], float]] = {
        "oddrank, mpirun": lambda: seconds_to_end(mpi, is_traced=True),
        "oddrank, torchrun": lambda: seconds_to_end([*torch, "1800"], is_traced=True),
        peer: lambda: seconds_to_end([*torch, str(SHORT_TIMEOUT_S)], is_traced=False),
    }
    rounds = [{title: time_job() for title, time_job in jobs.items()} for _ in range(ROUNDS)]
    print("| Deadlock of three ranks | Median, s | Longest, s | Ratio to the timeout |\n|---|---|---|---|")
    for title in jobs:
        times = [seconds[title] for seconds in rounds]
        ratio = statistics.median(seconds[title] / seconds[peer] for seconds in rounds)
        print(f"| {title} | {statistics.median(times):.2f} | {max(times):.2f} | {ratio:.2f} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        tables: dict[str, Callable[[], None]] = {
            "record": print_record_table,
            "device": print_device_table,
            "call": lambda: print_call_table(scratch),
            "verdict": lambda: print_verdict_table(scratch),
            "operators": print_operator_tables,
            "replicas": print_replica_table,
            "fingerprint": print_fingerprint_table,
        }
        if unknown := set(sys.argv[1:]) - tables.keys():
            sys.exit(f"there is no table {min(unknown)}. These are: {', '.join(tables)}")
        for name in sys.argv[1:] or tables:
            tables[name]()
            print(flush=True)
