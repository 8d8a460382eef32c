"""Operators, modules and values in the log, and the commands that read them."""

import json
import os
import re
import subprocess
import sys

import pytest
from forking import forking_torchrun
from harness import ENVIRONMENT, FAULT, INCONCLUSIVE, PROGRAMS, ROOT, USAGE, marked_lines, mpirun

SOURCE = PROGRAMS / "operators.py"
VALUES = ["--level", "values"]


def alone(*words):
    return [sys.executable, SOURCE, *words]


def tree(oddrank, run, *options):
    """The listing without its times, results and lines."""
    listing = oddrank("show", run.out, "--rank", 0, *options).stdout
    return "\n".join(re.sub(r"  ->.*|   \S+:\d+$", "", line[14:]) for line in listing.splitlines())


def diff(oddrank, *words):
    result = oddrank("diff", *words, "--format", "json")
    return result.returncode, json.loads(result.stdout)["comparisons"][0]["divergence"]


def test_a_plain_python_is_one_rank_with_its_modules_steps_and_memory(oddrank):
    run = oddrank.run(alone("train", "--checkpoint"))
    run.expect_clean()
    assert tree(oddrank, run, "--step", 1).startswith(
        "aten::randn([4, 4], device=cpu, pin_memory=False)\n"
        "[record function] loss <&>\n"
        "  [nn.Mod] Bar\n"
        "    [nn.Mod] Bar.abc\n"
        "      [nn.Mod] Bar.abc.l1\n"
        "        aten::t(t: f32[4, 4])\n"
        "        aten::addmm(t: f32[4], t: f32[4, 4], t: f32[4, 4])\n"
    )
    assert tree(oddrank, run, "--step", 2, "--kind", "backward,optimizer").splitlines() == [
        *(f"[nn.Mod (backward)] Bar.{name}" for name in ("xyz", "abc.l2", "abc.l1")),
        *(f"[record function] Optimizer.{name}#SGD.{name}" for name in ("step", "zero_grad")),
    ]
    products = [event for event in oddrank.events(run, 0) if event.get("name") == "aten::mm" and event["step"] == 0]
    assert [event["module"] for event in products] == ["Bar.xyz"] * 2 + ["Bar.abc.l2"] * 2 + ["Bar.abc.l1"]
    last = products[-1]
    assert (last["phase"], {last["line"]}, last["allocated_bytes"]) == ("backward", marked_lines(SOURCE, "@linear"), 64)
    assert "fingerprints" not in last


def test_tracing_changes_no_bit_no_graph_and_no_profile(oddrank):
    traced = oddrank.start(alone("unchanged"), VALUES)
    plain = subprocess.run(alone("unchanged"), env={**ENVIRONMENT, **os.environ}, capture_output=True, text=True)
    traced.finish().expect_clean()
    assert traced.stdout == plain.stdout
    assert "AddmmBackward0" in plain.stdout


def test_the_log_outlives_a_crash(oddrank):
    run = oddrank.run(alone("crash"))
    run.expect_finding("rank-failure", [0])
    assert tree(oddrank, run, "--kind", "op").endswith("aten::tanh(t: f32[4, 4])")


def test_detail_is_restricted_to_modules_and_steps(oddrank):
    run = oddrank.run(alone("train"), [*VALUES, "--modules", "abc.*2", "--steps", "1-"])
    operators = [event for event in oddrank.events(run, 0) if event["event"] == "op"]
    assert {(event["module"], event["step"]) for event in operators} == {("Bar.abc.l2", 1), ("Bar.abc.l2", 2)}
    assert any("fingerprints" in event for event in operators)


def test_dtensors_and_collectives(oddrank):
    run = oddrank.run(forking_torchrun(2, SOURCE, "parallel"), [*VALUES, "--ranks", 0])
    run.expect_clean()
    text = tree(oddrank, run, "--module", "abc.l2")
    assert "aten::addmm(dt: f32[4]| R, dt: f32[4, 4]| S(1), dt: f32[4, 4]| S(0))" in text
    assert re.search(r"\[explicit\] \(t: f32\[4, 4\], P\(sum\)->R\)\n +_c10d_functional::all_reduce.*\n +call ", text)
    events = oddrank.events(run, 0)
    gathers = [event for event in events if event["event"] == "redistribute" and "S(0)->R" in event["arguments"]]
    assert [(event["name"], {event["line"]}) for event in gathers] == [
        (name, marked_lines(SOURCE, f"@{name}")) for name in ("explicit", "implicit")
    ]
    # The all-reduce returned at once. Its fingerprint is of the sum all the same.
    reduced, expected = [event["fingerprints"] for event in events if "fingerprints" in event][-2:]
    assert (reduced, reduced[0]["l1"]) == (expected, 9)
    assert not any(event["event"] == "op" for event in oddrank.events(run, 1))

    rows = json.loads(oddrank("summary", run.out, "--format", "json").stdout)["modules"]
    (row,) = [row for row in rows if (row["module"], row["phase"], row["rank"]) == ("Bar.abc.l2", "forward", 0)]
    assert row["collectives"] == {"all_reduce on group default": {"calls": 1, "bytes": 64}}
    assert row["redistributions"]["P(sum)->R (explicit)"] == 1
    assert "S(1) on mesh(tp=2)" in row["placements"]
    assert min(row["nanoseconds"], row["peak_bytes"]) > 0
    assert "all_reduce on group default: 1 x, 64 B" in oddrank("summary", run.out).stdout


def test_a_recompile_on_one_rank_is_noted_with_its_guard(oddrank):
    run = oddrank.run(forking_torchrun(2, SOURCE, "recompile"), ["--guards"])
    finding = run.expect_finding("recompilation", [1], marked_lines(SOURCE, "@recompile"), severity="note")
    assert (finding["step"], run.status) == (12, 0)
    assert "size mismatch at index 0. expected 2, actual 3" in finding["details"][0]
    events = oddrank.events(run, 0)
    guards = [event["guard"] for event in events if event["event"] == "guard"]
    assert len(guards) == len(set(guards))
    assert any("L['layer']._parameters['weight']" in guard for guard in guards)
    assert [event["step"] for event in events if event["event"] == "annotation"] == [10, 11, 12]

    twin = oddrank.run(forking_torchrun(2, SOURCE, "recompile", "--fixed"))
    twin.expect_clean()
    assert not any(event["event"] == "guard" for event in oddrank.events(twin, 0))


def test_a_stall_names_the_recompile_that_causes_it(oddrank):
    run = oddrank.run(forking_torchrun(2, SOURCE, "slow_recompile"), ["--hang-timeout", 8])
    assert re.search(r"Rank 1 is recompiling <lambda>.*size mismatch", run.expect_finding("stall", [1])["details"][0])
    assert "recompile" in oddrank("show", run.out, "--around", 1).stdout


def test_diff_finds_structure_and_values(oddrank):
    runs = [oddrank.start(alone("train", *flags), VALUES) for flags in ([], ["--clip"], ["--nudge"])]
    base, clipped, nudged = (run.finish().out for run in runs)
    assert diff(oddrank, base, base) == (0, None)
    status, parting = diff(oddrank, base, clipped)
    assert (status, parting["kind"], parting["b"]["step"]) == (FAULT, "only-in-b", 1)
    assert {parting["b"]["line"]} == marked_lines(SOURCE, "@clip")
    status, parting = diff(oddrank, base, nudged)
    assert (status, parting["kind"], parting["a"]["module"], parting["a"]["step"]) == (FAULT, "values", "abc.l2", 2)
    assert (
        diff(oddrank, base, nudged, "--tolerance", "1e-3") == diff(oddrank, base, nudged, "--steps", "0-1") == (0, None)
    )
    assert oddrank("diff", base).returncode == oddrank("diff", base, base, "--tolerance", "-1").returncode == USAGE
    assert oddrank("diff", base, base, "--steps", 9).returncode == INCONCLUSIVE


def test_the_example_of_a_wrong_decomposition(oddrank):
    job = [sys.executable, ROOT / "examples" / "wrong_decomposition.py"]
    runs = [oddrank.start([*job, *flags], VALUES) for flags in ([], ["--compile"], ["--compile", "--fixed"])]
    eager, wrong, right = (run.finish().out for run in runs)
    result = oddrank("diff", eager, wrong)
    assert result.returncode == FAULT
    assert result.stdout.startswith("first divergence: A ran aten::cos where B ran aten::sin")
    assert result.stdout.splitlines()[0] in (ROOT / "docs" / "reference" / "operators.md").read_text()
    assert "<lambda>" not in result.stdout
    assert oddrank("diff", eager, right).returncode == 0


@pytest.mark.parametrize("is_fixed", [False, True])
def test_regions_of_a_native_program_appear_as_modules(is_fixed, oddrank, compiled):
    binary = compiled(PROGRAMS / "regions.cpp", f"-g -I{ROOT / 'include'}")
    run = oddrank.run(mpirun(3, binary, *["--fixed"] * is_fixed))
    if is_fixed:
        run.expect_clean()
        assert re.search(
            r"solver\.residual +forward.*\n.*MPI_Allreduce.*: 3 x, 24 B", oddrank("summary", run.out).stdout
        )
        subprocess.run([*map(str, mpirun(1, binary))], env={**ENVIRONMENT, **os.environ}, check=True)
    else:
        finding = run.expect_finding("argument-mismatch", [1])
        assert (finding["module"], finding["step"]) == ("solver.residual", 2)
