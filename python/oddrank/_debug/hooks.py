"""The slow paths of DebugMode, each of which runs Python for every operator, and is entered only when asked for."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.nn.modules import module as modules
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from .. import _operators
from .._dynamo import untraced
from .calls import AnnotateCall, OpCall
from .log import DebugLog, current_logs

Hook = Callable[..., "dict[str, Any] | None"]

record_hooks: list[Hook] = []
log_hooks: list[Hook] = []
pre_log_hooks: list[Hook] = []
_watched_threads: set[int] = set()


def _gather(hooks: list[Hook], known: dict[str, Any] | None, *arguments: Any) -> dict[str, Any] | None:
    for hook in hooks:
        added = hook(*arguments)
        if added is not None and not isinstance(added, dict):
            raise TypeError(f"a hook must return a dict or None, not {type(added).__name__}")
        known = {**(known or {}), **(added or {})}
    return known


class _OperatorWatcher(TorchDispatchMode):  # type: ignore[misc]
    """Runs within the native recorder's scope for the operator, which hides whatever the hooks compute."""

    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        calls = [(log, call) for log in current_logs() if (call := log.running_call(func))]
        if not calls and func is torch.ops.aten.detach.default:
            # Autograd detaches what it saves by this operator only because a mode is active.
            with _operators.suspended():
                return func(*args, **kwargs)
        for log, call in calls:
            if log.options.store_original_args:
                call.args, call.kwargs = args, kwargs
            if log.options.record_tensor_attributes:
                log.spell_arguments(call, args, kwargs)
        if any(base.__name__ == "DTensor" for kind in types for base in kind.__mro__):
            return NotImplemented
        for _, call in calls:
            call.log = _gather(pre_log_hooks, call.log, func, types, args, kwargs, call)
        result = func(*args, **kwargs)
        for log, call in calls:
            if log.options.record_tensor_attributes:
                log.spell_output(call, result)
            call.record = _gather(record_hooks, call.record, func, types, args, kwargs, result) or None
            call.log = _gather(log_hooks, call.log, func, types, args, kwargs, result)
        return result


@contextlib.contextmanager
def watch_operators() -> Iterator[None]:
    thread = threading.get_ident()
    if thread in _watched_threads:
        yield
        return
    _watched_threads.add(thread)
    try:
        with _OperatorWatcher():
            yield
    finally:
        _watched_threads.discard(thread)


class FunctionWatcher(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, log: DebugLog) -> None:
        super().__init__()
        self._log = log

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_compiling():
            return func(*args, **kwargs)
        is_function = not isinstance(func, torch._ops.OpOverload) and hasattr(func, "__module__")
        name = f"{func.__module__}.{func.__name__}" if is_function else getattr(func, "_name", str(func))
        call = OpCall(name, function=func)
        self._log.spell_arguments(call, args, kwargs)
        self._log.insert(call, indent=0, opens=1)
        try:
            result = func(*args, **kwargs)
        finally:
            self._log.on_scope_end()
        self._log.spell_output(call, result)
        return result


@contextlib.contextmanager
def watch_modules(log: DebugLog) -> Iterator[None]:
    names: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
    entered: list[Any] = []

    @untraced
    def enter(module: Any, _inputs: Any) -> None:
        if torch.compiler.is_compiling() or log not in current_logs():
            return
        if module not in names:
            names.update(_operators.name_modules(module))
        entered.append(module)
        log.insert(AnnotateCall(names[module], "nn.Mod"), opens=1)

    @untraced
    def leave(module: Any, _inputs: Any, _output: Any) -> None:
        if not torch.compiler.is_compiling() and entered and entered[-1] is module:
            entered.pop()
            log.on_scope_end()

    with modules.register_module_forward_pre_hook(enter), modules.register_module_forward_hook(leave, always_call=True):
        yield


class _GraphInterpreter(torch.fx.Interpreter):  # type: ignore[misc]
    """Runs a compiled graph node by node, to show the modules and the lines that it was traced from."""

    def __init__(self, graph: Any, backend: str) -> None:
        super().__init__(graph)
        self._log = next(log for log in current_logs() if log.options.run_compile_with_interpreter)
        self._header = f"{backend} region (compile)"
        self._path: list[str] = []

    def _move_to(self, path: list[str], header: str) -> None:
        while self._path != path[: len(self._path)]:
            self._path.pop()
            self._log.on_scope_end()
        for name in path[len(self._path) :]:
            self._path.append(name)
            self._log.insert(AnnotateCall(name, header), opens=1)

    def run_node(self, node: Any) -> Any:
        options, forward = self._log.options, node.meta.get("nn_module_stack")
        if node.op not in ("placeholder", "output") and options.record_nn_module:
            stack = forward or node.meta.get("fwd_nn_module_stack") or {}
            self._move_to([name for name, _ in stack.values()], f"nn.Mod (compile{'' if forward else ' bwd'})")
        self._log.graph_stack_trace = node.meta.get("stack_trace") if options.record_stack_trace else None
        try:
            return super().run_node(node)
        finally:
            self._log.graph_stack_trace = None

    def run(self, *args: Any, **_kwargs: Any) -> Any:
        self._log.insert(AnnotateCall("enter", self._header), indent=0)
        try:
            return super().run(*args)
        finally:
            self._move_to([], "")
            self._log.insert(AnnotateCall("exit", self._header), indent=0)


@contextlib.contextmanager
def interpret_graphs(log: DebugLog) -> Iterator[None]:
    """The aot_eager backend looks these two up each time that it runs a graph."""
    from unittest import mock

    from torch.utils import _debug_mode as pytorchs

    ask_pytorch = pytorchs.get_active_debug_mode
    with (
        mock.patch.object(pytorchs, "DebugInterpreter", _GraphInterpreter, create=True),
        mock.patch.object(
            pytorchs, "get_active_debug_mode", lambda: log.options if log in current_logs() else ask_pytorch()
        ),
    ):
        yield
