"""Every shared float model, quantised in each way, in its stock runtime."""

import os
from pathlib import Path

import numpy as np
import pytest
from quantiser_rig import disagreement, quantised

import falconet

MODELS = Path(os.environ.get("FALCONET_SHARED", Path(__file__).parents[3] / "shared")) / "models"
if "FALCONET_FULL" not in os.environ or not MODELS.exists():
    pytest.skip("it is part of `make test-full`, and needs SHARED", allow_module_level=True)

QUANTISED = ("int8", "int16", "qdq", "qoperator", "dynamic_quant")
PATHS = [
    path
    for path in sorted([*MODELS.glob("*.tflite"), *MODELS.glob("*.onnx")])
    if not any(word in path.stem for word in QUANTISED)
]
WAYS = [{}, {"io": "int8"}, {"weights": "int8"}, {"weights": "int4"}, {"weights": "fp16"}]


@pytest.mark.parametrize("options", WAYS, ids=lambda way: "-".join(map("=".join, way.items())))
@pytest.mark.parametrize("path", PATHS, ids=lambda path: path.stem)
def test_the_stock_runtime_agrees(path, options):
    case = np.load(path.with_suffix(".npz"))
    given = [case[f"input_{i}"] for i in range(len(falconet.Model(path).inputs))]
    rolled = [np.roll(x, 1, int(np.argmax(x.shape))) if x.ndim > 0 else x for x in given]
    try:
        outcome = quantised(path, [given, rolled], calibrates="weights" not in options, **options)
    except falconet.Error as error:
        assert "hybrid" in path.stem and "weights" in options
        assert "quantised already" in str(error)
        return
    report = outcome.report
    print(
        f"{path.name} {options}: {report.quantised_layers} layers quantised and",
        f"{len(report.float_layers)} not, {report.quantised.bytes / report.original.bytes:.2f} of",
        f"the size, error {outcome.error:.4f}, disagreement {outcome.disagreement:.4f}",
    )
    # Runtimes round differently, and each step that they differ by spreads as rounding itself does.
    # A hybrid model's own layers differ already.
    before = disagreement(path, [given, rolled]) if "hybrid" in path.stem else 0
    assert outcome.disagreement <= 1.5 * outcome.error + before + 0.005
