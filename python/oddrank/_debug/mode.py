"""A drop-in for torch.utils._debug_mode.DebugMode, on oddrank's native recorder."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils import _pytree as pytree

from .. import _listeners, _marks
from . import hashes, hooks, storage
from .calls import Call
from .hashes import Hasher, hash_all
from .hooks import Hook
from .log import DebugLog, Options, triton_hooks

_FRAME = re.compile(r'^  File "(.*)", line (\d+), in (.*)\n(?:    (.*))?', re.MULTILINE)
_TORCH = os.path.join(os.path.dirname(torch.__file__), "")


def _user_line(call: Call) -> str | None:
    frames = _FRAME.findall(call.fwd_stack_trace or call.stack_trace or "")
    for file, line, function, code in reversed(frames):
        if not file.startswith(_TORCH):
            return f"File: {file}:{line} in {function}, code: {code}"
    return None


@contextlib.contextmanager
def _added_to(items: list[Any], item: Any) -> Iterator[None]:
    if item:
        items.append(item)
    try:
        yield
    finally:
        if item:
            items.remove(item)


class DebugMode:
    """Logs the operators that run within it. docs/reference/python.md lists where it differs from PyTorch's."""

    def __init__(
        self,
        *,
        record_torchfunction: bool = False,
        record_faketensor: bool = False,
        record_realtensor: bool = True,
        record_tensor_attributes: list[str] | None = None,
        record_nn_module: bool = False,
        store_original_args: bool = False,
        record_stack_trace: bool = False,
        record_output: bool = True,
        record_ids: bool = False,
        record_profiler_context: bool = True,
        record_localtensor: bool = True,
        run_compile_with_interpreter: bool = False,
    ) -> None:
        self._options = Options(
            record_torchfunction,
            record_faketensor,
            record_realtensor,
            record_tensor_attributes or [],
            record_nn_module,
            store_original_args,
            record_stack_trace,
            record_output,
            record_ids,
            record_profiler_context,
            record_localtensor,
            run_compile_with_interpreter,
        )
        vars(self).update(vars(self._options))
        self._entered: contextlib.ExitStack | None = None
        self._log = DebugLog(self._options)
        self._calls: list[Call] | None = None

    def __enter__(self) -> DebugMode:
        if self._entered is not None:
            raise RuntimeError("this DebugMode is already active")
        log, options = self._log, self._options
        has_hooks = hooks.record_hooks or hooks.log_hooks or hooks.pre_log_hooks
        with contextlib.ExitStack() as stack:
            log.start()
            stack.callback(log.stop)
            stack.enter_context(_added_to(_listeners.active, log))
            if (
                has_hooks
                or options.record_stack_trace
                or options.record_tensor_attributes
                or options.store_original_args
            ):
                stack.enter_context(hooks.watch_operators())
            if options.record_stack_trace:
                # This makes autograd keep the stack at which each node was made.
                stack.enter_context(torch.autograd.set_detect_anomaly(True, check_nan=False))
            if options.record_nn_module:
                stack.enter_context(hooks.watch_modules(log))
            if options.run_compile_with_interpreter:
                stack.enter_context(hooks.interpret_graphs(log))
            if options.record_torchfunction:
                stack.enter_context(hooks.FunctionWatcher(log))
            self._entered, self._calls = stack.pop_all(), None
        return self

    def __exit__(self, *_exception: object) -> None:
        stack, self._entered = self._entered, None
        if stack is not None:
            stack.close()

    def reset(self) -> None:
        self._log.clear()
        self._calls = None

    @property
    def operators(self) -> list[Call]:
        if self._entered is not None:
            return self._log.calls()
        if self._calls is None:
            self._calls = self._log.calls()
        return self._calls

    @property
    def logs(self) -> list[Call]:
        return list(self.operators)

    def debug_string(self, show_stack_trace: bool | None = None) -> str:
        shows_lines = self._options.record_stack_trace if show_stack_trace is None else show_stack_trace
        lines: list[str] = []
        shown = None
        for call in self.operators:
            indent = "  " * (call.call_depth + 1)
            place = _user_line(call) if shows_lines else None
            if place and place != shown:
                lines += [""] if lines else []
                lines.append(f"{indent}# {place}")
                shown = place
            lines.append(indent + call.render())
        return "\n".join(lines)

    @staticmethod
    @contextlib.contextmanager
    def dispatch_hooks(
        record_hook: Hook | None = None, log_hook: Hook | None = None, pre_log_hook: Hook | None = None
    ) -> Iterator[None]:
        """Hooks take (func, types, args, kwargs, result); a pre_log_hook gets the entry in place of the result.

        What a record_hook returns goes to the entry's `record`. What the others return goes to its `log`, and is shown.
        """
        with (
            _added_to(hooks.record_hooks, record_hook),
            _added_to(hooks.log_hooks, log_hook),
            _added_to(hooks.pre_log_hooks, pre_log_hook),
            hooks.watch_operators() if _listeners.current() else contextlib.nullcontext(),
        ):
            yield

    @staticmethod
    @contextlib.contextmanager
    def record_outputs() -> Iterator[None]:
        """Keep a copy of each result, in the entry's `record["output"]`."""
        triton_hooks.output_keepers += 1
        try:
            with DebugMode.dispatch_hooks(
                lambda *call: {"output": pytree.tree_map_only(torch.Tensor, torch.clone, call[-1])}
            ):
                yield
        finally:
            triton_hooks.output_keepers -= 1

    @staticmethod
    @contextlib.contextmanager
    def log_tensor_hashes(hash_fn: Hasher | str | list[str] = "norm", hash_inputs: bool = False) -> Iterator[None]:
        hasher = hashes.choose_hasher(hash_fn)

        def hash_result(func: Any, _types: Any, _args: Any, _kwargs: Any, result: Any) -> dict[str, Any] | None:
            return hash_all(hasher, func, "hash", result)

        def hash_arguments(func: Any, _types: Any, args: Any, kwargs: Any, _call: Any) -> dict[str, Any] | None:
            return hash_all(hasher, func, "input_hash", (args, kwargs))

        with (
            _added_to(triton_hooks.output_hashers, hasher),
            _added_to(triton_hooks.input_hashers, hash_inputs and hasher),
            DebugMode.dispatch_hooks(log_hook=hash_result, pre_log_hook=hash_arguments if hash_inputs else None),
        ):
            yield

    @staticmethod
    def check_hash_mismatches(
        logs1: list[Call], logs2: list[Call], compare_inputs: bool = False
    ) -> list[dict[str, Any]]:
        """Raises ValueError unless the logs have the same operators."""
        return hashes.find_mismatches(logs1, logs2, compare_inputs=compare_inputs)

    @staticmethod
    def save_logs(logs: list[Call], destination: storage.Place) -> None:
        storage.save(logs, destination)

    @staticmethod
    def load_logs(source: storage.Place) -> list[Call]:
        return storage.load(source)

    annotate = _annotate = staticmethod(_marks.annotate)
