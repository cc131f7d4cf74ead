"""Frames in every format, and small models that stand in for real ones."""

import numpy as np
from onnx import helper, numpy_helper

import falconet

FORMATS = ["rgb", "bgr", "rgba", "bgra", "grey", "nv12", "nv21", "i420", "yuyv"]
# The shares of red and blue in luma.
MATRICES = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722), "bt2020": (0.2627, 0.0593)}


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def rgb_of(y, u, v, matrix, full_range):
    """The standards' own formulas, in floating point."""
    red, blue = MATRICES[matrix]
    luma = y / 255 if full_range else np.maximum(y - 16.0, 0) / 219
    u, v = ((chroma - 128.0) / (255 if full_range else 224) for chroma in (u, v))
    r, b = luma + 2 * (1 - red) * v, luma + 2 * (1 - blue) * u
    g = (luma - red * r - blue * b) / (1 - red - blue)
    return np.clip(np.dstack([r, g, b]) * 255, 0, 255)


def random_frame(name, width, height, padding=0, matrix="bt601", colour_range="limited"):
    """Returns a frame's bytes, which end at its last sample, its keywords, and its RGB pixels."""
    layout = {"format": name, "width": width, "height": height}
    pairs = (width + 1) // 2
    if name in FORMATS[:5]:
        pixels = noise(height, width, 1 if name == "grey" else len(name))
        planes = [pixels.reshape(height, -1)]
        rgb = pixels[..., [0, 0, 0] if name == "grey" else [name.index(it) for it in "rgb"]]
    else:
        y = noise(height, width)
        u, v = noise(2, height if name == "yuyv" else (height + 1) // 2, pairs, seed=1)
        if name == "yuyv":
            luma = np.pad(y, [(0, 0), (0, width % 2)])
            planes = [np.dstack([luma[:, ::2], u, luma[:, 1::2], v]).reshape(height, -1)]
        elif name == "i420":
            planes = [y, u, v]
        else:
            planes = [y, np.dstack([u, v] if name == "nv12" else [v, u]).reshape(len(u), -1)]
        u, v = (it.repeat(1 if name == "yuyv" else 2, 0).repeat(2, 1) for it in (u, v))
        rgb = rgb_of(y, u[:height, :width], v[:height, :width], matrix, colour_range == "full")
        layout |= {"matrix": matrix, "range": colour_range}
    stride = planes[0].shape[1] + padding
    chroma_stride = (stride + 1) // 2 * (1 if name == "i420" else 2)
    strides = [stride, chroma_stride, chroma_stride][: len(planes)]
    rows = [
        np.pad(plane, [(0, 0), (0, step - plane.shape[1])], constant_values=77).ravel()
        for plane, step in zip(planes, strides, strict=True)
    ]
    data = np.concatenate(rows)
    end = len(data) - (strides[-1] - planes[-1].shape[1])
    return data[:end], layout | {"stride": stride}, rgb


def declared(name, dtype, shape):
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape
    )


def onnx_bytes(nodes, inputs, outputs, metadata=None):
    graph = helper.make_graph(nodes, "test", inputs, outputs)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
    helper.set_model_props(model, {key: str(value) for key, value in (metadata or {}).items()})
    return model.SerializeToString()


def echo(shape, dtype=np.uint8, metadata=None):
    """A model that returns its input."""
    ports = [declared("x", dtype, shape)], [declared("y", dtype, shape)]
    return falconet.Model(
        onnx_bytes([helper.make_node("Identity", ["x"], ["y"])], *ports, metadata)
    )


def giving(outputs, shape=(1, 3, 64, 64), metadata=None, dtype=np.float32):
    """The bytes of a model that has these outputs, whatever the picture."""
    named = outputs if isinstance(outputs, dict) else {"y": outputs}
    nodes = [
        helper.make_node("Constant", [], [name], value=numpy_helper.from_array(value))
        for name, value in named.items()
    ]
    results = [declared(name, value.dtype, value.shape) for name, value in named.items()]
    return onnx_bytes(nodes, [declared("x", dtype, shape)], results, metadata)


def ultralytics(task, names, **others):
    """Metadata as ultralytics writes it, for a model of 64 x 64."""
    common = {"task": task, "stride": 32, "imgsz": [64, 64], "names": dict(enumerate(names))}
    return common | {"args": {"batch": 1, "nms": None}} | others
