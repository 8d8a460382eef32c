"""The DebugModes that are active, for the hooks that report to them."""

from __future__ import annotations

import threading
from typing import Any, Protocol

import torch


class Listener(Protocol):
    thread: int

    def on_redistribution(self, value: Any, source: Any, target: Any, steps: Any, is_explicit: bool, /) -> None: ...
    def on_scope_end(self) -> None: ...
    def on_output_placements(self, spec: Any, /) -> None: ...
    def on_triton_launch(self, name: str, arguments: dict[str, Any], /) -> Any: ...


active: list[Listener] = []
compiling_threads: set[int] = set()


def current() -> list[Listener]:
    """As with a dispatch mode: those that this thread has entered, and all of them in the backward pass."""
    thread = threading.get_ident()
    if not active or thread in compiling_threads:
        return []
    is_in_backward = torch._C._current_graph_task_id() != -1
    return [log for log in active if is_in_backward or log.thread == thread]
