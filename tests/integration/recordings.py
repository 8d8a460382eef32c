"""What the tests of reports, settings and baselines share."""

import json

from harness import PROGRAMS, ROOT

TRAFFIC = PROGRAMS / "traffic.c"
WITH_HEADER = f"-g -I{ROOT / 'include'}"


def analyze(oddrank, out, *options):
    """Return the exit status and the report."""
    result = oddrank("analyze", out, "--format", "json", *options)
    assert result.stdout, result.stderr
    return result.returncode, json.loads(result.stdout)
