"""What `cmake --install` gives."""

import os
import re
import shutil

import numpy as np
import pytest
from outside import DEMO, ROOT, SYSTEM_LIBRARIES, best_class, libraries_of, run
from PIL import Image

import falconet


def test_the_command_finds_the_installed_library(prefix, library):
    command = prefix / "bin" / "falconet"
    assert libraries_of(command)["libfalconet"] == library.resolve()
    assert "Ankle boot" in best_class(command)


def test_the_library_is_small_and_needs_only_the_cpp_runtime(library):
    assert library.stat().st_size < 9_000_000
    assert libraries_of(library).keys() <= SYSTEM_LIBRARIES


@pytest.mark.parametrize(
    ("name", "exported"),
    [("libfalconet_delegate.so", "tflite_plugin_"), ("falconet/libtensorflowlite_c.so", "TfLite")],
)
def test_the_libraries_for_litert_export_only_its_functions(library, name, exported):
    path = library.parent / name
    assert libraries_of(path)["libfalconet"] == library.resolve()
    symbols = set(run("nm", "--dynamic", "--defined-only", "--just-symbols", path).split())
    assert {symbol[: len(exported)] for symbol in symbols - {"VERS_1.0"}} == {exported}


@pytest.mark.parametrize("name", ["libfalconet_delegate.so", "falconet/libtensorflowlite_c.so"])
def test_the_libraries_for_litert_share_the_type_of_the_errors_they_catch(library, name):
    """Under libc++, as on Android, a handler with a copy of its own would match nothing."""
    imported = run("nm", "--dynamic", "--undefined-only", "--demangle", library.parent / name)
    assert "typeinfo for falconet::Error" in imported


def test_only_the_api_is_exported(prefix, library):
    listing = run("nm", "--dynamic", "--defined-only", "--demangle", "--just-symbols", library)
    lines = [line for line in listing.splitlines() if not line.startswith("FALCONET_")]
    symbols = {re.split(r"[(\[@]", line)[0] for line in lines}
    c_headers = "".join(path.read_text() for path in (prefix / "include").rglob("*.h"))
    c_functions = set(re.findall(r"(falconet_\w+)\(", c_headers))
    # A plug-in defines the first, and a library of custom operators the second.
    c_functions -= {"falconet_plugin_entry", "falconet_register_operators"}
    assert c_functions < symbols
    classes = """AttributeMap BufferView Builder Classifications Decoder Error Generation Model
        RegisteredBuffer Session Tensor Trainer vision::Labels vision::Mask vision::Pipeline
        vision::Postprocessor vision::Preprocessor""".split()
    functions = """dequantise devices inspect join load_operators make_mlp name_of profile quantise
        quantise_model register_callback register_composition run_on_buffers scores_per_item size_of
        tune unregister_operator verify version vision::frame_size vision::labels_of
        vision::to_rgb""".split()
    public = "|".join(
        [
            *(f"falconet::{name}::[^:]+" for name in classes),
            *(f"falconet::{name}" for name in functions),
            r"falconet::interop::\w+",
            r".* falconet::vision::(from|to)_name<.*>",
            "[a-z ]+ for falconet::Error",
        ]
    )
    assert {name for name in symbols - c_functions if not re.fullmatch(public, name)} == set()


def test_only_the_cpp_symbols_are_tied_to_the_release(library):
    listing = run("nm", "--dynamic", "--defined-only", "--just-symbols", library)
    versions = {(name.startswith("_Z"), v) for name, v in re.findall(r"(\w+)@@(\S+)", listing)}
    release = falconet.__version__.rsplit(".", 1)[0]
    assert versions == {(False, "FALCONET_C"), (True, f"FALCONET_CXX_{release}")}


def test_headers_include_nothing_third_party(prefix):
    headers = "".join(path.read_text() for path in (prefix / "include").rglob("*.h*"))
    included = set(re.findall(r"#include (\S+)", headers))
    assert '"falconet/export.h"' in included
    assert all(re.fullmatch(r'<(\w+|std\w+\.h)>|"falconet/.*"', name) for name in included)


@pytest.mark.parametrize("language", ["c", "cpp"])
def test_an_example_builds_outside_the_checkout(language, prefix, tmp_path):
    source = shutil.copytree(ROOT / "examples" / language, tmp_path / "source")
    run("cmake", "-S", source, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path / "build")
    program, frames = tmp_path / "build" / "classify", tmp_path / "frames"

    boot = np.float32(Image.open(DEMO / "boot.png").resize((28, 28))) / 255
    images = np.stack([boot, boot.T, 1 - boot])[:, None]
    images.tofile(frames)
    expected = falconet.Session(DEMO / "model.onnx").run([images])["scores"].argmax(1)
    assert len(set(expected)) > 1
    with frames.open("rb") as stdin:
        assert run(program, DEMO / "model.onnx", stdin=stdin).split() == list(map(str, expected))
    assert "absent.onnx" in run(program, "absent.onnx", status=1)


def test_the_example_plugin_builds_from_the_installed_headers_alone(
    prefix, compile_program, tmp_path
):
    source = shutil.copytree(ROOT / "examples" / "plugin", tmp_path / "source")
    strict = "-DCMAKE_C_FLAGS=-O1 -std=c99 -Wall -Wextra -Wpedantic -Werror"
    run("cmake", "-S", source, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}", strict)
    run("cmake", "--build", tmp_path / "build")
    assert libraries_of(tmp_path / "build" / "libfalconet_backend_example.so").keys() <= {
        "libc",
        "libm",
    }

    installed = {"env": os.environ | {"FALCONET_PLUGIN_PATH": str(tmp_path / "build")}}
    command = prefix / "bin" / "falconet"
    table = run(command, "check-plugin", "example", **installed)
    assert re.search(r"^a residual block +ok +ok +ok +ok +-$", table, re.M)
    arguments = DEMO / "model.onnx", "-i", DEMO / "boot.png", "--backend", "example"
    assert "1 step on example" in run(command, "verify", *arguments, **installed)
    assert "partition of 7 layers" in run(command, "profile", *arguments, "--runs=1", **installed)

    (tmp_path / "user.c").write_text("""
        #include <falconet/falconet.h>
        #include <stdio.h>
        static void print(void* file, const char* notice) { fprintf(file, "%s\\n", notice); }
        int main(int count, char** arguments) {
          falconet_session_options options = {.struct_size = sizeof options, .backend = "example",
                                              .log = print, .log_context = stdout};
          falconet_model* model;
          falconet_session* session;
          falconet_tensor input = {FALCONET_FLOAT32, 4, (int64_t[]){1, 1, 28, 28},
                                   (float[784]){0}, 784 * sizeof(float)};
          falconet_tensor output = {FALCONET_FLOAT32, 2, (int64_t[]){1, 10}, (float[10]){0}, 40};
          return falconet_model_open(arguments[count - 1], NULL, &model) ||
                 falconet_session_create(model, &options, &session) ||
                 falconet_session_run(session, &input, 1, &output, 1);
        }""")
    program = compile_program(tmp_path / "user.c", tmp_path / "user")
    notices = run(program, DEMO / "model.onnx", **installed)
    assert (
        "MatMul of 'dense' falls back to cpu (example: it doesn't support this matmul)" in notices
    )
    assert "conv" not in notices


def test_a_cpp17_project_uses_the_c_api(prefix, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.22)
        project(user CXX)
        set(CMAKE_CXX_STANDARD 17)
        find_package(falconet REQUIRED)
        add_executable(classify {ROOT}/examples/embedded/classify.cpp)
        target_compile_options(classify PRIVATE -Wall -Wpedantic -Werror)
        target_link_libraries(classify PRIVATE falconet::c)""")
    run("cmake", "-S", tmp_path, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    assert "++20" not in run("cmake", "--build", tmp_path / "build", "--verbose")
    boot = np.float32(Image.open(DEMO / "boot.png").resize((28, 28))) / 255
    boot.tofile(tmp_path / "frame")
    with (tmp_path / "frame").open("rb") as stdin:
        assert run(tmp_path / "build" / "classify", DEMO / "model.onnx", stdin=stdin) == "9\n"
