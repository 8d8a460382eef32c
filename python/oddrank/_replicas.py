"""Records the fingerprints of parameters around an optimizer's step, for the ranks' records to be compared."""

from __future__ import annotations

import functools
import itertools
import os
import sys
import weakref
from dataclasses import dataclass, field
from typing import Any

import torch

from . import _import_hook, _meshes, _native, _operators
from ._native import encode
from ._operators import address_of
from ._world import World

_AFTER_STEP, _LOCAL_STEP = 1 << 1, 1 << 2
_PARAMETERS_PER_RECORD = 512
# How Megatron and FSDP1 mark a plain parameter that is not the same on all ranks.
_SHARD_MARKS = (("tensor_model_parallel", True), ("allreduce", False), ("_fsdp_flattened", True))


@dataclass
class _Wrapper:
    """A DistributedDataParallel's steps are told apart by its collectives, since ranks that join step unequally."""

    collectives: int = 0
    steps_since: int = 0
    collectives_per_step: int = 0
    steps: int = 0

    def advance(self, collectives: int, interval: int) -> int | None:
        """The step's moment, if it is one to be checked."""
        before, self.collectives, self.steps = self.collectives, collectives, self.steps + 1
        self.steps_since = self.steps_since + 1 if collectives == before else 0
        if self.steps == 3:
            self.collectives_per_step = collectives - before
        period = interval * self.collectives_per_step
        is_due = collectives // period != before // period if period else self.steps == 1 or self.steps % interval == 0
        return collectives << 16 | self.steps_since % 2**16 if is_due or interval == 1 else None


@dataclass
class _Series:
    key: int
    bond: bytes
    members: int
    wrapper: weakref.ref[Any] | None = None
    parameters: list[tuple[bytes, Any]] = field(default_factory=list)
    moment: int | None = None


@dataclass
class _Plan:
    number: int
    identity: tuple[int, ...] = ()
    series: list[_Series] = field(default_factory=list)
    steps: int = 0


_wrappers: weakref.WeakKeyDictionary[Any, _Wrapper] = weakref.WeakKeyDictionary()
_plans: weakref.WeakKeyDictionary[Any, _Plan] = weakref.WeakKeyDictionary()
_numbers = itertools.count()


def watch(interval: int) -> None:
    _import_hook.install({"torch.nn.parallel.distributed": _watch_wrappers})
    _operators.library().oddrank_ops_watch_steps(functools.partial(_around_step, interval))


def _watch_wrappers(module: Any) -> None:
    """A wrapper that the program bypasses never runs, so each is noticed when it is made."""
    initialise = module.DistributedDataParallel.__init__

    @functools.wraps(initialise)
    def initialise_and_notice(wrapper: Any, *args: Any, **kwargs: Any) -> None:
        initialise(wrapper, *args, **kwargs)
        _wrappers[wrapper] = _Wrapper()

    module.DistributedDataParallel.__init__ = initialise_and_notice


def _around_step(interval: int, is_after: bool) -> None:
    frame: Any = sys._getframe()
    while frame and not (frame.f_code.co_name == "wrapper" and frame.f_code.co_filename.endswith("optimizer.py")):
        frame = frame.f_back
    try:
        if frame:
            with torch._C.DisableTorchFunction():
                _record(frame.f_locals["self"], interval, is_after=is_after)
    except Exception as error:
        _native.remark(f"some parameters were not compared between ranks: {error!r}")


def _local(tensor: Any) -> Any:
    return getattr(tensor, "_local_tensor", tensor)


def _record(optimizer: Any, interval: int, *, is_after: bool) -> None:
    if optimizer not in _plans:
        _plans[optimizer] = _Plan(next(_numbers))
    plan, native = _plans[optimizer], _operators.library()
    if not is_after:
        _prepare(plan, optimizer, interval)
    for series in plan.series:
        if series.moment is None:
            continue
        wrapper = series.wrapper() if series.wrapper else None
        flags = _AFTER_STEP * is_after | _LOCAL_STEP * (wrapper is not None and not wrapper.require_forward_param_sync)
        triples = [
            (name, address_of(_local(parameter)), 0 if is_after else _gradient_of(parameter))
            for name, parameter in series.parameters
        ]
        for start in range(0, len(triples), _PARAMETERS_PER_RECORD):
            part, settings = triples[start : start + _PARAMETERS_PER_RECORD], b"" if is_after else _settings(optimizer)
            key = (series.key + start) % 2**64
            native.oddrank_ops_replicas(key, series.moment, series.members, series.bond, flags, part, settings)


def _prepare(plan: _Plan, optimizer: Any, interval: int) -> None:
    native, world = _operators.library(), World.current
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    if os.environ.get("ODDRANK_LEVEL") == "values":
        for parameter in parameters:
            native.oddrank_ops_mark_stepped(address_of(_local(parameter)))
    identity = (id(world), *map(id, parameters))
    if plan.identity != identity:
        plan.identity, plan.series = identity, _divide(parameters, plan.number, world) if world else []
    for series in plan.series:
        if world and series.wrapper and (wrapper := series.wrapper()) is not None:
            collectives = native.oddrank_ops_collectives_on(world.group_named(wrapper.process_group.group_name))
            series.moment = _wrappers[wrapper].advance(collectives, interval)
        else:
            series.moment = plan.steps if plan.steps % interval == 0 and not series.wrapper else None
    plan.steps += 1


def _divide(parameters: list[Any], optimizer: int, world: World) -> list[_Series]:
    """Into those that are replicated over the same ranks, for the same reason."""
    roots = [*_wrappers, *_operators.roots.values()]
    names = {id(parameter): name for root in roots for parameter, name in _operators.name_parameters(root)}
    wrappers = {id(parameter): wrapper for wrapper in _wrappers for parameter in wrapper._module_parameters}
    all_series: dict[object, _Series | None] = {}
    for index, parameter in enumerate(parameters):
        name = encode(names.get(id(parameter), f".parameter {index}"))
        spec, wrapper = getattr(parameter, "_spec", None), wrappers.get(id(parameter))
        is_marked = any(getattr(parameter, mark, None) is value for mark, value in _SHARD_MARKS)
        reason = (spec.mesh, spec.placements) if spec else id(wrapper) if wrapper is not None else is_marked
        if reason not in all_series:
            all_series[reason] = None if reason is True else _begin_series(spec, wrapper, optimizer, world)
        series = all_series[reason]
        if series and series.members > 1 and _operators.library().oddrank_ops_is_selected(name):
            series.parameters.append((name, parameter))
    return [series for series in all_series.values() if series and series.parameters]


def _begin_series(spec: Any, wrapper: Any, optimizer: int, world: World) -> _Series | None:
    if spec:
        mesh = _meshes.examine(spec.mesh)
        key, members = mesh.replicas(spec.placements) if mesh else (0, 0)
        return _Series(_meshes.key_of(key, str(spec.placements), optimizer), b"replicate", members)
    if wrapper is None:
        return _Series(_meshes.key_of(optimizer), b"none", world.size)
    if any("localSGD" in getattr(hook, "__name__", "") for hook, _ in getattr(wrapper, "_comm_hooks", ())):
        return None
    ranks = torch.distributed.get_process_group_ranks(wrapper.process_group)
    key = _meshes.key_of(wrapper.process_group.group_name, ranks, optimizer)
    return _Series(key, b"ddp", len(ranks), weakref.ref(wrapper))


def _gradient_of(parameter: Any) -> int | None:
    gradient = parameter.grad
    if gradient is None:
        return None
    is_alike = getattr(gradient, "placements", None) == getattr(parameter, "placements", None)
    return address_of(_local(gradient)) if is_alike else 0


def _settings(optimizer: Any) -> bytes:
    """One on a line. A tensor is left out, since reading it could wait for the device."""
    groups = optimizer.param_groups
    return encode(
        "\n".join(
            f"{key}={value}" + (f" in group {index}" if len(groups) > 1 else "")
            for index, group in enumerate(groups)
            for key, value in group.items()
            if type(value) in (float, int, bool) or (key == "betas" and type(value[0]) is float)
        )
    )
