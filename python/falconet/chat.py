"""Chats with a language model in the terminal: python -m falconet.chat FOLDER.

Ctrl-C stops a reply, /reset starts a new conversation, and Ctrl-D leaves.
"""

import argparse
import io
import sys
from typing import TYPE_CHECKING, Any

from falconet._error import Error

if TYPE_CHECKING:
    from falconet.text import TextModel


def _parse_arguments() -> dict[str, Any]:
    parser = argparse.ArgumentParser("python -m falconet.chat", description=__doc__)
    add = parser.add_argument
    add("model", help="the folder of an export, or one .onnx or .tflite file")
    add("--settings", help="the folder of its JSON files and tokeniser, if that is another")
    add("--system", help="a message that tells the model how to behave")
    add("--threads", type=int, default=0)
    add("--max-tokens", type=int, help="for each reply")
    add("--temperature", type=float, help="without this or the next two, it takes the likeliest")
    add("--top-k", type=int)
    add("--top-p", type=float)
    add("--repetition-penalty", type=float, default=1.0)
    add("--seed", type=int)
    return vars(parser.parse_args())


def _converse(model: "TextModel", system: str | None, options: dict[str, Any]) -> int:
    """Returns the exit status, which is 1 if a message got no whole reply."""
    from falconet.text import visible

    opening = [{"role": "system", "content": system}] if system else []
    model.messages = list(opening)
    status = 0
    while True:
        try:
            message = input("> " if sys.stdin.isatty() else "").strip()
        except (EOFError, KeyboardInterrupt):
            print(end="\n" if sys.stdin.isatty() else "")
            return status
        if message == "/reset":
            model.messages = list(opening)
        elif message:
            try:
                for piece in model.chat(message, **options):
                    print(visible(piece), end="", flush=True)
                print(flush=True)
            except KeyboardInterrupt:
                print(flush=True)
            except Error as error:
                advice = ". Here, type /reset" if error.kind == "limit" else ""
                print(f"\nerror: {visible(str(error))}{advice}", file=sys.stderr)
                status = 1


def main() -> int | str:
    """Returns what sys.exit takes."""
    options = _parse_arguments()
    try:
        from falconet.text import TextModel, visible
    except ImportError as error:
        return f"error: {error}"
    # Neither what is typed nor what the model says need suit the terminal's encoding.
    for stream in (sys.stdin, sys.stdout):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    path, settings, threads = (options.pop(name) for name in ("model", "settings", "threads"))
    try:
        model = TextModel(path, settings=settings, threads=threads)
    except Error as error:
        return f"error: {visible(str(error))}"
    return _converse(model, options.pop("system"), options)


if __name__ == "__main__":
    sys.exit(main())
