"""What a program can add to its record, and ask about its compiled functions."""

from __future__ import annotations

import operator
from typing import Any

import torch

from . import _compilations, _native, _operators
from ._dynamo import untraced

# An operator, so that it keeps its place in a compiled graph. The recorder knows it by name.
_library = torch.library.Library("oddrank", "DEF")
_library.define("annotate(str tag) -> ()")
_library.impl("annotate", lambda tag: None, "CompositeExplicitAutograd")
torch.fx.node.has_side_effect(torch.ops.oddrank.annotate.default)

_LAST_STEP = 2**32 - 2


def annotate(tag: object) -> None:
    """Put `[annotate] tag` among the operators, in the log and in any active DebugMode."""
    torch.ops.oddrank.annotate.default(str(tag))


@untraced
def step(number: int) -> None:
    """Say which step the program is in. Until the first call, steps are counted by its optimizers."""
    if not 0 <= operator.index(number) <= _LAST_STEP:
        raise ValueError(f"a step's number must be from 0 to {_LAST_STEP}, not {number}")
    if _operators.is_recording:
        _operators.library().oddrank_ops_set_step(number)
    else:
        _native.set_step(number)


def guards(compiled: Any) -> list[list[str]]:
    """For each compiled version of a function or module, its guards without duplicates, its modules' included."""
    from torch._dynamo.eval_frame import _debug_get_cache_entry_list, innermost_fn

    target = getattr(compiled, "_orig_mod", compiled)
    function = innermost_fn(target.forward if isinstance(target, torch.nn.Module) else target)
    code = getattr(getattr(function, "__func__", function), "__code__", None)
    if code is None:
        raise TypeError(f"expected a function or a module, not {type(compiled).__name__}")
    versions = [_compilations.list_guards(entry.guard_manager) for entry in _debug_get_cache_entry_list(code)]
    if versions or not isinstance(target, torch.nn.Module):
        return versions
    # All of PyTorch's own modules are compiled within one wrapper, and told apart by a guard on their class.
    wrapped = _debug_get_cache_entry_list(torch._dynamo.external_utils.wrap_inline(target))
    versions = [_compilations.list_guards(entry.guard_manager) for entry in wrapped]
    return [texts for texts in versions if any(f"(L['fn'], {id(type(target))})" in text for text in texts)]
