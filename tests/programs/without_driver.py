"""Usage: without_driver.py LIBNCCL. Prints what the real NCCL answers to calls that cannot succeed."""

import ctypes
import sys
from pathlib import Path


class UniqueId(ctypes.Structure):
    _fields_ = (("internal", ctypes.c_byte * 128),)


def is_defined(library, name):
    return hasattr(library, name)


print("before it is loaded:", is_defined(ctypes.CDLL(None), "ncclAllReduce"))
nccl = ctypes.CDLL(sys.argv[1])
unique, handle = UniqueId(), ctypes.c_void_p()
print("unknown:", is_defined(nccl, "ncclNoSuchFunction"))
print("id:", nccl.ncclGetUniqueId(ctypes.byref(unique)))
print("unpaired end:", nccl.ncclGroupEnd())
print("empty group:", nccl.ncclGroupStart(), nccl.ncclGroupEnd())
print("no communicator:", nccl.ncclAllReduce(None, None, ctypes.c_size_t(8), 7, 0, None, None))
print("the same in a group:", nccl.ncclGroupStart(), nccl.ncclSend(None, 8, 7, 0, None, None), nccl.ncclGroupEnd())
print("impossible rank:", nccl.ncclCommInitRank(ctypes.byref(handle), 1, unique, 5))
print("init:", nccl.ncclCommInitRank(ctypes.byref(handle), 1, unique, 0), handle.value)
print("init all:", nccl.ncclCommInitAll(ctypes.byref(handle), 1, None))
print("endings:", nccl.ncclCommDestroy(None), nccl.ncclCommAbort(None), nccl.ncclCommFinalize(None))

# As the driver would, with CUPTI in the process.
ctypes.CDLL(str(next(Path(sys.argv[1]).parents[2].glob("*/lib/libcupti.so.*"))))
if is_defined(ctypes.CDLL(None), "InitializeInjection"):
    assert ctypes.CDLL(None).InitializeInjection() == 1
