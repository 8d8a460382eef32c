"""Reads the examples out of the docs."""

import re

from harness import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def code_blocks(page, language=r"[\w+]*"):
    blocks = re.findall(r"^```([\w+]*)\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)
    return [text for tag, text in blocks if re.fullmatch(language, tag)]
