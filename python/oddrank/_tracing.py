"""Installs the hooks that feed the operator recorder, and starts it."""

from __future__ import annotations

import atexit
import ctypes
import functools
import os
from typing import Any

import torch

from . import (
    _build,
    _compilations,
    _dtensor,
    _import_hook,
    _layouts,
    _life_cycle,
    _native,
    _operators,
    _triton,
)
from ._native import encode
from ._training.steps import watch as watch_training


@functools.cache
def install() -> ctypes.PyDLL:
    """Returns the recorder, with its hooks in place. Raises BuildError."""
    interpreter = _native.load_probe().oddrank_interpreter()
    native = _operators.library()
    native.oddrank_ops_attach(
        _native.recorder(),
        interpreter,
        _native.address_in_preload("oddrank_fingerprint"),
        _native.address_in_preload("oddrank_fingerprint_on_device"),
        torch.nn.Module._wrapped_call_impl.__code__,
        _name_for_log,
        _dtensor.describe_spec,
        torch._C._dynamo.eval_frame.set_eval_frame,
    )
    _import_hook.install(
        {
            "torch.distributed.tensor": functools.partial(_dtensor.watch, native),
            "torch._dynamo.callback": functools.partial(_compilations.watch, native),
            "torch._inductor.runtime.triton_heuristics": _triton.watch,
        }
    )
    return native


def record(rank: int) -> None:
    """Write this process's operators to its log, as far as the launcher's options say."""
    try:
        native = install()
    except (_build.BuildError, OSError) as error:
        _native.remark(f"operators and modules were not recorded: {error}")
        return
    choices = (encode(os.environ.get(f"ODDRANK_{name}", "")) for name in ("RANKS", "STEPS", "MODULES"))
    native.oddrank_ops_record(rank, *choices, os.environ.get("ODDRANK_LEVEL") == "values")
    if not _operators.is_recording:
        atexit.register(native.oddrank_ops_finish)
        _life_cycle.find_module = _operators.find_module
        _layouts.watch()
        if (interval := os.environ.get("ODDRANK_CHECK_REPLICAS")) != "0":
            watch_training(int(interval) if interval else None)
    _operators.is_recording = True


def _name_for_log(root: Any) -> list[tuple[Any, bytes]]:
    """A compiler's graph is a module too, but none of the program's, so it gets no name."""
    if isinstance(root, torch.fx.GraphModule) and next(root.parameters(), None) is None:
        return [(root, b"")]
    if _operators.is_recording:
        _operators.roots[id(root)] = root
        for parameter, name in _operators.name_parameters(root):
            _operators.library().oddrank_ops_learn_parameter(_operators.address_of(parameter), encode(name))
    return [(module, encode(name)) for module, name in _operators.name_modules(root)]
