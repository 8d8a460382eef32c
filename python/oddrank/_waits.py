"""Records what a thread waits for where nothing outside the process could tell: a store's key, or a lock file."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any


def watch_stores(c10d: Any) -> None:
    for name in ("TCPStore", "FileStore", "HashStore", "PrefixStore"):
        for method in ("get", "wait"):
            _watch(getattr(c10d, name), method, "store_key", _name_keys)


def watch_file_baton(module: Any) -> None:
    """PyTorch's lock around the build of an extension. A process that is killed leaves its file behind."""
    _watch(module.FileBaton, "wait", "lock_file", lambda baton, *_: baton.lock_file_path)


def watch_filelock(module: Any) -> None:
    _watch(module.BaseFileLock, "acquire", "lock_file", lambda lock, *_: lock.lock_file)


def _name_keys(_store: Any, keys: Any, *_: Any) -> str:
    return keys if isinstance(keys, str) else ", ".join(keys[:4])


def _watch(owner: Any, method: str, what: str, find_subject: Callable[..., Any]) -> None:
    wait = getattr(owner, method)

    @functools.wraps(wait)
    def observed_wait(*args: Any, **kwargs: Any) -> Any:
        with contextlib.suppress(Exception):
            _record(what, find_subject(*args, *kwargs.values()))
        try:
            return wait(*args, **kwargs)
        finally:
            with contextlib.suppress(Exception):
                _record(what, "")

    setattr(owner, method, observed_wait)


def _record(what: str, subject: object) -> None:
    from . import _native

    _native.preload().oddrank_awaits(what.encode(), _native.encode(subject))
