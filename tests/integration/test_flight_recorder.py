"""oddrank analyze on PyTorch's Flight Recorder dumps.

tests/samples/flight-recorder has what dumped.py left under torchrun with another release, or on NCCL's stand-ins.
"""

import fcntl
import json
import os
import pickle
import resource
import shutil
import subprocess
import sys

import pytest
from harness import ENVIRONMENT, FAULT, INCONCLUSIVE, LIMIT_S, PROGRAMS, TESTS, USAGE, marked_lines
from recordings import analyze

PROGRAM = PROGRAMS / "dumped.py"
FAULTS = {
    "skipped": ("missing-collective", [1], "rank 1 never called the all_reduce of ranks 0,2"),
    "wrapped": ("missing-collective", [1], "rank 1 never called the all_reduce of ranks 0,2"),
    "operation": ("collective-mismatch", [1], "rank 1 called broadcast where ranks 0,2 called all_reduce"),
    "dtype": (
        "argument-mismatch",
        [2],
        "the dtype in all_reduce differs: rank 2 passed i32[8], ranks 0-1 passed f32[8]",
    ),
    "splits": (
        "argument-mismatch",
        [],
        "the split sizes of all_to_all do not agree: the ranks send 9 elements in all, but expect 10",
    ),
    "crossed": ("deadlock", [], "ranks 0-2 wait for each other"),
    "ring": ("deadlock", [], "ranks 0-2 wait for each other"),
}


@pytest.fixture(scope="module")
def dumps(tmp_path_factory, worker_id):
    """Made once for all workers, since importing PyTorch is most of the cost."""
    base = tmp_path_factory.getbasetemp()
    folder = (base if worker_id == "master" else base.parent) / "dumps"
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            shutil.unpack_archive(TESTS / "samples" / "flight-recorder" / "dumps.tar.xz", folder)
            names = ["every_call-healthy", *FAULTS, *(f"{name}-healthy" for name in FAULTS)]
            job = [sys.executable, PROGRAM, folder / "here", "gloo", *names]
            subprocess.run(job, env={**ENVIRONMENT, **os.environ}, check=True, timeout=LIMIT_S)
    return folder


@pytest.fixture
def copy_of(dumps, tmp_path):
    return lambda name, form="pickle": shutil.copytree(dumps / "here" / name / form, tmp_path / "copy")


def outline(report):
    return [(f["kind"], f["culprit_ranks"], f["message"]) for f in report["findings"] if f["severity"] != "note"]


def notes(report):
    return " ".join(report["coverage"]["notes"])


def edit(path, change, protocol=pickle.HIGHEST_PROTOCOL):
    dump = pickle.loads(path.read_bytes())
    change(dump)
    path.write_bytes(pickle.dumps(dump, protocol))


@pytest.mark.parametrize("form", ["pickle", "json"])
@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_found_and_its_twin_has_no_finding(name, form, dumps, oddrank):
    status, report = analyze(oddrank, dumps / "here" / name / form)
    assert (status, outline(report)) == (FAULT, [FAULTS[name]])
    locations = report["findings"][0]["locations"]
    assert not any(word in place["activity"] for place in locations for word in ("op=", "root=", "finished"))
    if form == "pickle":
        marker = "# skipped" if name == "wrapped" else f"# {name}"
        assert {locations[0]["line"]} == marked_lines(PROGRAM, marker)
        assert marker in locations[0]["source"]

    status, report = analyze(oddrank, dumps / "here" / f"{name}-healthy" / form)
    assert (status, report["findings"]) == (INCONCLUSIVE if name == "wrapped" else 0, [])
    assert ("the oldest calls of ranks 0,2 are not in the dumps" in notes(report)) == (name == "wrapped")


@pytest.mark.parametrize("source", ["here", "gloo-2.14", "nccl-2.14", "nccl-2.16"])
def test_each_release_and_backend_is_understood(source, dumps, oddrank):
    for form in ("pickle", "json"):
        status, report = analyze(oddrank, dumps / source / "every_call-healthy" / form)
        assert (status, report["findings"], report["job"]["ranks"]) == (0, [], 3), notes(report)
        assert report["coverage"]["collectives"] >= 14
        assert ("do not list the groups' members" in notes(report)) == (source == "gloo-2.14")
        assert outline(analyze(oddrank, dumps / source / "skipped" / form)[1]) == [FAULTS["skipped"]]
        assert outline(analyze(oddrank, dumps / source / "crossed" / form)[1]) == [FAULTS["crossed"]]
        assert analyze(oddrank, dumps / source / "crossed-healthy" / form)[1]["findings"] == []


@pytest.mark.parametrize("rank", [1, 2])
def test_a_missing_dump_is_inconclusive_and_is_blamed_for_nothing(rank, copy_of, oddrank):
    folder = copy_of("skipped-healthy")
    (folder / f"trace_{rank}").unlink()
    status, report = analyze(oddrank, folder)
    assert (status, report["findings"], report["job"]["ranks"]) == (INCONCLUSIVE, [], 3)
    assert f"there is no dump of rank {rank}" in notes(report)


def test_ranks_that_wait_for_one_without_a_dump_point_to_it(copy_of, oddrank):
    folder = copy_of("skipped")
    (folder / "trace_1").unlink()
    result = oddrank("analyze", folder)
    assert result.returncode == INCONCLUSIVE
    assert "note[stall]: rank 1 has not been heard of while ranks 0,2 have waited in all_reduce" in result.stdout


def test_a_dump_that_was_written_early_is_no_fault(copy_of, oddrank):
    folder = copy_of("skipped-healthy")
    edit(folder / "trace_1", lambda dump: dump["entries"].pop())
    status, report = analyze(oddrank, folder)
    assert (status, report["findings"]) == (INCONCLUSIVE, [])
    assert "the dump of rank 1 lacks calls that peers have completed" in notes(report)


@pytest.mark.parametrize("protocol", range(2, 6))
def test_python_may_have_pickled_it_again_with_other_sizes_and_no_table(protocol, copy_of, oddrank):
    folder = copy_of("skipped-healthy")
    for path in folder.iterdir():
        edit(path, lambda dump: dump["pg_config"].clear(), protocol)
    assert analyze(oddrank, folder)[0] == 0
    edit(folder / "trace_0", lambda dump: dump["entries"][2].update(input_sizes=[[70_000]]), protocol)
    assert outline(analyze(oddrank, folder)[1]) == [
        ("argument-mismatch", [0], "the size in all_reduce differs: rank 0 passed f32[70000], ranks 1-2 passed f32[8]")
    ]


@pytest.mark.parametrize("form", ["pickle", "json"])
def test_what_is_intact_in_a_cut_dump_still_gives_its_finding(form, copy_of, oddrank):
    folder = copy_of("dtype", form)
    (path,) = folder.glob("trace_2*")
    path.write_bytes(path.read_bytes()[:-2])
    status, report = analyze(oddrank, folder)
    assert (status, outline(report)) == (FAULT, [FAULTS["dtype"]])
    assert "the dump of rank 2 was read as far as it is intact: it is cut short" in notes(report)


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


def repeat_one_entry(path):
    def change(dump):
        dump["entries"] = [{**dump["entries"][0], "frames": [dump["entries"][0]["frames"][0]] * 10**5}] * 10**5

    edit(path, change)


@pytest.mark.parametrize(
    ("harm", "complaint"),
    [
        (
            lambda path: path.write_bytes(pickle.dumps({"version": "2.10", "entries": Trap()})),
            "asks for code to be run",
        ),
        (lambda path: path.write_bytes(b""), "it is empty"),
        (lambda path: path.write_bytes(b"garbage"), "not valid JSON"),
        (lambda path: path.write_bytes(pickle.dumps([1, 2])), "it is no Flight Recorder dump"),
        (lambda path: path.write_bytes(b"\x80\x02X\xff\xff\xff\xff"), "it is cut short"),
        (lambda path: path.write_bytes(b"\x80\x02]r\xff\xff\xff\x7f"), "memos are out of order"),
        (lambda path: path.write_bytes(b"[" * 10**6), "nested too deeply"),
        (lambda path: path.write_bytes(b"\x80\x02" + b"]" * 13 * 10**6), "more than 12 million values"),
        (lambda path: os.truncate(path, 1 << 40), "larger than 256 MiB"),
        (lambda path: path.unlink() or os.mkfifo(path), "no ordinary file"),
        (lambda path: edit(path, lambda dump: dump.update(version="3.0")), "version '3.0'"),
        (lambda path: edit(path, lambda dump: dump["entries"][2].pop("collective_seq_id")), "entry 2 has no valid"),
        (
            lambda path: edit(path, lambda dump: dump["entries"][2].update(input_sizes=[[2**40] * 2])),
            "impossible shape",
        ),
        (repeat_one_entry, "repeats its values"),
    ],
)
def test_a_bad_dump_is_named_and_costs_little(harm, complaint, copy_of, oddrank):
    folder = copy_of("skipped-healthy")
    harm(folder / "trace_1")
    result = oddrank("analyze", folder, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30)))
    assert (result.returncode, complaint in result.stdout) == (INCONCLUSIVE, True), result.stdout + result.stderr
    assert "error[" not in result.stdout
    assert not (oddrank.folder / "sprung").exists()
    shutil.rmtree(folder)


def test_dumps_are_found_by_folder_prefix_or_name(dumps, copy_of, oddrank):
    assert analyze(oddrank, dumps / "here" / "dtype" / "json" / "trace_0.json")[0] == INCONCLUSIVE
    folder = copy_of("dtype")
    shutil.copytree(dumps / "here" / "dtype" / "json", folder, dirs_exist_ok=True)
    (folder / "notes_1.txt").write_text("not a dump")
    assert analyze(oddrank, folder)[1]["findings"][0]["locations"][0]["line"] is not None

    for rank in range(3):
        shutil.copy(dumps / "here" / "dtype-healthy" / "pickle" / f"trace_{rank}", folder / f"earlier_{rank}.pkl")
        (oddrank.folder / "hosts" / f"node{rank}").mkdir(parents=True)
        shutil.copy(folder / f"trace_{rank}", oddrank.folder / "hosts" / f"node{rank}")
    result = oddrank("analyze", "copy")
    assert (result.returncode, "rank 0 has two dumps" in result.stderr) == (USAGE, True)
    assert [analyze(oddrank, path)[0] for path in ("copy/trace_", "copy/earlier_", "hosts")] == [FAULT, 0, FAULT]

    (folder / "trace_0").rename(folder / "nameless")
    (folder / "other_0").write_bytes(pickle.dumps(Trap()))
    for name, complaint in (("nameless", "must be its rank"), ("other_0", "asks for code to be run")):
        result = oddrank("analyze", folder / name)
        assert (result.returncode, complaint in result.stderr) == (USAGE, True), result.stderr


def test_names_stay_text_and_unknown_calls_are_admitted(copy_of, oddrank):
    folder = copy_of("crossed", "json")
    for path in folder.iterdir():
        dump = json.loads(path.read_text().replace('"tp"', json.dumps("<b>\x1b[2J")))
        dump["entries"][0]["profiling_name"] = "gloo:teleport"
        path.write_text("\ufeff" + json.dumps(dump, indent=1).replace("\n", "\r\n"))
    text, page = (oddrank("analyze", folder, "--format", form).stdout for form in ("text", "html"))
    assert "group <b>\\x1b[2J" in text
    assert "were not compared: gloo:teleport" in text
    assert "group &#60;b&#62;\\x1b[2J" in page
    assert 'id="waits"' in page
