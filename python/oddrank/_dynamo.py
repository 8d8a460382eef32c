"""Keeps oddrank's functions out of torch.compile."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any, TypeVar

import torch

Function = TypeVar("Function", bound=Callable[..., Any])


def untraced(function: Function) -> Function:
    """Dynamo would compile a function of oddrank's that is called between two of its graphs."""
    frames = torch._C._dynamo.eval_frame
    with contextlib.suppress(AttributeError):
        skip = frames._FrameAction.SKIP
        frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    return function
