"""Notices each DistributedDataParallel as it is made, since one that the program bypasses never runs."""

from __future__ import annotations

import collections
import functools
import weakref
from dataclasses import dataclass, field
from typing import Any

import torch

from .. import _meshes, _native, _operators
from .._native import encode
from .._world import World
from . import claims


@dataclass
class History:
    collectives_when_made: int
    frozen_when_made: set[int]  # the parameters' ids
    # For each series, by its first name: the reductions that backward passes had made when it was last stepped.
    reductions_at_step: dict[bytes, int] = field(default_factory=dict)


# Each is numbered among those of its group, which all the members make in one order.
known: weakref.WeakKeyDictionary[Any, claims.Peers] = weakref.WeakKeyDictionary()
histories: weakref.WeakKeyDictionary[Any, History] = weakref.WeakKeyDictionary()
_counts: collections.Counter[int] = collections.Counter()


def watch(module: Any) -> None:
    initialise = module.DistributedDataParallel.__init__

    @functools.wraps(initialise)
    def initialise_and_notice(wrapper: Any, *args: Any, **kwargs: Any) -> None:
        initialise(wrapper, *args, **kwargs)
        try:
            _notice(wrapper)
        except Exception as error:
            _native.remark(f"some parameters were not compared between ranks: {error!r}")

    module.DistributedDataParallel.__init__ = initialise_and_notice


def collectives_of(wrapper: Any) -> int:
    group = World.current.group_named(wrapper.process_group.group_name) if World.current else 0
    return int(_operators.library().oddrank_ops_collectives_on(group))


def ignored_by(wrapper: Any) -> list[Any]:
    named = _operators.name_parameters(wrapper) if wrapper.parameters_to_ignore else ()
    return [parameter for parameter, name in named if _is_ignored(wrapper, name)]


def note_step(wrapper: Any, name: bytes) -> bool:
    """Returns whether these parameters have been stepped before, and no backward pass has reduced anything since."""
    known_counts = histories[wrapper].reductions_at_step
    before, known_counts[name] = known_counts.get(name), _operators.library().oddrank_ops_reductions_in_backward()
    return before == known_counts[name]


def keeps_replicas(wrapper: Any, *, is_sampled: bool) -> bool:
    """A hook of the program's own may give each rank another gradient. Only a look at every step could tell."""
    hooks = [getattr(hook, "func", hook) for hook, _ in getattr(wrapper, "_comm_hooks", ())]
    if is_sampled:
        return all(getattr(hook, "__module__", "").endswith((".default_hooks", ".powerSGD_hook")) for hook in hooks)
    return not any("localSGD" in getattr(hook, "__name__", "") for hook in hooks)


def _is_ignored(wrapper: Any, full_name: str) -> bool:
    prefix = f"{type(wrapper).__name__}.module."
    return full_name[len(prefix) :] in wrapper.parameters_to_ignore


def _notice(wrapper: Any) -> None:
    ranks = torch.distributed.get_process_group_ranks(wrapper.process_group)
    group = _meshes.key_of(wrapper.process_group.group_name, ranks)
    _counts[group] += 1
    peers = known[wrapper] = claims.Peers(_meshes.key_of(group, _counts[group]), len(ranks))
    frozen = {id(parameter) for parameter in wrapper._module_parameters if not parameter.requires_grad}
    histories[wrapper] = History(collectives_of(wrapper), frozen)
    copies_buffers = vars(wrapper).get("forward_sync_buffers", vars(wrapper).get("broadcast_buffers"))
    for moment, kind in enumerate(("_parameters", "_buffers") if copies_buffers else ("_parameters",)):
        names = [name for _, name in _operators.name_parameters(wrapper, kind)]
        listed = [claims.Tensor(encode(name)) for name in names if not _is_ignored(wrapper, name)]
        if listed:
            claims.write("names", peers, moment, listed)
