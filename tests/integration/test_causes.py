"""The first cause of a fault, in the user's own lines."""

import json

from harness import PROGRAMS, lines_of, marked_lines, scenarios, text_of

SOURCE = PROGRAMS / "causes.py"
# The kind, the culprits, and what the finding must say.
FAULTS = {
    "stray_barrier": ("missing-collective", [0], "only rank 0 called the barrier"),
    "stray_gather": ("missing-collective", [2], "only rank 2 called the all_gather"),
    "barriers_by_design": ("rank-failure", [1], "raised KeyError"),
    "skip_then_other_group": ("missing-collective", [1], "rank 1 skipped the all_reduce"),
    "guarded_skip": ("missing-collective", [2], "rank 2 skipped the all_reduce"),
    "caught_exception": ("rank-failure", [1], "rank 1 raised ValueError: a corrupt shard"),
    "dropped_batch": ("collective-mismatch", [1], "Earlier, in step 2, rank 1 raised ValueError: a corrupt shard"),
    "stray_metric": ("argument-mismatch", [2], "hardly meant for each other"),
    "refused_everywhere": ("rank-failure", [], "every rank raised"),
    "racing_threads": ("order-mismatch", [], "Two threads race on group default"),
    "recomputation": ("argument-mismatch", [1], "the recomputation of a checkpointed region differed"),
    "one_name_in_two_helpers": ("collective-mismatch", [], "paired up with"),
}


def test_each_fault_is_traced_to_its_cause(oddrank):
    run = oddrank.run(scenarios("causes.py", *FAULTS), ["--settle", 0.3])
    assert [finding["launch"] for finding in run.findings] == list(range(1, len(FAULTS) + 1)), run.stderr
    findings = dict(zip(FAULTS, run.findings, strict=True))
    for name, (kind, culprits, says) in FAULTS.items():
        finding = findings[name]
        assert (name, finding["kind"], finding["culprit_ranks"]) == (name, kind, culprits), run.stderr
        assert says in text_of(finding), run.stderr
        assert marked_lines(SOURCE, f"@{name}") <= lines_of(finding), (name, run.stderr)
    assert (findings["caught_exception"]["module"], findings["caught_exception"]["step"]) == ("decoder", 2)
    assert [row["role"] for row in findings["stray_barrier"]["locations"]][2:] == ["parting", "parting", "branch"]

    # With the program called a library, none of its lines is the user's.
    report = json.loads(oddrank("analyze", run.out, "--library", PROGRAMS, "--format", "json").stdout)
    assert not any(frame["user_code"] for row in report["findings"][0]["locations"] for frame in row["stack"])


def test_the_twins_are_clean(oddrank):
    oddrank.run(scenarios("causes.py", *(f"{name}:fixed" for name in (*FAULTS, "one_call_in_two_arms")))).expect_clean()
