"""Has fingerprints taken. Unless asked for, oddrank's own kernel is not launched: PyTorch's operators do the sums."""

from __future__ import annotations

import os
from typing import Any, NamedTuple

import torch

from .. import _native, _operators

_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_WITNESS = 7.5


class _Sums(NamedTuple):
    tickets: list[int]
    on_host: Any  # a hash and a norm for each ticket, and last the witness
    copied: Any  # an event


_pending: list[_Sums] = []


def takes_values() -> bool:
    return os.environ.get("ODDRANK_LEVEL") == "values"


def take(tensors: list[Any]) -> list[int]:
    """A ticket for each tensor, or 0 for None and for one that cannot be read."""
    native = _operators.library()
    tickets = [0] * len(tensors)
    on_device: dict[Any, list[int]] = {}
    for index, tensor in enumerate(tensors):
        if tensor is None:
            continue
        if tensor.is_cpu or takes_values():
            tickets[index] = native.oddrank_ops_fingerprint(_operators.address_of(tensor))
        elif _can_sum(tensor):
            on_device.setdefault(tensor.device, []).append(index)
    for device, indices in on_device.items():
        for index, ticket in zip(indices, _launch(device, [tensors[index] for index in indices]), strict=True):
            tickets[index] = ticket
    return tickets


def collect() -> None:
    """Records the sums that the devices have finished. It never waits for one."""
    while _pending and not torch.cuda.is_current_stream_capturing() and _pending[0].copied.query():
        sums = _pending.pop(0)
        *numbers, witness = sums.on_host.tolist()
        if witness != _WITNESS:
            _native.remark("replicas on the device were not compared: it did not compute a known number")
        for ticket, hashed, norm in zip(sums.tickets, numbers[::2], numbers[1::2], strict=True):
            is_taken = witness == _WITNESS
            _operators.library().oddrank_ops_deliver(ticket, is_taken, int(hashed) % 2**64 if is_taken else 0, norm)


def sums_of(tensor: Any) -> tuple[Any, Any]:
    """A hash and the L1 norm. The hash wraps round in the elements' width, since a wider sum would copy the tensor."""
    bits = tensor.view(_INTEGERS[tensor.element_size()])
    hashed = bits.sum(dtype=bits.dtype)
    if tensor.dtype not in _FLOATS:
        return hashed, torch.zeros_like(hashed)
    wide = torch.float32 if tensor.element_size() == 2 else None
    # A hash of 64 bits is folded, to fit a double.
    folded = hashed % (2**52 - 47) if tensor.element_size() == 8 else hashed
    return folded, torch.linalg.vector_norm(tensor, 1, dtype=wide)


def _can_sum(tensor: Any) -> bool:
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
    if not (is_plain and tensor.is_cuda and not tensor.is_nested and not tensor.is_complex()):
        return False
    # FSDP and its like free the memory of a tensor that they keep.
    return bool(tensor.numel() and tensor.untyped_storage().nbytes())


def _launch(device: Any, tensors: list[Any]) -> list[int]:
    with torch.cuda.device(device), torch.no_grad():
        if torch.cuda.is_current_stream_capturing():
            return [0] * len(tensors)
        numbers = [number for tensor in tensors for number in sums_of(tensor.detach())]
        numbers.append(torch.full((), _WITNESS, dtype=torch.float64, device=device))
        on_host = torch.stack([number.double() for number in numbers]).to("cpu", non_blocking=True)
        copied = torch.cuda.current_stream().record_event()
    tickets = [_operators.library().oddrank_ops_new_ticket() for _ in tensors]
    _pending.append(_Sums(tickets, on_host, copied))
    return tickets
