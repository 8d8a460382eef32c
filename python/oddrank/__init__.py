"""oddrank's Python API. `oddrank run` injects the recorder by itself; programs need not import this.

Every Python in a job loads this file, so it imports nothing until a name is asked for.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._debug.mode import DebugMode
    from ._marks import annotate, guards, step

__all__ = ["DebugMode", "annotate", "guards", "step"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'oddrank' has no attribute {name!r}")
    import importlib

    value = getattr(importlib.import_module("._debug.mode" if name == "DebugMode" else "._marks", __name__), name)
    globals()[name] = value
    return value
