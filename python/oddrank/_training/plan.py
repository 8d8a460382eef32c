"""What is recorded of one optimizer's parameters and settings around its steps."""

from __future__ import annotations

from typing import Any

from .. import _meshes, _operators
from .._native import encode
from .._operators import address_of
from .._world import World
from . import claims, fingerprints, wrappers
from .claims import Flag, Peers
from .series import Series, divide

# Programs keep things of their own in a parameter group too, which may differ by rank.
_SETTINGS = ("lr", "betas", "eps", "weight_decay", "momentum", "dampening", "nesterov", "amsgrad", "maximize", "alpha")
_MOST_DIVISIONS = 8
_STEPS_BETWEEN_LOADS = 32
# Plain parameters show themselves to be copies by their gradients, which are sampled up to this step.
_STEPS_WITH_GRADIENTS = 4


def _local(tensor: Any) -> Any:
    return getattr(tensor, "_local_tensor", tensor)


def _gradient_of(parameter: Any) -> Any:
    """None if there is none, or if it is laid out otherwise than the parameter, and so need not be a copy."""
    gradient = parameter.grad
    is_alike = getattr(gradient, "placements", None) == getattr(parameter, "placements", None)
    return _local(gradient) if is_alike else None


def _parameters_of(optimizer: Any) -> list[Any]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def _settings_of(optimizer: Any) -> bytes:
    """One on a line. A tensor is left out, since reading it could wait for the device."""
    groups = optimizer.param_groups
    return encode(
        "\n".join(
            f"{key}={value}" + (f" in group {index}" if len(groups) > 1 else "")
            for index, group in enumerate(groups)
            for key in _SETTINGS
            if isinstance(value := group.get(key), float | int) or (type(value) is tuple and type(value[0]) is float)
        )
    )


class Plan:
    """With no interval, steps are sampled: ever more rarely, and only as they begin."""

    def __init__(self, interval: int | None) -> None:
        self.interval = interval
        self.series: list[Series] = []
        self._identity: tuple[Any, ...] = ()
        self._divisions = 0
        self._settings_peers: Peers | None = None
        self._reductions = 0
        self._steps = self._step_of_load = 0
        self._version = self._writes_per_step = 0

    def begin_step(self, optimizer: Any) -> None:
        native = _operators.library()
        ends = [(group["params"][0], group["params"][-1]) for group in optimizer.param_groups if group["params"]]
        sizes = [len(group["params"]) for group in optimizer.param_groups]
        self._divide_anew(optimizer, (id(World.current), sizes, [(id(first), id(last)) for first, last in ends]))
        if fingerprints.takes_values():
            for parameter in _parameters_of(optimizer):
                native.oddrank_ops_mark_stepped(address_of(_local(parameter)))
        is_loaded = self._notice_load(sum(first._version + last._version for first, last in ends))
        before, self._reductions = self._reductions, native.oddrank_ops_reductions()
        for series in self.series:
            self._advance(series, is_loaded=is_loaded, has_reduced=before != self._reductions)
        if not self.series:
            return
        settings, first = _settings_of(optimizer), self.series[0]
        if self._settings_peers and not first.has_left_wrapper:
            flags = Flag.LOCAL_STEP if first.is_local else Flag.NONE
            claims.write("settings", self._settings_peers, first.clock.moment, [], flags=flags, settings=settings)
        self._claim(optimizer, Flag.NONE, settings)

    def end_step(self, optimizer: Any) -> None:
        self._claim(optimizer, Flag.AFTER_STEP, b"")

    def end_backward(self, optimizer: Any) -> None:
        parameters = _parameters_of(optimizer)
        for series in self.series if self.interval == 1 else ():
            if series.places[-1] < len(parameters):
                series.raw_gradients = fingerprints.take([_gradient_of(parameters[place]) for place in series.places])

    def _divide_anew(self, optimizer: Any, identity: tuple[Any, ...]) -> None:
        if identity == self._identity:
            return
        self._identity, self._divisions = identity, self._divisions + 1
        # Some frameworks hand the optimizer other parameters in every step.
        is_settled = self.interval is not None or self._divisions <= _MOST_DIVISIONS
        world = World.current
        self.series = divide(_parameters_of(optimizer), world, self.interval) if world and is_settled else []
        first = self.series[0] if self.series else None
        # Only their names show that plain parameters are of one model.
        is_one_model = first is not None and (first.bond != "none" or not any(name[:1] == b"." for name in first.names))
        self._settings_peers = (
            Peers(_meshes.key_of(first.peers.key, first.names, identity[1]), first.peers.size)
            if first and is_one_model
            else None
        )

    def _notice_load(self, version: int) -> bool:
        """Loading a checkpoint writes to the parameters once more than a step does."""
        writes, self._version = version - self._version, version
        usual, self._writes_per_step = self._writes_per_step, writes
        self._steps += 1
        is_new = writes > usual and (not self._step_of_load or self._steps - self._step_of_load >= _STEPS_BETWEEN_LOADS)
        if self._steps <= 3 or not is_new:
            return False
        self._step_of_load = self._steps
        return True

    def _advance(self, series: Series, *, is_loaded: bool, has_reduced: bool) -> None:
        if series.wrapper is None:
            series.is_due = series.clock.advance() or is_loaded
            series.is_local |= series.bond == "none" and not has_reduced
        elif (wrapper := series.wrapper()) is not None:
            is_due = series.clock.advance(wrappers.collectives_of(wrapper)) or is_loaded
            series.has_left_wrapper |= wrappers.note_step(wrapper, series.names[0]) and series.clock.steps == 0
            is_due &= not series.has_left_wrapper
            series.is_due = is_due and wrappers.keeps_replicas(wrapper, is_sampled=self.interval is None)
            is_bypassed = self.interval is None and series.clock.steps_without > 0
            series.is_local |= is_bypassed or not wrapper.require_forward_param_sync
        else:
            series.is_due = False

    def _claim(self, optimizer: Any, flags: Flag, settings: bytes) -> None:
        due = [series for series in self.series if series.is_due]
        parameters = _parameters_of(optimizer) if due else []
        for series in due:
            if series.bond != "shard" or (self.interval is not None and Flag.AFTER_STEP not in flags):
                self._claim_series(series, [parameters[place] for place in series.places], flags, settings)
            series.raw_gradients = []

    def _claim_series(self, series: Series, parameters: list[Any], flags: Flag, settings: bytes) -> None:
        is_sampled, tensors = self.interval is None, [_local(parameter) for parameter in parameters]
        is_learning = series.bond == "none" and series.clock.steps <= _STEPS_WITH_GRADIENTS
        has_gradients = Flag.AFTER_STEP not in flags and (is_learning or not is_sampled)
        gradients = [_gradient_of(parameter) if has_gradients else None for parameter in parameters]
        # A frozen base may be far larger than what is trained.
        is_taken = [series.bond != "shard" and (one.requires_grad or not is_sampled) for one in parameters]
        values = [tensor if is_wanted else None for tensor, is_wanted in zip(tensors, is_taken, strict=True)]
        tickets = fingerprints.take([*values, *gradients])
        listed = [
            claims.Tensor(
                series.names[index],
                tickets[index],
                None if has_gradients and parameter.grad is None else tickets[len(tensors) + index],
                series.raw_gradients[index] if series.raw_gradients and has_gradients else 0,
                address_of(tensors[index]),
                0 if gradients[index] is None else address_of(gradients[index]),
            )
            for index, parameter in enumerate(parameters)
        ]
        for flag, holds in (
            (Flag.ON_DEVICE, not all(tensor.is_cpu for tensor in tensors)),
            (Flag.LOCAL_STEP, series.is_local),
            (Flag.OUTSIDE_REDUCER, series.is_outside_reducer),
            (Flag.SAMPLED, is_sampled),
            (Flag.HAS_TRAINING, fingerprints.takes_values()),
        ):
            flags |= flag if holds else Flag.NONE
        claims.write(series.bond, series.peers, series.clock.moment, listed, flags=flags, settings=settings)
