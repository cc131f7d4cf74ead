"""Times a camera's frame on its way to boxes, beside OpenCV and ultralytics on ONNX Runtime."""

import subprocess

from bench.environments import ROOT, python_of
from bench.export import find
from bench.options import make_parser, parse


def main() -> None:
    options, library = parse(make_parser(__doc__, rounds=5, seconds=0.5))
    model = find("yolo11n_lively.onnx", library.cache)
    command = python_of("vision", library.cache), "-m", "bench.camera.worker", model
    numbers = map(str, [options.rounds, options.seconds, *options.threads])
    report = subprocess.check_output([*command, *numbers], cwd=ROOT, text=True)
    (options.out / "camera.md").write_text(report)
    print(report, end="")


main()
