"""The wheels and the sdist in dist/. The Arm ones run under qemu, on glibc 2.28."""

import re
import sys
import tarfile
import zipfile

import numpy as np
import pytest
from target_build import (
    BUILD,
    DEMO,
    NAME,
    NATIVE_COMMAND,
    ROOT,
    best_class,
    only_for,
    output_of,
    results_of,
)

pytestmark = only_for("wheels-x86_64", "wheels-aarch64")

ARCH = NAME.removeprefix("wheels-")
IS_EMULATED = ARCH == "aarch64"
DIST = ROOT / "dist"
VERSION = re.search(r"project\(falconet VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[1]
SYSROOT = BUILD / "compiler" / f"{ARCH}-conda-linux-gnu" / "sysroot"
SCRIPT = """
import ctypes, importlib, sys
import numpy as np
import falconet

assert falconet.__file__.startswith(sys.prefix)
for name in ("vision", "compat.litert", "compat.onnxruntime"):
    importlib.import_module(f"falconet.{name}")
ctypes.CDLL(falconet.delegate_path()).tflite_plugin_create_delegate
assert ctypes.CDLL(falconet.tflite_c_path()).TfLiteSchemaVersion() == 3
try:
    falconet.Session("absent.onnx")
except (falconet.Error, OSError) as error:
    assert "absent.onnx" in str(error)
print(*falconet.Session(sys.argv[1]).run([np.zeros((2, 1, 28, 28), "float32")])["scores"].argmax(1))
"""


def qemu():
    # Every real system has libgcc_s, but the compiler keeps it outside its sysroot.
    [libgcc] = BUILD.glob(f"compiler/lib/gcc/{ARCH}-*/*/libgcc_s.so.1")
    path = f"LD_LIBRARY_PATH={libgcc.parent}"
    return [f"qemu-{ARCH}", "-cpu", "cortex-a53", "-L", SYSROOT, "-E", path]


def wheel(tags):
    return DIST / f"falconet-{VERSION}-{tags}-manylinux_2_28_{ARCH}.whl"


@pytest.mark.parametrize("tags", ["cp310-cp310", "cp311-cp311", "cp312-abi3"])
def test_a_wheel_is_whole_and_needs_no_other_library(tags):
    report = " ".join(output_of(sys.executable, "-m", "auditwheel", "show", wheel(tags)).split())
    assert any(f'tag: "manylinux_2_{minor}_{ARCH}"' in report for minor in range(17, 29))
    with zipfile.ZipFile(wheel(tags)) as archive:
        names = archive.namelist()
    libraries = {name.split("/")[-1] for name in names if ".so" in name and "/_core." not in name}
    assert libraries == {
        "libfalconet.so.0",
        "libfalconet_delegate.so",
        "libfalconet_opencl.so",
        "libfalconet_vulkan.so",
        "libtensorflowlite_c.so",
    }
    licences = {f"falconet/licences/{name}.txt" for name in ("nanobind", "glslang", "libpng")}
    assert {"falconet/bin/falconet", "falconet/py.typed", *licences} <= set(names)


@pytest.mark.parametrize("python", ["python=3.10", "python=3.11", "python"])
def test_a_new_environment_runs_a_model(python, tmp_path, monkeypatch):
    """The last is the newest Python that conda-forge has."""
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.chdir(tmp_path)
    prefix, platform = tmp_path / "python", f"linux-{ARCH.removeprefix('x86_')}"
    output_of(ROOT / "scripts/conda-environment", prefix, "--platform", platform, python, "pip")
    [packages] = {path.resolve() for path in prefix.glob("lib/python3.*/site-packages")}
    emulator = qemu() if IS_EMULATED else []

    install = "install", "--no-compile", "--only-binary=:all:", "--find-links", DIST
    install += (f"falconet=={VERSION}",)
    if IS_EMULATED:
        # pip itself takes minutes under the emulator, so this machine's chooses for the other.
        version = packages.parent.name.removeprefix("python")
        tags = [f"--platform=manylinux_2_{minor}_{ARCH}" for minor in (17, 24, 27, 28)]
        install += "--target", packages, "--python-version", version, *tags
        # It evaluates markers for its own Python, and so would miss this.
        output_of(sys.executable, "-m", "pip", *install, "typing_extensions")
        command = [*emulator, packages / "falconet" / "bin" / "falconet"]
    else:
        output_of(prefix / "bin" / "python", "-m", "pip", *install)
        command = [prefix / "bin" / "falconet"]

    model = DEMO / "model.onnx"
    np.save("blank.npy", np.zeros((1, 1, 28, 28), "float32"))
    expected = results_of(NATIVE_COMMAND, model, "blank.npy", tmp_path)["scores"].argmax()
    printed = output_of(*emulator, prefix / "bin" / "python", "-c", SCRIPT, model)
    assert printed.split() == [str(expected)] * 2
    assert "Ankle boot" in best_class(command)
    if IS_EMULATED:
        return
    old_glibc = SYSROOT / "lib64" / "ld-linux-x86-64.so.2", "--library-path", SYSROOT / "lib64"
    assert "Ankle boot" in best_class([*old_glibc, packages / "falconet" / "bin" / "falconet"])
    for backend in ("vulkan:0", "opencl:0"):
        assert "Ankle boot" in best_class(command, "--backend", backend, "--no-fallback")


def test_the_sdist_holds_the_checkout_and_no_build():
    with tarfile.open(DIST / f"falconet-{VERSION}.tar.gz") as archive:
        names = {name.split("/", 1)[1] for name in archive.getnames()}
    needed = output_of("git", "-C", ROOT, "ls-files", "src", "cli", "cmake", "interop", "python")
    assert {"CMakeLists.txt", *needed.splitlines()} <= names
    assert not [name for name in names if name.startswith(("build", "dist", ".venv"))]
