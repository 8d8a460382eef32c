"""The `oddrank` command of a wheel: hands over to the native launcher."""

import os
import signal
import sys


def main() -> None:
    launcher = os.path.join(os.path.dirname(__file__), "bin", "oddrank")
    # Python ignores these for its own sake, and the job would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(launcher, ["oddrank", *sys.argv[1:]])


if __name__ == "__main__":
    main()
