import json
import shlex
import sys

import pytest
from forking import forking_torchrun
from harness import FAULT, PROGRAMS, TESTS, marked_lines, mpirun, torchrun

CASES = json.loads((TESTS / "cases" / "cases.json").read_text())


CLEAN_IN_PYTORCH = [case for case in CASES if (case["verdict"], case["launcher"]) == ("clean", "torchrun")]


def test_the_clean_pytorch_cases(oddrank):
    words = (
        [str(case["ranks"]), str(TESTS / "cases" / case["file"]), *case.get("args", [])] for case in CLEAN_IN_PYTORCH
    )
    run = oddrank.run([sys.executable, PROGRAMS / "forked.py", *map(shlex.join, words)], ["--level", "values"])
    assert [CLEAN_IN_PYTORCH[finding["launch"] - 1]["name"] for finding in run.findings] == [], run.stderr
    run.expect_clean()
    assert run.launches == len(CLEAN_IN_PYTORCH)


@pytest.mark.parametrize(
    "case", [case for case in CASES if case not in CLEAN_IN_PYTORCH], ids=lambda case: case["name"]
)
def test_case(case, oddrank, compiled):
    source = TESTS / "cases" / case["file"]
    program = [source] if source.suffix == ".py" else [compiled(source)]
    if case["launcher"] == "torchrun":
        # How a rank's own interpreter ends matters only where that is the fault.
        launch = torchrun if case["kind"] == "rank-failure" else forking_torchrun
        job = launch(case["ranks"], *program)
    else:
        job = mpirun(case["ranks"], *(["python3"] if source.suffix == ".py" else []), *program)
    # A deadlock has to be proved from the logs, so only a stall gets a timeout.
    options = ["--hang-timeout", 5] if case.get("kind") == "stall" else []
    run = oddrank.run([*job, *case.get("args", [])], [*options, "--level", case.get("level", "ops")])

    if case["verdict"] == "clean":
        run.expect_clean()
        assert run.report["coverage"]["collectives"] + run.report["coverage"]["messages"] > 0
    else:
        (finding,) = run.findings
        assert "module" not in case or f".{finding['module']}".endswith(f".{case['module']}")
        assert finding["kind"] == case["kind"], run.stderr
        assert finding["culprit_ranks"] == case["culprit_ranks"], run.stderr
        assert {place["line"] for place in finding["locations"]} & marked_lines(source, "# FAULT")
        assert case.get("may_warn") or run.status == FAULT
    later = oddrank("analyze", run.out, "--format", "json")
    assert (later.returncode, json.loads(later.stdout)) == (run.status, run.report)
