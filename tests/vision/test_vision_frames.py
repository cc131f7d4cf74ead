"""Preparing frames: formats, sizes, filters, turns, and what is refused."""

import ctypes
import mmap
import platform
import zlib

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper
from PIL import ExifTags, Image
from vision_rig import FORMATS, MATRICES, declared, echo, noise, onnx_bytes, random_frame

import falconet
from falconet.vision import Pipeline, Preprocessor

OPEN = ["h", "w", 3]
ISAS = ["portable", "avx2", "avx512"] if platform.machine() == "x86_64" else ["portable"]


def prepared(shape, frame, dtype=np.uint8, layout=None, **options):
    return Preprocessor(echo(shape, dtype), **options)(frame, **layout or {})


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize(("width", "height", "padding"), [(38, 6, 0), (37, 5, 0), (1, 1, 9)])
def test_formats(name, width, height, padding):
    data, layout, rgb = random_frame(name, width, height, padding)
    # BT.601's limited range has OpenCV's coefficients, which are rounded to three places.
    assert_allclose(prepared(OPEN, data, layout=layout), rgb, atol=0.7)


@pytest.mark.parametrize("matrix", MATRICES)
@pytest.mark.parametrize("colour_range", ["limited", "full"])
def test_colours(matrix, colour_range):
    data, layout, rgb = random_frame("nv21", 64, 32, 3, matrix, colour_range)
    assert_allclose(prepared(OPEN, data, layout=layout), rgb, atol=0.7)


def test_planes_may_lie_apart():
    y, chroma = noise(4, 6), noise(2, 6, seed=1)
    apart = np.concatenate([y.ravel(), noise(40), np.pad(chroma, [(0, 0), (0, 4)]).ravel()])
    layout = {"format": "nv12", "width": 6, "height": 4, "chroma_offset": 64, "chroma_stride": 10}
    together = prepared(OPEN, np.vstack([y, chroma]), layout={"format": "nv12"})
    assert_array_equal(prepared(OPEN, apart, layout=layout), together)


def test_both_planes_of_nv12_may_end_in_spare_rows():
    y, chroma = noise(8, 6), noise(4, 6, seed=1)
    expected = prepared(OPEN, np.vstack([y[:4], chroma[:2]]), layout={"format": "nv12"})
    frame, layout = np.vstack([y, chroma]), {"format": "nv12", "height": 4, "chroma_offset": 48}
    assert_array_equal(prepared(OPEN, frame, layout=layout), expected)
    with pytest.raises(falconet.Error, match="78 bytes"):
        prepared(OPEN, np.vstack([frame, y[:1]]), layout=layout)
    with pytest.raises(falconet.Error, match="72 bytes"):
        prepared(OPEN, frame, layout=layout | {"format": "i420"})


def test_names_may_be_in_capitals():
    frame, layout = noise(6, 8), {"format": "nv12", "matrix": "bt709", "range": "full"}
    capitals = {key: name.upper() for key, name in layout.items()}
    assert_array_equal(
        prepared([3, 3, 3], frame, layout=capitals, fit="Crop"),
        prepared([3, 3, 3], frame, layout=layout, fit="crop"),
    )


def test_channels_are_converted():
    rgba = noise(5, 7, 4)
    grey = np.asarray(Image.fromarray(rgba).convert("L"))
    assert_allclose(prepared([5, 7], rgba), grey, atol=1)
    assert_allclose(prepared([5, 7], rgba[..., 2::-1], layout={"format": "bgr"}), grey, atol=1)
    assert_array_equal(prepared([1, 5, 7, 4], rgba)[0], rgba)
    assert_array_equal(prepared([1, 5, 7, 4], rgba[..., :3])[..., 3], 255)
    assert_array_equal(prepared([5, 7, 3], rgba, bgr=True), rgba[..., 2::-1])
    palette = Image.fromarray(rgba[..., :3]).convert("P")
    assert_array_equal(prepared(OPEN, palette), np.asarray(palette.convert("RGB")))
    data, layout, _ = random_frame("i420", 7, 5, colour_range="full")
    assert_array_equal(prepared([5, 7], data, layout=layout), data[:35].reshape(5, 7))


def test_a_part_of_an_array_is_read_in_place():
    whole = noise(20, 30, 3)
    for part in (whole[3:15, 5:22], whole[::2], whole[:, ::2], whole[::-1], whole[-2:, -9:]):
        assert_array_equal(prepared(OPEN, part), part)


def bilinear(pixels, height, width):
    """Interpolates between 2 x 2 pixels, in floating point."""
    for axis, size in enumerate((height, width)):
        extent = pixels.shape[axis]
        at = np.clip((np.arange(size) + 0.5) * extent / size - 0.5, 0, extent - 1)
        before = at.astype(int)
        share = (at - before).reshape(-1, *[1] * (2 - axis))
        after = np.minimum(before + 1, extent - 1)
        pixels = pixels.take(before, axis) * (1 - share) + pixels.take(after, axis) * share
    return pixels


@pytest.mark.parametrize("size", [(17, 11), (90, 70), (20, 15), (60, 7)])
def test_filters(size):
    pixels = noise(45, 60, 3) // 2 + 64
    shape, image = [*size[::-1], 3], Image.fromarray(pixels)
    assert_allclose(prepared(shape, pixels, filter="linear"), bilinear(pixels, *shape[:2]), atol=1)
    expected = np.asarray(image.resize(size, Image.Resampling.BILINEAR))
    assert_allclose(prepared(shape, pixels, filter="bilinear"), expected, atol=1)
    # Pillow drops the taps beyond the edge, where Falconet repeats the edge.
    expected = np.asarray(image.resize(size, Image.Resampling.BICUBIC))
    inner = np.s_[2:-2, 2:-2]
    assert_allclose(prepared(shape, pixels, filter="bicubic")[inner], expected[inner], atol=1)


@pytest.mark.parametrize(
    ("size", "checksum"),
    [((224, 224), 3103199684), ((513, 513), 3661915658), ((150, 800), 3009396397)],
)
def test_bicubic_gives_the_pixels_of_stb_image_resize(size, checksum):
    """The checksums are of that library's results. One pixel can change a quantised score."""
    pixels = np.uint8(np.arange(300 * 400 * 3).reshape(300, 400, 3) ** 2 // 97 % 256)
    assert zlib.crc32(prepared([*size, 3], pixels)) == checksum


def test_a_letterbox_and_a_crop():
    pixels = noise(5, 12, 3)
    boxed = prepared([12, 12, 3], pixels, fit="letterbox", fill=9)
    assert_array_equal(boxed, np.pad(pixels, [(3, 4), (0, 0), (0, 0)], constant_values=9))
    assert_array_equal(prepared([5, 5, 3], pixels, fit="crop"), pixels[:, 3:8])


@pytest.mark.parametrize("rotation", [90, 180, 270])
@pytest.mark.parametrize("fit", ["stretch", "letterbox", "crop"])
def test_turns(rotation, fit):
    pixels = noise(21, 34, 3)
    options = {"fit": fit, "filter": "linear"}
    upright = prepared([3, 15, 18], np.rot90(pixels, -rotation // 90), **options)
    turned = prepared([3, 15, 18], pixels, layout={"rotation": rotation}, **options)
    assert_allclose(turned, upright, atol=1)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.float64, np.int32])
def test_normalising_into_a_batch(dtype):
    pixels = noise(4, 5, 3)
    got = prepared([2, 3, 4, 5], pixels, dtype, mean=[1, 2, 3], std=0.5)
    expected = ((pixels - [1, 2, 3]) * 2).transpose(2, 0, 1).astype(dtype)
    assert_array_equal(got, np.stack([expected] * 2), strict=True)


def at_the_edge_of_memory(data, side):
    """A copy of the bytes, beside a page that can't be read."""
    page = mmap.PAGESIZE
    pages = -(-len(data) // page)
    memory = np.frombuffer(mmap.mmap(-1, (pages + 2) * page), np.uint8)
    protect = ctypes.CDLL(None).mprotect
    for start in (0, (pages + 1) * page):
        assert protect(ctypes.c_void_p(memory.ctypes.data + start), page, 0) == 0
    start = page if side == "start" else (pages + 1) * page - len(data)
    memory[start : start + len(data)] = data
    return memory[start : start + len(data)]


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("filter_name", ["linear", "bicubic"])
def test_every_backend_gives_the_same_bits_and_stays_within_the_frame(
    name, filter_name, monkeypatch
):
    for width, padding, rotation, channels in [(37, 0, 0, 3), (50, 3, 90, 4), (17, 1, 180, 1)]:
        data, layout, _ = random_frame(name, width, 23, padding)
        model = echo([1, channels, 20, 27], np.float32)
        preprocessor = Preprocessor(model, fit="letterbox", filter=filter_name)
        preparation = preprocessor.model(**layout, rotation=rotation)
        expected = falconet.Session(preparation, backend="reference").run([data])["x"]
        assert_array_equal(preprocessor(data, **layout, rotation=rotation), expected)
        for isa in ISAS:
            monkeypatch.setenv("FALCONET_ISA", isa)
            session = falconet.Session(preparation, fallback=False)
            for side in ("start", "end"):
                assert_array_equal(session.run([at_the_edge_of_memory(data, side)])["x"], expected)


NV12 = {"format": "nv12", "width": 8, "height": 4}


@pytest.mark.parametrize(
    ("frame", "layout", "words"),
    [
        (bytes(47), NV12, "47 bytes, but a 8 x 4 nv12 frame with a stride of 8 has 48"),
        (bytes(96), NV12, "96 bytes"),
        (b"", NV12, "0 bytes"),
        (bytes(48), NV12 | {"stride": 7}, "stride is 7"),
        (bytes(48), NV12 | {"stride": 2**62}, "stride"),
        (bytes(48), NV12 | {"stride": -8}, "`stride`"),
        (bytes(48), NV12 | {"height": 2**40}, "sides"),
        (bytes(48), NV12 | {"chroma_offset": 8}, "within the 32 bytes of luma"),
        (bytes(48), NV12 | {"chroma_stride": 4}, "chroma stride is 4"),
        (bytes(48), NV12 | {"rotation": 45}, "0, 90, 180 or 270"),
        (bytes(48), NV12 | {"format": "nv16"}, "nv12, nv21"),
        (bytes(48), NV12 | {"matrix": "rec709"}, "bt709"),
        (bytes(48), {"format": "nv12"}, "`width`"),
        (noise(4, 8, 3), {"format": "nv12"}, "no nv12 frame"),
        (noise(4, 8), {"format": "i420"}, "no i420 frame"),
        (noise(4, 8, 3), {"format": "rgba"}, "no rgba frame"),
        (noise(3, 8, 9), {}, "no known frame"),
        (noise(1, 4, 8, 3), {}, "no known frame"),
        (Image.new("I;16", (8, 4), 999), {}, "8-bit"),
        (noise(4, 8, 3), {"height": 5}, "8 x 5"),
        (noise(0, 8, 3), {}, "sides"),
        (np.zeros((4, 8, 3)), {}, "float64"),
    ],
)
def test_a_wrong_frame_is_refused(frame, layout, words):
    pipeline = Pipeline(echo([1, 4, 8, 3]), task="picture")
    with pytest.raises(falconet.Error, match=words):
        pipeline(frame, **layout)
    assert pipeline(bytes(48), **NV12).picture.pixels.shape == (4, 8, 3)


def test_a_preparing_model_checks_its_frame():
    session = falconet.Session(Preprocessor(echo([4, 8, 3])).model(**NV12))
    with pytest.raises(falconet.Error, match="47 bytes"):
        session.run([noise(47)])


def test_frames_may_keep_changing_size():
    pipeline = Pipeline(echo([1, "h", "w", 3]), task="picture")
    for width in [*range(4, 12), 11, 11, 4, 5]:
        pixels = noise(6, width, 3, seed=width)
        assert_array_equal(pipeline(pixels, format="rgb").picture.pixels, pixels)
    assert ["many layouts" in notice for notice in pipeline.notices] == [True]


def test_a_size_that_an_open_model_cannot_take_is_named():
    nodes = [helper.make_node("SpaceToDepth", ["x"], ["y"], blocksize=4)]
    ports = [declared("x", np.float32, [1, 3, "h", "w"])], [declared("y", np.float32, None)]
    model = onnx_bytes(nodes, *ports)
    with pytest.raises(falconet.Error, match="given 9 x 8 pixels, and `width` and `height`"):
        Pipeline(model)(noise(8, 9))
    assert Pipeline(model, width=12, task="segments")(noise(8, 9)).segments.pixels.shape == (2, 3)


def test_a_frame_in_a_registered_buffer():
    data, layout, rgb = random_frame("nv12", 16, 8, padding=4)
    buffer = falconet.RegisteredBuffer(np.concatenate([noise(64), data, noise(9)]))
    view = falconet.BufferView(buffer, np.uint8, [len(data)], offset=64)
    pipeline = Pipeline(echo([1, 8, 16, 3]), task="picture")
    assert_allclose(pipeline(view, **layout).picture.pixels, rgb, atol=0.7)
    with pytest.raises(falconet.Error, match="bytes, but"):
        pipeline(view, **layout | {"height": 10})


def test_assumptions_are_told_once():
    pipeline = Pipeline(echo([1, 8, 8, 3], np.float32), task="picture")
    for _ in range(2):
        pipeline(noise(6, 16), format="nv12")
        pipeline(noise(8, 8, 3))
    words = ["0 to 1", "bt601 in the limited range", "stretched", "red comes first"]
    assert [it in notice for it, notice in zip(words, pipeline.notices, strict=True)] == [True] * 4

    stated = Pipeline(echo([1, 8, 8, 3], np.float32), task="picture", fit="stretch", std=255)
    stated(noise(6, 16), format="nv12", matrix="bt709", range="full")
    assert stated.notices == []


def test_an_ignored_orientation_is_told():
    pipeline = Pipeline(echo([1, 8, 8, 3]), task="picture")
    photo = Image.fromarray(noise(8, 8, 3))
    pipeline(photo)
    photo.getexif()[ExifTags.Base.Orientation] = 6
    pipeline(photo, rotation=90)
    assert pipeline.notices == []
    pipeline(photo)
    assert ["EXIF" in notice for notice in pipeline.notices] == [True]


def test_an_unknown_keyword_lists_the_known_ones():
    with pytest.raises(TypeError, match=r"\['size'\], but format, width"):
        prepared(OPEN, bytes(48), layout={"format": "nv12", "size": (8, 4)})
