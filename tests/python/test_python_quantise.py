"""falconet.quantise and falconet.dequantise, beside the same rule in NumPy."""

import numpy as np
import pytest

import falconet


def described(dtype, scales, zero_points, axis=0):
    quantisation = falconet.Quantisation(scales, zero_points, axis)
    return falconet.TensorInfo("x", None, np.dtype(dtype), quantisation)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int32"])
def test_a_strided_array_along_its_last_axis(dtype):
    scales, zero_points = np.float32([1 / 127.5, 0.02, 3]), np.int64([0, 5, 100])
    info = described(dtype, tuple(scales), tuple(zero_points), -1)
    # In the first column, every one of these is within rounding of a tie.
    x = np.tile((np.arange(-200, 456) - 127.5) / 127.5, (3, 1)).T
    units = np.rint(x.astype(np.float32) / scales) + zero_points
    expected = units.clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)
    np.testing.assert_array_equal(falconet.quantise(x, info), expected, strict=True)
    reals = (expected - zero_points).astype(np.float32) * scales
    swapped = expected.astype(expected.dtype.newbyteorder())
    for given in (expected, swapped, expected.tolist(), expected.astype(np.float32)):
        np.testing.assert_array_equal(falconet.dequantise(given, info), reals, strict=True)


def test_scalars_and_empty_arrays_keep_their_shapes():
    info = described("int8", (0.5,), (1,))
    np.testing.assert_array_equal(falconet.quantise(2, info), np.int8(5), strict=True)
    assert falconet.dequantise(5, info).shape == ()
    assert falconet.dequantise(falconet.quantise(np.zeros((0, 2)), info), info).shape == (0, 2)


@pytest.mark.parametrize(
    ("info", "message"),
    [
        (described("int8", (1, 1), (0, 0)), "2 scales along axis 0 don't suit"),
        (described("int8", (0.0,), (0,)), "must be positive"),
        (described("int8", ("one",), (0,)), "sequence of scales"),
    ],
)
def test_a_bad_quantisation_is_named(info, message):
    for convert in (falconet.quantise, falconet.dequantise):
        with pytest.raises(falconet.Error, match=message):
            convert([1, 2, 3], info)
