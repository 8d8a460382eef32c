"""Faults that leave a job running with wrong numbers. Each scenario is one launch of a run."""

import sys

import pytest
from harness import PROGRAMS, marked_lines, torchrun

SOURCE = PROGRAMS / "silent.py"
# Severity, kind, culprits, the marked line, and what the finding says.
AT_OPS = {
    "other_dtype": ("error", "sharding-divergence", [1], "other_dtype", "i32 on rank 1, f32 on ranks 0,2"),
    "other_mesh": ("error", "sharding-divergence", [1], "other_mesh", "mesh(3) of ranks [2, 1, 0] on rank 1"),
    "uneven_without_shape": ("error", "sharding-divergence", [1], "uneven_without_shape", "[3, 2] on rank 1"),
    "short_shard": ("error", "sharding-divergence", [1], "short_shard", "shape [6]: rank 1 holds [1]"),
    "branches": ("error", "sharding-divergence", [1], "branches", "P(max) on rank 1"),
    "other_target": ("error", "sharding-divergence", [1], "other_target", "R -> S(1) on rank 1"),
    "other_plan": ("error", "sharding-divergence", [1], "other_plan", "placements of 2.weight"),
    "other_gradients": ("error", "missing-collective", [1], "other_gradients", "skipped the all_reduce of left.weight"),
    "swapped_callers": ("warning", "order-mismatch", [1], None, "after it"),
}
AT_VALUES = {
    "learning_rate": ("error", "replica-divergence", [1], "step", "lr=0.05 on rank 1, and lr=0.1 on rank 0"),
    "dropped_step": ("error", "replica-divergence", [1], "step", "in step 1, rank 0 took an optimizer step"),
    "bypassed_wrapper": ("error", "replica-divergence", [], "step", "its gradient differed"),
    "hybrid_shards": ("error", "replica-divergence", [], "step", "rank 1 ran aten::mul_.Tensor"),
    "masked_row": ("error", "non-finite", [1], "masked_row", "a NaN in aten::_softmax of module.1"),
    "overflow_in_backward": ("error", "non-finite", [1], "overflow_in_backward", "spread through c10d::allreduce_"),
    "sharded_nan": ("error", "non-finite", [1], "sharded_nan", "reduce_scatter"),
    "nan_metric": ("warning", "non-finite", [1], "nan_metric", "a number that the program reads"),
}
LEGITIMATE = [
    *("own_dtensors", "two_ways_in", "scaler", "padded_metrics", "joined_epochs", "local_steps"),
    *("own_optimizer_shards", "experts", "shared_with_numpy"),
]


def run_scenarios(oddrank, names, options):
    run = oddrank.run([sys.executable, SOURCE, *names], options)
    assert (run.report["job"]["exit_status"], run.launches) == (0, len(names)), run.stderr
    assert run.report["coverage"]["notes"] == []
    return run


def text_of(finding):
    return " ".join([finding["message"], *finding["details"], *finding["consequences"]])


@pytest.mark.parametrize(("faults", "level"), [(AT_OPS, "ops"), (AT_VALUES, "values")], ids=["ops", "values"])
def test_each_fault_gives_one_finding(faults, level, oddrank):
    run = run_scenarios(oddrank, faults, ["--level", level])
    for attempt, (name, (*expected, marker, says)) in enumerate(faults.items(), 1):
        found = [finding for finding in run.findings if finding["launch"] == attempt]
        assert [[f["severity"], f["kind"], f["culprit_ranks"]] for f in found] == [expected], name
        assert marker is None or {found[0]["locations"][0]["line"]} == marked_lines(SOURCE, f"@{marker}"), name
        assert says in text_of(found[0]), name


def test_healthy_twins_and_legitimate_differences_are_clean(oddrank):
    names = [f"{name}:healthy" for name in (*AT_OPS, *AT_VALUES, *LEGITIMATE)]
    run = run_scenarios(oddrank, names, ["--level", "values"])
    assert [(names[finding["launch"] - 1], text_of(finding)) for finding in run.findings] == []


def test_replicas_are_checked_alone_every_few_steps(oddrank):
    run = run_scenarios(oddrank, ["late_drift", "dropped_step", "late_drift:healthy"], ["--check-replicas", 5])
    assert [(f["launch"], f["kind"], f["culprit_ranks"]) for f in run.findings] == [
        (attempt, "replica-divergence", [1]) for attempt in (1, 2)
    ]
    assert (run.findings[0]["tensor"], run.findings[0]["module"]) == ("module.2.bias", "module.2")
    assert 12 < run.findings[0]["step"] <= 17
    assert not any("fingerprints" in event for event in oddrank.events(run, 0))


def test_a_straggler_is_noted_with_its_module(oddrank):
    run = run_scenarios(oddrank, ["straggler"], [])
    (note,) = run.report["findings"]
    assert (note["severity"], note["culprit_ranks"], note["module"], run.status) == ("note", [1], "module.1", 0)


def test_accelerate_is_clean(oddrank):
    run = oddrank.run(torchrun(2, PROGRAMS / "accelerated.py"), ["--level", "values"], {"HF_HUB_OFFLINE": "1"})
    run.expect_clean()
    assert run.report["coverage"]["collectives"] > 10
