"""Usage: run.py [TABLE...]. Measures those tables, or all, and writes them into docs/reference/performance.md."""

from __future__ import annotations

import re
import sys
import time
from collections.abc import Callable

from common import HERE, Table, Unavailable
from footprint import footprint_table, start_table
from mpi import call_table, lammps_table, ring_table
from pytorch import gloo_table, operator_table, replica_table
from records import device_table, fingerprint_table, nccl_table, record_table
from verdict import verdict_table

PAGE = HERE.parent / "docs" / "reference" / "performance.md"
TABLES: dict[str, Callable[[], Table]] = {
    "call": call_table,
    "lammps": lammps_table,
    "gloo": gloo_table,
    "operators": operator_table,
    "replicas": replica_table,
    "start": start_table,
    "footprint": footprint_table,
    "record": record_table,
    "ring": ring_table,
    "device": device_table,
    "nccl": nccl_table,
    "fingerprint": fingerprint_table,
    "verdict": verdict_table,
}


def markdown(table: Table) -> str:
    heading, *rows = (f"| {' | '.join(row)} |\n" for row in table)
    return "".join([heading, "|---" * len(table[0]), "|\n", *rows])


def without_targets(table: Table) -> Table:
    """Targets are for whoever runs the benchmarks. The page gives only the figures."""
    return [[cell for heading, cell in zip(table[0], row, strict=True) if heading != "Target"] for row in table]


def publish(name: str, text: str) -> None:
    """A table's place is after the comment that names it."""
    place = re.compile(rf"(<!-- {name} -->\n)(\|.*\n)*")
    page, count = place.subn(lambda found: found[1] + text, PAGE.read_text())
    if count != 1:
        sys.exit(f"{PAGE} has no place for the table {name}")
    PAGE.write_text(page)


def main(names: list[str]) -> int:
    if unknown := set(names) - TABLES.keys():
        sys.exit(f"there is no table {min(unknown)}. These are: {', '.join(TABLES)}")
    status = 0
    for name in names or TABLES:
        start = time.monotonic()
        try:
            table = TABLES[name]()
        except Unavailable as reason:
            print(f"{name} was not measured: {reason}\n", file=sys.stderr)
            status = 1
            continue
        print(f"{name}, in {time.monotonic() - start:.0f} s\n{markdown(table)}", flush=True)
        publish(name, markdown(without_targets(table)))
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
