"""Faults of training that are found by default or at --level values, and correct programs that come close to them."""

import sys

import pytest
from harness import PROGRAMS, marked_lines

SOURCE = PROGRAMS / "training.py"
# Severity, kind, culprits, a marked line that is cited, and what the finding says.
BY_DEFAULT = {
    "resumed_alone": ("error", "replica-divergence", [1], "resumed_alone", "differed when it was first compared"),
    "reloaded_late": ("error", "replica-divergence", [1], None, "and differed before step 20"),
    "drift_between_samples": ("error", "replica-divergence", [1], None, "--level values --steps 14-30"),
    "late_scheduler": ("warning", "replica-divergence", [1], None, "lr=0.05 on rank 1, and lr=0.1 on ranks 0,2"),
    "unsynchronised_tail": ("warning", "replica-divergence", [], None, "outside no_sync"),
    "drift_by_hand": ("warning", "replica-divergence", [1], None, "equal before step 4, and differed before step 8"),
    "reordered_parameters": ("warning", "order-mismatch", [1], "reordered_parameters", "module.right.weight on rank 1"),
    "same_batches": ("warning", "duplicate-batches", [], "shared_batches", "DistributedSampler"),
    "same_inputs": ("warning", "duplicate-batches", [], "same_inputs", "DistributedSampler"),
    "same_batches_compiled": ("warning", "duplicate-batches", [], "shared_batches", "DistributedSampler"),
    "unfrozen_later": ("warning", "replica-divergence", [], None, "frozen when the wrapper was made"),
    "unwaited_gather": ("warning", "unfinished-request", [], "unwaited_gather", "rank 0 used the buffer"),
    "reused_send_buffer": ("warning", "unfinished-request", [], "reused_send_buffer", "asynchronous send"),
    "strided_sum": ("warning", "argument-mismatch", [1], "strided_sum", "not contiguous"),
    "transposed_sum": ("warning", "argument-mismatch", [1], "transposed_sum", "transposed"),
}
AT_VALUES = {
    "other_weights": ("warning", "replica-divergence", [], "average", "whose weights have never been equal"),
    "summed_twice": ("warning", "sharding-divergence", [], "summed_twice", "module.0.weight is summed over ranks 0-2"),
    "whole_gradient_summed": ("warning", "sharding-divergence", [], "whole", "head.weight is summed"),
    "local_clipping": ("warning", "sharding-divergence", [], "local_clipping", "scaled by different factors"),
    "clipped_within_wrapper": ("warning", "replica-divergence", [], None, "To clip, all-reduce the norm"),
    "lone_draw": ("warning", "replica-divergence", [1], "lone_draw", "only rank 1 ran aten::rand"),
    "tied_table": ("warning", "replica-divergence", [], None, "0.weight began equal"),
    "rounds_never_averaged": ("warning", "replica-divergence", [], None, "0.weight began equal"),
    "metrics_in_own_order": ("warning", "order-mismatch", [1], "metrics_in_own_order", "sort the keys"),
    "uninitialised": ("error", "non-finite", [], None, "never initialised"),
}
CORRECT = [
    *("stages_that_share_a_seed", "shards_that_share_a_seed", "local_sgd_by_hand", "post_local_sgd", "long_join"),
    *("compressed_gradients", "sharded_optimizer", "one_constant_batch", "adversaries", "sharpness_aware"),
    *("overlapped_sums", "experts_beside_copies", "own_rows_of_one_graph", "model_that_draws_its_data"),
    *("ignored_by_the_wrapper", "adapted_after_training", "meta_learning", "batch_divided_by_the_model"),
    "models_side_by_side",
]


def findings_of(oddrank, names, level):
    run = oddrank.run([sys.executable, SOURCE, *names], ["--level", level])
    assert (run.report["job"]["exit_status"], run.launches) == (0, len(names)), run.stderr
    assert run.report["coverage"]["notes"] == []
    return {
        name: [found for found in run.findings if found["launch"] == launch] for launch, name in enumerate(names, 1)
    }


def text_of(finding):
    return " ".join([finding["message"], *finding["details"], finding["hint"]])


@pytest.mark.parametrize(("faults", "level"), [(BY_DEFAULT, "ops"), (AT_VALUES, "values")], ids=["ops", "values"])
def test_each_fault_gives_one_finding(faults, level, oddrank):
    for name, found in findings_of(oddrank, faults, level).items():
        *expected, marker, says = faults[name]
        assert [[f["severity"], f["kind"], f["culprit_ranks"]] for f in found] == [expected], name
        cited = {place["line"] for place in found[0]["locations"]}
        assert marker is None or cited & marked_lines(SOURCE, f"@{marker}"), name
        assert says in text_of(found[0]), name


@pytest.mark.parametrize("level", ["ops", "values"])
def test_twins_and_correct_programs_are_clean(level, oddrank):
    found = findings_of(oddrank, [f"{name}:healthy" for name in (*BY_DEFAULT, *AT_VALUES, *CORRECT)], level)
    assert {name: [text_of(finding) for finding in findings] for name, findings in found.items() if findings} == {}


def test_replicas_can_be_left_alone(oddrank):
    oddrank.run([sys.executable, SOURCE, "resumed_alone"], ["--check-replicas", 0]).expect_clean()
