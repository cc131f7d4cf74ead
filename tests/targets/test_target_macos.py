"""The macOS build. Nothing here can run it, so these read its binaries."""

import pytest
from target_build import INSTALLED, only_for, output_of

pytestmark = only_for("macos")

LIBRARY = INSTALLED / "lib" / "libfalconet.dylib"


@pytest.mark.parametrize(
    "name",
    [
        "bin/falconet",
        "lib/libfalconet.dylib",
        "lib/libfalconet_delegate.dylib",
        "lib/libfalconet_opencl.dylib",
        "lib/libfalconet_vulkan.dylib",
    ],
)
def test_a_binary_is_for_apple_silicon_and_can_be_moved(name):
    assert "mach-o arm64" in output_of("llvm-objdump-19", "--headers", INSTALLED / name).lower()
    needed = output_of("llvm-objdump-19", "--macho", "--dylibs-used", INSTALLED / name)
    paths = [line.split()[0] for line in needed.splitlines()[1:]]
    assert "/usr/lib/libSystem.B.dylib" in paths
    assert all(path.startswith(("/usr/lib/", "@rpath/")) for path in paths)


def test_the_command_looks_for_the_library_by_a_relative_path():
    headers = output_of("llvm-objdump-19", "--macho", "--rpaths", INSTALLED / "bin" / "falconet")
    assert "@loader_path/../lib" in headers


def test_the_library_exports_the_c_api_and_has_the_arm_kernels():
    assert "_falconet_session_run" in output_of("llvm-nm-19", "-gU", LIBRARY).split()
    code = output_of("llvm-objdump-19", "--disassemble", "--no-show-raw-insn", LIBRARY)
    assert all(f"\t{instruction}" in code for instruction in ("sdot", "smmla", "bfmmla"))
