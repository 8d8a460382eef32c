"""`oddrank analyze` on a job's output. The watchdog's and NCCL's lines were printed by the real libraries."""

import gzip
import json
import os
import re
import subprocess
import sys

import pytest
from harness import FAULT, INCONCLUSIVE, TESTS, USAGE, wait_until

SAMPLES = TESTS / "fuzz" / "seeds" / "text"
ABSENT = (SAMPLES / "absent-2.11").read_text()


def first_finding(oddrank, text, *words):
    result = oddrank("analyze", "-", "--format", "json", *words, input=text)
    assert result.returncode in (FAULT, INCONCLUSIVE), result.stderr
    return json.loads(result.stdout)["findings"][0]


def with_prefix(prefix):
    return "".join(prefix + line for line in ABSENT.splitlines(keepends=True))


DISGUISES = {
    "crlf": ABSENT.replace("\n", "\r\n"),
    "byte order mark": "\ufeff" + ABSENT,
    "colours": re.sub(r"\d+", "\x1b[1;31m\\g<0>\x1b[0m", ABSENT),
    "time": with_prefix("2026-01-02T03:04:05.678Z "),
    "srun": with_prefix(" 0: "),
    "mpirun": with_prefix("[1,0]<stderr>:"),
    "ray": with_prefix("\x1b[36m(RayTrainWorker pid=7)\x1b[0m "),
    "one line": ABSENT.replace("\n", ""),
    "progress bar": with_prefix("\r 12%|##  | 12/100 [00:01<00:07]"),
    "no tags": re.sub(r"\[rank\d+\]:", "", ABSENT),
}


@pytest.mark.parametrize("disguise", DISGUISES)
def test_the_rank_that_is_behind_is_named_however_the_text_was_saved(oddrank, disguise):
    finding = first_finding(oddrank, DISGUISES[disguise])
    assert (finding["kind"], finding["culprit_ranks"], finding["call"]) == ("missing-collective", [1], 3)
    assert finding["message"] == "rank 1 had not called ALLREDUCE #3 of 4 elements when ranks 0,2 timed out in it"


def test_a_silent_rank_is_named_with_what_the_text_cannot_prove(oddrank):
    finding = first_finding(oddrank, (SAMPLES / "absent-2.16").read_text())
    assert finding["culprit_ranks"] == [1]
    assert "its output may be missing" in finding["details"][0]
    without_last = (
        "".join(line for line in ABSENT.splitlines(keepends=True) if "[rank1]" not in line)
        .replace("rank2", "rank1")
        .replace("Rank 2", "Rank 1")
    )
    assert first_finding(oddrank, without_last)["culprit_ranks"] == []
    assert first_finding(oddrank, without_last, "--expect-ranks", 3)["culprit_ranks"] == [2]


@pytest.mark.parametrize("kept", ["NCCL INFO", "ProcessGroupNCCL"])
def test_nccls_lines_and_the_watchdogs_each_show_a_mismatch(oddrank, kept):
    lines = (SAMPLES / "mismatch-with-info").read_text().splitlines(keepends=True)
    finding = first_finding(oddrank, "".join(line for line in lines if kept in line))
    assert (finding["kind"], finding["culprit_ranks"], finding["call"]) == ("collective-mismatch", [1], 3)


def test_an_exception_comes_before_the_timeouts(oddrank):
    traceback = [
        "Traceback (most recent call last):",
        '  File "/job/train.py", line 7, in <module>',
        "    load()",
        "KeyError: 'labels'",
    ]
    finding = first_finding(oddrank, "".join(f"[rank1]: {line}\n" for line in traceback) + ABSENT)
    assert (finding["message"], finding["locations"][0]["line"]) == ("rank 1 raised KeyError: 'labels'", 7)


STUCK = """import faulthandler, sys, time
def load():
    faulthandler.dump_traceback(sys.stdout); time.sleep(600)
def train():
    faulthandler.dump_traceback(sys.stdout); time.sleep(600)
load() if sys.argv[1] == "2" else train()
"""


def test_stacks_from_py_spy_and_faulthandler_give_the_odd_rank(oddrank, tmp_path):
    (tmp_path / "stuck.py").write_text(STUCK)
    outputs = [tmp_path / f"rank{rank}.txt" for rank in range(3)]
    ranks = []
    for rank, output in enumerate(outputs):
        with output.open("w") as file:
            ranks.append(subprocess.Popen([sys.executable, "stuck.py", str(rank)], cwd=tmp_path, stdout=file))
    try:
        wait_until(lambda: all("<module>" in output.read_text() for output in outputs))
        dumps = [
            subprocess.run(["py-spy", "dump", "-p", str(rank.pid)], capture_output=True, text=True).stdout
            for rank in ranks
        ]
    finally:
        for rank in ranks:
            rank.kill()
            rank.wait()
    from_files = json.loads(oddrank("analyze", *outputs, "--format", "json").stdout)["findings"][0]
    headed = first_finding(oddrank, "".join(f"=== rank {rank} ===\n{dump}" for rank, dump in enumerate(dumps)))
    for finding in (from_files, headed):
        assert (finding["culprit_ranks"], finding["locations"][0]["line"]) == ([2], 3)
    unnamed = first_finding(oddrank, "".join(dumps))
    assert (unnamed["culprit_ranks"], f"process {ranks[2].pid} is elsewhere" in unnamed["message"]) == ([], True)


def test_text_that_is_no_use_is_refused_with_the_cause(oddrank, tmp_path):
    files = {
        "has nothing that oddrank can use": b"loss 0.5\n",
        "UTF-16": ABSENT.encode("utf-16"),
        "compressed": gzip.compress(ABSENT.encode()),
        "1 GiB": b"",
    }
    for cause, content in files.items():
        (tmp_path / "train.log").write_bytes(content)
        if not content:
            os.truncate(tmp_path / "train.log", 2**30 + 1)
        result = oddrank("analyze", "train.log")
        assert (result.returncode, cause in result.stderr) == (USAGE, True), result.stderr
