"""What the hooks on PyTorch share: the native operator recorder, and the names of modules and parameters."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import weakref
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any

import torch

from . import _native
from ._native import encode

is_recording = False
# The outermost modules that have run. A module need not be hashable.
roots: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


@functools.cache
def library() -> ctypes.PyDLL:
    """Raises BuildError. The recorder does nothing until _tracing has installed its hooks."""
    return _native.load_operators()


def name_modules(root: Any) -> list[tuple[Any, str]]:
    """The module and all within it, in the order of named_modules(), which programs may override."""
    named: dict[int, tuple[Any, str]] = {}
    unvisited = [(root, type(root).__name__)]
    while unvisited:
        module, full_name = unvisited.pop()
        if module is None or id(module) in named:
            continue
        named[id(module)] = module, full_name
        children = vars(module).get("_modules", {})
        unvisited += reversed([(child, f"{full_name}.{key}") for key, child in children.items()])
    return list(named.values())


def name_parameters(root: Any, kind: str = "_parameters") -> list[tuple[Any, str]]:
    """A parameter that modules share goes by its first name. The other kind is "_buffers"."""
    named: dict[int, tuple[Any, str]] = {}
    for module, name in name_modules(root):
        for key, parameter in vars(module).get(kind, {}).items():
            if parameter is not None:
                named.setdefault(id(parameter), (parameter, f"{name}.{key}"))
    return list(named.values())


def find_module(frames: Iterable[FrameType]) -> str:
    """The full name of the innermost module that has a frame among these, which come innermost first."""
    call = torch.nn.Module._wrapped_call_impl.__code__
    running = [frame.f_locals["self"] for frame in frames if frame.f_code is call]
    names = {
        id(module): name for root in (list(roots.values()) if running else ()) for module, name in name_modules(root)
    }
    return next((names[id(module)] for module in running if id(module) in names), "")


def address_of(tensor: Any) -> int:
    with torch._C.DisableTorchFunction():
        return int(tensor._cdata)


@contextlib.contextmanager
def suspended() -> Iterator[None]:
    """Leave this thread's operators out of the log and of every DebugMode."""
    library().oddrank_ops_suspend(1)
    try:
        yield
    finally:
        library().oddrank_ops_suspend(-1)


def begin(kind: str, name: str, arguments: Iterable[tuple[str | None, Any, bool]]) -> None:
    """Each argument is a keyword, a value, and whether the scope writes to it."""
    triples = [(keyword and encode(keyword), _plain(value), is_written) for keyword, value, is_written in arguments]
    library().oddrank_ops_begin(kind.encode(), encode(name), triples)


def _plain(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return [address_of(value)]
    return value if value is None or type(value) in (bool, int, float) else encode(value)
