"""Writes plans as C for MPI and as Python for Gloo. Each step is one line, so that a report can be held to it."""

from plan import Dialect

_TO = "out, {count}, MPI_INT, {index}, {tag}, groups[{group}]"
_FROM = "in[{slot}], {count}, MPI_INT, {origin}, groups[{group}]"
_REQUEST = "&requests[{slot}]"
_BLOCKS = "out, {count}, MPI_INT, in[{slot}], {count}, MPI_INT"
_SUMS = "out, in[{slot}], {count}, MPI_INT, MPI_SUM"
_MPI_COLLECTIVES = {
    "barrier": ("barrier", ""),
    "broadcast": ("bcast", "in[{slot}], {count}, MPI_INT, {index}, "),
    "reduce": ("reduce", _SUMS + ", {index}, "),
    "all_reduce": ("allreduce", _SUMS + ", "),
    "scan": ("scan", _SUMS + ", "),
    "gather": ("gather", _BLOCKS + ", {index}, "),
    "scatter": ("scatter", _BLOCKS + ", {index}, "),
    "all_gather": ("allgather", _BLOCKS + ", "),
    "all_to_all": ("alltoall", _BLOCKS + ", "),
}
_MPI_COMPLETIONS = ("wait", "wait_all", "wait_any", "wait_some", "test", "test_all", "test_any", "test_some")
_MPI_SENDS = {
    **{name: f"MPI_{name.title()}({_TO})" for name in ("send", "ssend", "bsend", "rsend")},
    **{name: f"MPI_{name.title()}({_TO}, {_REQUEST})" for name in ("isend", "issend", "ibsend")},
    "i_persistent_send": f"MPI_Send_init({_TO}, {_REQUEST}), MPI_Start({_REQUEST})",
    "freed_send": f"MPI_Isend({_TO}, {_REQUEST}), MPI_Request_free({_REQUEST})",
}
_MPI_RECEIVES = {
    "recv": f"MPI_Recv({_FROM}, MPI_STATUS_IGNORE)",
    "irecv": f"MPI_Irecv({_FROM}, {_REQUEST})",
    "i_persistent_recv": f"MPI_Recv_init({_FROM}, {_REQUEST}), MPI_Start({_REQUEST})",
    **{name: name + "({slot}, {origin}, groups[{group}])" for name in ("probe", "poll_probe", "matched_probe")},
}
_MPI_EXTRAS = {
    name: name + "({slot}, {count}, groups[{group}])" for name in ("shift", "cancel", "send_to_nobody", "refused")
}
_MPI_LINES = {
    **_MPI_SENDS,
    **_MPI_RECEIVES,
    **_MPI_EXTRAS,
    **{name: f"MPI_{call.title()}({words}groups[{{group}}])" for name, (call, words) in _MPI_COLLECTIVES.items()},
    **{
        f"i{name}": f"MPI_I{call}({words}groups[{{group}}], {_REQUEST})"
        for name, (call, words) in _MPI_COLLECTIVES.items()
    },
    **{name: f"complete({name.upper()}, {{length}}, (int[]){{{{{{listed}}}}}})" for name in _MPI_COMPLETIONS},
    "thread": "send_from_thread({index}, {tag})",
    "timer": "send_from_timer({index}, {tag})",
    "sleep": "dawdle()",
    "all_reduce_with_other_operation": "MPI_Allreduce(out, in[{slot}], 1, MPI_INT, MPI_MAX, groups[{group}])",
    "all_reduce_with_other_datatype": "MPI_Allreduce(out, in[{slot}], 1, MPI_FLOAT, MPI_SUM, groups[{group}])",
}
MPI = Dialect(
    sends=tuple(_MPI_SENDS),
    receives=tuple(_MPI_RECEIVES),
    collectives=(*_MPI_COLLECTIVES, *(f"i{name}" for name in _MPI_COLLECTIVES)),
    completions=_MPI_COMPLETIONS,
    sources=("exact", "exact", "any_source", "any_tag"),
    helpers=("thread", "timer"),
    extras=tuple(_MPI_EXTRAS),
)

_DATA, _GROUP = "torch.ones({count})", "group=groups[{group}]"
_GLOO_COLLECTIVES = {
    "barrier": "",
    "broadcast": _DATA + ", {peer}, ",
    "reduce": _DATA + ", {peer}, ",
    "all_reduce": _DATA + ", ",
    "all_gather": "blocks({count}, groups[{group}]), " + _DATA + ", ",
}
_GLOO_LINES = {
    "send": f"dist.send({_DATA}, {{peer}}, {_GROUP}, tag={{tag}})",
    "isend": f"works[{{slot}}] = dist.isend({_DATA}, {{peer}}, {_GROUP}, tag={{tag}})",
    "recv": f"dist.recv({_DATA}, {{origin}}, {_GROUP}, tag={{tag}})",
    "irecv": f"works[{{slot}}] = dist.irecv({_DATA}, {{origin}}, {_GROUP}, tag={{tag}})",
    **{name: f"dist.{name}({words}{_GROUP})" for name, words in _GLOO_COLLECTIVES.items()},
    **{
        f"i{name}": f"works[{{slot}}] = dist.{name}({words}{_GROUP}, async_op=True)"
        for name, words in _GLOO_COLLECTIVES.items()
    },
    "wait": "[works[slot].wait() for slot in [{listed}]]",
    "timed_wait": "[works[slot].wait(LONG_TIME) for slot in [{listed}]]",
    **{name: f"send_from_{name}({{peer}}, groups[{{group}}], {{tag}})" for name in ("thread", "timer", "loop", "pool")},
    "sleep": "dawdle()",
    "all_reduce_with_other_operation": f"dist.all_reduce({_DATA}, dist.ReduceOp.MAX, {_GROUP})",
    "all_reduce_with_other_datatype": f"dist.all_reduce({_DATA}.int(), {_GROUP})",
}
GLOO = Dialect(
    sends=("send", "isend"),
    receives=("recv", "irecv"),
    collectives=(*_GLOO_COLLECTIVES, *(f"i{name}" for name in _GLOO_COLLECTIVES)),
    completions=("wait", "wait", "timed_wait"),
    sources=("exact", "exact", "any_source"),
    helpers=("thread", "timer", "loop", "pool"),
)


def _fill(template, step, origins):
    values = dict(step.values)
    slots = values.get("slots", ())
    origin = origins[values.get("source", "exact")].format(**{"index": 0, "peer": 0, **values})
    return template.format(**values, origin=origin, length=len(slots), listed=", ".join(map(str, slots)))


def _marker(number, step, comment):
    return f"  {comment} @fault{number}" if step.is_fault else ""


def write_c(plans):
    origins = {"exact": "{index}, {tag}", "any_source": "MPI_ANY_SOURCE, {tag}", "any_tag": "{index}, MPI_ANY_TAG"}
    lines = ['#include "runtime.h"']
    for number, steps in enumerate(plans):
        lines.append(f"static void program{number}(void) {{")
        for step in steps:
            chosen = sum(1 << rank for rank in step.ranks)
            line = _fill(_MPI_LINES[step.what], step, origins)
            lines.append(f"  if ({chosen} >> rank & 1) {line};{_marker(number, step, '//')}")
        lines.append("}")
    lines.append(f"Program programs[] = {{{', '.join(f'program{number}' for number in range(len(plans)))}}};")
    return "\n".join(lines) + "\n"


def write_python(plans):
    origins = {"exact": "{peer}", "any_source": "None"}
    lines = ["from runtime import *"]
    for number, steps in enumerate(plans):
        lines.append(f"def program{number}(rank, groups, works):")
        for step in steps:
            line = _fill(_GLOO_LINES[step.what], step, origins)
            lines.append(f"    if rank in {step.ranks}: {line}{_marker(number, step, '#')}")
    lines.append(f"main([{', '.join(f'program{number}' for number in range(len(plans)))}])")
    return "\n".join(lines) + "\n"
