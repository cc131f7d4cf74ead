import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from bench.compare import check_answer
from bench.networks import NETWORKS
from bench.oracle import Oracle, paired_detections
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


def test_bfloat16_is_compared_only_with_bfloat16():
    def row(model, peer_ms):
        times = {"falconet": 4, "openvino": 8, "bf16": 1, "openvino_bf16": peer_ms}
        return Row(model, "onnx", 1, [], None, {n: Timing(median_ms=t) for n, t in times.items()})

    float32, bfloat16 = means([row("a", 1), row("b", 0.5), row("c", 16)])
    assert float32.geometric_mean == pytest.approx(2)
    assert bfloat16.geometric_mean == pytest.approx(2)
    assert (bfloat16.median, bfloat16.least, bfloat16.least_model) == (1, 0.5, "b")


def test_detections_may_come_in_any_order_and_a_few_may_differ():
    random = np.random.default_rng(0)
    expected = [random.random((20, 4)), random.random(20), np.arange(20)]

    def agrees(order, moved):
        boxes, scores, labels = (array[order] for array in expected)
        boxes[:moved] += 1
        return all(map(np.array_equal, *paired_detections([boxes, scores, labels], expected)))

    assert agrees(random.permutation(20), moved=2)
    assert not agrees(random.permutation(20), moved=3)
    assert not agrees(np.arange(17), moved=0)
    assert not agrees(np.arange(40) % 20, moved=0)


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
