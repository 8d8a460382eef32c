"""Hears from the operator recorder of the moments of a training step, and has each one's claims written."""

from __future__ import annotations

import atexit
import enum
import sys
import weakref
from collections.abc import Sequence
from typing import Any

import torch

from .. import _import_hook, _native, _operators
from . import batches, claims, fingerprints, wrappers
from .clock import last_due
from .plan import Plan

# A program that makes an optimizer for each step would have all its steps checked.
_MOST_SAMPLED_OPTIMIZERS = 64


class Moment(enum.IntEnum):
    """These are tracer/torch/step_watch.h's."""

    BEFORE_STEP = 1
    AFTER_STEP = 2
    MODEL_CALLED = 4
    AFTER_BACKWARD = 8
    DATA_OPERATOR = 16


class _Watch:
    def __init__(self, interval: int | None) -> None:
        self._interval = interval
        self._plans: weakref.WeakKeyDictionary[Any, Plan] = weakref.WeakKeyDictionary()
        self._optimizers = self._steps = 0
        self._calls_when_local: int | None = None
        self._has_averaged = False
        self._operands: batches.Operands | None = None
        self._usual = Moment.BEFORE_STEP | (0 if interval is None else Moment.AFTER_STEP)
        self._usual |= Moment.AFTER_BACKWARD if fingerprints.takes_values() else 0
        _operators.library().oddrank_ops_want(self._usual | Moment.MODEL_CALLED)

    def __call__(self, moment: int, operands: Sequence[Any] = ()) -> None:
        try:
            with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
                self._attend(moment, operands)
        except Exception as error:
            _native.remark(f"some parameters were not compared between ranks: {error!r}")

    def finish(self) -> None:
        with _operators.suspended():
            self(0)

    def _attend(self, moment: int, operands: Sequence[Any]) -> None:
        if moment == Moment.MODEL_CALLED:
            self._operands = batches.record_inputs(self._steps)
            if self._operands:
                _operators.library().oddrank_ops_want(self._usual | Moment.DATA_OPERATOR)
        elif moment == Moment.DATA_OPERATOR:
            if self._operands and self._operands.add(operands):
                self._record_operands()
        elif moment == Moment.AFTER_BACKWARD:
            for optimizer, plan in list(self._plans.items()):
                plan.end_backward(optimizer)
        elif moment == Moment.AFTER_STEP:
            if (optimizer := _find_optimizer()) is not None and optimizer in self._plans:
                self._plans[optimizer].end_step(optimizer)
        else:
            self._record_operands()
            fingerprints.collect()
            self._notice_averaging()
            if moment == Moment.BEFORE_STEP and (optimizer := _find_optimizer()) is not None:
                self._begin_step(optimizer)

    def _record_operands(self) -> None:
        operands, self._operands = self._operands, None
        if operands:
            _operators.library().oddrank_ops_want(self._usual)
            operands.record()

    def _begin_step(self, optimizer: Any) -> None:
        native = _operators.library()
        self._steps += 1
        if last_due(self._steps, None) == self._steps:
            native.oddrank_ops_want(self._usual | Moment.MODEL_CALLED)
        if optimizer not in self._plans:
            self._optimizers += 1
            if self._interval is None and self._optimizers > _MOST_SAMPLED_OPTIMIZERS:
                return
            self._plans[optimizer] = Plan(self._interval)
        plan = self._plans[optimizer]
        plan.begin_step(optimizer)
        if self._calls_when_local is None and any(series.is_local for series in plan.series):
            self._calls_when_local = native.oddrank_ops_calls_by_hand()

    def _notice_averaging(self) -> None:
        """Local SGD mends its copies between two samples. All that shows of it is a call after a local step."""
        if self._has_averaged or self._calls_when_local in (None, _operators.library().oddrank_ops_calls_by_hand()):
            return
        self._has_averaged = True
        claims.write("averaged", claims.Peers(0, 1), 0, [])


def _find_optimizer() -> Any:
    frame: Any = sys._getframe()
    while frame and not (frame.f_code.co_name == "wrapper" and frame.f_code.co_filename.endswith("optimizer.py")):
        frame = frame.f_back
    return frame.f_locals["self"] if frame else None


def watch(interval: int | None) -> None:
    _import_hook.install({"torch.nn.parallel.distributed": wrappers.watch})
    listener = _Watch(interval)
    _operators.library().oddrank_ops_watch_steps(listener)
    atexit.register(listener.finish)
