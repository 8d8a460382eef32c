"""Watches torch.distributed create and destroy process groups, which no c10d operator reveals."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from . import _hand_made, _rendezvous
from ._harmless import Harmless

if TYPE_CHECKING:
    from ._world import World

Arguments = dict[str, Any]
# Sees a call's arguments, and returns what to do with its result or its exception.
Ending = Callable[[Any, "BaseException | None"], None]
Observer = Callable[[Arguments], "Ending | None"]


def watch(c10d: Any) -> None:
    watcher = _GroupWatcher(c10d)
    observers: dict[str, Observer] = {
        "init_process_group": watcher.init,
        "_new_process_group_helper": watcher.create,
        "split_group": watcher.split,
        "shrink_group": watcher.shrink,
        "destroy_process_group": watcher.destroy,
        "_abort_process_group": watcher.destroy,
    }
    for name, observer in observers.items():
        if hasattr(c10d, name):
            setattr(c10d, name, _observed(getattr(c10d, name), observer))
    _hand_made.watch(c10d, watcher.any_world)


def watch_symmetric_memory(module: Any) -> None:
    def remark(_arguments: Arguments) -> None:
        from . import _native

        _native.remark("PyTorch's symmetric memory was used: what kernels pass through it is not seen")

    for name in ("rendezvous", "get_symm_mem_workspace"):
        if hasattr(module, name):
            setattr(module, name, _observed(getattr(module, name), remark))


def _observed(function: Callable[..., Any], observer: Observer) -> Callable[..., Any]:
    harmless = Harmless(f"{function.__name__} was not recorded")

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        ending = None
        with harmless:
            try:
                bound = inspect.signature(function).bind(*args, **kwargs)
            except TypeError:
                pass  # The function itself will complain.
            else:
                bound.apply_defaults()
                ending = observer(bound.arguments)
        if ending is None:
            return function(*args, **kwargs)
        try:
            result = function(*args, **kwargs)
        except BaseException as error:
            with harmless:
                ending(None, error)
            raise
        with harmless:
            ending(result, None)
        return result

    return wrapper


class _GroupWatcher:
    def __init__(self, c10d: Any) -> None:
        self._c10d = c10d
        self._world: World | None = None
        self._is_initialising = False
        os.register_at_fork(after_in_child=self._forget)

    def init(self, arguments: Arguments) -> Ending | None:
        if self._c10d.is_initialized() or _is_fake(arguments["backend"]):
            return None
        self._is_initialising = True
        rendezvous, timeout = _rendezvous.of_arguments(arguments), arguments.get("timeout")
        # Known beforehand for all but the MPI backend, so that waiting for a rank that never comes is seen.
        identity = _rendezvous.place_of(arguments)
        call = self._enter_world(*identity, rendezvous, timeout) if identity else 0

        def end(_result: Any, error: BaseException | None) -> None:
            nonlocal call
            self._is_initialising = False
            if error is None and identity is None:
                call = self._enter_world(self._c10d.get_rank(), self._c10d.get_world_size(), rendezvous, timeout)
            if self._world is not None:
                self._world.end_call(call, error)
                if error is None:
                    self._world.bind(self._c10d.group.WORLD.group_name, self._world.default_group)
                    self._world.part_backends(self._c10d.group.WORLD, range(self._world.size))

        return end

    def create(self, arguments: Arguments) -> Ending | None:
        world, members = self._world, list(arguments["global_ranks_in_group"])
        if not members and not _is_fake(arguments["backend"]):
            return self._create_default(arguments) if self._is_initialising else self._create_side_group(arguments)
        if world is None or not members or not self._c10d.is_initialized():
            return None
        name, description = str(arguments["group_name"]), arguments.get("group_desc") or ""
        if world.is_renumbered:
            return self._create_side_group(arguments) if arguments["group_rank"] is not None else None
        # Groups that synchronise locally have hashed names, and only their members need to create them.
        if name.isdigit() and len(name) < _HASHED_NAME_LENGTH:
            world.declare(name, members, description)
        if world.rank not in members:
            return None
        if _is_fake(arguments["backend"]):
            world.bind(name, 0)
            return None
        call = world.begin_connect(name, members, description, arguments.get("timeout"))

        def end(result: Any, error: BaseException | None) -> None:
            world.end_call(call, error)
            if error is None:
                world.part_backends(result[0], members)

        return end

    def _create_default(self, arguments: Arguments) -> Ending | None:
        if not os.environ.get("ODDRANK_IS_TASK") or arguments["group_size"] < 2:
            return None
        from . import _nodes

        return _nodes.introduce_task(arguments["store"], arguments["group_rank"])

    def any_world(self) -> World | None:
        """A process that has no default group is a world of one."""
        if self._world is None:
            from ._world import World

            alone = f"process {os.getpid()}"
            self._world = World.enter(0, 1, _rendezvous.Rendezvous(alone, alone), None)
        return self._world

    def _create_side_group(self, arguments: Arguments) -> Ending | None:
        """Frameworks that send weights from one world to another make their group as if it were a default group."""
        world, name = self.any_world(), str(arguments["group_name"])
        if world is None:
            return None
        origin = f"{_hand_made.meeting_place(arguments['store'])} {name}"
        call = world.begin_side_group(name, origin, arguments["group_rank"], arguments["group_size"])
        return lambda _result, error: world.end_call(call, error)

    def shrink(self, arguments: Arguments) -> Ending | None:
        world = self._world
        if world is None or not self._c10d.is_initialized():
            return None
        parent = arguments["group"] or self._c10d.group.WORLD
        name, is_default = parent.group_name, parent is self._c10d.group.WORLD
        members = self._c10d.get_process_group_ranks(parent)
        store = _rendezvous.of_store(self._c10d._get_default_store())
        origin = f"{store.name} {members} {sorted(arguments['ranks_to_exclude'])}"

        def end(group: Any, _error: BaseException | None) -> None:
            if not isinstance(group, self._c10d.ProcessGroup):
                return
            world.leave(name)
            world.is_renumbered |= is_default
            world.end_call(world.begin_side_group(group.group_name, origin, group.rank(), group.size()), None)

        return end

    def split(self, arguments: Arguments) -> Ending | None:
        world = self._world
        if world is None or not self._c10d.is_initialized():
            return None
        call = world.begin_split((arguments["parent_pg"] or self._c10d.group.WORLD).group_name)

        def end(group: Any, error: BaseException | None) -> None:
            world.end_call(call, error)
            if isinstance(group, self._c10d.ProcessGroup):
                members = self._c10d.get_process_group_ranks(group)
                connect = world.begin_connect(group.group_name, members, group.group_desc, arguments.get("timeout"))
                world.end_call(connect, None)
                world.part_backends(group, members)

        return end

    def destroy(self, arguments: Arguments) -> None:
        group = arguments["group"]
        if self._world is None or not self._c10d.is_initialized():
            return
        if group is None or group is self._c10d.group.WORLD:
            self._world.leave_all()
            self._world = None
        elif isinstance(group, self._c10d.ProcessGroup):
            self._world.leave(group.group_name)

    def _enter_world(self, rank: int, size: int, rendezvous: _rendezvous.Rendezvous, timeout: timedelta | None) -> int:
        from ._world import World

        self._world = World.enter(rank, size, rendezvous, timeout)
        return self._world.begin_init() if self._world else 0

    def _forget(self) -> None:
        self._world, self._is_initialising = None, False


_HASHED_NAME_LENGTH = 40


def _is_fake(backend: object) -> bool:
    return "fake" in str(backend).lower()
