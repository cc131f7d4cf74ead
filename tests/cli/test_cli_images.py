import struct
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from command_line import echo_model, falconet, quantised_echo_model, refusal, results
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps

RGB = np.random.default_rng(0).integers(0, 256, (10, 13, 3), np.uint8)
OPEN = [1, "height", "width", 3]


def picture(pixels=RGB, name="x.png", mode=None, **options):
    Image.fromarray(pixels).convert(mode).save(name, **options)
    return name


def fed(shape, dtype, *arguments):
    return results(echo_model(shape, dtype), "-i", *arguments)["y"]


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ([1, 10, 13, 3], RGB[None]),
        ([1, 3, 10, 13], RGB.transpose(2, 0, 1)[None]),
        (["n", "h", "w", 3], RGB[None]),
        (["n", 3, "h", "w"], RGB.transpose(2, 0, 1)[None]),
        ([10, 13, 3], RGB),
        ([3, 10, 13], RGB.transpose(2, 0, 1)),
        ([2, 10, 13, 3], np.stack([RGB, RGB])),
        ([1, 10, 13, 4], np.dstack([RGB, np.full((10, 13), 255, np.uint8)])[None]),
    ],
)
def test_layouts(shape, expected):
    assert_array_equal(fed(shape, np.uint8, picture()), expected, strict=True)


@pytest.mark.parametrize("shape", [[1, 1, 10, 13], [1, 10, 13, 1], ["n", 10, 13], [10, 13]])
def test_grey_inputs(shape):
    expected = np.asarray(Image.fromarray(RGB).convert("L"))
    assert_allclose(fed(shape, np.float32, picture()).squeeze() * 255, expected, atol=2.01)


@pytest.mark.parametrize(
    ("name", "mode"),
    [("x.png", mode) for mode in ("1", "L", "LA", "P", "RGBA")]
    + [("x.bmp", mode) for mode in ("1", "L", "P", "RGB", "RGBA")]
    + [("x.jpg", mode) for mode in ("L", "RGB", "CMYK")]
    + [("x.webp", mode) for mode in ("RGB", "RGBA")],
)
def test_colour_modes(name, mode):
    picture(RGB, name, mode, subsampling=0)
    expected = np.asarray(Image.open(name).convert("RGB"), int)
    assert_allclose(fed(OPEN, np.uint8, name)[0], expected, atol=3 if name == "x.jpg" else 0)


@pytest.mark.parametrize(
    ("name", "options"),
    [("x.jpg", {"progressive": True}), ("x.jpg", {"subsampling": 2}), ("x.webp", {"quality": 50})],
)
def test_lossy_files_decode_as_in_pillow(name, options):
    picture(RGB, name, **options)
    assert_array_equal(fed(OPEN, np.uint8, name)[0], Image.open(name))


@pytest.mark.parametrize("name", ["x.png", "x.webp", "x.bmp"])
def test_alpha(name):
    pixels = np.dstack([RGB, RGB[..., 0] | 1])
    picture(pixels, name, lossless=True)
    assert_array_equal(fed([1, 10, 13, 4], np.uint8, name)[0], pixels)


def bmp(bits, height, rows, method=0, extra=b""):
    header = struct.pack("<IiiHHI20x", 40, 2, height, 1, bits, method) + extra
    Path("x.bmp").write_bytes(b"BM" + struct.pack("<8xI", 14 + len(header)) + header + rows)
    return "x.bmp"


def test_kinds_of_bmp_that_pillow_does_not_write():
    red, green, blue, white = [255, 0, 0], [0, 255, 0], [0, 0, 255], [255, 255, 255]
    for arguments in [
        (16, -2, struct.pack("<4H", 0x7C00, 0x3E0, 0x1F, 0x7FFF)),
        (
            16,
            2,
            struct.pack("<4H", 31, 65535, 0xF800, 0x7E0),
            3,
            struct.pack("<3I", 0xF800, 0x7E0, 31),
        ),
        (4, 2, b"\x23\0\0\0\x01", 0, struct.pack("<4I", 0xFF0000, 0xFF00, 0xFF, 0xFFFFFF)),
    ]:
        assert fed(OPEN, np.uint8, bmp(*arguments))[0].tolist() == [[red, green], [blue, white]]


def test_unusual_files_are_named():
    start = "run", echo_model(OPEN), "-i"
    assert "compressed BMP" in refusal(*start, bmp(8, 1, bytes(4), method=1))
    assert "palette" in refusal(*start, bmp(8, 1, b"\7\0\0\0", extra=bytes(8)))
    assert "cut short" in refusal(*start, bmp(24, 2**31 - 1, bytes(8)))
    picture(RGB, "x.webp", save_all=True, append_images=[Image.fromarray(~RGB)])
    assert "animation" in refusal(*start, "x.webp")
    whole = Path(picture(RGB, "x.jpg")).read_bytes()
    Path("x.jpg").write_bytes(whole.replace(struct.pack(">2H", 10, 13), b"\xf0\0\xf0\0", 1))
    assert "61440 x 61440 pixels" in refusal(*start, "x.jpg")


@pytest.mark.parametrize("orientation", range(10))
@pytest.mark.parametrize("endian", "<>")
def test_exif_orientation(orientation, endian):
    exif = Image.Exif()
    exif.endian = endian
    exif[0x010F], exif[0x0112] = "maker", orientation
    name = picture(RGB, "x.jpg", exif=exif, subsampling=0)
    expected = np.asarray(ImageOps.exif_transpose(Image.open(name)), int)
    assert_allclose(fed(OPEN, np.uint8, name)[0], expected, atol=3)


def turned(name):
    exif = Image.Exif()
    exif[0x0112] = 6
    return picture(RGB, name, exif=exif, lossless=True)


@pytest.mark.parametrize("name", ["x.png", "x.webp"])
def test_other_formats_are_turned_too(name):
    assert_array_equal(fed(OPEN, np.uint8, turned(name))[0], np.rot90(RGB, -1))


@pytest.mark.parametrize("filling", [b"\xff", b"\xff" * 4, b"\0\0"])
def test_bytes_before_the_exif_marker_keep_the_orientation(filling):
    path = Path(turned("x.jpg"))
    expected = np.rot90(Image.open(path), -1)
    path.write_bytes(path.read_bytes().replace(b"\xff\xe1", filling + b"\xff\xe1", 1))
    assert_array_equal(fed(OPEN, np.uint8, path)[0], expected)


def test_16_bit_grey():
    Image.fromarray(RGB[..., 0].astype(np.uint16) * 257).save("x.png")
    assert_array_equal(fed(OPEN, np.uint8, "x.png")[0], RGB[..., [0, 0, 0]])


@pytest.mark.parametrize("size", [(17, 11), (250, 190)])
def test_resizing_is_bicubic_and_does_not_alias(size):
    noise = np.random.default_rng(0).integers(60, 200, (120, 160, 3), np.uint8)
    got = fed(OPEN, np.uint8, picture(noise), "--shape", f"x=1x{size[1]}x{size[0]}x3")[0]
    expected = np.asarray(Image.fromarray(noise).resize(size, Image.Resampling.BICUBIC), int)
    assert_allclose(got[2:-2, 2:-2], expected[2:-2, 2:-2], atol=2)


@pytest.mark.parametrize(
    ("dtype", "expected"),
    [
        (np.uint8, RGB),
        (np.int8, RGB.astype(int) - 128),
        (np.int32, RGB),
        (np.float32, RGB / 255),
        (np.float16, RGB / 255),
        (ml_dtypes.bfloat16, RGB / 255),
    ],
)
def test_default_scaling(dtype, expected):
    assert_array_equal(fed(OPEN, dtype, picture())[0].view(dtype), expected.astype(dtype))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--mean", "127.5", "--std", "127.5"], RGB / 127.5 - 1),
        (["--mean", "1,2,3", "--std", "4", "5", "6"], (RGB - [1, 2, 3]) / [4, 5, 6]),
        (["--mean", "-10"], RGB + 10.0),
        (["--std", "2"], RGB / 2),
    ],
)
def test_mean_and_deviation(arguments, expected):
    assert_allclose(fed(OPEN, np.float32, picture(), *arguments)[0], expected, atol=1e-5)


def test_a_quantised_input_is_quantised_only_after_mean_and_deviation():
    model = quantised_echo_model([1, 10, 13, 3], np.int8, 1 / 128, 5)
    assert_array_equal(results(model, "-i", picture())["y"][0], RGB.astype(int) - 128)
    got = results(model, "-i", "x.png", "--mean", "100", "--std", "64")["y"][0]
    assert_array_equal(got, np.clip((RGB.astype(int) - 100) * 2 + 5, -128, 127))


def test_a_deviation_meant_for_0_to_1_gets_a_notice():
    done = falconet("run", echo_model(OPEN), "-i", picture(), "--mean", "0.45", "--std", "0.22")
    assert "multiply them by 255" in done.stderr


@pytest.mark.parametrize(
    ("shape", "arguments", "word"),
    [
        ([1, 784], [], "[1, 784]"),
        (["n", "c", "h", "w"], [], "--shape"),
        (None, [], "--shape"),
        (OPEN, ["--mean", "1,2"], "3 channels"),
        (OPEN, ["--std", "0"], "--std"),
        (OPEN, ["--mean", "nan"], "finite"),
    ],
)
def test_mistakes_are_named(shape, arguments, word):
    assert word in refusal("run", echo_model(shape), "-i", picture(), *arguments)


@pytest.mark.parametrize("name", ["x.png", "x.jpg", "x.bmp", "x.webp"])
@pytest.mark.parametrize("share", [0.02, 0.5, 0.95])
def test_a_cut_image_is_refused(name, share):
    whole = Path(picture(RGB, name)).read_bytes()
    Path(name).write_bytes(whole[: int(len(whole) * share)])
    assert name in refusal("run", echo_model(OPEN), "-i", name)
