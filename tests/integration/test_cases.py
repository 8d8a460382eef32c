import json

import pytest
from harness import FAULT, TESTS, marked_lines, mpirun, torchrun

CASES = json.loads((TESTS / "cases" / "cases.json").read_text())


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_case(case, oddrank, compiled):
    source = TESTS / "cases" / case["file"]
    program = [source] if source.suffix == ".py" else [compiled(source)]
    if case["launcher"] == "torchrun":
        job = torchrun(case["ranks"], *program)
    else:
        job = mpirun(case["ranks"], *(["python3"] if source.suffix == ".py" else []), *program)
    # A deadlock has to be proved from the logs, so only a stall gets a timeout.
    options = ["--hang-timeout", 8] if case.get("kinds") == ["stall"] else []
    level = case.get("level", "values" if case["verdict"] == "clean" else "ops")
    run = oddrank.run([*job, *case.get("args", [])], [*options, "--level", level])

    if case["verdict"] == "clean":
        run.expect_clean()
        assert run.report["coverage"]["collectives"] + run.report["coverage"]["messages"] > 0
    else:
        (finding,) = run.findings
        assert "module" not in case or f".{finding['module']}".endswith(f".{case['module']}")
        assert finding["kind"] in case["kinds"], run.stderr
        assert finding["culprit_ranks"] == case["culprit_ranks"], run.stderr
        assert {place["line"] for place in finding["locations"]} & marked_lines(source, "# FAULT")
        assert case.get("may_warn") or run.status == FAULT
    later = oddrank("analyze", run.out, "--format", "json")
    assert (later.returncode, json.loads(later.stdout)) == (run.status, run.report)
