"""Records each DTensor that the program declares or redistributes, for the ranks' records to be compared."""

from __future__ import annotations

import functools
import math
import sys
import weakref
from collections.abc import Callable
from typing import Any

import torch

from . import _import_hook, _meshes, _native, _operators
from ._dtensor import spell_placements
from ._dynamo import untraced
from ._native import encode
from ._world import World

_ODD_SHARD = 1 << 3
_PLAIN_PLACEMENTS = ("Shard", "Replicate", "Partial")
_parameter_names: weakref.WeakKeyDictionary[Any, dict[int, str]] = weakref.WeakKeyDictionary()


def watch() -> None:
    # Other modules import these functions by name, so they are replaced as soon as they exist.
    _import_hook.install(
        {
            "torch.distributed.tensor._api": _watch_declarations,
            "torch.distributed.tensor._redistribute": _watch_redistributions,
        }
    )


def _observe(function: Callable[..., Any], before: Any = None, after: Any = None) -> Callable[..., Any]:
    @untraced
    def call(observer: Any, *args: Any, **kwargs: Any) -> None:
        try:
            observer(*args, **kwargs)
        except Exception as error:
            _native.remark(f"some DTensors were not compared between ranks: {error!r}")

    @functools.wraps(function)
    def observed(*args: Any, **kwargs: Any) -> Any:
        if before and not torch.compiler.is_compiling():
            call(before, *args, **kwargs)
        result = function(*args, **kwargs)
        if after and not torch.compiler.is_compiling():
            call(after, result, *args, **kwargs)
        return result

    return untraced(observed)


def _watch_declarations(api: Any) -> None:
    def made(result: Any, *args: Any, **kwargs: Any) -> None:
        source = next((value for value in (*args, *kwargs.values()) if isinstance(value, torch.Tensor)), None)
        # A parameter may yet be loaded or initialised. Its values are compared when it is trained.
        is_parameter = isinstance(source, torch.nn.Parameter)
        name = _name_parameter(source) if is_parameter else ""
        _record(result._local_tensor, result._spec, name=name, has_values=source is not None and not is_parameter)

    api._FromTorchTensor.forward = staticmethod(_observe(api._FromTorchTensor.forward, after=made))
    api.distribute_tensor = _observe(api.distribute_tensor, after=made)
    api._dtensor_init_helper = _observe(api._dtensor_init_helper, after=made)


def _watch_redistributions(module: Any) -> None:
    def moving(local_tensor: Any, current_spec: Any, target_spec: Any, *_args: Any, **_kwargs: Any) -> None:
        _record(local_tensor, current_spec, target=spell_placements(target_spec))

    def staying(_context: Any, tensor: Any, _mesh: Any, placements: Any, *_args: Any) -> None:
        if tensor._spec.placements == placements:
            moving(tensor._local_tensor, tensor._spec, tensor._spec)

    module.redistribute_local_tensor = _observe(module.redistribute_local_tensor, before=moving)
    module.Redistribute.forward = staticmethod(_observe(module.Redistribute.forward, before=staying))


def _name_parameter(parameter: Any) -> str:
    """From the outermost module that PyTorch is distributing."""
    frame, root = sys._getframe(), None
    while frame.f_back is not None:
        frame = frame.f_back
        if frame.f_code.co_name in ("parallelize_module", "distribute_module") and frame.f_locals.get("module"):
            root = frame.f_locals["module"]
    if not isinstance(root, torch.nn.Module):
        return ""
    if id(parameter) not in _parameter_names.get(root, ()):
        _parameter_names[root] = {id(known): name for known, name in _operators.name_parameters(root)}
    # Its address may go to another once it has been replaced.
    return _parameter_names[root].pop(id(parameter), "")


def _usual_shard(shape: Any, placements: Any, mesh: _meshes.Mesh) -> tuple[list[int], list[int]]:
    """The sizes and offsets that torch.chunk gives this rank."""
    sizes, offsets = list(shape), [0] * len(shape)
    for placement, count, place in zip(placements, mesh.sizes, mesh.coordinate, strict=True):
        if placement.is_shard():
            chunk = -(-sizes[placement.dim] // count)
            offsets[placement.dim] += min(chunk * place, sizes[placement.dim])
            sizes[placement.dim] = max(0, min(chunk, sizes[placement.dim] - chunk * place))
    return sizes, offsets


def _record(local: Any, spec: Any, *, name: str = "", target: str = "", has_values: bool = False) -> None:
    world = World.current
    is_real = type(local).__name__ in ("Tensor", "Parameter", "AsyncCollectiveTensor")
    mesh = _meshes.examine(spec.mesh) if world and is_real and spec.tensor_meta else None
    if world is None or mesh is None or len(mesh.ranks) < 2:
        return
    native, shape, placements = _operators.library(), spec.shape, spec.placements
    is_plain = all(type(placement).__name__ in _PLAIN_PLACEMENTS for placement in placements)
    held = list(local.shape) if local.ndim == len(shape) else [-1] * len(shape)
    usual, offsets = _usual_shard(shape, placements, mesh) if is_plain else (held, [-1] * len(shape))
    copies = math.prod(size for size, placement in zip(mesh.sizes, placements, strict=True) if not placement.is_shard())
    replica_key, replicas = mesh.replicas(placements)
    numbers = (
        mesh.ranks_key,
        sum(map(native.oddrank_ops_collectives_on, world.groups_of(mesh.ranks))),
        mesh.key,
        replica_key,
        len(mesh.ranks),
        copies if is_plain and not target else 0,
        _ODD_SHARD if held != usual else 0,
        *(number for axis in zip(shape, held, offsets, strict=True) for number in axis),
    )
    texts = tuple(map(encode, (name, mesh.text, spell_placements(spec), target)))
    native.oddrank_ops_layout(_operators.address_of(local), has_values and replicas > 1, numbers, texts)
