"""What an operator hears while the job runs: the stream of findings, the command for each, and the metrics."""

import json
import shlex
import socket
import sys

import pytest
from harness import FAULT, PROGRAMS, USAGE, mpirun, wait_until
from prometheus_client.parser import text_string_to_metric_families

PACED = PROGRAMS / "paced.c"
KEEPER = """
import json, os, sys
variables = {name: value for name, value in os.environ.items() if name.startswith("ODDRANK_FINDING_")}
with open(sys.argv[1], "a") as file:
    print(json.dumps({"input": json.load(sys.stdin), **variables}), file=file)
"""


def lines_in(path):
    return (
        [json.loads(line) for line in path.read_text().splitlines(True) if line.endswith("\n")] if path.exists() else []
    )


def samples_in(path):
    families = text_string_to_metric_families(path.read_text() if path.exists() else "")
    return [sample for family in families for sample in family.samples]


def value_in(path, name):
    return next((sample.value for sample in samples_in(path) if sample.name == f"oddrank_{name}"), 0)


def test_a_finding_reaches_all_three_while_the_job_runs(oddrank, compiled):
    folder = oddrank.folder
    stream, heard, metrics = folder / "findings.jsonl", folder / "heard", folder / "oddrank.prom"
    # The name of the run's folder would do harm in a shell.
    out = folder / 'a "run"; $(touch hacked)'
    command = shlex.join([sys.executable, "-c", KEEPER, str(heard)])
    options = ["--stream", stream, "--on-finding", command, "--metrics", metrics]
    run = oddrank.start(mpirun(3, compiled(PACED), folder), options, out=out)
    wait_until(lambda: value_in(metrics, "collectives_total") > 0)
    assert (value_in(metrics, "running"), value_in(metrics, "ranks")) == (1, 3)

    (folder / "pause").touch()
    wait_until(lambda: value_in(metrics, "longest_wait_seconds") > 0.5)
    (folder / "differ").touch()
    (folder / "pause").unlink()

    def is_mismatch(finding):
        return finding["kind"] == "argument-mismatch"

    wait_until(lambda: any(is_mismatch(line["input"]) for line in lines_in(heard)))
    wait_until(lambda: any(sample.labels.get("kind") == "argument-mismatch" for sample in samples_in(metrics)))
    assert run.process.poll() is None
    (folder / "end").touch()
    assert run.finish().status == FAULT

    (finding,) = filter(is_mismatch, lines_in(stream))
    (told,) = (line for line in lines_in(heard) if is_mismatch(line["input"]))
    assert (told["input"], finding["culprits"][0]["host"]) == (finding, socket.gethostname())
    assert [told[f"ODDRANK_FINDING_{name}"] for name in ("RANKS", "HOSTS", "FOLDER")] == [
        "2",
        socket.gethostname(),
        str(out),
    ]
    assert list(folder.rglob("hacked")) == []
    (slowest,) = (sample for sample in samples_in(metrics) if sample.name == "oddrank_slowest_rank_delay_seconds")
    assert (slowest.labels["rank"], slowest.labels["run"], value_in(metrics, "running")) == ("2", str(out), 0)


def test_a_command_that_fails_changes_no_verdict(oddrank, compiled):
    run = oddrank.run(mpirun(3, compiled(PROGRAMS / "faults.c"), "count"), ["--on-finding", "false"])
    assert (run.status, "'false' failed with status 1" in run.stderr) == (FAULT, True)


@pytest.mark.parametrize(
    ("option", "says"),
    [
        ("--stream", "cannot write the stream"),
        ("--metrics", "cannot write the metrics"),
        ("--on-finding", "no program"),
    ],
)
def test_a_place_that_cannot_be_reached_is_refused_before_the_job_starts(option, says, oddrank):
    result = oddrank("run", "--out", "out", option, "absent/file", "--", "touch", "started")
    assert (result.returncode, says in result.stderr, list(oddrank.folder.iterdir())) == (USAGE, True, [])
