"""Usage: make_log_seed.py RUN_FOLDER >seeds/log/NAME. Writes a run's records as log_fuzzer.cpp takes them."""

import re
import struct
import sys
from pathlib import Path

HEADER_BYTES, CHUNK_BYTES, CHUNK_HEADER_BYTES = 16 << 10, 64 << 10, 32
ACTIVITY = 3
ACTIVITY_BYTES = 3000

for number, log in enumerate(sorted(Path(sys.argv[1]).glob("logs/*.oddlog"))):
    content = log.read_bytes()
    for chunk in range(HEADER_BYTES, len(content), CHUNK_BYTES):
        serial, _, lane, used = struct.unpack_from("<QQII", content, chunk)
        place, end = chunk + CHUNK_HEADER_BYTES, chunk + (min(used, ACTIVITY_BYTES) if lane == ACTIVITY else used)
        while serial == 1 and place < end:
            record = bytearray(content[place : place + 8 * struct.unpack_from("<H", content, place + 2)[0]])
            place += len(record)
            record[4:8] = bytes((lane, number, 0, 0))
            # So that the fuzzer spends no time on this machine's binaries.
            sys.stdout.buffer.write(re.sub(rb"/[\w./-]{3,}/", lambda folder: b"_" * len(folder[0]), record))
