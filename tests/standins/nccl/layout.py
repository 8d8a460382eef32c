"""A script for gdb: prints where the members of NCCL's device structures lie, from the library's debug information.

Each line is a name such as `ncclConnInfo.step`, an offset and a size, both in bits.
"""

import gdb

STRUCTURES = [
    "ncclKernelComm",
    "ncclDevChannel",
    "ncclDevChannelPeer",
    "ncclConnInfo",
    "ncclDevKernelArgs",
    "ncclDevWorkBatch",
    "ncclDevWorkP2p",
    "ncclDevWorkColl",
    "ncclDevWorkCollReg",
    "ncclDevWorkBcast",
]
# Before 2.28, when the name went to the device API.
EARLIER_NAMES = {"ncclKernelComm": "ncclDevComm"}


def find(name):
    try:
        return gdb.lookup_type(f"struct {name}")
    except gdb.error:
        return find(EARLIER_NAMES[name]) if name in EARLIER_NAMES else None


def print_members(prefix, structure, offset):
    for member in structure.fields():
        if not hasattr(member, "bitpos"):
            continue
        kind = member.type.strip_typedefs()
        name = f"{prefix}.{member.name}" if member.name else prefix
        if member.name:
            print(name, offset + member.bitpos, member.bitsize or 8 * kind.sizeof)
        if kind.code in (gdb.TYPE_CODE_STRUCT, gdb.TYPE_CODE_UNION):
            print_members(name, kind, offset + member.bitpos)


for name in STRUCTURES:
    if structure := find(name):
        print(name, 0, 8 * structure.sizeof)
        print_members(name, structure, 0)
