"""Inductor's Triton launches, which do not pass through the dispatcher."""

from __future__ import annotations

import functools
from typing import Any

from . import _listeners, _operators
from ._dynamo import untraced


def watch(heuristics: Any) -> None:
    run = heuristics.CachingAutotuner.run

    @functools.wraps(run)
    @untraced
    def run_and_record(autotuner: Any, *args: Any, **kwargs: Any) -> Any:
        listeners = _listeners.current()
        if kwargs.get("benchmark_run") or not (listeners or _operators.is_recording):
            return run(autotuner, *args, **kwargs)
        name = autotuner.fn.__name__
        arguments = dict(zip(autotuner.triton_meta.get("signature", ()), args, strict=False))
        mutated = autotuner.inductor_meta.get("mutated_arg_names", ())
        calls = [listener.on_triton_launch(name, arguments) for listener in listeners]
        _operators.begin(
            "triton", name, [(key, value, "out_ptr" in key or key in mutated) for key, value in arguments.items()]
        )
        try:
            # Autotuning copies and clears tensors, which is none of the program's doing.
            with _operators.suspended():
                result = run(autotuner, *args, **kwargs)
                for call in calls:
                    call.finish(arguments)
            return result
        finally:
            _operators.library().oddrank_ops_end()

    heuristics.CachingAutotuner.run = run_and_record
