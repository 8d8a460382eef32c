"""Makes this process a rank."""

from __future__ import annotations

import ctypes
import functools
import os
import sys
import threading
from collections.abc import Callable

from . import _build, _life_cycle, _native
from ._rendezvous import Rendezvous

# Set by the first process to import PyTorch, and so inherited by its data loaders and compile workers.
_CLAIM = "ODDRANK_HAS_TORCH"
_number: int | None = None
_given: tuple[int, int, str] | None = None
# The process, its rank, the world size and the name of the world that it last joined.
_world: tuple[int, int, int, str] | None = None
_epoch = 0
_log_of_epoch: tuple[int, int] | None = None
# Set once PyTorch is imported. It takes the rank, or -1 while that is unknown.
_record_operators: Callable[[int], None] | None = None


@functools.cache
def _probe() -> ctypes.PyDLL | None:
    _life_cycle.watch()
    try:
        probe = _native.load_probe()
    except (_build.BuildError, OSError) as error:
        _native.explain_gap(f"Python's lines are not recorded: {error}")
        return None
    _life_cycle.watch_unwinding(probe)
    return probe


def attach() -> None:
    """Let the recorder see Python's exceptions and, if a probe fits, its stacks."""
    if probe := _probe():
        probe.oddrank_attach(_native.recorder(), threading.main_thread().ident)


def become_torchrun_candidate() -> None:
    """Start recording before the program does, so that a rank that never joins can still be explained."""
    if launched := _launched():
        _join(*launched[:2], _torchrun_job(launched[2]), has_joined=False)


def _launched() -> tuple[int, int, str] | None:
    """The rank, the world size and the rendezvous that torchrun gave, before the program could change them."""
    global _given
    rank, size = os.environ.get("RANK", ""), os.environ.get("WORLD_SIZE", "")
    if _given is None and "TORCHELASTIC_RUN_ID" in os.environ and rank.isdecimal() and size.isdecimal():
        _given = int(rank), int(size), f"port {os.environ.get('MASTER_PORT')}"
    return _given


def join(rank: int, size: int, rendezvous: Rendezvous) -> int | None:
    """Returns how many worlds the log has had before this one, or None if the process cannot be recorded in it."""
    global _epoch, _log_of_epoch
    native, launched = _native.preload(), _launched()
    is_launchers = launched is not None and launched[2] == rendezvous.name
    # Under torchrun, ranks that keep their numbers are the same processes, wherever they meet.
    keeps_place = launched is not None and launched[:2] == (rank, size)
    job = f"c10d {rendezvous.name}"
    if launched is not None:
        job = _torchrun_job(launched[2]) + ("" if is_launchers or keeps_place else f", {rendezvous.name}")
    # Elsewhere a new process may take a rank's place, and it could not know how many worlds have gone before.
    stays = _world == (os.getpid(), rank, size, job) and (keeps_place or size == 1)
    if _world is not None and _world[0] == os.getpid() and not stays:
        native.oddrank_allow_move()
    if not _join(rank, size, job):
        return None
    log = os.getpid(), native.oddrank_log_identity()
    _epoch, _log_of_epoch = _epoch + 1 if log == _log_of_epoch else 0, log
    native.oddrank_note_start(b"rendezvous", _native.encode(rendezvous.address))
    if launched is not None and is_launchers and not keeps_place:
        native.oddrank_note_start(b"launched_as", f"{launched[0]}/{launched[1]}".encode())
    if size > 1 and (rival := native.oddrank_claim_place(_native.encode((job, size, rank)))):
        native.oddrank_note_start(b"contested", str(rival).encode())
    return _epoch


def leave() -> None:
    _native.preload().oddrank_claim_place(None)


def _torchrun_job(port: str) -> str:
    launch = os.environ.get("ODDRANK_ROUND", os.environ.get("TORCHELASTIC_RESTART_COUNT", "0"))
    return f"torchrun {os.environ.get('TORCHELASTIC_RUN_ID')}, {port}, restart {launch}"


def _join(rank: int, size: int, job: str, *, has_joined: bool = True) -> bool:
    global _world
    attach()
    restarts = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    is_restartable = restarts != os.environ.get("TORCHELASTIC_MAX_RESTARTS", "0")
    if not _native.preload().oddrank_join(rank, size, _native.encode(job), has_joined, is_restartable, False):
        return False
    _world = os.getpid(), rank, size, job
    mark_library(str(_build.HOME))
    global _number
    _number = rank
    if _record_operators is not None:
        _record_operators(rank)
    return True


def follow_torch(folder: str, record_operators: Callable[[int], None]) -> None:
    """PyTorch has been imported. A process that is nobody's rank or helper is recorded as a job of its own."""
    global _record_operators, _number
    _record_operators = record_operators
    launched_as = os.environ.get("OMPI_COMM_WORLD_RANK") or os.environ.get("PMI_RANK") or ""
    is_first = _CLAIM not in os.environ
    os.environ[_CLAIM] = "1"
    if _number is None and (not is_first or _is_torchrun()):
        return
    attach()
    if _number is None and launched_as.isdecimal():
        _number = int(launched_as)
    elif _number is None and not _native.preload().oddrank_is_recording():
        job = _native.encode(f"process {os.getpid()}")
        if not _native.preload().oddrank_join(0, 1, job, False, False, True):
            return
    mark_library(folder)
    record_operators(-1 if _number is None else _number)


def _is_torchrun() -> bool:
    return any(os.path.basename(word) in ("torchrun", "torch.distributed.run") for word in sys.orig_argv[1:3])


def mark_library(folder: str) -> None:
    _native.preload().oddrank_library_root(_native.encode(os.path.join(folder, "")))


def follow_backward_passes(adapter: ctypes.PyDLL) -> None:
    """Give what the autograd threads do the stack of the thread that has called backward."""
    if probe := _probe():
        probe.oddrank_follow_backward_passes(ctypes.cast(adapter.oddrank_c10d_backward_pass, ctypes.c_void_p))


def note_unrecorded_workers(how: str) -> None:
    """The log of a process that is no rank counts only if the run has no other."""
    if _world is None:
        note_hidden_calls(f"no communication was seen, and workers that were started {how} are not recorded")


def note_hidden_calls(text: str) -> None:
    _native.preload().oddrank_note_hidden_calls(_native.encode(text))
