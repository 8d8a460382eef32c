"""Records how a Python program ends: an exception, caught or not, sys.exit, or running off its end."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from types import FrameType, TracebackType
from typing import Any, NoReturn

from . import _native

_has_reported_uncaught = False
# Python reserves the tools 0 to 2 and 5.
_MONITORING_TOOL = 4
# Set once operators are recorded. It names the innermost module among these frames.
find_module: Callable[[Iterable[FrameType]], str] | None = None


def watch() -> None:
    print_exception, leave = sys.excepthook, sys.exit

    def excepthook(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        # Libraries also call the hook merely to print an exception that they have caught.
        if error is getattr(sys, "last_value", None) and not hasattr(sys, "ps1"):
            report_uncaught(error)
        print_exception(kind, error, traceback)

    @functools.wraps(leave)
    def exit_and_report(status: Any = None, /) -> NoReturn:
        if threading.get_ident() == threading.main_thread().ident:
            _report_exit_request(status)
        leave(status)

    sys.excepthook, sys.exit = excepthook, exit_and_report
    # Unlike atexit, this runs before the interpreter waits for other threads, and in multiprocessing's children.
    with contextlib.suppress(AttributeError, RuntimeError):
        threading._register_atexit(_report_shutdown)  # type: ignore[attr-defined]


def watch_unwinding(probe: ctypes.PyDLL) -> None:
    on_raise = probe.oddrank_watch_unwinding(report_caught)
    monitoring = getattr(sys, "monitoring", None)
    if monitoring is not None and monitoring.get_tool(_MONITORING_TOOL) is None:
        monitoring.use_tool_id(_MONITORING_TOOL, "oddrank")
        monitoring.register_callback(_MONITORING_TOOL, monitoring.events.RAISE, on_raise)
        monitoring.set_events(_MONITORING_TOOL, monitoring.events.RAISE)


def report_caught(error: BaseException, traceback: TracebackType) -> None:
    """The program has not asked for the exception's text, so none of its code is run to make one."""
    words = [word for word in error.args if type(word) is str]
    frames = _frames_in(traceback)
    _record_position(frames)
    # The count tells the frames that were unwound from those that are still running.
    text = ": ".join((type(error).__name__, *words[:1]))
    _record("caught", len(frames) - 1, text, [*frames, *_frames_from(traceback.tb_frame.f_back)])


def report_uncaught(error: BaseException) -> None:
    global _has_reported_uncaught
    _has_reported_uncaught = True
    frames = _frames_in(error.__traceback__)
    _record_position(frames)
    _record("exception", 1, describe(error), frames)


def describe(error: BaseException) -> str:
    with contextlib.suppress(Exception):
        if message := str(error):
            return f"{type(error).__name__}: {message}"
    return type(error).__name__


def _report_exit_request(status: object) -> None:
    code = 0 if status is None else status & 0xFF if isinstance(status, int) else 1
    handled = sys.exc_info()[1]
    # torch.multiprocessing and many frameworks turn an exception into sys.exit(1).
    if code != 0 and handled is not None and not isinstance(handled, SystemExit):
        frames = _frames_in(handled.__traceback__)
        _record_position(frames)
        _record("exit_request", code, describe(handled), frames)
        return
    _record("exit_request", code, "", _frames_from(sys._getframe(1).f_back))


def _report_shutdown() -> None:
    # The program may have replaced sys.excepthook with one that does not chain.
    error = getattr(sys, "last_value", None)
    if error is not None and not _has_reported_uncaught and _reached_top_level(error):
        report_uncaught(error)
    _record("shutdown", 0, "", ())


def _reached_top_level(error: BaseException) -> bool:
    """pytest and interactive shells also set sys.last_value, for exceptions that they caught."""
    traceback = error.__traceback__
    return (
        traceback is not None
        and traceback.tb_frame.f_back is None
        and (traceback.tb_frame.f_code.co_name in ("<module>", "_run_module_as_main"))
    )


# The traceback module is not used, since a process that is ending may be unable to import it.
def _frames_in(traceback: TracebackType | None) -> list[tuple[FrameType, int]]:
    frames = []
    while traceback is not None:
        frames.append((traceback.tb_frame, traceback.tb_lineno))
        traceback = traceback.tb_next
    return frames[::-1]


def _frames_from(frame: FrameType | None) -> Iterator[tuple[FrameType, int]]:
    while frame is not None:
        yield frame, frame.f_lineno
        frame = frame.f_back


def _record_position(frames: list[tuple[FrameType, int]]) -> None:
    with contextlib.suppress(Exception):
        module = find_module(frame for frame, _ in frames) if find_module else ""
        _native.preload().oddrank_raised_in(_native.encode(module))


def _record(stage: str, code: int, text: str, frames: Iterable[tuple[FrameType, int]]) -> None:
    with contextlib.suppress(Exception):
        entries = [
            _native.TracebackEntry(
                _native.encode(frame.f_code.co_filename), _native.encode(frame.f_code.co_name), line or 0
            )
            for frame, line in frames
        ]
        array = (_native.TracebackEntry * len(entries))(*entries)
        _native.preload().oddrank_life(stage.encode(), code, _native.encode(text), array, len(entries))
