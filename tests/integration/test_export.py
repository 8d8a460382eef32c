"""oddrank export, read back with Perfetto's own protobuf classes."""

import collections
import contextlib
import shutil
import signal
import stat
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
from harness import INCONCLUSIVE, PROGRAMS, USAGE, mpirun, wait_until
from made_up_logs import MICROSECOND, MILLISECOND, SECOND, Log
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TracePacket, TrackEvent
from recordings import TRAFFIC
from standins import SHARED, needs_device, on_device


@dataclass
class Slice:
    rank: int
    track: str
    category: str
    name: str
    arguments: dict
    flows: list
    parent: "Slice | None"
    begin: int
    end: int | None = None


class Timeline:
    """Plays the packets as Perfetto does: sorted by time, with a stack for each track."""

    def __init__(self, path):
        trace = Trace.FromString(path.read_bytes())
        size = trace.ByteSize()
        trace.DiscardUnknownFields()
        assert trace.ByteSize() == size, "a field is not in Perfetto's schema"
        assert trace.packet[0].sequence_flags & TracePacket.SEQ_INCREMENTAL_STATE_CLEARED
        self.tracks = {
            p.track_descriptor.uuid: p.track_descriptor for p in trace.packet if p.HasField("track_descriptor")
        }
        self.texts = collections.defaultdict(dict)
        for packet in trace.packet:
            for table, entries in packet.interned_data.ListFields():
                self.texts[table.name].update(
                    {e.iid: e.name if hasattr(e, "name") else e.str.decode() for e in entries}
                )
        self.slices = []
        self.counters = collections.defaultdict(list)
        stacks = collections.defaultdict(list)
        for packet in sorted((p for p in trace.packet if p.HasField("track_event")), key=lambda p: p.timestamp):
            self.play(packet.timestamp, packet.track_event, stacks[packet.track_event.track_uuid])

    def play(self, time, event, stack):
        track = self.tracks[event.track_uuid]
        rank = int(self.tracks[track.parent_uuid].process.process_name.split()[1])
        assert (event.type == TrackEvent.TYPE_COUNTER) == track.HasField("counter")
        if event.type == TrackEvent.TYPE_COUNTER:
            self.counters[rank, track.name].append(event.counter_value)
        elif event.type == TrackEvent.TYPE_SLICE_END:
            stack.pop().end = time
        else:
            names, values = self.texts["debug_annotation_names"], self.texts["debug_annotation_string_values"]
            arguments = {
                names[a.name_iid]: values.get(a.string_value_iid, a.int_value) for a in event.debug_annotations
            }
            titles = self.texts["event_categories"][event.category_iids[0]], self.texts["event_names"][event.name_iid]
            self.slices.append(
                Slice(rank, track.name, *titles, arguments, list(event.flow_ids), (stack or [None])[-1], time)
            )
            if event.type == TrackEvent.TYPE_SLICE_BEGIN:
                stack.append(self.slices[-1])

    def of(self, category):
        return [piece for piece in self.slices if piece.category == category]

    def flows(self, category):
        joined = collections.defaultdict(list)
        for piece in self.slices:
            for flow in piece.flows:
                joined[flow].append(piece)
        return [pieces for pieces in joined.values() if pieces[0].category == category]


@pytest.fixture
def export(oddrank):
    def run(out, *options, status=0, says=""):
        result = oddrank("export", out, "--output", "timeline.pftrace", *options)
        assert (result.returncode, says in result.stderr) == (status, True), result.stderr
        return Timeline(oddrank.folder / "timeline.pftrace")

    return run


def test_operators_lie_in_their_modules_and_flows_join_the_collectives(export, oddrank, samples):
    out = samples / "torch-ddp_local_clip"
    timeline = export(out)
    listed = [
        line for line in oddrank("show", out, "--rank", 1, "--kind", "op").stdout.splitlines() if "aten::addmm" in line
    ]
    products = [piece for piece in timeline.of("op") if (piece.rank, piece.name) == (1, "aten::addmm")]
    assert len(products) == len(listed) > 0
    for piece in products:
        assert piece.parent.category == "module"
        assert piece.parent.begin <= piece.begin <= piece.end <= piece.parent.end
        assert "f32[" in piece.arguments["arguments"]
    assert timeline.of("backward")
    assert max(timeline.counters[0, "host memory (tensors)"]) > 0
    flows = timeline.flows("collective")
    assert 3 * len(flows) == len(timeline.of("collective"))
    for pieces in flows:
        assert sorted(piece.rank for piece in pieces) == [0, 1, 2]
        assert len({(piece.track, piece.name, piece.arguments["number"]) for piece in pieces}) == 1


def test_a_call_that_hangs_has_no_end_and_a_message_has_an_arrow(export, samples, recorded):
    hung = [
        (piece.rank, piece.name) for piece in export(samples / "nccl-skipped").of("collective") if piece.end is None
    ]
    assert sorted(hung) == [(0, "ncclAllReduce"), (2, "ncclAllReduce")]
    timeline = export(recorded(PROGRAMS / "faults.c", "buffered_cycle", "--fixed"))
    assert all(piece.end is not None for piece in timeline.of("message") + timeline.of("collective"))
    pairs = timeline.flows("message")
    assert len(pairs) == 3
    for one, other in pairs:
        assert f"rank {other.rank}" in one.arguments["call"]
        assert f"rank {one.rank}" in other.arguments["call"]


@needs_device
def test_kernels_follow_their_launches_and_memory_is_counted(export, oddrank):
    run = oddrank.run(mpirun(2, SHARED, "memory"), env=on_device())
    timeline = export(run.out)
    ((launch, kernel),) = (pair for pair in timeline.flows("launch") if pair[0].rank == 1 and "spin" in pair[0].name)
    assert (launch.track, kernel.name, kernel.arguments["grid"]) == ("main thread", "spin(unsigned long)", "3, 2, 1")
    assert kernel.track.startswith("device 1 stream")
    assert kernel.end - kernel.begin >= 20 * MILLISECOND
    (device,) = (device for device in run.report["devices"] if device["rank"] == 1)
    assert max(timeline.counters[1, "device 1 memory (driver)"]) == device["memory"]["driver"]["peak_bytes"]


def test_clocks_that_are_wrong_and_drift_are_aligned_on_collectives(export, tmp_path):
    hosts = [
        ("a", 0, 0, 0),
        ("a", 0, 0, 0),
        ("b\x1b", 5000 * SECOND, 3 * SECOND, 50e-6),
        ("c", SECOND, -SECOND, -30e-6),
    ]
    for rank, (host, uptime, wall_error, drift) in enumerate(hosts):

        def local(time, uptime=uptime, drift=drift):
            return uptime + int(time * (1 + drift))

        log = Log(rank, len(hosts), host, boot=10**18 - uptime + wall_error, start=local(SECOND))
        for call in range(300):
            meeting = 2 * SECOND + call * 200 * MILLISECOND
            # Each rank is the last to arrive in turn.
            log.collective(local(meeting - (call + rank) % 4 * 5 * MILLISECOND), local(meeting + 100 * MICROSECOND))
        log.write(tmp_path / "out", local(70 * SECOND))
    flows = export(tmp_path / "out", says="the clocks of 3 hosts are aligned").flows("collective")
    assert len(flows) == 300
    spreads = [max(piece.end for piece in pieces) - min(piece.end for piece in pieces) for pieces in flows]
    assert max(spreads) < 150 * MICROSECOND


def test_hosts_that_never_met_fall_back_on_their_wall_clocks(export, tmp_path):
    for rank in range(2):
        log = Log(rank, 2, f"host{rank}", boot=10**18 - rank * 500 * SECOND, start=(1 + rank * 500) * SECOND)
        log.module("Net", log.start + SECOND)
        log.write(tmp_path / "out", log.start + 2 * SECOND)
    timeline = export(tmp_path / "out", says="the wall clocks were trusted")
    assert [piece.begin for piece in timeline.of("module")] == [SECOND, SECOND]


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_an_export_that_is_cut_short_leaves_nothing(ending, oddrank, compiled):
    run = oddrank.run(mpirun(2, compiled(PROGRAMS / "long_run.c"), 300_000, -1))
    (folder := oddrank.folder / "timelines").mkdir()
    with subprocess.Popen(["oddrank", "export", run.out, "--output", folder / "timeline"]) as process:

        def is_writing():
            with contextlib.suppress(FileNotFoundError):
                return any(link.readlink().parent == folder for link in Path(f"/proc/{process.pid}/fd").iterdir())

        wait_until(is_writing)
        process.send_signal(ending)
    assert (process.returncode, list(folder.iterdir())) == (-ending, [])


def test_options_select_and_trouble_is_named(export, oddrank, recorded, tmp_path):
    out = shutil.copytree(recorded(TRAFFIC, 3), tmp_path / "out")
    timeline = export(out, "--ranks", "1-2", "--steps", "1")
    assert {(piece.rank, piece.arguments["step"]) for piece in timeline.slices} == {(1, 1), (2, 1)}
    assert len(timeline.of("collective")) == 2 * 3
    assert oddrank("export", out).returncode == 0
    written = (out / "timeline.pftrace").read_bytes()
    assert stat.S_IMODE((out / "timeline.pftrace").stat().st_mode) == 0o600

    for options, status, complaint in (
        (("--ranks", "7"), USAGE, "ranks 0 to 2"),
        (("--steps", "99"), INCONCLUSIVE, "nothing of these steps"),
        (("--output", "absent/timeline"), USAGE, "cannot write absent/timeline: No such file"),
        (("--output", "/dev/full"), USAGE, "No space left"),
    ):
        result = oddrank("export", out, *options)
        assert (result.returncode, complaint in result.stderr) == (status, True), result.stderr
    assert (out / "timeline.pftrace").read_bytes() == written
    assert not list(out.glob("*.partial"))

    next((out / "logs").glob("rank-1.*")).unlink()
    timeline = export(out, status=INCONCLUSIVE, says="rank 1 has no log")
    assert {piece.rank for piece in timeline.slices} == {0, 2}
