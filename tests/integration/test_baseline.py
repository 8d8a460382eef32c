"""Saving a run's collectives, and failing a later run that changes them."""

import random
import sys

import pytest
from harness import FAULT, INCONCLUSIVE, PROGRAMS, ROOT, USAGE, marked_lines, mpirun
from recordings import TRAFFIC, WITH_HEADER, analyze
from standins import SHARED, needs_device, on_device

FILE = "collectives.toml"
ENTRY = '  {{ {}call = "MPI_{}", group = "MPI_COMM_WORLD", ranks = "0-2", {}calls = 1, bytes = {} }},'


@pytest.fixture
def baseline(oddrank, recorded):
    assert oddrank("analyze", recorded(TRAFFIC, 4), "--save-baseline", FILE).returncode == 0
    return oddrank.folder / FILE


@pytest.fixture
def compare(oddrank, recorded, baseline):
    return lambda *words, options=(): analyze(oddrank, recorded(TRAFFIC, *words), "--baseline", baseline, *options)


def messages(report):
    return [finding["message"] for finding in report["findings"] if finding["kind"] == "baseline-change"]


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def test_a_baseline_is_small_and_the_same_for_another_run(oddrank, compiled, baseline):
    assert baseline.read_text().splitlines()[1:] == [
        *("oddrank-baseline = 1", "ranks = 3", 'level = "ops"', "last-step = 3", "collectives = ["),
        ENTRY.format("", "Barrier", 'steps = "3", ', 0),
        ENTRY.format("", "Bcast", "", 64),
        *(ENTRY.format(f'module = "layers.{layer}", ', "Allreduce", 'steps = "0-3", ', 16) for layer in range(3)),
        "]",
    ]
    again = oddrank.run(mpirun(3, compiled(TRAFFIC, WITH_HEADER), 4), ["--save-baseline", FILE])
    again.expect_clean()
    assert (again.folder / FILE).read_bytes() == baseline.read_bytes()


def test_an_added_collective_is_one_finding_at_its_line(oddrank, compiled, baseline):
    run = oddrank.run(mpirun(3, compiled(TRAFFIC, WITH_HEADER), 4, "gather"), ["--baseline", baseline])
    finding = run.expect_finding("baseline-change", [], marked_lines(TRAFFIC, "@gather"))
    assert (finding["message"], finding["step"]) == ("this run added MPI_Allgather in layers.0", 0)
    assert finding["details"][-2:] == ["It differs on ranks 0-2, in steps 0-3.", "Likewise in layers.1, layers.2."]
    assert "MPI_Allgather" in oddrank("show", run.out, "--around", 1).stdout


def test_a_dropped_collective_points_into_the_baseline(compare, baseline):
    status, report = compare(4, "none")
    assert (status, messages(report)) == (FAULT, ["this run dropped MPI_Allreduce in layers.0"])
    (place,) = report["findings"][0]["locations"]
    assert place["file"] == str(baseline)
    assert '"layers.0"' in baseline.read_text().splitlines()[place["line"] - 1]


def test_an_enlarged_collective_fails_beyond_the_tolerance(compare):
    status, report = compare(4, "larger", options=["--baseline-tolerance", 0.24])
    assert (status, messages(report)) == (FAULT, ["this run enlarged MPI_Allreduce in layers.1"])
    assert (
        report["findings"][0]["details"][0] == "The baseline has 1 call of 16 bytes; this run has 1 call of 20 bytes."
    )
    assert compare(4, "larger", options=["--baseline-tolerance", 0.25])[0] == 0


def test_a_smaller_collective_is_only_a_note(compare, baseline):
    edit(baseline, "bytes = 64", "bytes = 128")
    status, report = compare(4)
    assert (status, messages(report)) == (0, ["this run shrank MPI_Bcast"])


def test_a_change_on_one_rank_in_one_step_is_found(compare, baseline):
    entry = ENTRY.format('module = "layers.2", ', "Allreduce", 'steps = "0-3", ', 16)
    edit(baseline, entry, entry.replace("0-2", "0,2") + entry.replace("0-2", "1").replace("0-3", "0-1,3"))
    finding = compare(4)[1]["findings"][0]
    assert (finding["module"], finding["step"], finding["culprit_ranks"]) == ("layers.2", 2, [1])


def test_a_run_of_another_length_is_compared_as_far_as_it_can_be(oddrank, recorded, compare, baseline):
    status, report = compare(7)
    assert (status, messages(report)) == (0, [])
    assert "after step 2 only growth was looked for" in report["coverage"]["notes"][-1]
    assert oddrank("analyze", recorded(TRAFFIC, 7), "--save-baseline", FILE).returncode == 0
    assert compare(4)[0] == 0
    assert [compare(4, change)[0] for change in ("gather", "none", "larger")] == [FAULT] * 3
    edit(baseline, "MPI_Barrier", "MPI_Ibarrier")
    assert messages(compare(4)[1]) == ["this run added MPI_Barrier", "this run dropped MPI_Ibarrier"]


def test_suppressing_one_layer_leaves_the_others(oddrank, compare):
    (oddrank.folder / "oddrank.toml").write_text('[[suppress]]\nmodule = "layers.0"\nreason = "known"')
    status, report = compare(4, "gather")
    assert (status, messages(report)) == (FAULT, ["this run added MPI_Allgather in layers.1"])
    assert [finding["module"] for finding in report["suppressed"]] == ["layers.0"]


def test_a_baseline_works_as_people_save_it(compare, baseline):
    lines = baseline.read_text().splitlines()
    entries = random.Random(0).sample(lines[6:-1], len(lines) - 7)
    baseline.write_bytes("\r\n".join(["collectives = [", *entries, "]", *lines[4::-1]]).encode("utf-8-sig"))
    assert [compare(4)[0], compare(4, "gather")[0]] == [0, FAULT]


@pytest.mark.parametrize(
    ("old", "new", "status", "complaint"),
    [
        ("ranks = 3", "ranks = 4", INCONCLUSIVE, "it is for 4 ranks, and this run has 3"),
        ('"ops"', '"comm"', INCONCLUSIVE, "needs a run at --level comm"),
        ("baseline = 1", "baseline = 2", USAGE, "Upgrade oddrank"),
        ("oddrank-baseline = 1", "", USAGE, "is not a baseline"),
        ("bytes = 64", "byts = 64", USAGE, f"{FILE}:8: unknown key 'byts'. Did you mean 'bytes'?"),
        ("bytes = 64", "bytes = -1", USAGE, f"{FILE}:8: 'bytes' is needed, as a whole number"),
        ('"0-2"', '"0-3"', USAGE, "of numbers up to 2"),
        ('"0-3"', '"0-"', USAGE, "'steps' must be a list"),
        ("layers.1", "layers.2", USAGE, "listed twice"),
        ("collectives = [", "<<<<<<< HEAD", USAGE, f"{FILE}:6: "),
    ],
)
def test_a_baseline_that_does_not_fit_never_passes(old, new, status, complaint, oddrank, recorded, baseline):
    edit(baseline, old, new)
    result = oddrank("analyze", recorded(TRAFFIC, 4), "--baseline", baseline)
    assert result.returncode == status
    assert complaint in result.stdout + result.stderr


def test_a_broken_run_is_neither_compared_nor_saved(oddrank, recorded, compare, baseline):
    before = baseline.read_text()
    status, report = compare(4, "mismatch")
    assert (status, messages(report)) == (FAULT, [])
    result = oddrank("analyze", recorded(TRAFFIC, 4, "mismatch"), "--save-baseline", baseline)
    assert "the baseline was not saved: the run has an error" in result.stdout
    assert baseline.read_text() == before


def test_a_rank_whose_modules_are_not_followed_makes_no_baseline(oddrank):
    job = [sys.executable, ROOT / "examples" / "changed_placement.py"]
    run = oddrank.run(job, ["--ranks", 0, "--save-baseline", FILE], {"API_TOKEN": "hunter2"})
    assert (run.status, (run.folder / FILE).exists()) == (INCONCLUSIVE, False)
    assert "the modules and steps of rank 1 were not recorded" in run.stderr
    # A PyTorch job is slow to start, so this one also shows that Python's ranks log none of their environment.
    assert not any(b"hunter2" in log.read_bytes() for log in run.logs)


@needs_device
def test_nccl_communicators_have_the_same_names_in_every_run(oddrank):
    file = oddrank.folder / FILE
    oddrank.run(mpirun(3, SHARED, "legal"), ["--save-baseline", file], on_device()).expect_clean()
    assert 'call = "ncclAllReduce", group = "nccl"' in file.read_text()
    oddrank.run(mpirun(3, SHARED, "legal"), ["--baseline", file], on_device()).expect_clean()


def test_a_wrapped_log_makes_no_baseline(oddrank, compiled):
    job = mpirun(2, compiled(PROGRAMS / "long_run.c"), 2000, -1, "ragged")
    run = oddrank.run(job, ["--log-limit", 1, "--save-baseline", FILE])
    assert (run.status, (run.folder / FILE).exists()) == (INCONCLUSIVE, False)
    assert "the baseline was not saved" in run.stderr


@pytest.mark.parametrize(
    ("option", "file", "complaint"),
    [
        ("--baseline", "absent.toml", "Make it with --save-baseline absent.toml"),
        ("--save-baseline", "train.py", "is not a baseline"),
        ("--save-baseline", "absent/file.toml", "No such file or directory"),
    ],
)
def test_a_bad_path_is_refused_before_the_job_starts(option, file, complaint, oddrank):
    (oddrank.folder / "train.py").write_text("precious")
    result = oddrank("run", option, file, "--", "echo", "ran")
    assert (result.returncode, result.stdout) == (USAGE, "")
    assert complaint in result.stderr
    assert [path.read_text() for path in oddrank.folder.iterdir()] == ["precious"]
