"""Real frameworks. `make test` runs Trainer and Lightning; `make test-frameworks` runs all."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from harness import ENVIRONMENT, FAULT, LIMIT_S, PROGRAMS, findings_in, lines_of, marked_lines

FOLDER = Path(__file__).parent
VARIABLES = {
    "PYTHONPATH": str(PROGRAMS),
    "HF_HUB_OFFLINE": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "1",
}
# Ray listens on every address that it finds.
ONLY_LOOPBACK = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
# Each bug's guilty rank.
BUGS = {
    "trainer": {"evaluate_on_main": 0, "gather_on_main": 0, "local_early_stop": 1, "bad_sample": 1},
    "lightning": {"save_on_main": 0, "log_on_main": 0, "bad_sample": 1},
    "deepspeed": {"batch_without_image": 1, "save_on_main": 0, "gather_on_main": 0},
    "megatron": {"own_batch": 1, "sample_on_main": 0, "local_nan_skip": 2},
    "ray": {"report_on_main": 0, "reduce_on_main": 0, "bad_sample": 1},
}
each_framework = pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[] if name in ("trainer", "lightning") else pytest.mark.exhaustive) for name in BUGS],
)


def job_of(name, *bugs):
    return [*(ONLY_LOOPBACK if name == "ray" else []), sys.executable, FOLDER / f"{name}_job.py", *bugs]


def results_in(output):
    return sorted(line for line in output.splitlines() if line.startswith("RESULT"))


def run_plainly(command, folder, **more):
    env = {**ENVIRONMENT, **os.environ, **VARIABLES, **more}
    return subprocess.run(
        command, cwd=folder, env=env, capture_output=True, text=True, timeout=LIMIT_S, check=True
    ).stdout


@each_framework
def test_a_healthy_job_is_clean_and_each_bug_is_blamed_on_its_rank_and_line(name, oddrank):
    options = ["--hang-timeout", 10] if name == "ray" else ["--patience", 3]
    run = oddrank.run(job_of(name, "healthy", *BUGS[name]), options, VARIABLES)
    expected = results_in(run_plainly(job_of(name, "healthy"), oddrank.folder))
    assert expected and set(expected) <= set(results_in(run.stdout)), run.stderr
    assert (run.status, [finding["launch"] for finding in run.findings]) == (
        FAULT,
        list(range(2, len(BUGS[name]) + 2)),
    ), run.stderr
    assert not [note for note in run.report["coverage"]["notes"] if "launch 1," in note]
    texts = re.split(r"^(?=(?:error|warning|note)\[)", (run.out / "report.txt").read_text(), flags=re.MULTILINE)[1:]
    for finding, text, (bug, rank) in zip(run.findings, texts, BUGS[name].items(), strict=False):
        assert finding["culprit_ranks"] == [rank], text
        assert marked_lines(FOLDER / f"{name}_job.py", f"@{bug}") & lines_of(finding), text
        head = "\n".join(text.splitlines()[:5])
        assert f"rank {rank}" in head.splitlines()[0] and f"{name}_job.py:" in head, text


@pytest.mark.exhaustive
@each_framework
def test_a_healthy_job_is_clean_with_its_values_compared(name, oddrank):
    oddrank.run(job_of(name, "healthy"), ["--level", "values"], VARIABLES).expect_clean()


@pytest.mark.exhaustive
def test_variables_alone_record_rays_workers(oddrank):
    variables = oddrank("env", "out", "--format", "json").stdout
    watch = subprocess.Popen(["oddrank", "watch", "out", "--until", "over"], cwd=oddrank.folder)
    try:
        run_plainly(
            job_of("ray", "healthy", "actors_agree", "actors_disagree"), oddrank.folder, WORKER_VARIABLES=variables
        )
    finally:
        (oddrank.folder / "over").touch()
    assert watch.wait(LIMIT_S) == FAULT
    report = json.loads((oddrank.folder / "out" / "report.json").read_text())
    assert [(finding["launch"], finding["kind"]) for finding in findings_in(report)] == [(3, "argument-mismatch")]
    assert marked_lines(FOLDER / "ray_job.py", "@actors_disagree") == lines_of(report["findings"][0])
