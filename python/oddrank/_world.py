"""Records the process groups of one init_process_group."""

from __future__ import annotations

import ctypes
import functools
import hashlib
import math
import os
from collections import Counter
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from . import _build, _life_cycle, _native, _rank
from ._native import encode
from ._rendezvous import Rendezvous

_SHORT_NAME_LENGTH = 8
_LONGEST_TIMEOUT_S = 0xFFFF


def _seconds_of(timeout: timedelta | None) -> int:
    """Give a timeout as the log holds it, where 0 stands for one that is unknown or very long."""
    seconds = math.ceil(timeout.total_seconds()) if isinstance(timeout, timedelta) else 0
    return seconds if 0 < seconds <= _LONGEST_TIMEOUT_S else 0


def _shortened(name: str) -> str:
    """PyTorch names some groups by a hash."""
    return name[:_SHORT_NAME_LENGTH] if len(name) > 2 * _SHORT_NAME_LENGTH and name.isalnum() else name


def _watch_futures(future_class: Any, adapter: ctypes.PyDLL) -> None:
    """A future has no virtual method for the adapter to redirect."""
    wait = getattr(future_class.wait, "__wrapped__", future_class.wait)

    @functools.wraps(wait)
    def observed_wait(future: Any) -> Any:
        has_failed = True
        adapter.oddrank_c10d_begin_future_wait()
        try:
            result = wait(future)
            has_failed = False
            return result
        finally:
            adapter.oddrank_c10d_end_future_wait(has_failed)

    future_class.wait = observed_wait


class World:
    current: World | None = None

    def __init__(self, adapter: ctypes.PyDLL, rank: int, size: int, epoch: int, timeout: timedelta | None) -> None:
        self.rank = rank
        self._adapter = adapter
        self._epoch = epoch
        self.size = size
        # After shrink_group, PyTorch's ranks are no longer those of the log.
        self.is_renumbered = False
        self._groups: dict[str, int] = {}
        self._device_groups: dict[str, int] = {}
        self._groups_by_members: dict[frozenset[int], list[int]] = {}
        self._side_groups: Counter[str] = Counter()
        self._timeouts = {"default": _seconds_of(timeout)}
        self.default_group = self._define("default", range(size), "")
        # Ranks must agree on the order in which they create groups, but creating one is no barrier.
        self._creations = self._define("creations", range(size), "")

    @classmethod
    def enter(cls, rank: int, size: int, rendezvous: Rendezvous, timeout: timedelta | None) -> World | None:
        import torch

        epoch = _rank.join(rank, size, rendezvous)
        _rank.mark_library(os.path.dirname(torch.__file__))
        try:
            adapter = _native.load_adapter()
            if failure := adapter.oddrank_c10d_install(_native.recorder()):
                raise _build.BuildError(failure.decode(errors="replace"))
        except (_build.BuildError, OSError) as error:
            gap = f"the calls of torch.distributed are not recorded: {error}"
            _native.explain_gap(gap)
            _rank.note_hidden_calls(gap)
            return None
        if epoch is None:
            _rank.note_hidden_calls("a second world was not recorded: its ranks are of an MPI job, or have had 256")
            return None
        _rank.follow_backward_passes(adapter)
        _watch_futures(torch._C.Future, adapter)
        cls.current = cls(adapter, rank, size, epoch, timeout)
        return cls.current

    def group_named(self, name: str) -> int:
        return self._groups.get(name, 0)

    def groups_of(self, members: frozenset[int]) -> list[int]:
        return self._groups_by_members.get(members, [])

    def bind(self, name: str, group: int) -> None:
        self._groups[name] = group
        self._adapter.oddrank_c10d_bind_group(encode(name), group, group)

    def part_backends(self, group: Any, members: Sequence[int]) -> None:
        """With backends such as "cpu:gloo,cuda:nccl", each orders its own calls. So the device's get a group too."""
        name = group.group_name
        if not self._groups.get(name) or len({group._get_backend(kind).name() for kind in group._device_types}) < 2:
            return
        is_default = self._groups[name] == self.default_group
        label, description = ("default", "") if is_default else (name, group.group_desc)
        on_device = self._device_groups[name] = self._define(label, members, description, is_for_device=True)
        self.end_call(self.begin_joining(on_device), None)
        self._adapter.oddrank_c10d_bind_group(encode(name), self._groups[name], on_device)

    def declare(self, name: str, members: Sequence[int], description: str) -> None:
        group = self._define(name, members, description, purpose=f"declared {description}")
        self._adapter.oddrank_c10d_declare_group(self._creations, group)

    def begin_init(self) -> int:
        return int(self._adapter.oddrank_c10d_begin_init(self.default_group))

    def begin_connect(self, name: str, members: Sequence[int], description: str, timeout: timedelta | None) -> int:
        self._timeouts[name] = _seconds_of(timeout)
        self.bind(name, self._define(name, members, description))
        return self.begin_joining(self._groups[name])

    def define_side_group(self, name: str, origin: str, rank: int, size: int) -> int:
        """Its members may be of other worlds, so each knows only its own place. `origin` is the same for all."""
        self._side_groups[origin] += 1
        key = hashlib.blake2b(encode((origin, size, self._side_groups[origin])), digest_size=8).digest()
        return int(_native.preload().oddrank_define_side_group(int.from_bytes(key, "little"), size, rank, encode(name)))

    def begin_side_group(self, name: str, origin: str, rank: int, size: int) -> int:
        self.bind(name, self.define_side_group(_shortened(name), origin, rank, size))
        return self.begin_joining(self._groups[name])

    def begin_joining(self, group: int) -> int:
        return int(self._adapter.oddrank_c10d_begin_connect(group))

    def bind_address(self, address: int, group: int) -> None:
        """Such a group outlives destroy_process_group."""
        self._adapter.oddrank_c10d_bind_group(encode(f"@{address}"), group, group)

    def begin_split(self, parent: str) -> int:
        return int(self._adapter.oddrank_c10d_begin_split(self._groups.get(parent, 0)))

    def end_call(self, call: int, error: BaseException | None) -> None:
        self._adapter.oddrank_c10d_end(call, None if error is None else encode(_life_cycle.describe(error)))

    def leave(self, name: str) -> None:
        self._adapter.oddrank_c10d_leave_group(self._groups.pop(name, 0))
        self._adapter.oddrank_c10d_leave_group(self._device_groups.pop(name, 0))

    def leave_all(self) -> None:
        World.current = None
        _rank.leave()
        for name in list(self._groups):
            self.leave(name)
        self._adapter.oddrank_c10d_leave_group(self._creations)

    def _define(
        self, name: str, members: Sequence[int], description: str, purpose: str = "", is_for_device: bool = False
    ) -> int:
        ranks = (ctypes.c_int * len(members))(*members)
        group = int(
            self._adapter.oddrank_c10d_define_group(
                encode((self._epoch, name, "device" if is_for_device else purpose)),
                ranks,
                len(ranks),
                encode(_shortened(name)),
                encode("" if description == "undefined" else description),
                self._timeouts.get(name, 0),
            )
        )
        if not purpose and name != "creations":
            self._groups_by_members.setdefault(frozenset(members), []).append(group)
        return group
