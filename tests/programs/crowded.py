"""Rank 1 crashes while hundreds of its threads are deep in their stacks."""

import ctypes
import threading

from mpi4py import MPI

THREADS = 300
all_deep = threading.Barrier(THREADS + 1)


def descend(levels):
    if levels == 0:
        all_deep.wait()
        threading.Event().wait()
    descend(levels - 1)


MPI.COMM_WORLD.Barrier()
if MPI.COMM_WORLD.rank == 1:
    for _ in range(THREADS):
        threading.Thread(target=descend, args=(60,), daemon=True).start()
    all_deep.wait()
    ctypes.string_at(8, 1)  # @crash
MPI.COMM_WORLD.Barrier()
