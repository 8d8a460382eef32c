"""Saves and loads a DebugMode's log, in PyTorch's own format, so that each reads the other's files."""

from __future__ import annotations

import dataclasses
import json
import math
import os
from pathlib import Path
from typing import IO, Any

from .calls import AnnotateCall, Call, OpCall, OutputPlacementCall, RedistributeCall, TritonKernelCall

Place = str | os.PathLike[str] | IO[str]

_HEADING = {"format": "torch.utils._debug_mode.DebugMode.logs", "version": 1}
_KINDS = {kind.kind: kind for kind in (AnnotateCall, OpCall, OutputPlacementCall, RedistributeCall, TritonKernelCall)}
_NOT_STORED = ("record", "function", "args", "kwargs")
# JSON would lose their tuples and their NaNs.
_TAGGED = ("log", "pre_hashes", "post_hashes")


def _stored_fields(kind: type[Call]) -> list[str]:
    return [field.name for field in dataclasses.fields(kind) if field.name not in _NOT_STORED]


def _tag(value: Any) -> dict[str, Any]:
    match value:
        case float() if not math.isfinite(value):
            return {"type": "nonfinite_float", "value": str(value)}
        case None | bool() | int() | float() | str():
            return {"type": "scalar", "value": value}
        case tuple() | list():
            return {"type": "tuple" if isinstance(value, tuple) else "list", "items": list(map(_tag, value))}
        case dict() if all(isinstance(key, str) for key in value):
            return {"type": "dict", "items": [[key, _tag(item)] for key, item in value.items()]}
    raise TypeError(f"a log can hold numbers, text, tuples, lists and dicts with text keys, but not {value!r}")


def _untag(tagged: Any) -> Any:
    match tagged:
        case {"type": "scalar", "value": value}:
            return value
        case {"type": "nonfinite_float", "value": value}:
            return float(value)
        case {"type": "tuple" | "list" as kind, "items": list(items)}:
            return (tuple if kind == "tuple" else list)(map(_untag, items))
        case {"type": "dict", "items": list(items)}:
            return {key: _untag(item) for key, item in items}
    raise ValueError(f"{tagged!r} is no stored value")


def _convert(fields: dict[str, Any], converter: Any) -> dict[str, Any]:
    return {
        name: converter(value) if name in _TAGGED and value is not None else value for name, value in fields.items()
    }


def save(calls: list[Call], destination: Place) -> None:
    entries = [
        {"type": call.kind, **_convert({name: getattr(call, name) for name in _stored_fields(type(call))}, _tag)}
        for call in calls
    ]
    # Whole, before the file is opened, so that an entry that cannot be stored does not cost an earlier file.
    text = json.dumps({**_HEADING, "logs": entries}, allow_nan=False) + "\n"
    if isinstance(destination, str | os.PathLike):
        Path(destination).write_text(text, encoding="utf-8")
    else:
        destination.write(text)


def load(source: Place) -> list[Call]:
    stored = json.loads(Path(source).read_bytes() if isinstance(source, str | os.PathLike) else source.read())
    if not isinstance(stored, dict) or stored.get("format") != _HEADING["format"]:
        raise ValueError("this is not a log that DebugMode.save_logs wrote")
    if stored.get("version") != _HEADING["version"]:
        raise ValueError(f"the log is of version {stored.get('version')!r}, and oddrank reads version 1")
    try:
        kinds = [_KINDS[entry["type"]] for entry in stored["logs"]]
        return [
            kind(**_convert({name: entry[name] for name in _stored_fields(kind) if name in entry}, _untag))
            for kind, entry in zip(kinds, stored["logs"], strict=True)
        ]
    except (KeyError, TypeError) as error:
        raise ValueError(f"the log is damaged: {error!r}") from error
