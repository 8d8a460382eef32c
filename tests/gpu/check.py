"""Runs the scenarios on this machine's GPUs, times each level, and keeps the recordings.

It needs oddrank, a C++ compiler, the CUDA Toolkit and PyTorch. It uses no MPI, and no network but the loopback. One
GPU is enough: ranks then share it, and the scenarios that need more are skipped. Run it again to go on where it
stopped. The exit status is 0 if all checks passed, 1 if one failed, and 4 if some are still to run.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

from checks import checks_in_order
from judges import Recording, figures_in
from preparation import examine, name_build, prepare
from results import Results

LIMIT_S, SHORTEST_LIMIT_S, GRACE_S = 75, 20, 15
FAILED, UNFINISHED = 1, 4
ENVIRONMENT = {
    "NCCL_SOCKET_IFNAME": "lo",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_IB_DISABLE": "1",
    "NCCL_DEBUG": "WARN",
    "OMP_NUM_THREADS": "1",
    **os.environ,
}


def run_job(oddrank, check, folder, limit):
    """Returns whether it ended in time. Both oddrank and torchrun end their jobs on SIGTERM."""
    prefix = [] if check.options is None else [oddrank, "run", "--out", "out", *check.options, "--"]
    with (folder / "output.txt").open("w") as output:
        result = subprocess.run(
            list(map(str, ["timeout", "--kill-after", GRACE_S, limit, *prefix, *check.job])),
            cwd=folder,
            env=ENVIRONMENT,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
        )
    return result.returncode not in (124, 137, -9)


def judge(oddrank, check, folder, output):
    if check.options is None:
        return check.judge(Recording({}, output))
    report = folder / "out" / "report.json"
    if not report.exists():
        return ["oddrank wrote no report"]
    show = [oddrank, "show", report.parent, "--rank", "0", "--format", "jsonl"]
    events = subprocess.run(show, capture_output=True, text=True).stdout.splitlines()
    return check.judge(Recording(json.loads(report.read_text()), output, list(map(json.loads, events))))


def run_check(oddrank, check, results, limit):
    folder = results.work / "runs" / check.name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    start = time.monotonic()
    has_ended = run_job(oddrank, check, folder, limit)
    if not has_ended and limit < LIMIT_S:
        return
    output = (folder / "output.txt").read_text(errors="replace")
    complaints = judge(oddrank, check, folder, output) + ([] if has_ended else [f"it did not end in {limit} s"])
    seconds = round(time.monotonic() - start, 1)
    # The recordings of timed jobs are large, and only their figures matter.
    recording = results.keep_recording(folder) if complaints or not figures_in(output) else None
    details = {"seconds": seconds, "complaints": complaints, "figures": figures_in(output), "recording": recording}
    results.add(check.name, "failed" if complaints else "passed", **details)
    results.say(f"{'FAIL' if complaints else 'ok  '} {check.name} ({seconds} s) {'; '.join(complaints)}".rstrip())
    if complaints:
        results.say("\n".join("     " + line[:200] for line in output.splitlines()[-25:]))
    shutil.rmtree(folder)


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="a new folder for the results")
    parser.add_argument("--work", type=Path, required=True, help="the folder that remembers where it stopped")
    parser.add_argument(
        "--resume", type=Path, action="append", default=[], help="a summary.json to go on from, if it exists"
    )
    parser.add_argument("--seconds", type=int, default=550, help="start no check that could end later than this")
    parser.add_argument("--oddrank", default="oddrank")
    parser.add_argument("--program", type=Path, help="the C++ scenarios, already compiled")
    parser.add_argument("--model", choices=["transformer", "elementwise"], default="transformer")
    parser.add_argument("only", nargs="*", help="run just these checks, even if they have passed")
    return parser.parse_args()


def main():
    options = parse_options()
    deadline = time.monotonic() + options.seconds
    oddrank = str(Path(shutil.which(options.oddrank) or options.oddrank).absolute())
    machine, gpus, nccl = examine(oddrank)
    if gpus == 0:
        sys.exit(f"{machine}gpu-check: there is no GPU here, so nothing was checked")
    if options.out.exists() and any(options.out.iterdir()):
        sys.exit(f"gpu-check: {options.out} is not empty")
    build, work = name_build(oddrank, machine), options.work.absolute()
    program = (options.program or work / f"program-{build}").absolute()
    checks = checks_in_order(program, gpus, options.model)
    if unknown := set(options.only) - {check.name for check in checks}:
        sys.exit(f"gpu-check: there is no check named {min(unknown)}. See tests/gpu/checks.py")
    checks = [check for check in checks if check.name in options.only or not options.only]

    for folder in (options.out, work):
        folder.mkdir(parents=True, exist_ok=True)
    results = Results(options.out, work, options.resume, machine.splitlines(), build)
    results.say(machine)
    prepare(oddrank, program)
    for check in checks if options.only else results.pending(checks):
        left = int(deadline - time.monotonic())
        if check.gpus > gpus or check.nccl > nccl:
            results.add(check.name, "skipped", needs={"gpus": check.gpus, "nccl": check.nccl})
        elif left >= SHORTEST_LIMIT_S:
            run_check(oddrank, check, results, min(left, LIMIT_S))

    counts = Counter(results.current().get(check.name, {}).get("status") for check in checks)
    results.say(
        f"{counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped, {counts[None]} to run"
    )
    sys.exit(FAILED if counts["failed"] else UNFINISHED if counts[None] else 0)


if __name__ == "__main__":
    main()
