"""Runs a job once for each bug that the command line names, on forked ranks that have a launcher's variables.

`healthy` is no bug. A comment with a bug's name marks the lines to report.
"""

import os
import socket
import sys

from spawner import spawn


def _run_rank(rank, job, bug, ranks, port):
    place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": ranks, "LOCAL_WORLD_SIZE": ranks, "GROUP_RANK": 0}
    os.environ.update(
        {name: str(value) for name, value in place.items()}, MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port)
    )
    result = job(rank, bug)
    os.write(1, f"RESULT {rank} {result!r}\n".encode())


def main(job, ranks=2):
    for bug in sys.argv[1:]:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        spawn(_run_rank, ranks, job, bug, ranks, port)
