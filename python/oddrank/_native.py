"""Loads the native libraries and declares their functions."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
from ctypes import POINTER, c_bool, c_char_p, c_double, c_int, c_int64, c_uint32, c_uint64, c_ulong, c_void_p, py_object
from typing import Any

from . import _build


class TracebackEntry(ctypes.Structure):
    _fields_ = (("file", c_char_p), ("function", c_char_p), ("line", c_int))


_PRELOAD = {
    "oddrank_recorder": (c_void_p,),
    "oddrank_explain_gap": (None, c_char_p),
    "oddrank_remark": (None, c_char_p),
    "oddrank_mark": (None, c_int, c_char_p, c_uint32),
    "oddrank_join": (c_bool, c_int, c_int, c_char_p, c_bool, c_bool, c_bool),
    "oddrank_log_identity": (c_void_p,),
    "oddrank_allow_move": (None,),
    "oddrank_note_start": (None, c_char_p, c_char_p),
    "oddrank_claim_place": (c_int, c_char_p),
    "oddrank_define_side_group": (c_uint32, c_uint64, c_uint32, c_uint32, c_char_p),
    "oddrank_is_recording": (c_bool,),
    "oddrank_note_hidden_calls": (None, c_char_p),
    "oddrank_library_root": (None, c_char_p),
    "oddrank_raised_in": (None, c_char_p),
    "oddrank_awaits": (None, c_char_p, c_char_p),
    "oddrank_life": (None, c_char_p, c_int, c_char_p, POINTER(TracebackEntry), c_int),
}
_PROBE = {
    "oddrank_attach": (None, c_void_p, c_ulong),
    "oddrank_follow_backward_passes": (None, c_void_p),
    "oddrank_watch_unwinding": (py_object, py_object),
    "oddrank_interpreter": (c_void_p,),
}
_ADAPTER = {
    "oddrank_c10d_install": (c_char_p, c_void_p),
    "oddrank_c10d_define_group": (c_uint32, c_char_p, POINTER(c_int), c_int, c_char_p, c_char_p, c_int),
    "oddrank_c10d_bind_group": (None, c_char_p, c_uint32, c_uint32),
    "oddrank_c10d_leave_group": (None, c_uint32),
    "oddrank_c10d_declare_group": (None, c_uint32, c_uint32),
    "oddrank_c10d_begin_init": (c_uint32, c_uint32),
    "oddrank_c10d_begin_connect": (c_uint32, c_uint32),
    "oddrank_c10d_begin_split": (c_uint32, c_uint32),
    "oddrank_c10d_begin_future_wait": (None,),
    "oddrank_c10d_end_future_wait": (None, c_bool),
    "oddrank_c10d_end": (None, c_uint32, c_char_p),
}


_OPERATORS = {
    "oddrank_ops_attach": (None, c_void_p, c_void_p, c_void_p, c_void_p, py_object, py_object, py_object, py_object),
    "oddrank_ops_record": (None, c_int, c_char_p, c_char_p, c_char_p, c_bool),
    "oddrank_ops_learn_dtensor": (None, py_object, py_object),
    "oddrank_ops_suspend": (None, c_int),
    "oddrank_ops_set_step": (None, c_uint32),
    "oddrank_ops_begin": (None, c_char_p, c_char_p, py_object),
    "oddrank_ops_end": (None,),
    "oddrank_ops_finish": (None,),
    "oddrank_ops_compilation": (None, c_char_p, c_char_p, c_char_p),
    "oddrank_ops_learn_parameter": (None, py_object, c_char_p),
    "oddrank_ops_watch_steps": (None, py_object),
    "oddrank_ops_want": (None, c_uint32),
    "oddrank_ops_reductions": (c_uint64,),
    "oddrank_ops_reductions_in_backward": (c_uint64,),
    "oddrank_ops_calls_by_hand": (c_uint64,),
    "oddrank_ops_fingerprint": (c_uint64, py_object),
    "oddrank_ops_new_ticket": (c_uint64,),
    "oddrank_ops_deliver": (None, c_uint64, c_bool, c_uint64, c_double),
    "oddrank_ops_is_selected": (c_bool, c_char_p),
    "oddrank_ops_collectives_on": (c_uint64, c_uint32),
    "oddrank_ops_mark_stepped": (None, py_object),
    "oddrank_ops_layout": (None, py_object, c_bool, py_object, py_object),
    "oddrank_ops_replicas": (None, c_uint64, c_uint64, c_uint32, c_char_p, c_uint32, py_object, c_char_p),
    "oddrank_capture_new": (c_void_p, c_bool, c_bool, c_bool, c_bool),
    "oddrank_capture_start": (None, c_void_p),
    "oddrank_capture_stop": (None, c_void_p),
    "oddrank_capture_delete": (None, c_void_p),
    "oddrank_capture_size": (c_int64, c_void_p),
    "oddrank_capture_running": (c_int64, c_void_p, c_char_p),
    "oddrank_capture_number": (c_int64, c_void_p, py_object),
    "oddrank_capture_describe": (py_object, c_void_p, c_int64),
}


def encode(text: object) -> bytes:
    try:
        return os.fsencode(str(text)).replace(b"\0", b"\\0")
    except UnicodeEncodeError:
        return str(text).encode(errors="backslashreplace").replace(b"\0", b"\\0")


def recorder() -> int:
    address: int = preload().oddrank_recorder()
    return address


def explain_gap(text: str) -> None:
    preload().oddrank_explain_gap(encode(text))


def remark(text: str) -> None:
    """Name a blind spot that hides no call, in the log that this process has now or gets later."""
    preload().oddrank_remark(encode(text))


@functools.cache
def load_probe() -> ctypes.PyDLL:
    return _load_recorder(_build.python_probe(), _PROBE)


def load_adapter() -> ctypes.PyDLL:
    return _load_recorder(_build.torch_adapter(), _ADAPTER)


def set_step(number: int) -> None:
    preload().oddrank_mark(2, None, number)


def address_in_preload(name: str) -> int | None:
    return ctypes.cast(getattr(preload(), name, 0), c_void_p).value


def load_operators() -> ctypes.PyDLL:
    return _load_recorder(_build.torch_operators(), _OPERATORS)


def load_allocator() -> ctypes.PyDLL:
    return _load_recorder(_build.torch_allocator(), {"oddrank_allocator_install": (c_char_p, c_void_p)})


@functools.cache
def preload() -> ctypes.PyDLL:
    return _load(_build.HOME / "lib" / "liboddrank_preload.so", _PRELOAD)


def _load_recorder(target: _build.Target, functions: dict[str, Any]) -> ctypes.PyDLL:
    # Every symbol is bound before any code runs, so a shipped library that fails to load has done nothing.
    if shipped := _build.shipped_library(target):
        with contextlib.suppress(OSError):
            return _load(shipped, functions)
    return _load(_build.compiled_library(target), functions)


def _load(path: os.PathLike[str], functions: dict[str, Any]) -> ctypes.PyDLL:
    library = ctypes.PyDLL(os.fspath(path))
    for name, (result, *arguments) in functions.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    return library
