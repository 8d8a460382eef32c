"""Makes this process a rank."""

from __future__ import annotations

import ctypes
import functools
import os
import threading

from . import _build, _life_cycle, _native


@functools.cache
def _probe() -> ctypes.PyDLL | None:
    try:
        probe = _native.load_probe()
    except (_build.BuildError, OSError) as error:
        _native.explain_gap(f"Python code is not recorded: {error}")
        return None
    _life_cycle.watch(probe)
    return probe


def attach() -> ctypes.PyDLL | None:
    """Let the recorder see Python's stacks and exceptions. Returns None if it cannot."""
    probe = _probe()
    if probe is not None:
        probe.oddrank_attach(_native.recorder(), threading.main_thread().ident)
    return probe


def become_torchrun_candidate() -> None:
    """Start recording before the program does, so that a rank that never joins can still be explained."""
    join(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), rendezvous="", has_joined=False)


def join(rank: int, world_size: int, rendezvous: str, *, has_joined: bool = True) -> bool:
    probe = attach()
    if probe is None:
        return False
    restarts = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    is_restartable = restarts != os.environ.get("TORCHELASTIC_MAX_RESTARTS", "0")
    run_id = os.environ.get("TORCHELASTIC_RUN_ID")
    port = os.environ.get("MASTER_PORT")
    job = f"torchrun {run_id}, port {port}, restart {restarts}" if run_id is not None else f"c10d {rendezvous}"
    if not probe.oddrank_join(rank, world_size, _native.encode(job), has_joined, is_restartable):
        return False
    probe.oddrank_watch_signals()
    mark_library(str(_build.HOME))
    return True


def mark_library(folder: str) -> None:
    if probe := _probe():
        probe.oddrank_library_root(_native.encode(os.path.join(folder, "")))


def note_hidden_calls(text: str) -> None:
    if probe := _probe():
        probe.oddrank_note(_native.encode(text), True)
