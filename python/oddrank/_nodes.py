"""Lets the `oddrank run` of each node find that of the first, through the job's own store.

This runs in torchrun's agent or, where each task has an `oddrank run` of its own, in the ranks. They talk to
theirs through files in the node's log folder, which only their owner can read.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import threading
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

ROUND = "ODDRANK_ROUND"
_TICKET_KEY = "oddrank/ticket"
_INTERVAL_S = 0.1
_PATIENCE_S = 120
# After a restart, nodes that have an aggregator get this long to say so before a new first node offers its own.
_HEAD_START_S = 0.3
_PATIENCE_AT_EXIT_S = 5
_is_exiting = threading.Event()


def introduce(worker_group: Any) -> None:
    """Called each time that the workers are started. It never waits for another node, and never raises."""
    if worker_group.group_world_size < 2 and ROUND not in os.environ:
        return
    folder = Path(os.environ["ODDRANK_LOG_DIR"])
    store = worker_group.store
    with contextlib.suppress(Exception):
        # Each agent counts only the restarts that it caused, so that number cannot name the attempt.
        launch = (store.add("oddrank/starts", 1) - 1) // worker_group.group_world_size
        os.environ[ROUND] = _agree(store, f"oddrank/round/{launch}", uuid.uuid4().hex[:12])
        # Then one `oddrank run` has started the agents of all nodes, as with srun, and its ticket came with them.
        if _is_under_one_run():
            return
        if (folder / "ticket").exists():
            _agree(store, _TICKET_KEY, (folder / "ticket").read_text())
            return
        _search(store, folder, worker_group.group_rank == 0, getattr(worker_group, "master_addr", ""))


def introduce_task(store: Any, rank: int) -> Callable[[Any, BaseException | None], None] | None:
    """Called before the default group connects. Returns what to call afterwards."""
    folder = Path(os.environ["ODDRANK_LOG_DIR"])
    if "TORCHELASTIC_RUN_ID" in os.environ or _is_under_one_run() or (folder / "ticket").exists():
        return None
    if rank == 0:
        _agree(store, _TICKET_KEY, f"{os.environ['ODDRANK_TICKET']} {os.environ.get('MASTER_ADDR', '')}".strip())

    def look_for_ticket(_result: Any, error: BaseException | None) -> None:
        # NCCL connects only at its first call, so rank 0 may not have got here yet.
        if error is None and store.check([_TICKET_KEY]):
            _pass_on_ticket(store, folder)
        elif error is None:
            _search(store, folder, False, None)

    return look_for_ticket


def _search(*arguments: Any) -> None:
    search = threading.Thread(target=_find_aggregator, args=arguments, name="oddrank", daemon=True)
    search.start()
    atexit.register(_end_search, search)


def _end_search(search: threading.Thread) -> None:
    """Python ends a daemon thread that comes back from the store during shutdown, in a way that aborts the process."""
    _is_exiting.set()
    search.join(_PATIENCE_AT_EXIT_S)


def _is_under_one_run() -> bool:
    task = os.environ.get("SLURM_PROCID") or os.environ.get("OMPI_COMM_WORLD_RANK") or os.environ.get("PMI_RANK")
    return task is not None and os.environ.get("ODDRANK_LAUNCH_STEP") != _launch_step()


def _launch_step() -> str:
    """As launcher_step() in tracer/base/launcher_variables.h."""
    return ",".join(os.environ.get(name, "") for name in ("SLURM_STEP_ID", "OMPI_COMM_WORLD_RANK", "PMI_RANK"))


def _agree(store: Any, key: str, proposal: str) -> str:
    return str(store.compare_set(key, "", proposal).decode())


def _find_aggregator(store: Any, folder: Path, is_first: bool, address: str | None) -> None:
    with contextlib.suppress(Exception):
        if is_first:
            time.sleep(_HEAD_START_S)
            _agree(store, _TICKET_KEY, f"{os.environ['ODDRANK_TICKET']} {address or ''}".strip())
        deadline = time.monotonic() + _PATIENCE_S
        # A blocking read would hold the connection that the agent itself needs.
        while not store.check([_TICKET_KEY]):
            if time.monotonic() > deadline or _is_exiting.wait(_INTERVAL_S):
                return
        _pass_on_ticket(store, folder)


def _pass_on_ticket(store: Any, folder: Path) -> None:
    partial = folder / f"ticket.{os.getpid()}"
    partial.touch(mode=0o600)
    partial.write_bytes(store.get(_TICKET_KEY))
    partial.rename(folder / "ticket")
