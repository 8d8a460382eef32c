"""Keeps oddrank's failures out of the job. Every Python in the job loads this, so it imports nothing until one."""

from __future__ import annotations


class Harmless:
    """Swallows an exception, and tells the report what was missed because of it."""

    def __init__(self, gap: str) -> None:
        self._gap = gap

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> bool:
        if not isinstance(error, Exception):
            return False
        try:
            from . import _native

            _native.explain_gap(f"{self._gap}: {error!r}")
        except Exception:
            pass  # Nothing can be imported while the interpreter shuts down, or with no descriptor left.
        return True
