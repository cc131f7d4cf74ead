"""Which kernels a GPU chooses, and that their results are the CPU's."""

import sys

import numpy as np
import pytest
from gpu_rig import ROOT, each_gpu, then_reference
from onnx import numpy_helper, parser

import falconet

sys.path += [str(ROOT / "tests" / folder) for folder in ("decoder", "formats")]
from stand_ins import STYLES
from tiny_transformer import DEPTH, HEADS, greedy, some_tokens

RANDOM = np.random.default_rng(0)


def model_of(graph, **weights):
    model = parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {graph}')
    model.graph.initializer.extend(numpy_helper.from_array(x, k) for k, x in weights.items())
    return falconet.Model(model.SerializeToString())


def kernels_of(model, gpu, feed, **options):
    """Runs the model on the GPU alone, checks it against the CPU, and names the kernels."""
    session = falconet.Session(model, backend=gpu, fallback=False, **options)
    expected = falconet.Session(model, fast_math=False).run(feed)
    for name, found in session.run(feed).items():
        largest = np.abs(expected[name][np.isfinite(expected[name])]).max()
        np.testing.assert_allclose(found, expected[name], rtol=0, atol=2e-5 * largest)
    return "\n".join(step.kernel for step in session.profile(feed, runs=1).steps)


@each_gpu
@pytest.mark.parametrize("fast_math", [True, False])
def test_winograd_needs_fast_math_and_keeps_nan_within_its_windows(gpu, fast_math):
    model = model_of(
        """g (float[1, 32, 23, 22] x) => (float[1, 34, 23, 22] y)
           { y = Conv<pads = [1, 1, 1, 1]>(x, w, b) }""",
        w=RANDOM.standard_normal((34, 32, 3, 3), "f4"),
        b=RANDOM.standard_normal(34, "f4"),
    )
    x = RANDOM.standard_normal((1, 32, 23, 22), "f4")
    x[0, 3, 0, 5], x[0, 9, 13, 21] = np.nan, np.inf
    assert ("winograd" in kernels_of(model, gpu, [x], fast_math=fast_math)) == fast_math


@each_gpu
@pytest.mark.parametrize(("tokens", "kernel"), [(1, "gemv"), (5, "gemm")])
def test_a_tied_table_in_blocks_stays_compact(gpu, tokens, kernel, caplog):
    model = model_of(
        f"""g (int64[{tokens}] ids) => (float[{tokens}, 1030] y) {{
                table = DequantizeLinear<axis = 1, block_size = 32>(codes, scales)
                rows = Gather(table, ids)  head = Transpose(table)  y = MatMul(rows, head)
            }}""",
        codes=RANDOM.integers(-128, 128, (1030, 96), "i1"),
        scales=RANDOM.random((1030, 3), "f4"),
    )
    kernels = kernels_of(model, gpu, [RANDOM.integers(-1030, 1030, tokens)])
    assert "gather on int8 in blocks of 32" in kernels
    assert f"{kernel} float32 on int8 in blocks of 32" in kernels
    assert "expanded" not in caplog.text


@each_gpu
def test_scatter_runs_there_and_reports_a_bad_index(gpu):
    model = model_of(
        """g (float[7, 3] x, int64[9, 1] at, float[9, 3] rows) => (float[7, 3] y)
           { y = ScatterND<reduction = "add">(x, at, rows) }"""
    )
    x, rows = (RANDOM.standard_normal((count, 3), "f4") for count in (7, 9))
    assert "Scatter" in kernels_of(model, gpu, [x, RANDOM.integers(-7, 7, (9, 1)), rows])
    with pytest.raises(falconet.Error, match="index 7"):
        falconet.Session(model, backend=gpu, fallback=False).run([x, np.full((9, 1), 7), rows])


@each_gpu
@pytest.mark.parametrize("style", ["optimum", "genai"])
def test_a_decoder_generates_the_same_tokens(gpu, style, tmp_path):
    STYLES[style](tmp_path)
    # `cpu` would take over a model that is as small as this.
    decoder = falconet.Decoder(tmp_path, backend=then_reference(gpu))
    prompt = some_tokens(9)
    assert list(decoder.generate(prompt, max_tokens=4)) == greedy(prompt, 4)


@each_gpu
@pytest.mark.parametrize("style", ["optimum", "genai"])
def test_a_decoder_step_is_one_partition(gpu, style, tmp_path):
    STYLES[style](tmp_path)
    model = falconet.Model(next(tmp_path.glob("*.onnx")))
    names = [it.name for it in model.inputs]
    ties = {it: it.replace("past_key_values", "present") for it in names if it.startswith("past")}
    session = falconet.Session(model, state=ties, backend=then_reference(gpu), fallback=False)
    for name in ties:
        session.set_state(name, np.zeros((1, HEADS, 5, DEPTH), "f4"))
    feed = {"input_ids": [[3]], "attention_mask": [[1] * 6], "position_ids": [[5]]}
    steps = session.profile({it: np.int64(feed[it]) for it in names if it in feed}, runs=1).steps
    kernels = [step.kernel.split()[0] for step in steps]
    assert (kernels.count("transfers"), kernels.count("attention")) == (1, len(ties) // 2)
