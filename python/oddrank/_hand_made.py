"""Watches programs put a process group together from a store and a backend, as vLLM does for its stateless groups."""

from __future__ import annotations

import ctypes
import re
import sys
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from . import _rendezvous
from ._harmless import Harmless

if TYPE_CHECKING:
    from ._world import World

_CALL = re.compile(r"_?(all|barrier|broadcast|gather|recv|reduce|scatter|send)")
_harmless = Harmless("a process group that the program made itself was not recorded")
# A store does not tell its prefix.
_prefixes: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
_groups: weakref.WeakKeyDictionary[Any, tuple[World, int]] = weakref.WeakKeyDictionary()


def watch(c10d: Any, find_world: Callable[[], World | None]) -> None:
    _follow(c10d.PrefixStore, "__init__", _note_prefix)
    _follow(c10d.ProcessGroup, "_register_backend", _bind_backend)
    for name in ("ProcessGroupGloo", "ProcessGroupNCCL"):
        if hasattr(c10d, name):
            _watch_backend(getattr(c10d, name), find_world)


def meeting_place(store: Any) -> str:
    return _rendezvous.of_store(store).name + _prefixes.get(store, "")


def _follow(owner: Any, name: str, observer: Callable[..., None]) -> None:
    method = getattr(owner, name)

    def followed(*args: Any, **kwargs: Any) -> Any:
        result = method(*args, **kwargs)
        with _harmless:
            observer(*args, *kwargs.values())
        return result

    setattr(owner, name, followed)


def _note_prefix(store: Any, *arguments: Any) -> None:
    inner, prefix = sorted(arguments, key=lambda argument: isinstance(argument, (str, bytes)))
    _prefixes[store] = f"{_prefixes.get(inner, '')}/{prefix!s}"


def _bind_backend(process_group: Any, *arguments: Any) -> None:
    for backend, (world, group) in list(_groups.items()):
        if any(argument is backend for argument in arguments):
            # pybind11 keeps the C++ object's address right after the Python object's header.
            world.bind_address(ctypes.c_size_t.from_address(id(process_group) + object.__basicsize__).value, group)


def _watch_backend(kind: Any, find_world: Callable[[], World | None]) -> None:
    initialise = kind.__init__
    calls = [name for name in dir(kind) if _CALL.match(name)]

    def initialise_and_record(backend: Any, *args: Any, **kwargs: Any) -> None:
        world, call, failure = None, 0, None
        with _harmless:
            named = dict(zip(("store", "rank", "size"), args, strict=False)) | kwargs
            is_by_hand = not sys._getframe(1).f_globals.get("__name__", "").startswith("torch.")
            if is_by_hand and 0 <= named["rank"] < named["size"] and (world := find_world()):
                name = _rendezvous.of_store(named["store"]).name.rpartition("/")[2]
                group = world.define_side_group(name, meeting_place(named["store"]), named["rank"], named["size"])
                _groups[backend] = world, group
                call = world.begin_joining(group)
                while calls:
                    _watch_direct_calls(kind, calls.pop())
        try:
            initialise(backend, *args, **kwargs)
        except BaseException as error:
            failure = error
            raise
        finally:
            with _harmless:
                if world is not None:
                    world.end_call(call, failure)

    kind.__init__ = initialise_and_record


def _watch_direct_calls(kind: Any, name: str) -> None:
    """A call on the backend itself bypasses the dispatcher."""
    method = getattr(kind, name)

    def noted(backend: Any, *args: Any, **kwargs: Any) -> Any:
        with _harmless:
            if backend in _groups:
                from . import _rank

                _rank.note_hidden_calls(f"calls made directly on a {kind.__name__} were not recorded")
        return method(backend, *args, **kwargs)

    setattr(kind, name, noted)
