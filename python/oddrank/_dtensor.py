"""DTensor's layouts and redistributions.

DTensor reports its redistributions to whatever `get_active_debug_mode` returns, so oddrank answers that question
where PyTorch has no answer of its own.
"""

from __future__ import annotations

import ctypes
import sys
from typing import Any

import torch

from . import _listeners, _operators
from ._dynamo import untraced
from ._meshes import spell_mesh
from ._native import encode


def spell_placements(spec: Any) -> str:
    if hasattr(spec, "format_shard_order_str"):
        return str(spec.format_shard_order_str(spec.placements, spec.shard_order))
    return "".join(map(str, spec.placements))


def describe_spec(spec: Any) -> bytes:
    return encode(f"{spell_placements(spec)} on {spell_mesh(spec.mesh)}")


class _Redistribution:
    @untraced
    def __init__(self, value: Any, source: Any, target: Any, steps: str | None, is_explicit: bool) -> None:
        self._call = (value, source, target, steps, is_explicit)
        # An operator first names the argument by its position. The tensor itself follows within.
        self._is_logged = _operators.is_recording and not isinstance(value, int) and source != target
        self._listeners = _listeners.current()

    @untraced
    def __enter__(self) -> None:
        value, source, target, steps, is_explicit = self._call
        for listener in self._listeners:
            listener.on_redistribution(*self._call)
        if self._is_logged:
            route = steps or f"{source} -> {target}"
            name = "explicit" if is_explicit else "implicit"
            _operators.begin("redistribute", name, [(None, value, False), (None, route, False)])

    @untraced
    def __exit__(self, *_exception: object) -> None:
        if self._is_logged:
            _operators.library().oddrank_ops_end()
        for listener in self._listeners:
            listener.on_scope_end()


class _Reporter:
    @untraced
    def record_redistribute_calls(
        self,
        arg: Any,
        src_placement: Any,
        dst_placement: Any,
        transform_info_str: str | None = None,
        is_explicit: bool = False,
    ) -> _Redistribution:
        return _Redistribution(arg, src_placement, dst_placement, transform_info_str, is_explicit)

    @untraced
    def record_output_placements(self, output_spec: Any) -> None:
        for listener in _listeners.current():
            listener.on_output_placements(output_spec)


def _answer_in(module: Any, *, is_for_log: bool) -> None:
    # Older releases report nothing. Their layouts are still compared.
    if not hasattr(module, "get_active_debug_mode"):
        return
    ask_pytorch, reporter = module.get_active_debug_mode, _Reporter()

    @untraced
    def get_active_debug_mode() -> Any:
        is_wanted = _listeners.active or (is_for_log and _operators.is_recording)
        return ask_pytorch() or (reporter if is_wanted and not torch.compiler.is_compiling() else None)

    module.get_active_debug_mode = get_active_debug_mode


def watch(native: ctypes.PyDLL, package: Any) -> None:
    native.oddrank_ops_learn_dtensor(package.DTensor, package.DTensor._spec)
    _answer_in(sys.modules[f"{package.__name__}._redistribute"], is_for_log=True)
    _answer_in(sys.modules[f"{package.__name__}._dispatch"], is_for_log=False)
