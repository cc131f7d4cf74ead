"""Runs an unmodified program, and the Python processes that it starts, on the stand-ins."""

import os
import sys
from pathlib import Path

USAGE = """usage: python -m falconet.compat (SCRIPT | -m MODULE | -c CODE) [ARGUMENT...]

Runs a program with Falconet in place of onnxruntime, ai_edge_litert.interpreter and
tflite_runtime.interpreter. Options for Python itself go before `-m falconet.compat`."""


def main() -> None:
    arguments = sys.argv[1:]
    if arguments[:1] in (["-h"], ["--help"]):
        print(USAGE)
        return
    if not arguments or (arguments[0].startswith("-") and arguments[0] not in ("-m", "-c")):
        print(USAGE, file=sys.stderr)
        sys.exit(2)
    if sys.flags.ignore_environment or sys.flags.no_site:
        sys.exit("the launcher can't work under -E, -I or -S: call falconet.compat.install()")
    # The program replaces this process, so its `__main__`, signals and exit status are its own.
    own = sys.orig_argv[1 : -len(arguments)]
    python_options = own[:-2] if own[-2:-1] == ["-m"] else own[:-1]
    folders = [str(Path(__file__).with_name("_startup")), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
    os.execv(sys.executable, [sys.executable, *python_options, *arguments])


if __name__ == "__main__":
    main()
