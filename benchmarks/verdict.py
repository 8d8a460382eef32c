"""How soon a deadlock is reported, beside a timeout."""

from __future__ import annotations

import statistics
import subprocess
import tempfile
import time

from common import ENVIRONMENT, Table, compiled, judge, torchrun, under_oddrank

ROUNDS = 3
SHORT_TIMEOUT_S = 10


def seconds_to_end(command: list[str]) -> float:
    """From the last rank blocking until the command has ended. Each rank prints when it is about to block."""
    with tempfile.TemporaryDirectory() as folder:
        result = subprocess.run(
            command, cwd=folder, env=ENVIRONMENT, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        end = time.monotonic()
    if command[0] == "oddrank" and "error[deadlock]" not in result.stderr:
        raise RuntimeError(result.stderr)
    return end - max(map(float, result.stdout.split()))


def verdict_table() -> Table:
    table = [["Deadlock of three ranks", "Median, s", "Longest, s", "Target"]]
    torch = torchrun(3, "deadlock.py")
    with compiled("deadlock") as binary:
        for job in (["mpirun", "--oversubscribe", "-n", "3", binary], [*torch, "1800"]):
            times = [seconds_to_end([*under_oddrank(), *job]) for _ in range(ROUNDS)]
            median, longest = statistics.median(times), max(times)
            table.append([f"oddrank, {job[0]}", f"{median:.2f}", f"{longest:.2f}", judge(3, longest)])
    peer = f"torchrun alone, once, timeout cut from 30 min to {SHORT_TIMEOUT_S} s"
    return [*table, [peer, f"{seconds_to_end([*torch, str(SHORT_TIMEOUT_S)]):.2f}", "", ""]]
