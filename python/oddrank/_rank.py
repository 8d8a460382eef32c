"""Makes this process a rank."""

from __future__ import annotations

import ctypes
import functools
import os
import sys
import threading
from collections.abc import Callable

from . import _build, _life_cycle, _native

# Set by the first process to import PyTorch, and so inherited by its data loaders and compile workers.
_CLAIM = "ODDRANK_HAS_TORCH"
_number: int | None = None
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
    join(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), rendezvous="", has_joined=False)


def join(rank: int, world_size: int, rendezvous: str, *, has_joined: bool = True) -> bool:
    attach()
    restarts = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    is_restartable = restarts != os.environ.get("TORCHELASTIC_MAX_RESTARTS", "0")
    run_id = os.environ.get("TORCHELASTIC_RUN_ID")
    port = os.environ.get("MASTER_PORT")
    launch = os.environ.get("ODDRANK_ROUND", restarts)
    job = f"torchrun {run_id}, port {port}, restart {launch}" if run_id is not None else f"c10d {rendezvous}"
    if not _native.preload().oddrank_join(rank, world_size, _native.encode(job), has_joined, is_restartable, False):
        return False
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


def note_hidden_calls(text: str) -> None:
    _native.preload().oddrank_note_hidden_calls(_native.encode(text))
