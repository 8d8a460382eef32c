"""One DebugMode's log: the native capture of operators, joined with what Python hooks add to it."""

from __future__ import annotations

import sys
import threading
import traceback
import weakref
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils import _pytree as pytree

from .. import _build, _dtensor, _listeners, _operators, _tracing
from .calls import AnnotateCall, Call, OpCall, OutputPlacementCall, RedistributeCall, TritonKernelCall
from .hashes import Hasher

_FIELDS_PER_ENTRY = 5


@dataclass
class Options:
    record_torchfunction: bool
    record_faketensor: bool
    record_realtensor: bool
    record_tensor_attributes: list[str]
    record_nn_module: bool
    store_original_args: bool
    record_stack_trace: bool
    record_output: bool
    record_ids: bool
    record_profiler_context: bool
    record_localtensor: bool
    run_compile_with_interpreter: bool


@dataclass
class TritonHooks:
    input_hashers: list[Hasher] = field(default_factory=list)
    output_hashers: list[Hasher] = field(default_factory=list)
    output_keepers: int = 0


triton_hooks = TritonHooks()


def _hash_arguments(hashers: list[Hasher], arguments: dict[str, Any]) -> dict[str, Any] | None:
    tensors = {name: value for name, value in arguments.items() if isinstance(value, torch.Tensor)}
    return {name: hashers[-1](tensor) for name, tensor in tensors.items()} if hashers else None


@dataclass
class TritonLaunch:
    call: TritonKernelCall

    def finish(self, arguments: dict[str, Any]) -> None:
        self.call.post_hashes = _hash_arguments(triton_hooks.output_hashers, arguments)
        if triton_hooks.output_keepers:
            self.call.record = {"output": pytree.tree_map_only(torch.Tensor, torch.clone, arguments)}


class DebugLog:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.thread = 0
        self.graph_stack_trace: str | None = None
        self._native = _tracing.install()
        self._capture = self._native.oddrank_capture_new(
            options.record_ids, options.record_output, options.record_realtensor, options.record_faketensor
        )
        weakref.finalize(self, self._native.oddrank_capture_delete, self._capture).atexit = False
        # Before which native entry each belongs, its own indentation, and how it changes that of later ones.
        self._inserts: dict[int, list[tuple[Call | None, int, int]]] = defaultdict(list)
        self._details: dict[int, OpCall] = {}
        self._first = 0

    def clear(self) -> None:
        self._first = self._native.oddrank_capture_size(self._capture)
        self._inserts.clear()
        self._details.clear()

    def start(self) -> None:
        self.thread = threading.get_ident()
        self._native.oddrank_capture_start(self._capture)

    def stop(self) -> None:
        self._native.oddrank_capture_stop(self._capture)

    def insert(self, call: Call | None, *, indent: int = 1, opens: int = 0) -> None:
        if call is not None:
            self.add_stack_trace(call)
        self._inserts[self._native.oddrank_capture_size(self._capture)].append((call, indent, opens))

    def running_call(self, function: Any) -> OpCall | None:
        """The entry of the operator that a dispatch mode has been handed, if it has one."""
        name = getattr(function, "__qualname__", "")
        index = self._native.oddrank_capture_running(self._capture, name.encode())
        if index < 0 or index in self._details:
            return None
        call = self._details[index] = OpCall(name)
        self.add_stack_trace(call)
        return call

    def add_stack_trace(self, call: Call) -> None:
        if self.graph_stack_trace:
            call.stack_trace = call.fwd_stack_trace = self.graph_stack_trace
        elif self.options.record_stack_trace:
            frames = [frame for frame in traceback.extract_stack() if not frame.filename.startswith(str(_build.HOME))]
            call.stack_trace = "".join(traceback.format_list(frames))
            node = torch._C._current_autograd_node()
            call.fwd_stack_trace = "".join(node.metadata.get("traceback_", ())) or None if node else None

    def on_scope_end(self) -> None:
        self.insert(None, opens=-1)

    def on_redistribution(self, value: Any, source: Any, target: Any, steps: str | None, is_explicit: bool) -> None:
        texts = (self.spell(value), self.spell(source), self.spell(target))
        self.insert(RedistributeCall(*texts, steps, is_explicit, isinstance(value, int)), opens=1)

    def on_output_placements(self, specs: Any) -> None:
        if self.options.record_output:
            self.insert(OutputPlacementCall(self.spell(specs)))

    def on_triton_launch(self, name: str, arguments: dict[str, Any]) -> TritonLaunch:
        call = TritonKernelCall(name, ", ".join(f"{key}={self.spell(value)}" for key, value in arguments.items()))
        with _operators.suspended():
            call.pre_hashes = _hash_arguments(triton_hooks.input_hashers, arguments)
        self.insert(call)
        return TritonLaunch(call)

    def spell(self, value: Any) -> str:
        """For values that the native capture does not see, or not in enough detail."""
        with torch._C.DisableTorchFunction():
            return str(pytree.tree_map(self._spell_leaf, value))

    def spell_arguments(self, call: OpCall, args: Any, kwargs: dict[str, Any]) -> None:
        call.args_str = ", ".join(map(self.spell, args))
        call.kwargs_str = "".join(f", {key}={self.spell(value)}" for key, value in kwargs.items())

    def spell_output(self, call: OpCall, output: Any) -> None:
        if self.options.record_output and any(leaf is not None for leaf in pytree.tree_leaves(output)):
            call.output_str = f"  ->  {pytree.tree_map(self.spell, output)}"

    def _spell_leaf(self, value: Any) -> Any:
        if type(value).__name__ == "DTensorSpec":
            return _dtensor.spell_placements(value)
        if not isinstance(value, torch.Tensor):
            return value
        from torch.utils._dtype_abbrs import dtype_abbrs

        number = (
            f"${self._native.oddrank_capture_number(self._capture, value._cdata)}" if self.options.record_ids else ""
        )
        names = [name for name in self.options.record_tensor_attributes if hasattr(value, name)]
        attributes = "{" + ", ".join(f"{name}={getattr(value, name)}" for name in names) + "}" if names else ""
        text = f"{number}: {dtype_abbrs[value.dtype]}[{', '.join(map(str, value.shape))}]{attributes}"
        if (package := sys.modules.get("torch.distributed.tensor")) and isinstance(value, package.DTensor):
            return f"dt{text}| {_dtensor.spell_placements(value._spec)}"
        return ("ft" if isinstance(value, torch._subclasses.FakeTensor) else "t") + text

    def _native_entry(self, index: int, kind: str, name: str, args: str, kwargs: str, output: str) -> Any:
        if kind == "annotation":
            return AnnotateCall(args, "annotate"), 0, 0
        if kind not in ("op", "dtensor_op"):
            if not self.options.record_profiler_context:
                return None, 0, 0
            return (None, 0, -1) if kind == "end" else (AnnotateCall(args, "record function"), 0, 1)
        call = self._details.get(index) or OpCall(name)
        if call.args_str is None:
            call.args_str, call.kwargs_str = args, kwargs
        if output and call.output_str is None:
            call.output_str = f"  ->  {output}"
        return call, 1 if kind == "op" else 0, 0

    def calls(self) -> list[Call]:
        fields = self._native.oddrank_capture_describe(self._capture, self._first).split("\0")[:-1]
        entries: list[tuple[Call | None, int, int]] = []
        for index, start in enumerate(range(0, len(fields), _FIELDS_PER_ENTRY), self._first):
            entries += self._inserts.get(index, ())
            entries.append(self._native_entry(index, *fields[start : start + _FIELDS_PER_ENTRY]))
        entries += self._inserts.get(self._first + len(fields) // _FIELDS_PER_ENTRY, ())

        calls, depth = [], 0
        for call, indent, opens in entries:
            if call is not None:
                call.call_depth = depth + indent
                calls.append(call)
            depth += opens
        return calls


def current_logs() -> list[DebugLog]:
    return [listener for listener in _listeners.current() if isinstance(listener, DebugLog)]
