"""Records the batch of a data-parallel model, which should differ from rank to rank."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from .. import _meshes
from .._native import encode
from .._world import World
from . import claims, fingerprints, wrappers

_MOST_ITEMS = 256
_MOST_OPERANDS = 32


@dataclasses.dataclass
class Operands:
    """The data of the first layer and of the loss. Ranks with equal inputs may use other rows, or other labels."""

    peers: claims.Peers
    step: int
    numbers: list[int] = dataclasses.field(default_factory=list)
    tickets: list[int] = dataclasses.field(default_factory=list)
    operators: int = 0

    def add(self, operands: Sequence[Any]) -> bool:
        """Returns whether there are enough."""
        self.operators += 1
        self.numbers += (operand for operand in operands if type(operand) is int)
        tensors = [operand for operand in operands if isinstance(operand, torch.Tensor)]
        self.tickets += filter(None, fingerprints.take(tensors[:_MOST_OPERANDS]))
        return max(self.operators, len(self.tickets)) >= _MOST_OPERANDS

    def record(self) -> None:
        listed = [claims.Tensor(b"operand", ticket) for ticket in self.tickets]
        numbers = encode(_meshes.key_of(*self.numbers))
        claims.write("batch", self.peers, self.step, listed, flags=claims.Flag.AFTER_STEP, settings=numbers)


def record_inputs(step: int) -> Operands | None:
    """Returns None unless such a model is running."""
    frame: Any = sys._getframe()
    calls = []
    while frame := frame.f_back:
        if frame.f_code is torch.nn.Module._wrapped_call_impl.__code__:
            calls.append(frame.f_locals)
    call, peers = next(((call, peers) for call in reversed(calls) if (peers := _peers_of(call["self"]))), (None, None))
    if call is None or peers is None:
        return None
    items = _flatten((call["args"], call["kwargs"]))
    tensors = [item for item in items or () if isinstance(item, torch.Tensor)]
    # Single numbers, such as a time step, are no batch.
    tickets = fingerprints.take(tensors) if any(tensor.numel() > 1 for tensor in tensors) else []
    if items and tickets and all(tickets):
        others = _meshes.key_of(*(item for item in items if not isinstance(item, torch.Tensor)))
        listed = [claims.Tensor(b"input", ticket) for ticket in tickets]
        claims.write("batch", peers, step, listed, settings=encode(others))
    return Operands(peers, step)


def _peers_of(module: Any) -> claims.Peers | None:
    # torch.compile wraps the model in a module of its own.
    module = vars(module).get("_modules", {}).get("_orig_mod", module)
    if isinstance(module, torch.nn.parallel.DistributedDataParallel):
        return wrappers.known.get(module)
    if World.current and any(base.__name__ == "FSDPModule" for base in type(module).__mro__):
        return claims.Peers(_meshes.key_of(type(module).__name__), World.current.size)
    return None


def _flatten(arguments: Any) -> list[Any] | None:
    """The tensors, numbers and texts among the arguments. None if some part is unknown, and so might differ."""
    items: list[Any] = []
    unvisited = [arguments]
    while unvisited and len(items) + len(unvisited) <= _MOST_ITEMS:
        item = unvisited.pop()
        if item is None or isinstance(item, torch.Tensor) or type(item) in (bool, int, float, str):
            items.append(item)
        elif isinstance(item, list | tuple):
            unvisited += item
        elif isinstance(item, Mapping):
            unvisited += item.values()
        elif dataclasses.is_dataclass(item):
            unvisited += (getattr(item, field.name) for field in dataclasses.fields(item))
        else:
            return None
    return None if unvisited else items
