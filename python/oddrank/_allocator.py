"""Records PyTorch's device memory, from the moment that it sets up CUDA."""

from __future__ import annotations

from . import _build, _native, _rank


def watch() -> None:
    try:
        _rank.attach()
        failure = _native.load_allocator().oddrank_allocator_install(_native.recorder())
        reason = failure and failure.decode(errors="replace").partition("\n")[0]
    except (_build.BuildError, OSError) as error:
        reason = str(error)
    if reason:
        _native.remark(f"the memory of PyTorch's tensors was not recorded: {reason}")
