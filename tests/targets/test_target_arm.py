"""The AArch64 build, under qemu."""

import numpy as np
import pytest
from target_build import (
    BUILD,
    DEMO,
    INSTALLED,
    ROOT,
    SEED,
    SHARDS,
    SHARED,
    check_same_bits_as_native,
    check_shared,
    each_8_bit_model,
    needs_shared,
    only_for,
    output_of,
    results_of,
    sample_of_cases,
)

pytestmark = only_for("arm")

COMMAND = INSTALLED / "bin" / "falconet"

# Each emulated CPU, and the kernels meant for it.
TARGETS = {"cortex-a53": "neon", "neoverse-n1": "neon-sdot", "max": "neon-i8mm"}
each_cpu = pytest.mark.parametrize("cpu", TARGETS)


def qemu(cpu, program):
    folders = (BUILD / "libraries" / lib / "aarch64-linux-gnu" for lib in ("lib", "usr/lib"))
    path = "LD_LIBRARY_PATH=" + ":".join(map(str, folders))
    return ["qemu-aarch64", "-cpu", cpu, "-L", "/usr/aarch64-linux-gnu", "-E", path, str(program)]


@each_cpu
def test_backend_suite_with_the_kernels_meant_for_the_cpu(cpu):
    seeds = max(12 // SHARDS, 2)
    report = output_of(
        *qemu(cpu, BUILD / "bin" / "test_backends"),
        FALCONET_TEST_TARGET=TARGETS[cpu],
        FALCONET_TEST_SEEDS=seeds,
        FALCONET_TEST_FIRST_SEED=SEED * seeds,
    )
    assert "OK ] Target.HasTheKernelsMeantForTheCpu" in report
    assert ("OK ] Fp16.Contractions" in report) == (cpu != "cortex-a53")
    assert ("OK ] Bf16.Contractions" in report) == (cpu == "max")


@needs_shared
@each_cpu
def test_cases_and_mlperf_models(cpu):
    cases = sample_of_cases(SEED * len(TARGETS) + list(TARGETS).index(cpu))
    check_shared(qemu(cpu, COMMAND), cases + sorted(SHARED.glob("models/mlperf_*.tflite")))


@needs_shared
@each_8_bit_model
def test_8_bit_models_give_the_same_bits_as_on_x86(name, tmp_path):
    check_same_bits_as_native([qemu(cpu, COMMAND) for cpu in TARGETS], name, tmp_path)


@each_cpu
def test_half_precision_is_used_where_the_cpu_has_it(cpu, tmp_path):
    command, model, picture = qemu(cpu, COMMAND), DEMO / "model.onnx", DEMO / "boot.png"
    full = results_of(command, model, picture, tmp_path)["scores"]
    half = results_of(command, model, picture, tmp_path, "--precision", "fp16")["scores"]
    description = output_of(*command, "inspect", model, "--precision", "fp16")
    assert ("no effect" in description) == np.array_equal(half, full) == (cpu == "cortex-a53")
    assert half.dtype == full.dtype
    np.testing.assert_allclose(half, full, atol=0.01 * np.abs(full).max())


def test_a_decoder_gives_the_tokens_of_numpy(tmp_path, monkeypatch):
    for folder in ("formats", "decoder"):
        monkeypatch.syspath_prepend(ROOT / "tests" / folder)
    from stand_ins import STYLES
    from tiny_transformer import greedy, some_tokens

    program, source, library = (
        tmp_path / "generate",
        ROOT / "examples/cpp/generate.cpp",
        BUILD / "lib",
    )
    flags = f"-I{ROOT / 'include'}", f"-L{library}", "-lfalconet", f"-Wl,-rpath,{library}"
    output_of("aarch64-linux-gnu-g++", "-std=c++20", source, "-o", program, *flags)
    prompt = some_tokens(19)
    for style in ("optimum", "genai", "litert"):
        (folder := tmp_path / style).mkdir()
        STYLES[style](folder)
        for cpu in TARGETS:
            printed = output_of(*qemu(cpu, program), folder, "12", *map(str, prompt))
            assert list(map(int, printed.split())) == greedy(prompt, 12), (style, cpu)


def test_pages_of_64_kb(tmp_path):
    inputs = tmp_path / "images.npy"
    np.save(inputs, np.random.default_rng(0).random((40, 1, 28, 28), np.float32))
    command, model = qemu("cortex-a53", COMMAND), DEMO / "model.onnx"
    expected = results_of(command, model, inputs, tmp_path)
    actual = results_of(command, model, inputs, tmp_path, QEMU_PAGESIZE=65536)
    np.testing.assert_equal(actual, expected)
