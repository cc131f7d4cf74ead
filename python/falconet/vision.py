"""From a camera's frame to classes, objects, masks, keypoints, segments or a picture.

detector = falconet.vision.Pipeline("yolo11n.onnx")
for found in detector(frame, format="nv12").objects:
    print(found.label, found.score, found.box)
"""

import logging
import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

import numpy as np

from falconet import _core
from falconet._error import Error
from falconet._frames import FrameLayout, frame_bytes, is_pillow_image, is_stored_turned, layout_of
from falconet._model import Model, ModelSource
from falconet._session_options import SessionOptions, as_model, core_options
from falconet._tensor import Array
from falconet._typing import Unpack

__all__ = [
    "Box",
    "Class",
    "Frame",
    "Mask",
    "Object",
    "Options",
    "Pipeline",
    "Preprocessor",
    "Raster",
    "Results",
]


class Frame(TypedDict, total=False):
    """The keywords that describe a frame. An array of two or more axes supplies its own size.

    Attributes:
        format: "rgb", "bgr", "rgba", "bgra", "grey", "nv12", "nv21", "i420" or "yuyv". Without it,
            an array of 1, 3 or 4 channels is grey, RGB or RGBA. OpenCV's pictures are "bgr".
        width: In pixels.
        height: In pixels.
        stride: The bytes from one row to the next, in the first plane.
        matrix: For YUV, "bt601", "bt709" or "bt2020".
        range: For YUV, "limited" or "full".
        rotation: The clockwise turn that makes the frame upright: 0, 90, 180 or 270 degrees.
        chroma_offset: Where the first chroma plane starts, if not straight after the luma.
        chroma_stride: Its stride, if that doesn't follow from the luma's.
    """

    format: str
    width: int
    height: int
    stride: int
    matrix: str
    range: str
    rotation: int
    chroma_offset: int
    chroma_stride: int


class Options(SessionOptions, total=False):
    """A Session's keywords, and these. What is left out comes from the metadata or the shapes.

    Attributes:
        folder: Where config.json and preprocessor_config.json are, if not beside the model's file.
        input: The name of the input that takes the frame, if several could.
        width: The size to resize to, where the input leaves that open.
        height: Likewise.
        fit: "stretch", "letterbox" or "crop".
        filter: "linear" as in OpenCV, or the antialiased "bilinear" or "bicubic".
        fill: The level of a letterbox's padding.
        bgr: Whether the model takes blue first.
        mean: An element is (pixel - mean) / std, for pixels from 0 to 255.
        std: Like `mean`, it is one number or one for each channel.
        task: "classes", "objects", "masks", "keypoints", "segments" or "picture".
        head: "yolov5", "yolov8", "end_to_end", "detr", "rtdetr", "ssd", "lists" or "movenet".
        labels: The classes' names, in order or by index, or a file with one on each line.
        threshold: The lowest score of an object or of a foreground pixel.
        iou: The overlap beyond which suppression drops the worse of two objects of one class.
        max_objects: The most objects that a frame gives.
        top: How many of the best classes are listed.
    """

    folder: str | os.PathLike[str]
    input: str
    width: int
    height: int
    fit: str
    filter: str
    fill: int
    bgr: bool
    mean: float | Sequence[float]
    std: float | Sequence[float]
    task: str
    head: str
    labels: str | os.PathLike[str] | Iterable[str] | Mapping[int, str]
    threshold: float
    iou: float
    max_objects: int
    top: int


class PipelineOptions(NamedTuple):
    """Options, as the library takes them."""

    session: _core.SessionOptions
    folder: bytes
    mean: list[float]
    std: list[float]
    labels: list[str] | tuple[bytes, bytes] | None
    input: str = ""
    width: int = 0
    height: int = 0
    fit: str | None = None
    filter: str | None = None
    fill: int | None = None
    bgr: bool = False
    task: str | None = None
    head: str | None = None
    threshold: float | None = None
    iou: float = 0.7
    max_objects: int = 300
    top: int = 5


class Box(NamedTuple):
    """Edges in the frame's pixels, from its top left corner."""

    left: float
    top: float
    right: float
    bottom: float


class Class(NamedTuple):
    """In a segmentation, `score` is the share of the pixels. `item` is the index in the batch."""

    id: int
    label: str | None
    score: float
    item: int


class Mask(NamedTuple):
    """An object's outline. `numpy.asarray(mask)` gives a boolean for each pixel of the frame.

    `coverage` is uint8, and starts at the pixel (`left`, `top`). It is 255 inside the object and 0
    outside, with levels between on its antialiased edge.
    """

    left: int
    top: int
    coverage: Array
    frame_shape: tuple[int, int]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        whole = np.zeros(self.frame_shape, dtype or bool)
        height, width = self.coverage.shape
        whole[self.top : self.top + height, self.left : self.left + width] = self.coverage >= 128
        return whole


class Object(NamedTuple):
    """`keypoints` has a row of x, y and a score for each, if the model finds any."""

    class_id: int
    label: str | None
    score: float
    box: Box
    keypoints: Array | None
    mask: Mask | None


class Raster(NamedTuple):
    """An image at the resolution of the model's output, and the part of the frame that it covers.

    It is turned as the frame is, and has none of a letterbox's padding.
    """

    pixels: Array
    area: Box


class Results(NamedTuple):
    """What one frame gave. Classes and objects are sorted by descending score.

    `segments` has a uint32 class for each pixel, and `picture` is uint8 [height, width, channels].
    """

    task: str
    classes: list[Class]
    objects: list[Object]
    segments: Raster | None
    picture: Raster | None


def _label_source(labels: Any) -> list[str] | tuple[bytes, bytes] | None:
    if isinstance(labels, Mapping):
        # JSON makes strings of the indices, as in `id2label`.
        by_index = {str(index): name for index, name in labels.items()}
        try:
            return [by_index[str(index)] for index in range(len(labels))]
        except KeyError as error:
            raise Error(f"`labels` has no name for class {error.args[0]}") from None
    if not isinstance(labels, str | os.PathLike):
        return None if labels is None else list(labels)
    try:
        return os.fsencode(labels), Path(labels).read_bytes()
    except OSError as error:
        raise Error(f"can't read the labels in {labels}: {error.strerror}", "io") from None


def _open(source: Model | ModelSource, options: Options) -> tuple[Model, PipelineOptions]:
    if unknown := options.keys() - Options.__annotations__.keys():
        raise TypeError(f"a pipeline has no options {sorted(unknown)}")
    own: dict[str, Any] = {key: value for key, value in options.items() if value is not None}
    session: Any = {key: own.pop(key) for key in SessionOptions.__annotations__ if key in own}
    beside = Path(source).parent if isinstance(source, str | os.PathLike) else ""
    own["folder"] = os.fsencode(own.get("folder", beside))
    own["labels"] = _label_source(own.get("labels"))
    for key in ("mean", "std"):
        own[key] = np.ravel(own.get(key, ())).tolist()
    return as_model(source, session.get("signature")), PipelineOptions(core_options(session), **own)


def _object(fields: tuple[Any, ...], layout: FrameLayout) -> Object:
    class_id, label, score, box, keypoints, mask = fields
    if mask is not None:
        mask = Mask(mask[0], mask[1], mask[2], (layout.height, layout.width))
    return Object(class_id, label or None, score, Box(*box), keypoints, mask)


class _FrameReader:
    """Gives frames their layouts, and says once what it has to assume about them."""

    def __init__(self) -> None:
        self.notices: list[str] = []

    def read(self, frame: Any, given: Frame) -> tuple[Array | _core.BufferView, FrameLayout]:
        data, layout = frame_bytes(frame, layout_of(given))
        is_known = given.get("format") or layout.format == "grey" or is_pillow_image(frame)
        if not is_known:
            self._note('assuming that red comes first; for OpenCV, pass format="bgr"')
        if "rotation" not in given and is_stored_turned(frame):
            self._note("ignoring the image's EXIF orientation; ImageOps.exif_transpose applies it")
        return data, layout

    def _note(self, notice: str) -> None:
        if notice not in self.notices:
            self.notices.append(notice)
            logging.getLogger("falconet").warning(notice)


class Pipeline:
    """Runs a model on frames. Their preparation is part of its plan, and runs on its device.

    Calls from several threads are serialised. To run in parallel, give each thread a Pipeline of
    the same Model.
    """

    def __init__(self, model: Model | ModelSource, **options: Unpack[Options]) -> None:
        """Takes a Model, or the path or bytes of one. Options describes the keywords."""
        self.model, given = _open(model, options)
        self._core = _core.VisionPipeline(self.model._core, given)
        self._frames = _FrameReader()
        self._lock = threading.Lock()

    def __call__(self, frame: Any, **layout: Unpack[Frame]) -> Results:
        """Takes a uint8 array, a Pillow image, bytes, or a BufferView of uint8 [bytes].

        Positions are in the frame's own pixels. Frame describes the keywords.
        """
        data, complete = self._frames.read(frame, layout)
        with self._lock:
            task, classes, objects, segments, picture = self._core.run(data, complete)
        return Results(
            task,
            [Class(number, label or None, score, item) for number, label, score, item in classes],
            [_object(fields, complete) for fields in objects],
            segments and Raster(segments[0][..., 0], Box(*segments[1])),
            picture and Raster(picture[0], Box(*picture[1])),
        )

    @property
    def outputs(self) -> dict[str, Array]:
        """Copies of the model's own outputs for the last frame."""
        with self._lock:
            arrays = self._core.outputs()
        return {info.name: array for info, array in zip(self.model.outputs, arrays, strict=False)}

    @property
    def notices(self) -> list[str]:
        """What has been assumed so far. Each was also a warning to the logger "falconet"."""
        with self._lock:
            return [*self._core.notices(), *self._frames.notices]


class _Preparation(Model):
    """The result of `Preprocessor.model`, which has no file to be pickled as."""

    def __init__(self, core: _core.Model) -> None:
        self._core = core

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a Preprocessor's model can't be pickled: make it again in each process")


class Preprocessor:
    """Converts frames into arrays for a model's input, for a program that runs its own Session."""

    def __init__(self, model: Model | ModelSource, **options: Unpack[Options]) -> None:
        """Takes what a Pipeline does."""
        opened, given = _open(model, options)
        self._core = _core.VisionPreprocessor(opened._core, given)
        self._frames = _FrameReader()

    def __call__(self, frame: Any, *, out: Array | None = None, **layout: Unpack[Frame]) -> Array:
        """Returns a new array, or writes `out`, which must have the input's type and shape."""
        data, complete = self._frames.read(frame, layout)
        if isinstance(data, _core.BufferView):
            raise Error(
                "a BufferView needs a Pipeline, or a Session of this Preprocessor's `model`"
            )
        if out is not None and not (out.flags.carray and out.dtype.isnative):
            raise Error("`out` must be a writable, row-major array")
        return self._core.run(data, complete, out)

    def model(self, **layout: Unpack[Frame]) -> Model:
        """The same work as a model, for `falconet.join`. Its input, "frame", is flat bytes."""
        return _Preparation(self._core.model(layout_of(layout)))
