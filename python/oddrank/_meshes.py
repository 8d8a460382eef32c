"""What a device mesh means for this rank, in terms that its peers' logs share."""

from __future__ import annotations

import hashlib
import math
import weakref
from typing import Any, NamedTuple

from . import _operators

_LISTED_RANKS = 16


def key_of(*parts: object) -> int:
    """The same in every process."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest(), "little")


def spell_mesh(mesh: Any) -> str:
    sizes = [mesh.size(axis) for axis in range(mesh.ndim)]
    axes = [f"{name}={size}" for name, size in zip(mesh.mesh_dim_names or (), sizes, strict=False)]
    return f"mesh({', '.join(axes or map(str, sizes))})"


class Mesh(NamedTuple):
    ranks: frozenset[int]
    ranks_key: int
    key: int
    text: str
    sizes: tuple[int, ...]
    coordinate: tuple[int, ...]

    def replicas(self, placements: Any) -> tuple[int, int]:
        """A key for the ranks that hold the same values as this one, and how many they are."""
        is_shared = [placement.is_replicate() for placement in placements]
        own = tuple(-1 if shared else place for place, shared in zip(self.coordinate, is_shared, strict=True))
        count = math.prod(size for size, shared in zip(self.sizes, is_shared, strict=True) if shared)
        return hash((self.key, own)) % 2**64, count


_known: weakref.WeakKeyDictionary[Any, Mesh | None] = weakref.WeakKeyDictionary()


def examine(mesh: Any) -> Mesh | None:
    """None if this rank is not in it."""
    if mesh not in _known:
        with _operators.suspended():
            coordinate, grid = mesh.get_coordinate(), mesh.mesh
            order, sizes = grid.flatten().tolist(), tuple(grid.shape)
        listed = f" of ranks {order}" if order != sorted(order) and len(order) <= _LISTED_RANKS else ""
        keys = key_of(sorted(order)), key_of(order, sizes)
        facts = coordinate and Mesh(frozenset(order), *keys, spell_mesh(mesh) + listed, sizes, tuple(coordinate))
        _known[mesh] = facts or None
    return _known[mesh]
