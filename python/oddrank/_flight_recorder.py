"""Run inside a rank by `oddrank attach --flight-recorder`: writes the rank's Flight Recorder buffer to a file."""

import contextlib
import os
import pickle
import sys


def dump(path: bytes) -> None:
    c10d = sys.modules["torch._C._distributed_c10d"]
    dumps = [getattr(c10d, name)() for name in ("_dump_nccl_trace", "_dump_fr_trace") if hasattr(c10d, name)]
    # NCCL's buffer comes first. Gloo's is taken only if that is empty.
    chosen = next((one for one in dumps if pickle.loads(one).get("entries")), dumps[-1])
    folder, name = os.path.split(path)
    partial = os.path.join(folder, b"." + name)
    with open(partial, "wb") as file:
        file.write(chosen)
    os.replace(partial, path)


if __name__ == "in a rank":
    # The job's output must not get a traceback that is none of its own.
    with contextlib.suppress(Exception):
        dump(globals()["PATH"])
