"""Works out how a frame's pixels lie in its bytes, from an array's shape and strides."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from falconet import _core
from falconet._error import Error
from falconet._tensor import Array

# The bytes of a pixel, in the formats that have one plane.
_PIXEL_BYTES = {"rgb": 3, "bgr": 3, "rgba": 4, "bgra": 4, "grey": 1, "gray": 1, "yuyv": 2}
_PLANAR = ("nv12", "nv21", "i420")
_USUAL_FORMATS = {1: "grey", 3: "rgb", 4: "rgba"}
_PILLOW_MODES = ("L", "RGB", "RGBA")
_EXIF_ORIENTATION = 0x0112


class FrameLayout(NamedTuple):
    """The keywords that describe a frame, as the library takes them."""

    format: str | None = None
    width: int = 0
    height: int = 0
    stride: int = 0
    matrix: str | None = None
    range: str | None = None
    rotation: int = 0
    chroma_offset: int = 0
    chroma_stride: int = 0


def is_pillow_image(frame: Any) -> bool:
    return hasattr(frame, "mode") and hasattr(frame, "convert")


def is_stored_turned(frame: Any) -> bool:
    """Whether this is a photo that only its EXIF tag makes upright, as a phone's often is."""
    return hasattr(frame, "getexif") and frame.getexif().get(_EXIF_ORIENTATION) in range(2, 9)


def layout_of(keywords: Mapping[str, Any]) -> FrameLayout:
    if unknown := keywords.keys() - FrameLayout._fields:
        raise TypeError(
            f"a frame has no keywords {sorted(unknown)}, but {', '.join(FrameLayout._fields)}"
        )
    layout = FrameLayout(**keywords)
    if isinstance(layout.format, str):
        return layout._replace(format=layout.format.lower())
    return layout


def _as_pixels(frame: Any) -> Array:
    if isinstance(frame, np.ndarray):
        array = frame
    elif hasattr(frame, "__array_interface__") or hasattr(frame, "__array__"):
        array = np.asarray(frame)
    else:
        try:
            array = np.asarray(memoryview(frame))
        except TypeError:
            raise TypeError(
                f"a frame is an array, bytes or a BufferView, not {type(frame).__name__}; "
                "decode a picture's file first, as with PIL.Image.open"
            ) from None
    if array.dtype != np.uint8:
        raise Error(f"a frame holds uint8, but this is {array.dtype}: give pixels from 0 to 255")
    return array


def _with_shape_of(array: Array, layout: FrameLayout) -> FrameLayout:
    """Fills in the format and size, or checks them. Planar YUV has its planes one below another."""
    rows, columns = array.shape[:2]
    channels = array.shape[2] if array.ndim == 3 else 1
    name = layout.format or (_USUAL_FORMATS.get(channels) if array.ndim < 4 else None)
    if name is not None and name not in _PIXEL_BYTES and name not in _PLANAR:
        return layout  # The library's error lists the formats.
    if name is None or array.ndim > 3 or channels != _PIXEL_BYTES.get(name, 1):
        raise Error(
            f"an array of shape {array.shape} is no {name or 'known'} frame: give [height, width, "
            "channels], or for planar YUV [height * 3 / 2, width], or flat bytes with their size"
        )
    if name in _PLANAR and not layout.height:
        if rows % 3 or columns % 2:
            raise Error(
                f"an array of shape {array.shape} is no {name} frame of [height * 3 / 2, width]: "
                "give its `width` and `height`"
            )
        layout = layout._replace(height=rows * 2 // 3)
    width, height = layout.width or columns, layout.height or rows
    if width > columns or (name not in _PLANAR and height != rows):
        raise Error(f"the frame is said to be {width} x {height}, but its shape is {array.shape}")
    if layout.stride not in (0, columns * channels, array.strides[0]):
        raise Error(f"the stride is said to be {layout.stride}, but the array's shape gives it")
    return layout._replace(format=name, width=width, height=height)


def _flattened(array: Array, layout: FrameLayout) -> tuple[Array, FrameLayout]:
    """Rows with gaps between them, as in a crop of a larger picture, are read where they lie."""
    row = array[:1].size
    has_gaps = array.size > 0 and array[0].flags.c_contiguous and array.strides[0] > row
    # The planes of I420 have rows of two lengths, which no gap can suit.
    if not has_gaps or layout.format == "i420" or layout.chroma_offset or layout.chroma_stride:
        return np.ascontiguousarray(array).reshape(-1), layout._replace(stride=row)
    stride = array.strides[0]
    span = as_strided(array, ((len(array) - 1) * stride + row,), (1,), writeable=False)
    return span, layout._replace(stride=stride)


def frame_bytes(frame: Any, layout: FrameLayout) -> tuple[Array | _core.BufferView, FrameLayout]:
    """The frame as flat bytes, and its complete layout."""
    if is_pillow_image(frame) and frame.mode not in _PILLOW_MODES:
        if frame.mode.startswith(("I", "F")):
            # Pillow's conversion would clip these to white.
            raise Error(
                f"a frame has 8-bit pixels, but this image's mode is {frame.mode}: scale it"
            )
        frame = frame.convert("RGB")  # Its array would hold a palette's indices, or CMYK.
    if not isinstance(frame, _core.BufferView):
        frame = _as_pixels(frame)
        if frame.ndim > 1:
            return _flattened(frame, _with_shape_of(frame, layout))
        frame = np.ascontiguousarray(frame)
    if not (layout.format and layout.width and layout.height):
        raise Error("a frame of flat bytes needs its `format`, `width` and `height`")
    return frame, layout
