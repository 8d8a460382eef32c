"""Sets up the native operator recorder, and tells it what only Python knows."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import functools
import os
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import torch

from . import _build, _import_hook, _native
from ._native import encode

Function = TypeVar("Function", bound=Callable[..., Any])

is_recording = False
# The outermost modules that have run. A module need not be hashable.
roots: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


@functools.cache
def library() -> ctypes.PyDLL:
    """Raises BuildError."""
    from . import _compilations, _dtensor, _triton

    native = _native.load_operators()
    native.oddrank_ops_attach(
        _native.recorder(),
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
    global is_recording
    try:
        native = library()
    except (_build.BuildError, OSError) as error:
        _native.remark(f"operators and modules were not recorded: {error}")
        return
    choices = (encode(os.environ.get(f"ODDRANK_{name}", "")) for name in ("RANKS", "STEPS", "MODULES"))
    native.oddrank_ops_record(rank, *choices, os.environ.get("ODDRANK_LEVEL") == "values")
    if not is_recording:
        from . import _layouts, _replicas

        atexit.register(native.oddrank_ops_finish)
        _layouts.watch()
        if interval := os.environ.get("ODDRANK_CHECK_REPLICAS"):
            _replicas.watch(int(interval))
    is_recording = True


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


def name_parameters(root: Any) -> list[tuple[Any, str]]:
    """A parameter that modules share goes by its first name."""
    named: dict[int, tuple[Any, str]] = {}
    for module, name in name_modules(root):
        for key, parameter in vars(module).get("_parameters", {}).items():
            if parameter is not None:
                named.setdefault(id(parameter), (parameter, f"{name}.{key}"))
    return list(named.values())


def address_of(tensor: Any) -> int:
    with torch._C.DisableTorchFunction():
        return int(tensor._cdata)


def _name_for_log(root: Any) -> list[tuple[Any, bytes]]:
    """A compiler's graph is a module too, but none of the program's, so it gets no name."""
    if isinstance(root, torch.fx.GraphModule) and next(root.parameters(), None) is None:
        return [(root, b"")]
    if is_recording:
        roots[id(root)] = root
        for parameter, name in name_parameters(root):
            library().oddrank_ops_learn_parameter(address_of(parameter), encode(name))
    return [(module, encode(name)) for module, name in name_modules(root)]


def untraced(function: Function) -> Function:
    """Dynamo would compile a function of oddrank's that is called between two of its graphs."""
    frames = torch._C._dynamo.eval_frame
    with contextlib.suppress(AttributeError):
        skip = frames._FrameAction.SKIP
        frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    return function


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
