import sys

from harness import PROGRAMS


def forking_torchrun(ranks, *words):
    """For tests that do not depend on how a rank's interpreter starts or ends."""
    return [sys.executable, PROGRAMS / "forking_torchrun.py", ranks, *words]
