"""What the benchmarks share."""

from __future__ import annotations

import contextlib
import os
import shutil
import statistics
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

HERE = Path(__file__).parent
BUILT = HERE.parent / "build" / "benchmarks"
ENVIRONMENT = {
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    **os.environ,
}

# The first row holds the headings.
Table = list[list[str]]


class Unavailable(Exception):
    """Says what a table needs that this machine lacks."""


def require(program: str, package: str) -> None:
    if shutil.which(program) is None:
        raise Unavailable(f"run scripts/install-packages {package}")


def judge(target: float, *measured: float) -> str:
    return f"{target:g}: {'met' if max(measured) <= target else '**missed**'}"


def median_ratio(times: Iterable[float], plain_times: Iterable[float]) -> float:
    """Of neighbouring turns, between which the machine's speed changes least."""
    return statistics.median(time / plain for time, plain in zip(times, plain_times, strict=False))


def under_oddrank(*options: str) -> list[str]:
    return ["oddrank", "run", *options, "--"]


def torchrun(ranks: int, script: str) -> list[str]:
    return ["torchrun", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", str(ranks), str(HERE / script)]


@contextlib.contextmanager
def compiled(name: str) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["mpicc", "-g", "-O2", str(HERE / f"{name}.c"), "-o", f"{folder}/{name}"], check=True)
        yield f"{folder}/{name}"


@contextlib.contextmanager
def started(command: Sequence[str], **variables: str) -> Iterator[subprocess.Popen[str]]:
    """In a folder of its own, for whatever it records. It is to end when its input does."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as errors:
        pipe, env = subprocess.PIPE, {**ENVIRONMENT, **variables}
        with subprocess.Popen(command, cwd=folder, env=env, stdin=pipe, stdout=pipe, stderr=errors, text=True) as job:
            try:
                yield job
            except BaseException:
                job.terminate()
                raise
            finally:
                if job.returncode is None:
                    job.communicate()
        # A job that oddrank has stopped watching, or never watched, would look cheap.
        errors.seek(0)
        if job.returncode != 0:
            raise RuntimeError(f"{' '.join(command)} ended with status {job.returncode}:\n{errors.read()}")


def ask(job: subprocess.Popen[str], request: str, answer_begins: str = "") -> str:
    assert job.stdin and job.stdout
    print(request, file=job.stdin, flush=True)
    for line in job.stdout:
        if line.startswith(answer_begins):
            return line
    raise RuntimeError(f"{job.args!r} ended without an answer")


def descendants(pid: int) -> list[int]:
    children = [
        int(child) for file in Path(f"/proc/{pid}/task").glob("*/children") for child in file.read_text().split()
    ]
    return [*children, *(further for child in children for further in descendants(child))]
