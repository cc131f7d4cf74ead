"""What the figures were measured on."""

import os
import platform
import re
import subprocess
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import falconet
from bench.engines import ENGINES


@dataclass
class Peak:
    """Billions of operations a second."""

    float32: float
    int8: float


@dataclass
class Machine:
    cpu: str
    cores: int
    isa: str
    # By number of threads.
    peaks: dict[int, Peak]
    avx2_peaks: dict[int, Peak]
    versions: dict[str, str]


def version_of(engine: str) -> str:
    package = ENGINES[engine].package
    return falconet.__version__ if package == "falconet" else metadata.version(package)


def measure_peak(programs: Path, threads: int, **variables: str) -> tuple[str, Peak]:
    command = [str(programs / "falconet_peak"), str(threads)]
    isa, *rates = subprocess.check_output(command, text=True, env=os.environ | variables).split()
    return isa, Peak(*map(float, rates))


def measure_machine(programs: Path, threads: list[int], engines: list[str]) -> Machine:
    peaks, avx2_peaks = {}, {}
    for count in threads:
        isa, peaks[count] = measure_peak(programs, count)
        if "avx2" in engines:
            avx2_peaks[count] = measure_peak(programs, count, FALCONET_ISA="avx2")[1]
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return Machine(
        cpu=names[0] if names else platform.machine(),
        cores=len(os.sched_getaffinity(0)),
        isa=isa,
        peaks=peaks,
        avx2_peaks=avx2_peaks,
        versions={ENGINES[engine].title: version_of(engine) for engine in engines},
    )
