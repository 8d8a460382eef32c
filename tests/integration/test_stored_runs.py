"""analyze and show, on runs that are whole, damaged, or from an earlier release."""

import json
import os
import shutil
import struct

import junitparser
import pytest
from harness import FAULT, INCONCLUSIVE, PROGRAMS, TESTS, USAGE, marked_lines, mpirun

FAULTS = PROGRAMS / "faults.c"
VERSION_OFFSET = 8
FIRST_CALL_OFFSET = (16 + 64) * 1024 + 32


@pytest.fixture
def healthy(oddrank, compiled):
    return oddrank.run(mpirun(3, compiled(FAULTS), "datatype", "--fixed"))


@pytest.fixture
def faulty(oddrank, compiled):
    return oddrank.run(mpirun(3, compiled(FAULTS), "datatype"))


def patch(log, offset, content):
    with log.open("r+b") as file:
        file.seek(offset)
        file.write(content)


def flip(log, offset):
    """The byte may be of a checksum or a time, and so have any value."""
    patch(log, offset, bytes([log.read_bytes()[offset] ^ 0xFF]))


@pytest.mark.parametrize(
    ("harm", "complaint"),
    [
        (lambda log: log.unlink(), "rank 1 has no log"),
        (lambda log: log.write_bytes(b""), "it is empty"),
        (lambda log: log.write_bytes(b"garbage" * 1000), "does not begin like an oddrank log"),
        (lambda log: os.truncate(log, log.stat().st_size - 1), "cut short"),
        (lambda log: flip(log, 20), "header is damaged"),
        (lambda log: flip(log, FIRST_CALL_OFFSET + 30), "fails its checksum"),
        (lambda log: log.unlink() or os.mkfifo(log), "cannot be read"),
    ],
)
def test_a_missing_or_damaged_log_is_inconclusive(harm, complaint, oddrank, healthy):
    harm(healthy.logs[1])
    result = oddrank("analyze", healthy.out)
    assert result.returncode == INCONCLUSIVE
    assert complaint in result.stdout
    assert "error[" not in result.stdout
    assert oddrank("show", healthy.out, "--rank", 1).returncode == INCONCLUSIVE


def test_what_is_intact_still_gives_its_finding(oddrank, faulty):
    faulty.logs[0].unlink()
    (faulty.out / "job.json").write_text("{")
    result = oddrank("analyze", faulty.out, "--format", "json")
    assert result.returncode == FAULT
    assert json.loads(result.stdout)["findings"][0]["culprit_ranks"] == []


def test_a_newer_format_is_refused(oddrank, healthy):
    patch(healthy.logs[0], VERSION_OFFSET, struct.pack("<I", 99))
    for result in (oddrank("analyze", healthy.out), oddrank("show", healthy.out, "--rank", 0)):
        assert result.returncode == USAGE
        assert "format 99" in result.stderr


def test_analyze_repeats_each_file_of_the_run(oddrank, faulty):
    oddrank.folder = faulty.folder
    names = {
        "text": "report.txt",
        "json": "report.json",
        "junit": "junit.xml",
        "sarif": "report.sarif",
        "markdown": "report.md",
    }
    for form, name in names.items():
        assert oddrank("analyze", "out", "--format", form).stdout == (faulty.out / name).read_text()
    assert (faulty.out / "report.txt").read_text() in faulty.stderr


def test_junit_shows_the_verdict(oddrank, healthy, faulty):
    def results(run):
        (suite,) = junitparser.JUnitXml.fromfile(str(run.out / "junit.xml"))
        return [[type(result) for result in case.result] for case in suite]

    assert results(healthy) == [[]]
    assert results(faulty) == [[junitparser.Failure]]
    assert results(oddrank.run(["true"])) == [[junitparser.Error]]


def test_the_command_that_a_report_suggests_works(oddrank, faulty):
    oddrank.folder = faulty.folder
    words = faulty.stderr.split("More: oddrank ")[1].split("\n")[0].replace("'", "").split()
    result = oddrank(*words)
    (line,) = marked_lines(FAULTS, "@datatype")
    assert (result.returncode, result.stderr) == (0, "")
    assert f"MPI_Allreduce 4 x MPI_FLOAT op=sum   MPI_COMM_WORLD, call #2   faults.c:{line}" in result.stdout


def test_show_writes_one_file_for_each_rank(oddrank, healthy):
    assert oddrank("show", healthy.out, "--per-rank", "texts").returncode == 0
    for rank in range(3):
        listing = oddrank("show", healthy.out, "--rank", rank).stdout
        assert (oddrank.folder / "texts" / f"rank-{rank}.txt").read_text() == listing
        assert "MPI_Finalize" in listing
    assert "ranks 0 to 2" in oddrank("show", healthy.out, "--rank", 3).stderr


@pytest.mark.parametrize("sample", sorted((TESTS / "samples").glob("*.tar.xz")), ids=lambda path: path.name)
def test_a_run_of_each_format_version_opens_whole(sample, oddrank):
    shutil.unpack_archive(sample, oddrank.folder)
    for out in oddrank.folder.iterdir():
        stored = json.loads((out / "report.json").read_text())
        fresh = json.loads(oddrank("analyze", out, "--format", "json").stdout)
        assert (fresh["verdict"], fresh["job"]) == (stored["verdict"], {**fresh["job"], **stored["job"]})
        for key in ("kind", "severity", "culprit_ranks"):
            assert [f[key] for f in fresh["findings"]] == [f[key] for f in stored["findings"]]
        assert fresh["coverage"]["collectives"] == stored["coverage"]["collectives"]
        assert oddrank("show", out, "--per-rank", out / "texts").returncode == 0


def test_the_stored_run_of_three_nodes_still_opens(oddrank):
    """Its logs are packed, its hosts' clocks are a day apart, and one node was lost."""
    shutil.unpack_archive(TESTS / "samples" / "nodes" / "format-1.tar.xz", oddrank.folder)
    then = json.loads((oddrank.folder / "lost-node" / "report.json").read_text())
    now = json.loads(oddrank("analyze", "lost-node", "--format", "json").stdout)
    for field in ("kind", "severity", "culprit_ranks", "message", "details", "consequences"):
        assert [finding[field] for finding in now["findings"]] == [finding[field] for finding in then["findings"]]
    assert oddrank("show", "lost-node", "--rank", 1).stdout.count("MPI_Allreduce") > 80
