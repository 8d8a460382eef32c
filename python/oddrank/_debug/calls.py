"""The entries of a DebugMode's log. Their attributes are those of PyTorch's, so code that reads one reads both."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import torch


@dataclass(repr=False, eq=False, kw_only=True)
class Call:
    kind: ClassVar[str]

    call_depth: int = 0
    log: dict[str, Any] | None = None
    record: dict[str, Any] | None = None
    output_str: str | None = None
    stack_trace: str | None = None
    fwd_stack_trace: str | None = None

    @property
    def name(self) -> str:
        return self.render()

    def render(self, attributes: object = None) -> str:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self.render()

    def __iter__(self) -> Iterator[Any]:
        return iter((self.render(), (), {}, self.call_depth))


@dataclass(repr=False, eq=False)
class OpCall(Call):
    kind = "op"

    op_name: str
    args_str: str | None = None
    kwargs_str: str | None = None
    function: Any = None
    # Only with store_original_args.
    args: tuple[Any, ...] | None = None
    kwargs: dict[str, Any] | None = None

    @property
    def name(self) -> str:
        return self.op_name

    @property
    def op(self) -> Any:
        """The operator; its name, if this process does not have it."""
        if self.function is not None:
            return self.function
        space, _, rest = self.op_name.partition("::")
        packet, _, overload = rest.partition(".")
        try:
            return getattr(getattr(getattr(torch.ops, space), packet), overload or "default")
        except AttributeError:
            return self.op_name

    def render(self, attributes: object = None) -> str:
        comment = f"  # {self.log}" if self.log else ""
        return f"{self.op_name}({self.args_str or ''}{self.kwargs_str or ''}){self.output_str or ''}{comment}"

    def __iter__(self) -> Iterator[Any]:
        given = (self.args_str, self.kwargs_str) if self.args is None else (self.args, self.kwargs)
        return iter((self.op, *given, self.call_depth))


@dataclass(repr=False, eq=False)
class AnnotateCall(Call):
    kind = "annotate"

    tag: str
    header: str

    def render(self, attributes: object = None) -> str:
        return f"[{self.header}] {self.tag}"


@dataclass(repr=False, eq=False)
class RedistributeCall(Call):
    kind = "redistribute"

    arg_str: str
    src_placement_str: str
    dst_placement_str: str
    transform_info_str: str | None
    is_explicit: bool
    is_outer_call: bool

    @property
    def name(self) -> str:
        return "redistribute_input"

    def render(self, attributes: object = None) -> str:
        cause = " [implicit] " if self.is_outer_call else " [explicit] " if self.is_explicit else ""
        route = f"{self.src_placement_str} -> {self.dst_placement_str}"
        if self.transform_info_str is not None:
            route = f"trace: {self.transform_info_str}"
        return f"{self.name}{cause}({self.arg_str}, {route})"


@dataclass(repr=False, eq=False)
class OutputPlacementCall(Call):
    kind = "output_placement"

    placements_str: str

    def render(self, attributes: object = None) -> str:
        return f"-> output: {self.placements_str}"


@dataclass(repr=False, eq=False)
class TritonKernelCall(Call):
    kind = "triton_kernel"

    kernel_name: str
    kwargs_str: str
    pre_hashes: dict[str, Any] | None = None
    post_hashes: dict[str, Any] | None = None

    @property
    def name(self) -> str:
        return self.kernel_name

    def render(self, attributes: object = None) -> str:
        lines = [f"[triton] {self.kernel_name}({self.kwargs_str})"]
        for moment, hashes in (("pre", self.pre_hashes), ("post", self.post_hashes)):
            if hashes:
                listed = ", ".join(f"{name}: {value}" for name, value in hashes.items())
                lines.append(f"{'  ' * (self.call_depth + 1)}# {moment}-kernel hashes: {{{listed}}}")
        return "\n".join(lines) + "\n"
