"""What Session.run takes and gives."""

import gc
import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import falconet

DTYPES = [
    *"float16 float32 float64 bool complex64".split(),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
    ml_dtypes.bfloat16,
]


def reversing(dtype="float32", rank=2, quantisation=None):
    builder = falconet.Builder()
    x = builder.input("x", dtype, [-1] * rank, quantisation)
    builder.output("y", builder.reverse(x, range(rank)))
    return falconet.Session(builder.build())


@pytest.fixture
def sum_and_difference():
    builder = falconet.Builder()
    b, a = (builder.input(name, "float32", [-1]) for name in "ba")
    builder.output("sum", builder.binary("add", a, b))
    builder.output("difference", builder.binary("sub", a, b))
    return falconet.Session(builder.build())


class Foreign:
    """An array of another library, which speaks only DLPack."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def read_only(x):
    x.flags.writeable = False
    return x


def unaligned(x):
    return np.frombuffer(bytearray(1) + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


FORMS = {
    "fortran": np.asfortranarray,
    "strided": lambda x: x.repeat(2, 1)[:, ::2],
    "backwards": lambda x: x[::-1].copy()[::-1],
    "big_endian": lambda x: x.astype(">f4"),
    "unaligned": unaligned,
    "dlpack": Foreign,
    "strided_dlpack": lambda x: Foreign(np.asfortranarray(x)),
}
INPUT_FORMS = FORMS | {
    "read_only": read_only,
    "read_only_dlpack": lambda x: Foreign(read_only(x)),
    "lists": lambda x: x.tolist(),
    "memoryview": memoryview,
}


@pytest.mark.parametrize("shape", [(), (2, 3), (0, 3)])
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_and_rank(dtype, shape):
    x = np.arange(np.prod(shape)).astype(dtype).reshape(shape)
    session = reversing(dtype, len(shape))
    assert session.inputs == [falconet.TensorInfo("x", (-1,) * len(shape), x.dtype)]
    forms = [x, x[()]] if dtype is ml_dtypes.bfloat16 else [x, x[()], Foreign(x)]
    for form in forms:
        y = session.run([form])["y"]
        assert (y.dtype, y.shape, y.tobytes()) == (x.dtype, shape, np.flip(x).tobytes())


@pytest.mark.parametrize("form", INPUT_FORMS)
def test_every_form_of_input(form):
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    y = reversing().run({"x": INPUT_FORMS[form](x.copy())})["y"]
    np.testing.assert_array_equal(y, np.flip(x), strict=True)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_out(form):
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    out = FORMS[form](np.zeros_like(x))
    y = reversing().run([x], out=[out])["y"]
    target = np.from_dlpack(out) if isinstance(out, Foreign) else out
    np.testing.assert_array_equal(target, np.flip(x))
    assert np.shares_memory(y, target)


def test_pytorch_tensors_with_bfloat16():
    torch = pytest.importorskip("torch")
    x = torch.tensor([[1.0, 2.0, 3.0]], dtype=torch.bfloat16)
    assert reversing(ml_dtypes.bfloat16).run([x])["y"].tolist() == [[3, 2, 1]]


def test_a_tensor_that_needs_a_gradient():
    torch = pytest.importorskip("torch")
    x = torch.tensor([[1.0, 2.0, 3.0]], requires_grad=True)
    assert reversing().run([x])["y"].tolist() == [[3, 2, 1]]
    # Its `__dlpack__` refuses, so it can be read only as long as it is known to be PyTorch's.
    with pytest.raises(falconet.Error, match="detach"):
        reversing().run([Foreign(x)])


@pytest.mark.parametrize("form", [np.asarray, read_only, Foreign, np.asfortranarray])
def test_only_a_strided_input_is_copied(form):
    session, x = reversing(), form(np.ones((500, 500), np.float32))
    tracemalloc.start()
    session.run([x])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (peak > 500_000) == (form is np.asfortranarray)


def test_results_outlive_later_runs_and_the_session():
    session = reversing()
    results = [session.run([np.full((9, 9), i, np.float32)])["y"] for i in range(4)]
    del session
    gc.collect()
    results[0] += 10
    assert [np.unique(y).tolist() for y in results] == [[10], [1], [2], [3]]


def test_names_and_order(sum_and_difference):
    for inputs in ({"a": [5], "b": [3]}, [[3], [5]], ([3], [5])):
        outputs = sum_and_difference.run(inputs)
        assert [(name, y[0]) for name, y in outputs.items()] == [("sum", 8), ("difference", 2)]


def test_out_may_name_some_outputs_and_may_be_an_input(sum_and_difference):
    a = np.float32([5, 6])
    outputs = sum_and_difference.run({"a": a, "b": [1, 1]}, out={"sum": a})
    assert outputs["sum"] is a
    assert (a.tolist(), outputs["difference"].tolist()) == ([6, 7], [4, 5])


ONE = np.ones(1, np.float32)


@pytest.mark.parametrize(
    ("inputs", "out", "message"),
    [
        ([ONE, np.ones(1)], None, r"'a' needs float32.*float64.*astype\(np.float32\)"),
        ([ONE, [1j]], None, "complex128"),
        ([ONE, "one"], None, "str holds no numbers"),
        ([ONE, None], None, "NoneType holds no numbers"),
        ([ONE, [[1], [1, 2]]], None, "input 'a'"),
        ([ONE, ONE[None]], None, r"'a'.*\[1, 1\]"),
        ([ONE], None, r"1 inputs.*\['b', 'a'\]"),
        ({"a": ONE}, None, r"nothing was given.*'b'"),
        ({"a": ONE, "c": ONE}, None, "no input named 'c'.*'b', 'a'"),
        (ONE, None, "dict or a list"),
        (None, None, "dict or a list"),
        ([ONE, ONE], {"sum": np.ones(1)}, "must be float32"),
        ([ONE, ONE], {"sum": np.ones(2, np.float32)}, r"'sum'.*\[2\]"),
        ([ONE, ONE], {"sum": read_only(ONE.copy())}, "read-only"),
        ([ONE, ONE], {"sum": [0.0]}, "must be an array"),
        ([ONE, ONE], {"total": ONE}, "no output named 'total'"),
    ],
)
def test_a_mistake_is_named(sum_and_difference, inputs, out, message):
    with pytest.raises(falconet.Error, match=message) as caught:
        sum_and_difference.run(inputs, out=out)
    assert caught.value.kind == "invalid_argument"


@pytest.mark.parametrize(("number", "message"), [(0.5, "astype"), (300, "300")])
def test_a_python_number_is_never_cut_to_fit(number, message):
    session = reversing("uint8", 0)
    assert session.run([200])["y"] == 200
    with pytest.raises(falconet.Error, match=message):
        session.run([number])


def test_floats_for_a_quantised_input_point_to_quantise():
    session = reversing("int8", 1, falconet.Quantisation((0.5,), (1,)))
    x = np.float32([0.25, 0.75, np.nan, np.inf, -1e30])
    with pytest.raises(falconet.Error, match=r"falconet.quantise\(x, session.inputs\[0\]\)"):
        session.run([x])
    y = session.run([falconet.quantise(x, session.inputs[0])])["y"]
    assert y.tolist() == [-128, 127, 1, 3, 1]
    assert falconet.dequantise(y, session.outputs[0]).tolist() == [-64.5, 63, 0, 1, 0]


def test_quantisation_along_an_axis():
    quantisation = falconet.Quantisation((1.0, 0.25), (0, 10), axis=0)
    info = falconet.TensorInfo("w", (2, 2), np.dtype(np.uint8), quantisation)
    integers = falconet.quantise([[1, 2], [1, 2]], info)
    assert integers.tolist() == [[1, 2], [14, 18]]
    assert falconet.dequantise(integers, info).tolist() == [[1, 2], [1, 2]]
    with pytest.raises(falconet.Error, match="2 scales"):
        falconet.quantise([1, 2, 3], info)
