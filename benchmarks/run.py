"""Usage: run.py [TABLE...]. Measures those tables, or all, and writes them into docs/reference/performance.md."""

from __future__ import annotations

import re
import sys
import time
from collections.abc import Callable

from common import HERE, Table, Unavailable
from footprint import footprint_table, start_table
from mpi import call_table, lammps_table
from pytorch import gloo_table, operator_table, replica_table
from records import device_table, fingerprint_table, record_table
from verdict import verdict_table

PAGE = HERE.parent / "docs" / "performance.md"
TABLES: dict[str, Callable[[], Table]] = {
    "call": call_table,
    "lammps": lammps_table,
    "gloo": gloo_table,
    "operators": operator_table,
    "replicas": replica_table,
    "start": start_table,
    "footprint": footprint_table,
    "record": record_table,
    "device": device_table,
    "fingerprint": fingerprint_table,
    "verdict": verdict_table,
}


def markdown(table: Table) -> str:
    heading, *rows = (f"| {' | '.join(row)} |\n" for row in table)
    return "".join([heading, "|---" * len(table[0]), "|\n", *rows])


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
            text = markdown(TABLES[name]())
        except Unavailable as reason:
            print(f"{name} was not measured: {reason}\n", file=sys.stderr)
            status = 1
            continue
        print(f"{name}, in {time.monotonic() - start:.0f} s\n{text}", flush=True)
        publish(name, text)
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
