"""Runs the scenarios on this machine's GPUs, measures the overhead, and keeps the recordings.

It needs the installed oddrank, a C++ compiler, the CUDA Toolkit and PyTorch. It uses no MPI, and no network but
the loopback. One GPU is enough: ranks then share it, and the scenarios that need more are skipped.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tarfile
from pathlib import Path

from scenarios import FAULTS, HEALTHY, TORCH_FAULTS

HERE = Path(__file__).absolute().parent
LIMIT_S = 120
UNKNOWN_SCENARIO = 77
ENVIRONMENT = {"NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1", "OMP_NUM_THREADS": "1", **os.environ}
# Several ranks with no launcher, since torchrun would add seconds to each scenario.
LAUNCH = 'n=$1; shift; for r in $(seq 0 $((n - 1))); do RANK=$r WORLD_SIZE=$n "$@" & done; wait'


def count_gpus(oddrank):
    doctor = subprocess.run([oddrank, "doctor", "--python", sys.executable], capture_output=True, text=True).stdout
    print(doctor)
    line = next(line.split() for line in doctor.splitlines() if line.split()[1] == "GPU")
    return (int(line[2]), " ".join(line[4:])) if line[0] == "yes" else (0, "")


def compile_program(folder):
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    wheels = [wheel for packages in sys.path for wheel in Path(packages).glob("nvidia/*")]
    roots = [toolkit, toolkit / "extras" / "CUPTI", Path("/usr"), *wheels]

    def find(pattern):
        found = next((path for root in roots for path in sorted(root.glob(pattern))), None)
        if found is None:
            sys.exit(f"{pattern} was not found in {toolkit} or in PyTorch's wheels. Set CUDA_HOME")
        return found

    headers = {find(f"include/{name}").parent for name in ("cuda_runtime_api.h", "cupti.h", "nccl.h")}
    libraries = [find(f"lib*/**/lib{name}.so.*") for name in ("nccl", "cudart", "cupti")]
    command = [os.environ.get("CXX", "c++"), "-std=c++20", "-g", "-pthread", f"-I{HERE.parent.parent}"]
    command += [f"-I{folder}" for folder in headers] + [HERE / "program.cpp", *libraries, find("lib*/**/libcuda.so")]
    command += [f"-Wl,-rpath,{library.parent}" for library in libraries]
    subprocess.run([*command, "-o", folder / "program"], check=True)
    return folder / "program"


def copied_fingerprints(oddrank, out):
    """The hash of each tensor that train.py's `values` copies, on the CPU and on the device."""
    show = [oddrank, "show", out, "--rank", "0", "--kind", "op", "--format", "jsonl"]
    events = list(map(json.loads, subprocess.run(show, capture_output=True, text=True).stdout.splitlines()))
    hashes = [[fingerprint["hash"] for fingerprint in event.get("fingerprints", ())] for event in events]
    is_copy = [event["name"] == "aten::_to_copy" and "device=cuda" in event["arguments"] for event in events]
    return [(hashes[index - 1], hashes[index]) for index in range(len(events)) if is_copy[index]]


class Checker:
    def __init__(self, oddrank, folder, wanted):
        self.oddrank, self.folder, self.wanted = oddrank, folder, wanted
        self.results = {}

    def run(self, name, job, options=(), env=None):
        work = self.folder / name
        work.mkdir(exist_ok=True)
        with (work / "output.txt").open("w") as output:
            process = subprocess.Popen(
                [self.oddrank, "run", "--out", "out", *options, "--", *map(str, job)],
                cwd=work,
                env={**ENVIRONMENT, **(env or {})},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
            )
            try:
                process.wait(LIMIT_S)
            except subprocess.TimeoutExpired:
                process.terminate()
                process.wait()
        return json.loads((work / "out" / "report.json").read_text())

    def check(self, name, job, scenario=None, env=None):
        """Without a scenario, the job should be clean."""
        if self.wanted and not any(word in name for word in self.wanted):
            return
        report = self.run(name, job, scenario.options if scenario else (), env)
        found = [(f["kind"], f["severity"], tuple(f["culprit_ranks"])) for f in report["findings"]]
        if scenario is None:
            has_passed = report["verdict"] == "clean" and not found and report["job"]["exit_status"] == 0
        else:
            expected = [(scenario.kind, scenario.severity, scenario.culprits)]
            has_passed = found == expected or (bool(found) and not scenario.is_certain)
        self.conclude(name, has_passed, f"{found} {report['coverage']['notes']}")

    def check_values(self, job):
        if self.wanted and not any(word in "values" for word in self.wanted):
            return
        report = self.run("values", job, ["--level", "values"])
        pairs = copied_fingerprints(self.oddrank, self.folder / "values" / "out")
        has_passed = len(pairs) == 5 and all(one == other for one, other in pairs)
        self.conclude("values", has_passed, f"{pairs} {report['coverage']['notes']}")

    def conclude(self, name, has_passed, detail):
        self.results[name] = has_passed
        print(f"{'ok  ' if has_passed else 'FAIL'} {name} {detail}", flush=True)


def launched(ranks, *words):
    return ["sh", "-c", LAUNCH, "sh", ranks, *words]


def measure_overhead(checker, program, ranks):
    """Host nanoseconds for a call and for a launch, in alternating runs."""
    levels = {"plain": [], "comm": [], "ops": []}
    for round_number in range(3):
        for level, rounds in levels.items():
            work = checker.folder / f"overhead-{level}-{round_number}"
            work.mkdir()
            prefix = [] if level == "plain" else [checker.oddrank, "run", "--level", level, "--"]
            job = [*prefix, *map(str, launched(ranks, program, "overhead"))]
            result = subprocess.run(job, cwd=work, env=ENVIRONMENT, capture_output=True, text=True, timeout=LIMIT_S)
            rounds.append([int(word) for word in result.stdout.split()[-2:]])
            shutil.rmtree(work)
    medians = {level: list(map(statistics.median, zip(*rounds, strict=True))) for level, rounds in levels.items()}
    for level, (call, launch) in medians.items():
        print(f"{level:5}  ncclAllReduce {call} ns, cuLaunchKernel {launch} ns, on {ranks} ranks")
    return medians


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="a new folder for the results")
    parser.add_argument("--oddrank", default="oddrank")
    parser.add_argument("--program", type=Path, help="program.cpp, already compiled")
    parser.add_argument("only", nargs="*", help="run only the checks whose names contain one of these words")
    options = parser.parse_args()
    oddrank = str(Path(shutil.which(options.oddrank) or options.oddrank).absolute())
    gpus, model = count_gpus(oddrank)
    if gpus == 0:
        sys.exit("gpu-check: there is no GPU here, so nothing was checked")
    if options.out.exists() and any(options.out.iterdir()):
        sys.exit(f"gpu-check: {options.out} is not empty")

    runs = options.out.absolute() / "runs"
    runs.mkdir(parents=True)
    program = options.program or compile_program(runs)
    checker = Checker(oddrank, runs, options.only)
    for name in HEALTHY:
        checker.check(name, launched(3, program, name))
    for scenario in FAULTS:
        if scenario.gpus > gpus or subprocess.run([program, scenario.name, "exists"]).returncode == UNKNOWN_SCENARIO:
            print(f"skip {scenario.name}: it needs {scenario.gpus} GPUs, or a later NCCL")
            continue
        job = launched(scenario.ranks, program, scenario.name)
        checker.check(f"{scenario.name}-healthy", [*job, "healthy"])
        checker.check(scenario.name, job, scenario)
        if scenario.name in ("skipped", "replay"):
            checker.check(f"{scenario.name}-events", job, scenario, {"NCCL_PROFILER_PLUGIN": "none"})
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    for scenario in TORCH_FAULTS:
        job = [*torchrun, "--nproc-per-node", scenario.ranks, HERE / "train.py", scenario.name]
        checker.check(f"torch-{scenario.name}-healthy", [*job, "healthy"])
        checker.check(f"torch-{scenario.name}", job, scenario)
    checker.check_values([*torchrun, "--nproc-per-node", 1, HERE / "train.py", "values", "healthy"])
    is_measured = not options.only or "overhead" in options.only
    overhead = measure_overhead(checker, program, min(gpus, 2)) if is_measured else None

    summary = {"gpu": model, "gpus": gpus, "results": checker.results, "overhead_ns": overhead}
    (options.out / "summary.json").write_text(json.dumps(summary, indent=2))
    with tarfile.open(options.out / "recordings.tar.xz", "w:xz", preset=1) as archive:
        for name in checker.results:
            archive.add(runs / name, name)
    shutil.rmtree(runs)
    failures = [name for name, has_passed in checker.results.items() if not has_passed]
    print(f"{len(checker.results) - len(failures)} passed and {len(failures)} failed on {gpus} x {model}")
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
