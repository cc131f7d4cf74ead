"""Times Falconet beside ncnn on each Vulkan device, with transfers included."""

import argparse
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import falconet
from bench.environments import python_of
from bench.gpu import median_seconds
from bench.markdown import figure, ratio, table
from bench.options import make_parser, parse
from bench.suite import Case

MODELS = ["mobilenet_v3", "efficientnet_b0", "resnet18", "yolo11n"]
WORKER = Path(__file__).with_name("ncnn_worker.py")


@contextmanager
def ncnn_runner(
    case: Case, description: str, precision: str, python: Path
) -> Iterator[tuple[Callable[[], None], NDArray[Any]]]:
    """Gives a function that runs the model in ncnn, and the output of a first run."""
    with tempfile.TemporaryDirectory() as name, tempfile.TemporaryFile("w+") as log:
        folder = Path(name)
        (folder / "model.onnx").symlink_to(case.path.resolve())
        np.save(folder / "input.npy", case.inputs[0])
        command: list[Path | str] = [python, WORKER, description, precision]
        pipe = subprocess.PIPE
        with subprocess.Popen(command, cwd=folder, stdin=pipe, stdout=pipe, stderr=log) as worker:

            def run() -> None:
                assert worker.stdin and worker.stdout
                worker.stdin.write(b"run\n")
                worker.stdin.flush()
                if not worker.stdout.readline():
                    log.seek(0)
                    raise RuntimeError(f"ncnn failed on {case.name}:\n{log.read()[-2000:]}")

            run()
            yield run, np.load(folder / "output.npy")


def model_row(
    case: Case,
    device: falconet.DeviceInfo,
    precision: str,
    python: Path,
    options: argparse.Namespace,
) -> list[str]:
    def first_output(session: falconet.Session) -> NDArray[Any]:
        return np.ravel(next(iter(session.run(case.inputs).values())))

    expected = first_output(falconet.Session(case.path))
    session = falconet.Session(case.path, backend=device.backend, precision=precision)
    with ncnn_runner(case, device.description, precision, python) as (run_ncnn, output):
        errors = [
            np.abs(np.ravel(it) - expected).max() / np.abs(expected).max()
            for it in (first_output(session), output)
        ]
        ours, theirs = median_seconds([lambda: session.run(case.inputs), run_ncnn], options)
    times = [figure(1e3 * ours), figure(1e3 * theirs), ratio(theirs, ours)]
    return [case.name, precision, *times, *(f"{it:.0e}" for it in errors)]


def main() -> None:
    parser = make_parser(__doc__, rounds=3)
    parser.add_argument("--devices", nargs="+", help="such as vulkan:0; by default, all")
    parser.add_argument("--models", nargs="*", default=MODELS)
    parser.add_argument("--precisions", nargs="+", choices=["fp32", "fp16"], default=["fp32"])
    options, library = parse(parser)
    python = python_of("ncnn", library.cache)
    header = ["Model", "Precision", "ms", "ncnn's ms", "Speed over ncnn's", "Error", "ncnn's error"]
    pages = []
    for device in falconet.devices():
        name = device.backend
        is_wanted = name.startswith("vulkan:") and name in (options.devices or [name])
        if device.unavailable or not is_wanted:
            continue
        rows = [
            model_row(case, device, precision, python, options)
            for case in library.cases(library.expand(options.models))
            for precision in options.precisions
        ]
        pages += [
            f"## Beside ncnn on {name}: {device.description} ({device.kind})",
            "An error is the largest difference from `cpu`, over the largest output.",
            table(header, rows),
        ]
        print(*pages[-3:], sep="\n\n", end="\n\n", flush=True)
    (options.out / "gpu_ncnn.md").write_text("\n\n".join(pages) + "\n")


if __name__ == "__main__":
    main()
