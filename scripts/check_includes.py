"""Checks that includes point one way, and that only src/platform calls the operating system."""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

API = ["include"]
# Only the portable headers, and not those in the folder of any one system.
PLATFORM = ["src/platform/*"]
BASE = [*API, *PLATFORM, "src/base"]
IR = [*BASE, "src/ir"]
OPS = [*IR, "src/ops"]
# All that the libraries in interop/ know of Falconet's insides.
INTEROP_SEAM = [
    "src/formats/tflite/operator_info.hpp",
    "src/formats/tflite/schema.hpp",
    "src/runtime/interop.hpp",
]

# For the files under each folder: the folders that they may include from, besides that one. The
# first entry that holds a file applies. "folder/*" leaves out subfolders, which keeps the runtime
# from knowing any one backend or format.
ALLOWED = {
    "include": [],
    "src/platform": [],
    "src/base": [*API, *PLATFORM],
    "src/ir": BASE,
    "src/ops": IR,
    "src/formats/armnn": [*OPS, "src/formats/*"],
    "src/formats/onnx/export": [*OPS, "src/formats/onnx", "src/passes"],
    "src/formats/onnx": [*OPS, "src/formats/*"],
    "src/formats/tflite": [*OPS, "src/formats/*"],
    "src/formats": OPS,
    "src/passes": OPS,
    "src/backends": OPS,
    "src/runtime/files": [*OPS, "src/formats", "src/passes", "src/backends/*", "src/runtime"],
    "src/runtime": [*OPS, "src/formats/*", "src/passes", "src/backends/*"],
    "src/train": [*OPS, "src/formats", "src/passes", "src/backends/*", "src/runtime"],
    "src/quantise": [*OPS, "src/formats", "src/passes", "src/backends/*", "src/runtime"],
    "src/decoder": [*OPS, "src/passes", "src/backends/*", "src/runtime"],
    "src/vision": [*OPS, "src/formats/*", "src/passes", "src/backends/*", "src/runtime"],
    "src/api": [*OPS, "src/formats/*", "src/passes", "src/backends/*", "src/runtime", "src/train"],
    "src": [],
    "interop": [*API, *INTEROP_SEAM],
    "cli": [*API, *PLATFORM],
    "python": [*API, *PLATFORM],
    "examples": API,
}
# The examples are applications.
MAY_CALL_THE_SYSTEM = {"src/platform", "examples"}
SUFFIXES = {".c", ".cpp", ".h", ".hpp"}
INCLUDE = re.compile(r'^\s*#\s*include\s*["<](.+?)[">]', re.MULTILINE)
# The headers of POSIX, Linux, Android, macOS and Windows. The standard library isn't among them.
SYSTEM_HEADER = re.compile(
    r"(android|arpa|asm|bits|libkern|linux|mach|mach-o|net|netinet|sys)/.+"
    r"|(conio|cpuid|direct|dirent|dlfcn|elf|execinfo|fcntl|glob|grp|io|libgen|link|malloc|netdb"
    r"|poll|process|psapi|pthread|pwd|sched|semaphore|signal|spawn|strings|syscall|syslog|termios"
    r"|ucontext|unistd|utime|windows|winsock2)\.h",
    re.IGNORECASE,
)


def holds(folder: str, path: Path) -> bool:
    return path.match(folder) if folder.endswith("*") else path.is_relative_to(folder)


def resolve(root: Path, source: Path, name: str) -> Path | None:
    """The project's file that an include names, relative to `root`."""
    for folder in (source.parent, source.parts[0], "src", "include", "."):
        if (root / folder / name).is_file():
            return Path(os.path.normpath(Path(folder) / name))
    return None


def violations_in(root: Path, source: Path) -> Iterator[str]:
    layer = next(folder for folder in ALLOWED if holds(folder, source))
    folders = ALLOWED[layer] if layer == "src" else [layer, *ALLOWED[layer]]
    for name in INCLUDE.findall((root / source).read_text()):
        target = resolve(root, source, name)
        if target and not any(holds(folder, target) for folder in folders):
            yield f"{source} includes {target}, but {layer} may use only: {', '.join(folders)}"
        elif not target and layer not in MAY_CALL_THE_SYSTEM and SYSTEM_HEADER.fullmatch(name):
            yield f"{source} includes {name}, but only src/platform may call the operating system"
        elif not target and layer == "include" and not re.fullmatch(r"\w+|std\w+\.h", name):
            yield f"{source} includes {name}, but a public header may use only the standard library"


def violations(root: Path) -> list[str]:
    tops = [folder for folder in ALLOWED if "/" not in folder]
    sources = [path for top in tops for path in (root / top).rglob("*") if path.suffix in SUFFIXES]
    return [
        line for path in sorted(sources) for line in violations_in(root, path.relative_to(root))
    ]


if __name__ == "__main__":
    sys.exit("\n".join(violations(Path(sys.argv[1] if sys.argv[1:] else "."))) or None)
