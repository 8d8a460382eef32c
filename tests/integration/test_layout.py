"""Holds the sources, the build files and Python's imports to the tables in the architecture page."""

import ast
import graphlib
import re
from collections import Counter

import pytest
from harness import ROOT

PAGE = (ROOT / "docs" / "internals" / "architecture.md").read_text()
PACKAGE = ROOT / "python" / "oddrank"
TOPS = ("tracer", "cuda", "comm", "preload", "aggregator", "report", "launcher")
SOURCES = [path for top in TOPS for path in (ROOT / top).rglob("*") if path.suffix in (".h", ".cpp", ".cu", ".def")]


def table(heading):
    """Each row as the names in backticks in its first cell and in its last."""
    rows = re.findall(r"^\| (`.*) \|$", PAGE.partition(f"## {heading}\n")[2].partition("\n## ")[0], re.MULTILINE)
    return [[re.findall(r"`([\w/]+)`", row.split(" | ")[cell]) for cell in (0, -1)] for row in rows]


ARROWS = {folder: set(used) for (folder,), used in table("Folders")}


def reachable(folder):
    return ARROWS[folder].union(*map(reachable, ARROWS[folder]))


def folder_of(path):
    return str(path.parent.relative_to(ROOT))


def included_folders(path):
    return set(re.findall(r'^#include "(.+)/[^/]+"', path.read_text(), re.MULTILINE)) - {folder_of(path)}


def test_the_table_lists_every_folder_and_has_no_cycle():
    sizes = Counter(map(folder_of, SOURCES))
    assert set(graphlib.TopologicalSorter(ARROWS).static_order()) == set(sizes)
    assert {folder: size for folder, size in sizes.items() if size > 32} == {}


@pytest.mark.parametrize("folder", ARROWS)
def test_includes_follow_the_arrows(folder):
    for path in SOURCES:
        assert folder_of(path) != folder or included_folders(path) <= reachable(folder), path


def test_each_target_links_what_its_row_says():
    text = "".join((ROOT / top / "CMakeLists.txt").read_text() for top in TOPS)
    targets = re.findall(
        r"add_folder\(([\w/]+) (?:[A-Z]+\s+)+?(?:USES ([a-z_/\s]+)|PUBLIC|PRIVATE|\))", text.replace(")", " )")
    )
    linked = {folder: set(used.split()) for folder, used in targets}
    # The first three are compiled on first use. The last two name object libraries and a program.
    special = {"tracer/python", "tracer/torch", "comm/c10d", "preload", "launcher"}
    assert set(ARROWS) - set(linked) <= special
    assert {folder: used for folder, used in linked.items() if folder not in special and used != ARROWS[folder]} == {}


def test_each_header_opens_with_its_job():
    assert [path for path in SOURCES if path.suffix == ".h" and not path.read_text().startswith("// ")] == []


def imported_modules(path):
    """Wherever the import stands, also within a function."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.level:
            package = path.parents[node.level - 1].relative_to(PACKAGE).parts
            for name in [node.module] if node.module else [alias.name for alias in node.names]:
                yield "/".join((*package, *name.split(".")))


def test_a_python_module_imports_only_from_the_layers_below_it():
    layer_of = {module: -number for number, (modules, _) in enumerate(table("Python's modules")) for module in modules}
    paths = {str(path.relative_to(PACKAGE).with_suffix("")): path for path in PACKAGE.rglob("*.py")}
    assert set(layer_of) == set(paths) - {"_debug/__init__", "_training/__init__"}
    for module, layer in layer_of.items():
        assert [other for other in imported_modules(paths[module]) if layer_of[other] >= layer] == [], module
