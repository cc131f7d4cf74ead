"""Packs a folder whose `run` checks, tunes and times the GPUs of a machine without Falconet."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

from bench.environments import ROOT
from bench.options import make_parser, parse

MODELS = ["mobilenet_v2", "mobilenet_v2_224_int8", "mlperf_resnet_float", "mlperf_kws_int8"]
LARGEST_KIT = 50e6
# These belong to the C library, which can't be mixed with another machine's.
C_LIBRARY = re.compile(r"ld-linux|lib(c|m|dl|rt|pthread)\.so")


def copy_programs(build: Path, kit: Path) -> None:
    """The command and its libraries, and in `spare` the system's libraries that those need."""
    programs = [build / "bin" / "falconet", *build.glob("lib/libfalconet.so.?")]
    programs += build.glob("lib/libfalconet_*.so")
    for program in programs:
        subprocess.run(["strip", program, "-o", kit / program.relative_to(build)], check=True)
        listing = subprocess.run(["ldd", program], check=True, capture_output=True, text=True)
        for name, path in re.findall(r"(\S+) => (/.*) \(0x", listing.stdout):
            if not name.startswith("libfalconet") and not C_LIBRARY.search(name):
                shutil.copyfile(path, kit / "spare" / name)


def write_training_data(path: Path) -> None:
    """Noisy copies of ten patterns, which a network learns to tell apart within a few steps."""
    random = np.random.default_rng(0)
    labels = random.integers(10, size=1000)
    x = random.random((10, 784), np.float32)[labels] + random.random((1000, 784), np.float32)
    np.savez_compressed(path, x=np.round(x * 8) / 16, y=labels)  # Few values compress well.


def main() -> None:
    parser = make_parser(__doc__, rounds=1, seconds=None)
    parser.add_argument("--models", nargs="+", default=MODELS)
    options, library = parse(parser)
    kit = options.build / "gpu-kit"
    shutil.rmtree(kit, ignore_errors=True)
    for folder in ("bin", "lib", "spare", "models"):
        (kit / folder).mkdir(parents=True)
    copy_programs(options.build, kit)
    for case in library.cases(library.expand(options.models)):
        shutil.copyfile(case.path, kit / "models" / case.path.name)
        np.savez(kit / "models" / f"{case.path.stem}.npz", *case.inputs)
    write_training_data(kit / "training.npz")
    shutil.copy(ROOT / "bench" / "gpu_kit.sh", kit / "run")
    shutil.copy(ROOT / "LICENSE", kit)
    size = sum(path.stat().st_size for path in kit.rglob("*") if path.is_file())
    if size > LARGEST_KIT:
        sys.exit(f"{kit} has {size / 1e6:.0f} MB, which is too much; give it smaller --models")
    print(
        f"{kit} has {size / 1e6:.0f} MB. Copy it to the machine with the GPU, and run ./run there."
    )


if __name__ == "__main__":
    main()
