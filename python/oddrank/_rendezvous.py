"""Works out from the arguments of init_process_group which world a process joins, and in which place."""

from __future__ import annotations

import os
from typing import Any, NamedTuple
from urllib.parse import parse_qs, urlparse


class Rendezvous(NamedTuple):
    name: str  # The same on all ranks, which may spell the host differently.
    address: str


def place_of(arguments: dict[str, Any]) -> tuple[int, int] | None:
    """Find the rank and the world size where torch.distributed.rendezvous will."""
    if str(arguments["backend"]).lower() == "mpi":
        return None
    url = urlparse(arguments["init_method"] or "env://")

    def find(name: str) -> int:
        if arguments[name] is not None and arguments[name] >= 0:
            return int(arguments[name])
        inherited = os.environ.get(name.upper(), "") if url.scheme == "env" else ""
        text = parse_qs(url.query).get(name, [inherited])[0]
        return int(text) if text.isdecimal() else -1

    rank, size = find("rank"), find("world_size")
    return (rank, size) if 0 <= rank < size else None


def of_arguments(arguments: dict[str, Any]) -> Rendezvous:
    if arguments["store"] is not None:
        return of_store(arguments["store"])
    url = urlparse(arguments["init_method"] or "env://")
    if url.scheme == "env":
        return _at_port(os.environ.get("MASTER_ADDR"), os.environ.get("MASTER_PORT"))
    if url.scheme == "file":
        return _in_file(url.path)
    host, _, port = url.netloc.rpartition(":")
    return _at_port(host, port)


def of_store(store: Any) -> Rendezvous:
    while hasattr(store, "underlying_store"):
        store = store.underlying_store
    if hasattr(store, "port"):
        return _at_port(store.host, store.port)
    if hasattr(store, "path"):
        return _in_file(store.path)
    # A HashStore lives within one process. Of any other kind nothing is known.
    kind = type(store).__name__
    name = f"{kind} of process {os.getpid()}" if kind == "HashStore" else kind
    return Rendezvous(name, name)


def _at_port(host: object, port: object) -> Rendezvous:
    return Rendezvous(f"port {port}", f"{'localhost' if host == '127.0.0.1' else host}:{port}")


def _in_file(path: str) -> Rendezvous:
    return Rendezvous(f"file {os.path.realpath(path)}", path)
