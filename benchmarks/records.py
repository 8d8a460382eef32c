"""What one record, one NCCL call and one fingerprint cost, each beside the least that it could."""

from __future__ import annotations

import importlib
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from common import BUILT, ENVIRONMENT, HERE, Table, Unavailable, judge, median_ratio, started, under_oddrank

ROUNDS = 5
RECORD_BENCHMARK = BUILT / "oddrank_record_benchmark"


def measure(benchmark: Path, **variables: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        env = {**ENVIRONMENT, "ODDRANK_LOG_DIR": folder, **variables}
        result = subprocess.run([str(benchmark), "--benchmark_format=json"], env=env, capture_output=True, check=True)
    return {row["name"].partition("/")[0]: row["cpu_time"] for row in json.loads(result.stdout)["benchmarks"]}


def record_table() -> Table:
    rounds = [measure(RECORD_BENCHMARK) for _ in range(ROUNDS)]
    table = [["Record", "ns", "Ratio to the bare ring", "Target"]]
    for key, title in (
        ("loop", "oddrank, in a loop"),
        ("ring", "oddrank, spelt out, once the log has wrapped"),
        ("growing", "oddrank, spelt out, while the file grows"),
        ("bare_ring", "bare ring: a timestamp and 64 bytes, in private memory"),
        ("write_each", "one `write` for each record"),
    ):
        cost = statistics.median(costs[key] for costs in rounds)
        ratio = statistics.median(costs[key] / costs["bare_ring"] for costs in rounds)
        table.append([title, f"{cost:.1f}", f"{ratio:.2f}", judge(25, cost) if key == "ring" else ""])
    return table


def device_table() -> Table:
    benchmark = BUILT / "oddrank_device_benchmark"
    if not benchmark.exists():
        raise Unavailable("the headers of NCCL and CUPTI are missing")
    preload = str(BUILT.parent / "oddrank" / "lib" / "liboddrank_preload.so")
    hooks = {"LD_PRELOAD": preload, "ODDRANK_LEVEL": "ops"}
    rounds = [{**measure(RECORD_BENCHMARK), **measure(benchmark, **hooks)} for _ in range(ROUNDS)]
    table = [["Added on the host", "ns", "Ratio to one record in a bare ring"]]
    for key, title in (
        ("call", "`ncclAllReduce`, with its two events"),
        ("call_growing", "the same, while the file grows"),
        ("launch", "both callbacks of `cuLaunchKernel`"),
        ("launch_growing", "the same, while the file grows"),
    ):
        added = [costs[key] - (costs["bare_call"] if key.startswith("call") else 0) for costs in rounds]
        ratio = statistics.median(cost / costs["bare_ring"] for cost, costs in zip(added, rounds, strict=True))
        cost = statistics.median(added)
        table.append([title, f"{cost:.0f}", f"{ratio:.1f}"])
    return table


def nccl_table() -> Table:
    sys.path.append(str(HERE.parent / "tests" / "integration"))
    standins = importlib.import_module("standins")
    if not standins.SHARED.exists():
        raise Unavailable("run make test-tools, which builds the simulated device")

    def time_call(tool: list[str]) -> float:
        with started([*tool, "mpirun", "-n", "2", str(standins.SHARED), "overhead"], **standins.on_device()) as job:
            return float(job.communicate()[0].partition("figures:")[2].split()[0])

    rounds = [(time_call([]), time_call(under_oddrank("--level", "comm"))) for _ in range(3 * ROUNDS)]
    plain, traced = zip(*rounds, strict=True)
    ratio = median_ratio(traced, plain)
    figures = (f"{statistics.median(plain):.0f}", f"{statistics.median(traced):.0f}", f"{ratio:.2f}")
    return [["Call", "Plain, ns", "Traced, ns", "Ratio", "Target"], ["`ncclAllReduce`", *figures, judge(1.05, ratio)]]


def fingerprint_table() -> Table:
    rounds = [measure(BUILT / "oddrank_fingerprint_benchmark") for _ in range(3)]
    table = [["One pass over memory", "GB/s", "Time, as a ratio to reading", "Target"]]
    for key in rounds[0]:
        speed = statistics.median(2**29 / times[key] for times in rounds)
        ratio = statistics.median(times[key] / times["reading"] for times in rounds)
        table.append([key, f"{speed:.1f}", f"{ratio:.2f}", judge(1.25, ratio) if key != "reading" else ""])
    return table
