"""The command, as each toolchain builds it, under an emulator if it needs one."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image
from target_build import (
    BUILD,
    DEMO,
    INSTALLED,
    NAME,
    NATIVE_COMMAND,
    ROOT,
    SEED,
    SHARDS,
    SHARED,
    best_class,
    check_same_bits_as_native,
    check_shared,
    each_8_bit_model,
    needs_shared,
    only_for,
    output_of,
    results_of,
    sample_of_cases,
)

pytestmark = only_for("arm32", "riscv64", "musl", "windows", "newest-gcc", "newest-clang")

EMULATORS = {
    "arm32": ["qemu-arm", "-cpu", "cortex-a7", "-L", "/usr/arm-linux-gnueabihf"],
    "riscv64": ["qemu-riscv64", "-L", "/usr/riscv64-linux-gnu"],
    # Debian's `wine` is a script that takes as long to start as a case takes to run.
    "windows": ["/usr/lib/wine/wine64"],
}
PROGRAM = INSTALLED / "bin" / ("falconet.exe" if NAME == "windows" else "falconet")
COMMAND = [*EMULATORS.get(NAME, []), PROGRAM]


@pytest.fixture(scope="module", autouse=True)
def wine_server():
    """Keeps Wine's server and services running, which each command would otherwise start."""
    if NAME != "windows":
        yield
        return
    (BUILD / "wine").mkdir(exist_ok=True)
    os.environ.update(WINEPREFIX=str(BUILD / "wine"), WINEDEBUG="-all", LC_ALL="C.UTF-8")
    quietly = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "check": True}
    subprocess.run(["wineserver", "--persistent"], **quietly)
    subprocess.run([*EMULATORS[NAME], "wineboot"], **quietly)
    yield
    subprocess.run(["wineserver", "--kill"], **quietly)


@needs_shared
def test_one_operator_cases():
    check_shared(COMMAND, sample_of_cases(SEED))


@needs_shared
def test_shared_models():
    """An emulated processor is given those of less than 400 KB."""
    most = 400_000 if COMMAND[0] in ("qemu-arm", "qemu-riscv64") else np.inf
    files = [path for path in sorted(SHARED.glob("models/*")) if path.suffix != ".npz"]
    models = [path for path in files if path.stat().st_size < most]
    check_shared(COMMAND, models[SEED % SHARDS :: SHARDS])


@needs_shared
@each_8_bit_model
def test_8_bit_models_give_the_same_bits_as_the_native_build(name, tmp_path):
    check_same_bits_as_native([COMMAND], name, tmp_path)


def test_the_kernels_are_those_meant_for_the_cpu():
    def kernels(command):
        return re.search(r"(\S+) kernels", output_of(*command, "devices"))[1]

    expected = {"arm32": "neon", "riscv64": "portable"}.get(NAME) or kernels(NATIVE_COMMAND)
    assert kernels(COMMAND).startswith(expected)


@pytest.mark.parametrize("extension", ["png", "jpg", "webp", "bmp"])
def test_pictures_are_read(extension, tmp_path):
    picture = tmp_path / f"boot.{extension}"
    Image.open(DEMO / "boot.png").convert("RGB").save(picture)
    expected = results_of(NATIVE_COMMAND, DEMO / "model.onnx", picture, tmp_path)["scores"]
    actual = results_of(COMMAND, DEMO / "model.onnx", picture, tmp_path)["scores"]
    np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_paths_in_any_script(tmp_path):
    folder = shutil.copytree(DEMO, tmp_path / "模型 Größe 🦅")
    model = onnx.load(folder / "model.onnx")
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location="重み.bin")
    assert "Ankle boot" in best_class(COMMAND, folder=folder)
    assert "無い.onnx" in output_of(*COMMAND, "inspect", folder / "無い.onnx", status=1)


def test_training_gives_a_model_that_the_native_build_runs(tmp_path):
    generator = np.random.default_rng(0)
    labels = generator.integers(0, 3, 96)
    examples = (np.eye(3, 8)[labels] + 0.1 * generator.random((96, 8))).astype(np.float32)
    np.save(tmp_path / "x.npy", examples)
    np.savez(tmp_path / "data.npz", x_train=examples, y_train=labels)
    data = "--data", tmp_path / "data.npz"
    model = tmp_path / "訓練.onnx"
    output_of(*COMMAND, "train", "--mlp", "8,16,3", *data, "--epochs", "40", "-o", model)
    [scores] = results_of(NATIVE_COMMAND, model, tmp_path / "x.npy", tmp_path).values()
    np.testing.assert_equal(scores.argmax(1), labels)


def test_piped_video_arrives_unchanged():
    """Its pixels hold the bytes at which Windows's text mode would end, or drop a line end."""
    pixels = np.random.default_rng(0).choice(np.uint8([0x1A, 0x0D, 0x0A, 0xFF]), (3, 28 * 28))
    frames = b"".join(b"FRAME\n" + frame.tobytes() for frame in pixels)
    video = b"YUV4MPEG2 W28 H28 Cmono\n" + frames

    def best_scores(command):
        lines = output_of(*command, "run", DEMO / "model.onnx", "-i", "-", stdin=video).splitlines()
        return [json.loads(line)["classes"][0]["score"] for line in lines]

    expected = best_scores(NATIVE_COMMAND)
    assert len(expected) == 3
    assert best_scores(COMMAND) == pytest.approx(expected, rel=1e-3)


def save_graph(path, text):
    onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {text}'), path)


@pytest.mark.parametrize("operator", ["Div", "Pow", "Max", "Min", "Mul"])
def test_infinities_and_nan(operator, tmp_path):
    """Each instruction set has its own way with these, and so has Highway's emulation."""
    values = np.float32([0, 1, -2, 0.5, 200, np.inf, -np.inf, np.nan])
    np.savez(inputs := tmp_path / "in.npz", a=values.repeat(8), b=np.tile(values, 8))
    graph = f"pairs (float[64] a, float[64] b) => (float[64] y) {{ y = {operator}(a, b) }}"
    save_graph(model := tmp_path / "pairs.onnx", graph)
    expected = results_of(NATIVE_COMMAND, model, inputs, tmp_path, "--backend", "reference")["y"]
    actual = results_of(COMMAND, model, inputs, tmp_path)["y"]
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


@only_for("arm32")
@pytest.mark.parametrize("count", [2**29, 2**30, 2**30 + 4, 2**32 + 4])
def test_a_tensor_too_large_for_32_bits_is_an_error(count, tmp_path):
    ports = f"(float[1] x) => (float[{count}] y) <int64[1] shape = {{{count}}}>"
    save_graph(tmp_path / "large.onnx", f"large {ports} {{ y = Expand(x, shape) }}")
    np.save(tmp_path / "x.npy", np.float32([1]))
    arguments = "run", tmp_path / "large.onnx", "-i", tmp_path / "x.npy"
    assert "32-bit" in output_of(*COMMAND, *arguments, status=1)


@only_for("arm32")
def test_a_file_too_large_for_32_bits_is_an_error(tmp_path):
    model = Path(shutil.copy(DEMO / "model.onnx", tmp_path))
    os.truncate(model, 2**32 + model.stat().st_size)
    assert "32-bit" in output_of(*COMMAND, "inspect", model, status=1)


@only_for("arm32")
@needs_shared
def test_a_cortex_a9_which_has_no_fused_multiply_add(tmp_path):
    command = [word if word != "cortex-a7" else "cortex-a9" for word in COMMAND]
    assert "Ankle boot" in best_class(command)
    check_same_bits_as_native([command], "mlperf_kws_int8", tmp_path)


@only_for("musl")
def test_the_static_command_needs_nothing_but_a_kernel(tmp_path):
    root = shutil.copytree(DEMO, tmp_path / "root")
    shutil.copy(PROGRAM, root)
    # Only root may call chroot, and a container's root usually may not make a namespace.
    enter = ["chroot"] if os.geteuid() == 0 else ["unshare", "--map-root-user", "--root"]
    command = [*enter, root, "/falconet"]
    assert "Ankle boot" in best_class(command, folder=Path("/"))
    assert "FALCONET_GPU" in output_of(*command, "devices")


@only_for("windows")
def test_a_c_program_opens_a_utf8_path_through_the_dll(tmp_path):
    """Unlike the command, it has no manifest that makes its code page UTF-8."""
    model = shutil.copy(DEMO / "model.onnx", tmp_path / "模型.onnx")
    (tmp_path / "user.c").write_text(f"""
        #define main classify
        #include "{ROOT}/examples/c/classify.c"
        #undef main
        int main(void) {{ return classify(2, (char*[]){{"classify", "{model}"}}); }}""")
    flags = f"-I{INSTALLED / 'include'}", *INSTALLED.glob("lib/*falconet.dll.a")
    output_of(BUILD / "zig" / "zig-cc", tmp_path / "user.c", *flags, "-o", tmp_path / "user.exe")
    np.save(tmp_path / "frame.npy", frame := np.zeros((1, 1, 28, 28), np.float32))
    scores = results_of(NATIVE_COMMAND, model, tmp_path / "frame.npy", tmp_path)["scores"]
    program = *EMULATORS[NAME], tmp_path / "user.exe"
    printed = output_of(*program, stdin=frame.tobytes(), WINEPATH=INSTALLED / "bin")
    assert int(printed) == scores.argmax()


@only_for("newest-gcc", "newest-clang")
@pytest.mark.parametrize("backend", ["vulkan:0", "opencl:0"])
def test_the_gpu_modules_work(backend):
    assert "Ankle boot" in best_class(COMMAND, "--backend", backend, "--no-fallback")
