"""Hashes for a DebugMode's log, and their comparison. The numbers are those that PyTorch's DebugMode gives."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils import _pytree as pytree

from .calls import Call, RedistributeCall, TritonKernelCall

Hasher = Callable[[Any], Any]


def _norm(tensor: Any) -> Any:
    wide = torch.complex128 if tensor.is_complex() else torch.float64
    exact = tensor if tensor.is_floating_point() or tensor.is_complex() else tensor.float()
    return torch.linalg.vector_norm(exact.contiguous().to(wide), 1).item()


def _hash_tensor(tensor: Any) -> Any:
    if tensor.numel() == 0:
        return 0
    if tensor.is_complex():
        return torch.hash_tensor(torch.view_as_real(tensor.to(torch.complex128).resolve_conj())).item()
    return torch.hash_tensor(tensor.to(torch.float64 if tensor.is_floating_point() else torch.int64)).item()


def choose_hasher(choice: Hasher | str | list[str]) -> Hasher:
    if callable(choice):
        return choice
    if isinstance(choice, list):
        hashers = list(map(choose_hasher, choice))
        return lambda tensor: tuple(hasher(tensor) for hasher in hashers)
    if choice not in ("norm", "hash_tensor"):
        raise ValueError(f"hash_fn must be a function, 'norm', 'hash_tensor' or a list of those, not {choice!r}")
    return _norm if choice == "norm" else _hash_tensor


def hash_all(hasher: Hasher, function: Any, key: str, values: Any) -> dict[str, Any] | None:
    # Fresh memory holds anything.
    if "empty" in str(function) or not any(isinstance(leaf, torch.Tensor) for leaf in pytree.tree_leaves(values)):
        return None
    return {key: pytree.tree_map(lambda leaf: hasher(leaf) if isinstance(leaf, torch.Tensor) else None, values)}


def _hashes_of(call: Call, *, are_inputs: bool) -> Any:
    if isinstance(call, TritonKernelCall):
        return call.pre_hashes if are_inputs else call.post_hashes
    return (call.log or {}).get("input_hash" if are_inputs else "hash")


def _outline(call: Call) -> tuple[str, str, int]:
    detail = call.kwargs_str if isinstance(call, TritonKernelCall) else ""
    return call.kind, repr(call) if isinstance(call, RedistributeCall) else call.name + detail, call.call_depth


def _differences(first: Call, second: Call, index: int, *, are_inputs: bool) -> Iterator[dict[str, Any]]:
    ours, our_shape = pytree.tree_flatten_with_path(_hashes_of(first, are_inputs=are_inputs))
    theirs, their_shape = pytree.tree_flatten(_hashes_of(second, are_inputs=are_inputs))
    if our_shape != their_shape or any((a is None) != (b is None) for (_, a), b in zip(ours, theirs, strict=True)):
        raise ValueError(f"the logs do not have the same hashes for {first.name} at index {index}")
    is_triton = isinstance(first, TritonKernelCall)
    for (path, one), other in zip(ours, theirs, strict=True):
        if one != other:
            yield {
                "call_type": "triton kernel" if is_triton else "torch op",
                "call": first.name,
                "arg_name": path[0].key if is_triton else None,
                "pytree_path": None if is_triton else pytree.keystr(path),
                "hash1": one,
                "hash2": other,
                "rel_diff": abs(one - other) / max(abs(one), abs(other), 1e-10),
                "is_input_hash": are_inputs,
            }


def find_mismatches(first: list[Call], second: list[Call], *, compare_inputs: bool) -> list[dict[str, Any]]:
    if len(first) != len(second):
        raise ValueError(f"Log lengths don't match: {len(first)} vs {len(second)}. `oddrank diff` aligns such runs")
    mismatches: list[dict[str, Any]] = []
    for index, (one, other) in enumerate(zip(first, second, strict=True)):
        if _outline(one) != _outline(other):
            raise ValueError(f"Operators don't match at index {index}: {one!r} vs {other!r}")
        for are_inputs in (False, True) if compare_inputs else (False,):
            mismatches += _differences(one, other, index, are_inputs=are_inputs)
    return mismatches
