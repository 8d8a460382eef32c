"""A log describes itself: the schema after its header must name every field of every structure."""

import json
import re

from harness import PROGRAMS, ROOT

HEADER = (ROOT / "tracer" / "log" / "format.h").read_text()


def test_the_schema_covers_every_field_of_every_record(recorded):
    log = next((recorded(PROGRAMS / "long_run.c", 10, -1) / "logs").glob("*.oddlog")).read_bytes()
    start = log.index(b'{"byte_order"')
    structures = json.loads(log[start : log.index(b"\0", start)])["structures"]

    declared = {}
    for name, body in re.findall(r"^struct (\w+) \{(.*?)^\};", HEADER, re.MULTILINE | re.DOTALL):
        declared[name] = set(re.findall(r"^  (?!static)[\w:<>, ]+ (\w+);", body, re.MULTILINE)) - {"reserved"}
    assert {name: set(structure["fields"]) for name, structure in structures.items()} == declared

    kinds = re.findall(r"^  k\w+", re.search(r"enum class Kind.*?\};", HEADER, re.DOTALL)[0], re.MULTILINE)
    described = sorted(structure["kind"] for structure in structures.values() if "kind" in structure)
    assert described == list(range(1, len(kinds) + 1))
