"""The command-line options that the benchmarks share."""

import argparse
from pathlib import Path

from bench.suite import Library


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def make_parser(
    description: str | None, rounds: int, seconds: float | None = 0.2
) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--folder", type=Path, help="holds .tflite and .onnx files, each perhaps with a .npz case")
    add("--threads", type=positive, nargs="+", default=[1, 2], help="numbers of threads")
    add("--rounds", type=positive, default=rounds, help="turns that each engine gets")
    if seconds is not None:
        add("--seconds", type=float, default=seconds, help="length of a turn")
    add("--build", type=Path, default=Path("build"), help="the CMake build folder")
    add("--cache", type=Path, help="holds the exported models, in place of BUILD/bench-cache")
    add("--out", type=Path, default=Path("build/bench-results"), help="receives the results")
    return parser


def parse(parser: argparse.ArgumentParser) -> tuple[argparse.Namespace, Library]:
    options = parser.parse_args()
    if options.folder and not options.folder.is_dir():
        parser.error(f"--folder: {options.folder} is not a folder")
    library = Library(options.folder, options.cache or options.build / "bench-cache")
    for folder in (options.out, library.cache):
        folder.mkdir(parents=True, exist_ok=True)
    return options, library
