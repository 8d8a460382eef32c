"""Writes claims: records that say which tensors, settings or names should equal those of the rank's peers."""

from __future__ import annotations

import enum
from typing import NamedTuple

from .. import _operators

_TENSORS_PER_RECORD = 512


class Flag(enum.IntFlag):
    """These are tracer/log/vocabulary.h's claim_flags."""

    NONE = 0
    ON_DEVICE = 1 << 0
    AFTER_STEP = 1 << 1
    LOCAL_STEP = 1 << 2
    OUTSIDE_REDUCER = 1 << 3
    SAMPLED = 1 << 4
    HAS_TRAINING = 1 << 5


class Tensor(NamedTuple):
    """Tickets stand for fingerprints, and 0 for one that was not taken. The last three go with HAS_TRAINING."""

    name: bytes
    ticket: int = 0
    gradient_ticket: int | None = 0  # None if there is no gradient
    raw_gradient_ticket: int = 0
    address: int = 0
    gradient_address: int = 0


class Peers(NamedTuple):
    """The ranks whose claims with this key are compared."""

    key: int
    size: int


def write(
    bond: str, peers: Peers, moment: int, tensors: list[Tensor], *, flags: Flag = Flag.NONE, settings: bytes = b""
) -> None:
    for start in range(0, len(tensors) or 1, _TENSORS_PER_RECORD):
        part = tensors[start : start + _TENSORS_PER_RECORD]
        key = (peers.key + start) % 2**64
        _operators.library().oddrank_ops_replicas(key, moment, peers.size, bond.encode(), flags, part, settings)
