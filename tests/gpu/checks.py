"""The checks of `make gpu-check`, with the most telling first."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import judges
from scenarios import FAULTS, HEALTHY, TORCH_FAULTS, TORCH_HEALTHY, Scenario

HERE = Path(__file__).absolute().parent
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
# Several ranks with no launcher, since torchrun would add seconds to each scenario.
LAUNCH = """
n=$1; shift
for r in $(seq 0 $((n - 1))); do RANK=$r WORLD_SIZE=$n "$@" & pids="$pids $!"; done
for pid in $pids; do wait $pid || status=$?; done
exit ${status-0}
"""
LEVELS = {
    "plain": None,
    "comm": ("--level", "comm"),
    "ops": (),
    "ops_all_times": ("--kernel-times", "all"),
    "values": ("--level", "values"),
}
# Each of these shows what no simulation can. The others follow in the order of `every_check`.
FIRST = (
    *("legal", "memory", "skipped", "one_stream", "graphs", "replay", "profiler"),
    *("torch-ddp-healthy", "torch-fsdp-healthy", "torch-values", "torch-profiler"),
    *("step-plain-1", "step-ops-1", "step-comm-1", "step-ops_all_times-1", "step-values-1"),
    *("torch-ddp", "torch-fsdp", "torch-backward_crossed", "torch-replay-healthy", "torch-replay"),
    *("calls-plain-1", "calls-comm-1", "calls-ops-1"),
    *("random-1", "random-2", "torch-first_exchange", "nonblocking_ring", "two_streams", "grouping"),
)


@dataclass
class Check:
    name: str
    job: list
    judge: Callable
    options: tuple | None = ()  # None runs the job without oddrank
    gpus: int = 1
    nccl: tuple = (2, 27)


def native_job(program, ranks, *words):
    return ["sh", "-c", LAUNCH, "sh", ranks, program, *words]


def torch_job(ranks, *words):
    """Forking saves an import of PyTorch. DDP keeps the usual way covered."""
    if words[0] == "ddp":
        return [*TORCHRUN, "--nproc-per-node", ranks, HERE / "train.py", *words]
    return [sys.executable, HERE.parent / "programs" / "forking_torchrun.py", ranks, HERE / "train.py", *words]


def twins(name, job, scenario: Scenario):
    yield Check(name, job, judges.faulty(scenario), scenario.options, scenario.gpus, scenario.nccl)
    yield Check(f"{name}-healthy", [*job, "healthy"], judges.healthy, (), scenario.gpus, scenario.nccl)


def timings(program, gpus, model, turn):
    ranks = min(gpus, 2)
    step = [*TORCHRUN, "--nproc-per-node", ranks, HERE / "timing.py", model]
    for level, options in LEVELS.items():
        yield Check(f"step-{level}-{turn}", step, judges.timed(level), options)
    for level in ("plain", "comm", "ops"):
        yield Check(f"calls-{level}-{turn}", native_job(program, ranks, "overhead"), judges.timed(level), LEVELS[level])


def every_check(program, gpus, model):
    yield Check("memory", native_job(program, 2, "memory"), judges.memory)
    yield Check("profiler", native_job(program, 2, "profiler"), judges.beside_profiler)
    yield Check("torch-profiler", torch_job(2, "profiler"), judges.beside_torch_profiler)
    yield Check("torch-values", torch_job(1, "values"), judges.fingerprints, LEVELS["values"])
    yield from timings(program, gpus, model, 1)
    for scenario in HEALTHY:
        yield Check(scenario.name, native_job(program, scenario.ranks, scenario.name), judges.healthy)
    for seed in range(1, 7):
        yield Check(f"random-{seed}", native_job(program, 2 + seed % 3, "random", seed), judges.healthy)
    for scenario in FAULTS:
        yield from twins(scenario.name, native_job(program, scenario.ranks, scenario.name), scenario)
    for scenario in TORCH_HEALTHY:
        yield Check(f"torch-{scenario.name}", torch_job(scenario.ranks, scenario.name), judges.healthy)
    for scenario in TORCH_FAULTS:
        yield from twins(f"torch-{scenario.name}", torch_job(scenario.ranks, scenario.name), scenario)
    for turn in (2, 3):
        yield from timings(program, gpus, model, turn)


def checks_in_order(program, gpus, model):
    checks = {check.name: check for check in every_check(program, gpus, model)}
    return [*(checks.pop(name) for name in FIRST), *checks.values()]
