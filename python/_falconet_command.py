"""Starts the wheel's `falconet` program. It lies outside the package, which would import NumPy."""

import os
import signal
import sys


def main() -> None:
    # Python ignores this signal, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    program = os.path.join(os.path.dirname(__file__), "falconet", "bin", "falconet")
    os.execv(program, ["falconet", *sys.argv[1:]])
