"""Holds Falconet against Debian's Arm NN 20.08, on files that its own serialiser writes."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import armnn_lstm_cases  # noqa: F401
import numpy as np
import pytest
from armnn_cases import CASES
from armnn_files import assert_close, open_with_notices, run
from command_line import COMMAND

if "FALCONET_FULL" not in os.environ:
    pytest.skip("it needs Arm NN, and is part of `make test-full`", allow_module_level=True)

SHARED = Path(os.environ.get("FALCONET_SHARED", Path(__file__).parents[3] / "shared")).resolve()


class ArmNN:
    def __init__(self, folder):
        self.folder = folder
        libraries = ["-larmnn", "-larmnnSerializer", "-larmnnTfLiteParser"]
        source = Path(__file__).with_name("run_armnn.cc")
        subprocess.run(["g++", "-std=c++20", source, "-o", folder / "run", *libraries], check=True)

    def call(self, *arguments):
        subprocess.run([self.folder / "run", *arguments], cwd=self.folder, check=True)

    def write(self, source):
        self.call("write", source, "model.armnn")
        return (self.folder / "model.armnn").read_bytes()

    def run(self, name, feed, like):
        """`like` has an array of each output's type, by its name."""
        for i, x in enumerate(feed.values()):
            x.tofile(self.folder / f"in{i}")
        self.call("run", name, *feed, "--", *like)
        return [
            np.fromfile(self.folder / f"out{i}", y.dtype).reshape(y.shape)
            for i, y in enumerate(like.values())
        ]


@pytest.fixture(scope="module")
def armnn(tmp_path_factory):
    return ArmNN(tmp_path_factory.mktemp("armnn"))


def rewritten(armnn, net):
    (armnn.folder / "source.armnn").write_bytes(net.content())
    return armnn.write("source.armnn")


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.is_old])
def test_a_layer_gives_arm_nns_result(armnn, name):
    case = CASES[name]
    net = case.network(old=True)
    ours = run(rewritten(armnn, net), net.feed)
    theirs = armnn.run("source.armnn", net.feed, dict(zip(net.output_names, ours, strict=True)))
    for y, other, expected in zip(ours, theirs, case.expected(), strict=True):
        assert_close(y, replace(expected, values=other))


@pytest.mark.parametrize("name", [n for n in CASES if n.startswith(("QLstm", "QuantizedLstm"))])
def test_a_layer_that_arm_nn_writes_but_is_no_oracle_for(armnn, name):
    net = CASES[name].network(old=True)
    for y, expected in zip(run(rewritten(armnn, net), net.feed), CASES[name].outputs, strict=True):
        assert_close(y, expected)


# Those that Arm NN 20.08 can parse. It can't read its own files of the int8 ones back, so each is
# held against its stored result, which is TensorFlow Lite's.
MODELS = """esrgan_hybrid mlperf_ad_float mlperf_ad_int8 mlperf_kws_float mlperf_kws_int8
mlperf_resnet_float mlperf_resnet_int8 mlperf_vww_float mlperf_vww_int8 mobilenet_v1_025_128_uint8
mobilenet_v1_025_224_float mobilenet_v2_224_int8 ssd_mobilenet_v1_coco_uint8
tflm_micro_speech_int8""".split()


@pytest.mark.skipif(not SHARED.exists(), reason="the shared models are absent")
@pytest.mark.parametrize("name", MODELS)
def test_a_trained_model_passes_its_case(armnn, name, tmp_path):
    source = SHARED / "models" / f"{name}.tflite"
    content = armnn.write(source)
    assert open_with_notices(content)[1] == []
    # The checker looks only for other formats' names, and Falconet goes by a file's contents.
    (tmp_path / source.name).write_bytes(content)
    shutil.copy(source.with_suffix(".npz"), tmp_path)
    subprocess.run([sys.executable, SHARED / "check", "--command", COMMAND, tmp_path], check=True)
