"""A static, slim library, within a product's own project and installed."""

import os

import numpy as np
import pytest
from PIL import Image
from target_build import BUILD, DEMO, INSTALLED, ROOT, only_for, output_of

pytestmark = only_for("embedded")

BOOT = (np.float32(Image.open(DEMO / "boot.png").resize((28, 28))) / 255).tobytes()


def build(source, folder, *options):
    output_of("cmake", "-S", source, "-B", folder, "-G", "Ninja", *options)
    output_of("cmake", "--build", folder, "--parallel", str(os.cpu_count()))
    return folder / "classify"


@pytest.fixture(scope="module")
def product():
    return build(ROOT / "examples" / "embedded", BUILD, "-DCMAKE_CXX_COMPILER_LAUNCHER=ccache")


def test_the_product_classifies_and_needs_no_library_of_ours(product):
    assert output_of(product, DEMO / "model.onnx", stdin=BOOT) == "9\n"
    assert "falconet" not in output_of("ldd", product)


def test_the_product_keeps_its_own_settings(product):
    assert "CMAKE_BUILD_TYPE:STRING=\n" in (BUILD / "CMakeCache.txt").read_text()
    commands = output_of("ninja", "-C", BUILD, "-t", "commands").splitlines()
    [own] = [line for line in commands if line.endswith("embedded/classify.cpp")]
    assert "++20" not in own and "-Wall" not in own


def test_what_is_left_out_is_absent_from_the_program(product):
    symbols = output_of("nm", "--demangle", product)
    assert "falconet::import_onnx" in symbols
    for name in ("import_tflite", "import_armnn", "make_gpu_backend", "Trainer", "Decoder"):
        assert f"falconet::{name}" not in symbols


def test_a_format_that_is_left_out_is_named(product, tmp_path):
    (tmp_path / "model.tflite").write_bytes(b"\x08\0\0\0TFL3" + bytes(16))
    assert "-DFALCONET_TFLITE=ON" in output_of(product, tmp_path / "model.tflite", status=1)


def test_a_c_project_links_the_installed_static_library(product, tmp_path):
    output_of("cmake", "--install", BUILD / "falconet", "--prefix", INSTALLED)
    with_cmake = build(ROOT / "examples" / "c", tmp_path, f"-DCMAKE_PREFIX_PATH={INSTALLED}")
    [folder] = INSTALLED.rglob("pkgconfig")
    flags = output_of("pkg-config", "--cflags", "--libs", "falconet", PKG_CONFIG_PATH=folder)
    output_of("cc", ROOT / "examples/c/classify.c", *flags.split(), "-o", tmp_path / "plain")
    for program in (with_cmake, tmp_path / "plain"):
        assert output_of(program, DEMO / "model.onnx", stdin=BOOT) == "9\n"
