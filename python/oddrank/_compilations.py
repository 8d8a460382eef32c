"""Records each compilation and why it was needed. The operators that a compiler runs on fake tensors are left out."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import sys
import threading
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any

from . import _import_hook, _listeners, _operators
from ._native import encode


def watch(native: ctypes.PyDLL, callbacks: Any) -> None:
    # Registered callbacks would be dropped by torch._dynamo.reset().
    handler = callbacks.callback_handler
    install = handler.install_callbacks

    @contextlib.contextmanager
    def install_and_record(trigger: Any, *args: Any, **kwargs: Any) -> Iterator[None]:
        thread = threading.get_ident()
        # Recording a CUDA graph runs the program's own operators.
        if thread in _listeners.compiling_threads or trigger.name not in ("DYNAMO", "LAZY_BACKWARD"):
            with install(trigger, *args, **kwargs):
                yield
            return
        code, reason = _find_compiled_frame() if trigger.name == "DYNAMO" else (None, None)
        function = encode(_name_function(code) if code else "a backward graph")
        native.oddrank_ops_compilation(b"recompile" if reason else b"compile", function, encode(reason or ""))
        _listeners.compiling_threads.add(thread)
        try:
            with _operators.suspended(), install(trigger, *args, **kwargs):
                yield
        finally:
            _listeners.compiling_threads.discard(thread)
            native.oddrank_ops_compilation(b"compiled", function, b"")

    handler.install_callbacks = install_and_record
    if os.environ.get("ODDRANK_GUARDS"):
        _import_hook.install({"torch._dynamo.guards": functools.partial(_watch_guards, native)})


def _name_function(code: CodeType) -> str:
    return f"{code.co_name} ({os.path.basename(code.co_filename)}:{code.co_firstlineno})"


def _find_compiled_frame() -> tuple[CodeType | None, str | None]:
    """Dynamo has already worked out which guard failed, and keeps it in its own frame."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and not (frame.f_code.co_name == "_compile" and "code" in frame.f_code.co_varnames):
        frame = frame.f_back
    if frame is None:
        return None, None
    reason = frame.f_locals.get("recompile_reason")
    return frame.f_locals["code"], reason and " ".join(str(reason).partition("\nUser stack")[0].split())


def _watch_guards(native: ctypes.PyDLL, guards: Any) -> None:
    build = guards.CheckFunctionManager.__init__

    @functools.wraps(build)
    def build_and_record(manager: Any, code: CodeType, *args: Any, **kwargs: Any) -> None:
        build(manager, code, *args, **kwargs)
        for text in list_guards(manager.guard_manager):
            native.oddrank_ops_compilation(b"guard", encode(_name_function(code)), encode(text))

    guards.CheckFunctionManager.__init__ = build_and_record


def list_guards(guard_manager: Any) -> list[str]:
    """A guard that relates several values hangs under each of them, and is listed once."""
    root = guard_manager.root
    guards, managers = [], [root]
    while managers:
        manager = managers.pop()
        guards += manager.get_leaf_guards()
        children = list(manager.get_child_managers())
        for pair in getattr(manager, "get_key_value_managers", dict)().values():
            children += [child for child in pair if child is not None]
        managers += reversed(children)
    guards += root.get_epilogue_lambda_guards()
    return list(dict.fromkeys(" ".join(part.split()) for guard in guards for part in guard.verbose_code_parts()))
