"""Starts the wheel's `falconet` program. It lies outside the package, which would import NumPy."""

import os
import signal
import sys


def main() -> None:
    # Python ignores this signal, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    program = os.path.join(os.path.dirname(__file__), "falconet", "bin", "falconet")
    if not os.path.exists(program):
        sys.exit("falconet: this package lacks the command; install it without FALCONET_CLI=OFF")
    os.execv(program, ["falconet", *sys.argv[1:]])
