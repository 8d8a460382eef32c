"""First on PYTHONPATH under `oddrank run`: starts oddrank, then the sitecustomize that this one hides.

Every Python that the job starts reads this file, so it keeps to syntax that old versions accept.
"""

import os
import sys

_BOOT = os.path.dirname(os.path.abspath(__file__))


def _start_oddrank():
    # type: () -> None
    import importlib.machinery

    # Loaded by path, so that the job's sys.path is unchanged and no other copy of oddrank is used.
    home = os.path.dirname(_BOOT)
    loader = importlib.machinery.SourceFileLoader("oddrank", os.path.join(home, "__init__.py"))
    module = sys.modules["oddrank"] = type(sys)("oddrank")
    module.__spec__ = importlib.machinery.ModuleSpec("oddrank", loader, origin=loader.path, is_package=True)
    module.__path__ = module.__spec__.submodule_search_locations = [home]
    loader.exec_module(module)
    importlib.import_module("oddrank._inject").start()


def _run_hidden_sitecustomize():
    # type: () -> None
    this_module = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if getattr(error, "name", "sitecustomize") != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this_module)


sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != _BOOT]
try:
    if sys.version_info >= (3, 7):
        _start_oddrank()
finally:
    _run_hidden_sitecustomize()
