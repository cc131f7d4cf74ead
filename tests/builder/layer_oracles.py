"""The Builder's layers in plain NumPy, channels-last."""

import itertools
import math

import numpy as np


def windows(x, size, strides, dilations, before, after, fill=0.0):
    """[batch, positions..., taps, channels]"""
    x = np.pad(x, [(0, 0), *zip(before, after, strict=True), (0, 0)], constant_values=fill)
    axes = list(zip(x.shape[1:-1], size, strides, dilations, strict=True))
    taps = []
    for tap in itertools.product(*map(range, size)):
        box = [
            slice(k * d, n - (s - 1 - k) * d, t) for k, (n, s, t, d) in zip(tap, axes, strict=True)
        ]
        taps.append(x[(slice(None), *box)])
    return np.stack(taps, -2)


def conv(x, w, bias, strides, dilations, before, after, groups=1):
    taps = windows(x, w.shape[1:-1], strides, dilations, before, after)
    taps = taps.reshape(*taps.shape[:-1], groups, -1)
    w = w.reshape(groups, len(w) // groups, -1, w.shape[-1])
    y = np.einsum("...tgc,gotc->...go", taps, w)
    return y.reshape(*y.shape[:-2], -1) + bias


def conv_transpose(x, w, bias, stride, before, after):
    """In two dimensions, with the same stride and padding in both."""
    height, width = ((n - 1) * stride + 1 for n in x.shape[1:3])
    y = np.zeros((len(x), height + w.shape[1] - 1, width + w.shape[2] - 1, len(w)))
    for i, j in np.ndindex(w.shape[1:3]):
        y[:, i : i + height : stride, j : j + width : stride] += x @ w[:, i, j].T
    return y[:, before : y.shape[1] - after, before : y.shape[2] - after] + bias


def pool(reduce, x, size, strides, before, after, fill=np.nan):
    return reduce(windows(x, size, strides, [1] * len(size), before, after, fill), axis=-2)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def gelu(x):
    return x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def normalise(x, axes, epsilon):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)


def local_response_norm(x, radius, bias, alpha, beta):
    spans = [slice(max(c - radius, 0), c + radius + 1) for c in range(x.shape[-1])]
    sums = np.stack([(x[..., span] ** 2).sum(-1) for span in spans], -1)
    return x / (bias + alpha * sums) ** beta


def space_to_batch(x, block):
    return np.concatenate([x[:, i::block, j::block] for i, j in np.ndindex(block, block)], 0)


def space_to_depth(x, block):
    return np.concatenate([x[:, i::block, j::block] for i, j in np.ndindex(block, block)], -1)


def to_space(x, block, axis):
    """The inverse of the two above."""
    parts = np.split(x, block * block, axis)
    y = np.zeros(np.multiply(parts[0].shape, (1, block, block, 1)))
    for (i, j), part in zip(np.ndindex(block, block), parts, strict=True):
        y[:, i::block, j::block] = part
    return y


def resize_linear(x, rows, columns):
    """Samples at these input coordinates."""
    for axis, at in ((1, rows), (2, columns)):
        x = np.apply_along_axis(lambda v, at=at: np.interp(at, np.arange(len(v)), v), axis, x)
    return x


def scatter(ufunc, x, rows, updates):
    y = x.copy()
    ufunc.at(y, rows, updates)
    return y
