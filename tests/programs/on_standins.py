"""Usage: on_standins.py FOLDER SCRIPT... Loads the stand-ins, so that PyTorch takes them for NVIDIA's libraries."""

import ctypes
import runpy
import sys
from pathlib import Path

for library in sorted(Path(sys.argv[1]).glob("*.so")):
    ctypes.CDLL(str(library))
sys.argv = sys.argv[2:]
runpy.run_path(sys.argv[0], run_name="__main__")
