"""Writes logs for jobs that cannot be run here: ten thousand ranks, or hosts whose clocks are known to disagree."""

import functools
import itertools
import struct

IDENTITY, SITE, TYPE, GROUP, CALL, DONE, LIFE, NAME, ENTER, LEAVE = 1, 3, 4, 5, 7, 8, 12, 13, 23, 24
DEFINITIONS, COMMUNICATION, LIFE_CYCLE, ACTIVITY = range(4)
BROADCAST, ALL_REDUCE = 10, 12
JOINED = C10D = BLOCKING = SUM = MODULE = THREAD = 1
EXIT = 5
HEADER_BYTES, CHUNK_HEADER_BYTES, SMALLEST_CHUNK = 272, 32, 4096
MASK = (1 << 64) - 1
MICROSECOND, MILLISECOND, SECOND = 10**3, 10**6, 10**9


def mix(state, value):
    state = ((state ^ value) * 0x9E3779B97F4A7C15 + 1) & MASK
    return state ^ (state >> 29)


def checksum(data):
    sums = list(itertools.accumulate(struct.unpack(f"<{len(data) // 8}Q", data)))
    return mix(mix(0, sums[-1] & MASK), sum(sums) & MASK) & 0xFFFFFFFF


def text(value):
    data = value.encode(errors="surrogateescape")
    return struct.pack("<I", len(data)) + data + bytes(-len(data) % 4)


@functools.cache
def record(kind, time, body):
    body += bytes(-len(body) % 8)
    words = 2 + len(body) // 8
    return struct.pack("<HHIQ", kind, words, checksum(struct.pack("<QQ", kind << 16 | words, time) + body), time) + body


def position(module=0, step=0, operation=0, depth=0):
    return struct.pack("<IIIHBB", module, step, operation, depth, 0, 0)


class Log:
    """One rank of a PyTorch job with one group. `boot` is where its wall clock puts the time 0."""

    def __init__(self, rank, size, host="node", boot=1_700_000_000 * SECOND, start=SECOND, word="default"):
        self.rank, self.host, self.boot, self.start = rank, host, boot, start
        self.calls = 0
        self.lanes = [[], [], [], []]
        self.names = {}
        self.add(DEFINITIONS, IDENTITY, start, struct.pack("<4I", rank, size, JOINED, 0) + text("job"))
        self.add(DEFINITIONS, SITE, start, struct.pack("<IIQ8x", 1, 1, 41) + text(f"/job/{word}.py") + text(word))
        self.add(DEFINITIONS, TYPE, start, struct.pack("<IIQQI4xQQ", 1, 0, 4, 1, 1, 1, 1) + text("f32"))
        members = struct.pack("<QIIIB3xiiI", 1, 1, 0, 1, C10D, 0, 1, size)
        self.add(DEFINITIONS, GROUP, start, members + text(word) + text(""))

    def add(self, lane, kind, time, body):
        self.lanes[lane].append(record(kind, time, body))

    def name(self, name):
        if name not in self.names:
            self.names[name] = len(self.names) + 1
            self.add(DEFINITIONS, NAME, self.start, struct.pack("<I4x", self.names[name]) + text(name))
        return self.names[name]

    def collective(self, entered, left, op=ALL_REDUCE, count=8):
        root, reduction = (0, 0) if op == BROADCAST else (-1, SUM)
        self.calls += 1
        call = struct.pack("<QQ4IiiIHBB", self.calls, 0, self.calls, THREAD, 1, 1, root, 0, 0, BLOCKING, op, reduction)
        self.add(COMMUNICATION, CALL, entered, call + position() + struct.pack("<IHBBqq", 1, 1, 0, 0, count, count))
        self.add(COMMUNICATION, DONE, left, struct.pack("<Iii4x", self.calls, -1, 0))

    def module(self, name, time, children=(), depth=0):
        place = position(operation=self.name(name), depth=depth)
        self.add(ACTIVITY, ENTER, time, place + struct.pack("<IIB7x", THREAD, 1, MODULE))
        for child in children:
            self.module(child, time, depth=depth + 1)
        self.add(ACTIVITY, LEAVE, time + 1, struct.pack("<qQIH2x", 0, 0, THREAD, depth))

    def write(self, folder, end):
        self.add(LIFE_CYCLE, LIFE, end, struct.pack("<IiIB3x", THREAD, 0, 0, EXIT) + text(""))
        contents = {lane: b"".join(records) for lane, records in enumerate(self.lanes) if records}
        chunk_bytes = max(SMALLEST_CHUNK, CHUNK_HEADER_BYTES + max(map(len, contents.values())))
        fixed = struct.pack("<8s4I", b"ODDRANK\n", 1, HEADER_BYTES, chunk_bytes, THREAD)
        fixed += struct.pack("<4Q64s", 1, 1, self.start, self.boot + self.start, self.host.encode())
        counts = b"".join(struct.pack("<QQ", len(lane), 0) for lane in self.lanes)
        data = (fixed + struct.pack("<Q4I", checksum(fixed), len(contents), 0, 0, 0) + counts).ljust(
            HEADER_BYTES, b"\0"
        )
        for lane, content in contents.items():
            header = struct.pack("<QQ4I", 1, 0, lane, CHUNK_HEADER_BYTES + len(content), 0, 0)
            data += (header + content).ljust(chunk_bytes, b"\0")
        (folder / "logs").mkdir(parents=True, exist_ok=True)
        (folder / "logs" / f"rank-{self.rank}.node.{THREAD}.1.oddlog").write_bytes(data)
