"""What MPI programs pay, beside EZTrace."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import statistics
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from common import Table, ask, compiled, descendants, judge, median_ratio, require, started, under_oddrank

TWO_RANKS = ["mpirun", "-n", "2"]
EZTRACE = ["eztrace", "-t", "openmpi"]
CALLS = 1_000_000
ROUNDS = 15

# LAMMPS's example of that name, up to its first step.
MELT = """
units lj
lattice fcc 0.8442
region box block 0 10 0 10 0 10
create_box 1 box
create_atoms 1 box
mass 1 1.0
velocity all create 3.0 87287 loop geom
pair_style lj/cut 2.5
pair_coeff 1 1 1.0 1.0 2.5
neighbor 0.3 bin
neigh_modify every 20 delay 0 check no
fix 1 all nve
run 0 post no"""
MELT_TURN = "run 20 pre no post no"
MELT_TURNS = 13
MELT_LAUNCHES = 3


def time_calls(command: list[str]) -> tuple[float, float]:
    with started(command) as job:
        output = job.communicate()[0]
    direct, traced = next(line for line in output.splitlines() if line.startswith("ns ")).split()[1:]
    return float(direct), float(traced)


def call_table() -> Table:
    require("eztrace", "eztrace")
    table = [["Tool", "Calls", "Untraced, ns", "Traced, ns", "Ratio within the job", "Ratio to a plain job", "Target"]]
    with compiled("all_reduce") as binary:
        for calls, count in ((CALLS, ROUNDS), (10 * CALLS, ROUNDS // 5)):
            program = [binary, str(calls)]
            commands = {
                "bare ring": [*TWO_RANKS, *program, "ring"],
                "oddrank": [*under_oddrank(), *TWO_RANKS, *program],
                "EZTrace": [*TWO_RANKS, *EZTRACE, *program],
            }
            rounds = [{tool: time_calls(command) for tool, command in commands.items()} for _ in range(count)]
            for tool in commands:
                direct, traced = zip(*(times[tool] for times in rounds), strict=True)
                within = median_ratio(traced, direct)
                between = median_ratio(traced, (times["bare ring"][0] for times in rounds))
                nanoseconds = (f"{statistics.median(times):.0f}" for times in (direct, traced))
                target = judge(1.15, within) if tool == "oddrank" else ""
                table.append([tool, f"{calls:,}", *nanoseconds, f"{within:.2f}", f"{between:.2f}", target])
    return table


def ring_table() -> Table:
    table = [["Between the calls", "Calls made", "Calls that the log holds", "Target"]]
    with compiled("slow_loop") as binary, tempfile.TemporaryDirectory() as folder:
        for microseconds, calls in ((17, 7_000_000), (0, 100_000_000)):
            out = f"{folder}/{microseconds}"
            with started([*under_oddrank("--out", out), *TWO_RANKS, binary, str(calls), str(microseconds)]):
                pass
            report = subprocess.run(["oddrank", "analyze", out, "--format", "json"], capture_output=True, check=True)
            held = json.loads(report.stdout)["coverage"]["collectives"]
            table.append([f"{microseconds} µs", f"{calls:,}", f"{held:,}", judge(1, 4e6 / held)])
    return table


class Melt:
    """A LAMMPS job that is suspended between its turns, since its ranks would spin."""

    def __init__(self, job: subprocess.Popen[str]) -> None:
        self._job = job
        ask(job, MELT, "Loop time")
        self._ranks = [pid for pid in descendants(job.pid) if Path(f"/proc/{pid}/comm").read_text() == "lmp\n"]
        self.send(signal.SIGSTOP)

    def send(self, number: int) -> None:
        for pid in self._ranks:
            os.kill(pid, number)

    def take_turn(self) -> float:
        self.send(signal.SIGCONT)
        seconds = float(ask(self._job, MELT_TURN, "Loop time").split()[3])
        self.send(signal.SIGSTOP)
        return seconds


@contextlib.contextmanager
def melting(command: list[str]) -> Iterator[Melt]:
    with started([*command, "lmp", "-log", "none"]) as job:
        melt = Melt(job)
        try:
            yield melt
        finally:
            melt.send(signal.SIGCONT)


def lammps_table() -> Table:
    require("eztrace", "eztrace")
    require("lmp", "lammps")
    commands = {"plain": TWO_RANKS, "oddrank": [*under_oddrank(), *TWO_RANKS], "EZTrace": [*TWO_RANKS, *EZTRACE]}
    first: list[dict[str, float]] = []
    every: list[dict[str, float]] = []
    for _ in range(MELT_LAUNCHES):
        with contextlib.ExitStack() as stack:
            jobs = {tool: stack.enter_context(melting(command)) for tool, command in commands.items()}
            turns = [{tool: job.take_turn() for tool, job in jobs.items()} for _ in range(10 * MELT_TURNS)]
        first += turns[:MELT_TURNS]
        every += turns
    steps = 20 * MELT_TURNS
    table = [["Tool", "Step, ms", f"Ratio over {steps} steps", f"Over {10 * steps:,}", "Target"]]
    for tool in commands:
        ratios = [median_ratio((t[tool] for t in turns), (t["plain"] for t in turns)) for turns in (first, every)]
        step = 1e3 / 20 * statistics.median(turn[tool] for turn in every)
        target = judge(1.01, *ratios) if tool == "oddrank" else ""
        table.append([tool, f"{step:.3f}", *(f"{ratio:.3f}" for ratio in ratios), target])
    return table
