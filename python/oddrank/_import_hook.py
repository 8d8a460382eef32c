"""Calls a function when the job imports a module, without importing anything for it."""

from __future__ import annotations

import sys

from ._harmless import Harmless

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

    Hook = Callable[[ModuleType], None]


def install(hooks: dict[str, Hook]) -> None:
    sys.meta_path.insert(0, _Finder(hooks))
    for name, hook in hooks.items():
        if name in sys.modules:
            _run(hook, sys.modules[name])


def _run(hook: Hook, module: ModuleType) -> None:
    with Harmless(f"cannot watch {module.__name__}"):
        hook(module)


class _Finder:
    def __init__(self, hooks: dict[str, Hook]) -> None:
        self._hooks = hooks

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self._hooks:
            return None
        # Only the later finders, since an earlier one that is also a hook may have called this one.
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if hasattr(spec.loader, "exec_module"):
                    spec.loader = _Loader(spec.loader, self._hooks[name])  # type: ignore[assignment]
                return spec
        return None


class _Loader:
    def __init__(self, loader: Any, hook: Hook) -> None:
        self._loader = loader
        self._hook = hook

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _run(self._hook, module)
