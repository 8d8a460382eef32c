"""Usage: scale.py [peer] [ranks] [views] [long] [traffic]. Measures what docs/guide/clusters.md states.

The targets, which that page leaves out:
  peer      at least 100 times as fast as fr_trace
  ranks     ten times the ranks in at most 12 times the time, and 102,400 in at most 3 GiB
  views     ten times the ranks in at most 12 times the time
  traffic   at most 1,000 bytes a rank a second
"""

from __future__ import annotations

import functools
import itertools
import json
import pickle
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from common import BUILT, ENVIRONMENT, HERE

GENERATOR = BUILT / "generator" / "oddrank_generate_run"
ROUNDS = 3
DEFAULT_OPEN_FILES = 1024
PROGRAMS = HERE.parent / "tests" / "programs"


@dataclass
class Cost:
    seconds: float
    megabytes: float
    output: str


def cost_of(*words: object) -> Cost:
    def limit_files() -> None:
        resource.setrlimit(resource.RLIMIT_NOFILE, (DEFAULT_OPEN_FILES, DEFAULT_OPEN_FILES))

    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        # By way of time(1), since a child of this process would begin with its peak of memory.
        command = ["time", "--quiet", "--format=%M", *map(str, words)]
        subprocess.run(command, stdout=output, stderr=output, env=ENVIRONMENT, preexec_fn=limit_files)
        seconds = time.perf_counter() - start
        output.seek(0)
        *lines, kilobytes = output.read().splitlines()
    return Cost(seconds, int(kilobytes) / 1024, "\n".join(lines))


def alternate(commands: dict[str, list[object]]) -> dict[str, Cost]:
    rounds = [{name: cost_of(*words) for name, words in commands.items()} for _ in range(ROUNDS)]
    return {
        name: Cost(
            statistics.median(one[name].seconds for one in rounds),
            max(one[name].megabytes for one in rounds),
            rounds[0][name].output,
        )
        for name in commands
    }


def generate(folder: Path, ranks: int, form: str) -> str:
    return subprocess.run([GENERATOR, folder, str(ranks), form], capture_output=True, text=True, check=True).stdout


def expect_culprit(cost: Cost, culprit: str) -> None:
    assert f"]: rank {culprit.strip()} " in cost.output, cost.output


@functools.cache
def frames_at(line: str) -> list[dict[str, Any]]:
    return [
        {"name": "forward", "filename": "/job/model.py", "line": int(line)},
        {"name": "main", "filename": "/job/train.py", "line": 41},
    ]


def write_dumps(folder: Path, ranks: int) -> None:
    """The same collectives as Flight Recorder dumps them. The pipeline's messages are left out, to the peer's gain."""
    names = {"all_reduce": "all_reduce", "all_gather": "_all_gather_base", "reduce_scatter": "_reduce_scatter_base"}
    folder.mkdir()
    calls = (line.split() for line in generate(folder, ranks, "list").splitlines())
    for rank, own in itertools.groupby(calls, key=lambda words: words[0]):
        entries: list[dict[str, Any]] = []
        groups: dict[str, dict[str, str]] = {}
        made: Counter[str] = Counter()
        for _, mesh, first, stride, size, op, count, line, completes in own:
            name = f"{mesh}{first}"
            if name not in groups:
                members = list(range(int(first), int(first) + int(stride) * int(size), int(stride)))
                groups[name] = {"name": name, "desc": mesh, "ranks": str(members)}
            made[name] += 1
            part, whole = [[int(count)]], [[int(count) * int(size)]]
            entries.append(
                {
                    "record_id": len(entries),
                    "pg_id": list(groups).index(name),
                    "process_group": (name, mesh),
                    "collective_seq_id": made[name],
                    "p2p_seq_id": 0,
                    "op_id": made[name],
                    "is_p2p": False,
                    "profiling_name": sys.intern(f"nccl:{names[op]}"),
                    "time_created_ns": 10**18 + len(entries),
                    "timeout_ms": 600_000,
                    "input_sizes": whole if op == "reduce_scatter" else part,
                    "output_sizes": whole if op == "all_gather" else part,
                    "input_dtypes": ["BFloat16"],
                    "output_dtypes": ["BFloat16"],
                    "frames": frames_at(line),
                    "state": "completed" if completes == "1" else "scheduled",
                    "retired": completes == "1",
                }
            )
        dump = {"version": "2.10", "entries": entries, "pg_config": groups, "pg_status": {}}
        (folder / f"trace_{rank}").write_bytes(pickle.dumps(dump, protocol=2))


def against_peer(folder: Path) -> None:
    ranks = 256
    culprit = generate(folder / "plain", ranks, "plain")
    generate(folder / "packed", ranks, "packed")
    write_dumps(folder / "dumps", ranks)
    costs = alternate(
        {
            "fr_trace": [sys.executable, "-m", "torch.distributed.flight_recorder.fr_trace", folder / "dumps"],
            "oddrank, plain logs": ["oddrank", "analyze", folder / "plain"],
            "oddrank, packed logs": ["oddrank", "analyze", folder / "packed"],
        }
    )
    peer = costs["fr_trace"]
    assert "Traceback" not in peer.output, peer.output
    print(f"| {ranks} ranks of 2,000 collectives | Time | Memory | Times as fast |\n|---|---|---|---|")
    for name, cost in costs.items():
        if cost is not peer:
            expect_culprit(cost, culprit)
        print(f"| {name} | {cost.seconds:.3f} s | {cost.megabytes:.0f} MB | {peer.seconds / cost.seconds:.0f} |")


def many_ranks(folder: Path) -> None:
    culprits = {ranks: generate(folder / str(ranks), ranks, "packed") for ranks in (1024, 10240, 102400)}
    costs = alternate({str(ranks): ["oddrank", "analyze", folder / str(ranks)] for ranks in culprits})
    print("| Ranks, packed logs | Time | Against the row above | Memory | Lines of report |\n|---|---|---|---|---|")
    for ranks, culprit in culprits.items():
        cost, smaller = costs[str(ranks)], costs.get(str(ranks // 10))
        expect_culprit(cost, culprit)
        lines = sum(not line.endswith(" logs") for line in cost.output.splitlines())
        ratio = f"{cost.seconds / smaller.seconds:.1f}" if smaller else ""
        print(f"| {ranks:,} | {cost.seconds:.2f} s | {ratio} | {cost.megabytes:.0f} MB | {lines} |")


def views(folder: Path) -> None:
    sizes = (1024, 10240)
    for ranks in sizes:
        generate(folder / str(ranks), ranks, "packed")
    print("| Command | 1,024 ranks | 10,240 ranks | Times as long |\n|---|---|---|---|")
    for command, options in (("summary", []), ("export", ["--output", "/dev/null"])):
        few, many = alternate(
            {str(size): ["oddrank", command, folder / str(size), *options] for size in sizes}
        ).values()
        print(f"| `{command}` | {few.seconds:.2f} s | {many.seconds:.1f} s | {many.seconds / few.seconds:.1f} |")


def compile_program(name: str, folder: Path) -> Path:
    subprocess.run(["mpicc.openmpi", "-g", "-O2", PROGRAMS / f"{name}.c", "-o", folder / name], check=True)
    return folder / name


def long_runs(folder: Path) -> None:
    program = compile_program("long_run", folder)
    print("| Steps of a message and a collective | Aggregator's memory during the job | Largest log |\n|---|---|---|")
    for steps in (2_000_000, 20_000_000):
        out = folder / f"long{steps}"
        job = ["mpirun.openmpi", "-n", "2", str(program), str(steps), "-1"]
        run = subprocess.Popen(
            ["oddrank", "run", "--out", str(out), "--", *job], env=ENVIRONMENT, stderr=subprocess.DEVNULL
        )
        peak = 0
        while (
            json.loads((out / "job.json").read_text() if (out / "job.json").exists() else "{}").get(
                "end", "still-running"
            )
            == "still-running"
        ):
            status = dict(line.split(":", 1) for line in Path(f"/proc/{run.pid}/status").read_text().splitlines())
            peak = int(status.get("VmHWM", str(peak)).split()[0])
            time.sleep(0.1)
        assert run.wait() == 0
        largest = max(log.stat().st_size for log in (out / "logs").iterdir())
        print(f"| {steps:,} | {peak / 1024:.0f} MB | {largest / 2**20:.0f} MiB |")


def traffic(folder: Path) -> None:
    """By the kernel's counts for the aggregator's one connection."""
    sys.path.append(str(HERE.parent / "tests" / "integration"))
    hosts_module = __import__("hosts")
    if not hosts_module.can_make_hosts():
        print("Traffic is measured only as root, since it needs network namespaces.")
        return
    program, port, seconds = compile_program("paced", folder), 29400, 10
    print("| Ranks on the other node | Bytes a rank a second, both ways, with TCP/IP headers |\n|---|---|")
    for ranks in (1, 8):
        (place := folder / f"traffic{ranks}").mkdir()
        hosts = hosts_module.Hosts(place, 2)
        try:
            job = ["mpirun.openmpi", "-H", f"node0:1,node1:{ranks}", "-n", 1 + ranks, program, place]
            run = hosts.start(0, ["oddrank", "run", "--out", "out", "--port", port, "--", *job])
            while "step 50" not in run.stdout:
                assert run.process.poll() is None, run.stderr
                time.sleep(0.1)
            before = bytes_on_port(hosts.holders[0].pid, port)
            time.sleep(seconds)
            print(f"| {ranks} | {(bytes_on_port(hosts.holders[0].pid, port) - before) / seconds / ranks:.0f} |")
        finally:
            hosts.close()


def bytes_on_port(pid: int, port: int) -> int:
    header_bytes = 66
    words = ["nsenter", f"--net=/proc/{pid}/ns/net", "ss", "-tin", "sport", "=", str(port)]
    listing = subprocess.run(words, capture_output=True, text=True, check=True).stdout
    counts = dict(word.split(":", 1) for word in listing.split() if ":" in word)
    segments = int(counts["segs_in"]) + int(counts["segs_out"])
    return int(counts["bytes_sent"]) + int(counts["bytes_received"]) + header_bytes * segments


def main() -> None:
    tables = {"peer": against_peer, "ranks": many_ranks, "views": views, "long": long_runs, "traffic": traffic}
    if not shutil.which("time") or not set(sys.argv[1:]) <= set(tables):
        sys.exit(f"{__doc__}It needs GNU time.")
    for name in sys.argv[1:] or tables:
        with tempfile.TemporaryDirectory() as folder:
            tables[name](Path(folder))
        print(flush=True)


if __name__ == "__main__":
    main()
