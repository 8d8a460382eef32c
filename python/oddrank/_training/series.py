"""Divides an optimizer's parameters into series: those that the same ranks hold, for the same reason."""

from __future__ import annotations

import collections
import gc
import weakref
from dataclasses import dataclass, field
from typing import Any

import torch

from .. import _meshes, _operators
from .._native import encode
from .._world import World
from . import fingerprints, wrappers
from .claims import Peers
from .clock import Clock

# How Megatron and FSDP1 mark a plain parameter that is not the same on all ranks.
_SHARD_MARKS = (("tensor_model_parallel", True), ("allreduce", False), ("_fsdp_flattened", True))
_counts: collections.Counter[int] = collections.Counter()


@dataclass
class Series:
    """It holds no parameter, but their places in the optimizer: a program may replace them, or swap their contents."""

    bond: str
    peers: Peers
    clock: Clock
    wrapper: weakref.ref[Any] | None = None
    is_outside_reducer: bool = False  # it is in a wrapper, which does not reduce it over these peers
    places: list[int] = field(default_factory=list)
    names: list[bytes] = field(default_factory=list)
    is_due: bool = False
    is_local: bool = False  # it has taken a step with gradients that were not reduced
    has_left_wrapper: bool = False  # a new optimizer has taken it over, and trains it without the wrapper
    raw_gradients: list[int] = field(default_factory=list)


def divide(parameters: list[Any], world: World, interval: int | None) -> list[Series]:
    names = _name(parameters)
    owners = {id(parameter): wrapper for wrapper in wrappers.known for parameter in wrapper._module_parameters}
    # An embedding with max_norm changes the rows that this rank looks up.
    modules = [module for root in _roots() for module, _ in _operators.name_modules(root)]
    renormed = {
        id(module.weight) for module in modules if vars(module).get("max_norm") and "weight" in module._parameters
    }
    ignored = {id(parameter) for wrapper in wrappers.known for parameter in wrappers.ignored_by(wrapper)}
    all_series: dict[tuple[str, Peers, bool], Series] = {}
    for place, (parameter, name) in enumerate(zip(parameters, names, strict=True)):
        if (interval is None and id(parameter) in renormed) or not _operators.library().oddrank_ops_is_selected(name):
            continue
        wrapper = None if hasattr(parameter, "_spec") else owners.get(id(parameter))
        for bond, peers in _bonds_of(parameter, wrapper, world):
            history = wrappers.histories[wrapper] if bond == "ddp" else None
            is_beyond = wrapper is not None or id(parameter) in ignored
            is_outside = id(parameter) in history.frozen_when_made if history else is_beyond
            if (bond, peers, is_outside) not in all_series:
                clock = Clock(interval, history.collectives_when_made if history else 0)
                owner = weakref.ref(wrapper) if history else None
                all_series[bond, peers, is_outside] = Series(bond, peers, clock, owner, is_outside)
            series = all_series[bond, peers, is_outside]
            series.places.append(place)
            series.names.append(name)
    for series in all_series.values():
        # The ranks may hold different plain parameters, so optimizers pair up in the order of their first steps.
        declared = series.names if series.bond in ("ddp", "replicate") else ()
        key = _meshes.key_of(series.bond, series.peers.key, series.is_outside_reducer, declared)
        _counts[key] += 1
        series.peers = Peers(_meshes.key_of(key, _counts[key]), series.peers.size)
    return [series for series in all_series.values() if series.peers.size > 1]


def _bonds_of(parameter: Any, wrapper: Any, world: World) -> list[tuple[str, Peers]]:
    if spec := getattr(parameter, "_spec", None):
        mesh = _meshes.examine(spec.mesh)
        if mesh is None:
            return []
        key, count = mesh.replicas(spec.placements)
        copies = ("replicate", Peers(_meshes.key_of(key, str(spec.placements)), count))
        return [("shard", Peers(mesh.ranks_key, len(mesh.ranks))), copies] if count < len(mesh.ranks) else [copies]
    is_marked = any(getattr(parameter, mark, None) is value for mark, value in _SHARD_MARKS)
    plain = ("shard" if is_marked else "none", Peers(0, world.size))
    if wrapper is None:
        return [plain]
    # A wrapper over some of the ranks says nothing of the others, which may hold copies or shards.
    peers = wrappers.known[wrapper]
    return [("ddp", peers), plain] if peers.size < world.size and fingerprints.takes_values() else [("ddp", peers)]


def _roots() -> list[Any]:
    return [*wrappers.known, *_operators.roots.values()]


def _name(parameters: list[Any]) -> list[bytes]:
    """A parameter that is in no module, or would have another's name, has only a number."""
    wanted = {id(parameter) for parameter in parameters}

    def names_in(roots: list[Any]) -> list[dict[int, str]]:
        listed = (
            {id(one): name for one, name in _operators.name_parameters(root) if id(one) in wanted} for root in roots
        )
        return sorted(filter(None, listed), key=len)

    candidates = names_in(_roots())
    if fingerprints.takes_values() and len(candidates[-1] if candidates else ()) < len(wanted):
        # A container, such as a ModuleDict, holds the parameters and never runs.
        modules = [one for one in gc.get_objects() if issubclass(type(one), torch.nn.Module)]
        held = {id(child) for module in modules for child in vars(module).get("_modules", {}).values()}
        candidates = sorted(names_in([module for module in modules if id(module) not in held]) + candidates, key=len)
    found = {address: name for names in candidates for address, name in names.items()}
    counts = collections.Counter(found.values())
    names = (found.get(id(parameter), "") for parameter in parameters)
    return [encode(name if counts[name] == 1 else f".parameter {place}") for place, name in enumerate(names)]
