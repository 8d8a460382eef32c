"""The DebugModes that are active, for the hooks that report to them."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

import torch

if TYPE_CHECKING:
    from ._debug_log import DebugLog

active: list[DebugLog] = []
compiling_threads: set[int] = set()


def current() -> list[DebugLog]:
    """As with a dispatch mode: those that this thread has entered, and all of them in the backward pass."""
    thread = threading.get_ident()
    if not active or thread in compiling_threads:
        return []
    is_in_backward = torch._C._current_graph_task_id() != -1
    return [log for log in active if is_in_backward or log.thread == thread]
