import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from bench.compare import check_answer
from bench.networks import NETWORKS
from bench.oracle import Oracle
from bench.process import EngineProcess
from bench.results import Row, Timing, means
from bench.suite import make_case

DEMO = Path(__file__).parents[2] / "examples" / "fashion" / "model.onnx"
PROGRAMS = Path(sys.modules["falconet"].__file__).parents[2] / "bin"


@pytest.mark.parametrize(
    ("name", "millions"), [("mobilenet_v2", 3.5), ("resnet18", 11.7), ("resnet50", 25.5)]
)
def test_networks_have_their_published_sizes(name, millions):
    weights = NETWORKS[name]().graph.initializer
    assert round(sum(np.prod(weight.dims) for weight in weights) / 1e6, 1) == millions


def test_means_use_the_fastest_peer_that_is_right():
    def row(model, **times):
        timings = {
            name: Timing(None if ms else "wrong", median_ms=ms) for name, ms in times.items()
        }
        return Row(model, "tflite", 1, [], None, timings)

    rows = [
        row("a", falconet=1, litert=8, openvino=2),
        row("b", falconet=1, litert=8, openvino=None),
        row("c", falconet=None, litert=1),
    ]
    fastest, litert = means(rows)
    assert (fastest.models, fastest.least, fastest.least_model) == (2, 2, "a")
    assert (fastest.geometric_mean, litert.geometric_mean) == pytest.approx((4, 8))


@pytest.mark.parametrize("engine", ["falconet", "onnxruntime"])
def test_only_a_right_answer_is_timed(tmp_path, engine):
    case = make_case("demo", DEMO)
    oracle = Oracle(case, tmp_path, PROGRAMS)

    def check(inputs):
        with closing(EngineProcess(engine, DEMO, 1, inputs)) as process:
            return check_answer(process, oracle)

    assert check(case.inputs).failure is None
    assert "wrong answer" in check([1 - case.inputs[0]]).failure
    assert "exit status 1" in check([case.inputs[0][0]]).failure
