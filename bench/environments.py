"""Virtual environments in the cache folder, for the exporters and peers that need their own.

They pin versions that conflict with the tests' or with each other's, or take minutes to compile.
"""

import os
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path

ROOT = Path(__file__).parents[1]
# An environment sees the packages of its base after its own, so PyTorch is installed only once.
BASES = {"genai": "export", "libraries": "export", "ncnn": "export", "vision": "export"}
# Of llama.cpp, only the library is compiled. Its defaults suit the machine that builds it.
LIBRARY_ONLY = shlex.quote(str(ROOT / "bench" / "llama_library_only.cmake"))
BUILD_SETTINGS = {
    "CMAKE_ARGS": f"-DLLAVA_BUILD=OFF -DCMAKE_PROJECT_llama.cpp_INCLUDE={LIBRARY_ONLY}"
}


def call(*command: str | Path, **variables: str) -> None:
    """Standard output is kept for the tables."""
    subprocess.run(command, stdout=sys.stderr, check=True, cwd=ROOT, env=os.environ | variables)


def site_packages(environment: Path) -> Path:
    return Path(sysconfig.get_path("purelib", "venv", {"base": str(environment)}))


def python_of(name: str, cache: Path) -> Path:
    """The interpreter of the environment that holds requirements/NAME.txt, made if need be."""
    requirements = ROOT / "requirements" / f"{name}.txt"
    environment = cache.resolve() / f"{name}-venv"
    python, installed = environment / "bin" / "python", environment / "installed.txt"
    if not installed.exists() or installed.read_text() != requirements.read_text():
        print(f"Installing {requirements.name} into {environment}", file=sys.stderr)
        if not python.exists():
            call(sys.executable, "-m", "venv", environment)
        if name in BASES:
            base = python_of(BASES[name], cache).parents[1]
            (site_packages(environment) / "base.pth").write_text(f"{site_packages(base)}\n")
        options = "--quiet", "--no-compile", "--no-warn-conflicts"
        call(python, "-m", "pip", "install", *options, "-r", requirements, **BUILD_SETTINGS)
        installed.write_text(requirements.read_text())
    return python
