"""The cache of packed weights on disk."""

import ctypes as c
import os
import pickle
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from weighty_models import LAYERS, MODELS

import falconet

BUILD_FOLDER = Path(os.environ.get("FALCONET_BUILD", Path(__file__).parents[2] / "build"))
# Offsets from the end of an entry.
VERSION, BUILD, CHECKSUM = -24, -40, -56


def run(source, x, folder=None):
    return falconet.Session(falconet.Model(source, weight_cache=folder)).run([x])["y"]


def entries(folder):
    """Writing an entry again changes its inode or its time."""
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in folder.iterdir()}


def flip(path, offset):
    content = bytearray(path.read_bytes())
    content[offset] ^= 1
    path.write_bytes(content)


@pytest.fixture
def warm(tmp_path, caplog):
    """A model's file, its input, its result without a cache, and a cache that holds it."""
    proto, x = MODELS["matmul"]()
    path, folder = tmp_path / "model.onnx", tmp_path / "new" / "cache"
    onnx.save(proto, path)
    expected = run(path, x)
    np.testing.assert_array_equal(run(path, x, folder), expected)
    assert len(entries(folder)) == LAYERS + 1
    assert caplog.messages == []
    return path, x, expected, folder


@pytest.mark.parametrize("name", MODELS)
def test_a_second_start_writes_nothing_and_gives_the_same_bits(name, tmp_path, caplog):
    proto, x = MODELS[name]()
    content = proto.SerializeToString()
    cold = run(content, x, tmp_path)
    written = entries(tmp_path)
    np.testing.assert_array_equal(run(content, x, tmp_path), cold)
    np.testing.assert_array_equal(run(content, x), cold)
    assert written
    assert (entries(tmp_path), caplog.messages) == (written, [])


def test_a_warm_start_maps_every_entry_and_can_lose_its_files(warm):
    path, x, expected, folder = warm
    content = path.read_bytes()
    model = falconet.Model(path, weight_cache=folder)
    path.write_bytes(b"gone")
    session = falconet.Session(model)
    session.run([x])
    maps = Path("/proc/self/maps").read_text()
    assert all(str(entry) in maps for entry in entries(folder))
    shutil.rmtree(folder)
    np.testing.assert_array_equal(session.run([x])["y"], expected)
    assert content in pickle.dumps(model)


def test_the_key_is_the_content_and_not_the_name(warm):
    path, x, expected, folder = warm
    written = entries(folder)
    np.testing.assert_array_equal(run(shutil.copy(path, path.with_name("b")), x, folder), expected)
    assert entries(folder) == written

    before = path.stat()
    flip(path, before.st_size // 2 + 4000)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    np.testing.assert_array_equal(run(path, x, folder), run(path, x))
    assert len(entries(folder)) == 2 * len(written)


@pytest.mark.parametrize("one_file", [True, False])
def test_external_data_that_changes_alone(one_file, tmp_path):
    results = []
    for factor in (1, 2):
        proto, x = MODELS["matmul"]()
        for tensor in proto.graph.initializer:
            tensor.raw_data = (numpy_helper.to_array(tensor) * factor).tobytes()
        folder = tmp_path / "model"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        onnx.save(
            proto,
            folder / "m.onnx",
            save_as_external_data=True,
            location="data",
            all_tensors_to_one_file=one_file,
        )
        results.append(run(folder / "m.onnx", x, tmp_path / "cache"))
    np.testing.assert_array_equal(results[1], 2 * results[0])


def test_each_instruction_set_has_its_own_entries(warm, monkeypatch, caplog):
    path, x, _, folder = warm
    written = entries(folder)
    monkeypatch.setenv("FALCONET_ISA", "portable")
    np.testing.assert_array_equal(run(path, x, folder), run(path, x))
    assert written.items() <= entries(folder).items()
    assert caplog.messages == []


def exchange_with_another(path):
    same_size = [p for p in path.parent.iterdir() if p.stat().st_size == path.stat().st_size]
    path.write_bytes(next((p for p in same_size if p != path), Path(os.devnull)).read_bytes())


HARM = {
    "empty": ("damaged", lambda path: path.write_bytes(b"")),
    "truncated": ("damaged", lambda path: os.truncate(path, path.stat().st_size // 2)),
    "start lost": ("damaged", lambda path: path.write_bytes(path.read_bytes()[4096:])),
    "first bit": ("damaged", lambda path: flip(path, 0)),
    "middle bit": ("damaged", lambda path: flip(path, path.stat().st_size // 2)),
    "checksum": ("damaged", lambda path: flip(path, CHECKSUM)),
    "another entry": ("damaged", exchange_with_another),
    "another format": ("stale", lambda path: flip(path, VERSION)),
    "another build": ("stale", lambda path: flip(path, BUILD)),
}


@pytest.mark.parametrize("harm", HARM)
def test_a_harmed_cache_gets_one_notice_and_is_mended(harm, warm, caplog):
    path, x, expected, folder = warm
    sound = {entry: entry.read_bytes() for entry in folder.iterdir()}
    word, do_harm = HARM[harm]
    for entry in sound:
        do_harm(entry)
    for _ in range(2):
        np.testing.assert_array_equal(run(path, x, folder), expected)
        assert [f"is {word}" in message for message in caplog.messages] == [True]
    assert {entry: entry.read_bytes() for entry in folder.iterdir()} == sound


def test_a_folder_that_cannot_be_made(warm, caplog):
    path, x, expected, _ = warm
    np.testing.assert_array_equal(run(path, x, path / "cache"), expected)
    assert ["can't be written" in message for message in caplog.messages] == [True]


@pytest.mark.skipif(os.geteuid() == 0, reason="permissions don't bind the superuser")
def test_a_read_only_folder_is_still_read(warm, caplog):
    path, x, expected, folder = warm
    folder.chmod(0o500)
    np.testing.assert_array_equal(run(path, x, folder), expected)
    assert caplog.messages == []
    folder.chmod(0o700)
    next(folder.iterdir()).unlink()
    folder.chmod(0o500)
    np.testing.assert_array_equal(run(path, x, folder), expected)
    folder.chmod(0o700)
    assert ["can't be written" in message for message in caplog.messages] == [True]


def test_the_command_shares_the_cache(warm, tmp_path):
    path, x, expected, folder = warm
    np.save(tmp_path / "x.npy", x)
    command = [BUILD_FOLDER / "bin" / "falconet", "run", path, "-i", "x.npy", "-o", "y.npy"]
    subprocess.run([*command, "--weight-cache", "relative"], cwd=tmp_path, check=True)
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), expected)
    assert sorted(os.listdir(tmp_path / "relative")) == sorted(os.listdir(folder))


def test_the_c_api_takes_the_folder(warm, tmp_path):
    class Options(c.Structure):
        _fields_ = (("size", c.c_size_t), ("others", c.c_int64 * 8), ("weight_cache", c.c_char_p))

    library, model = c.CDLL(str(BUILD_FOLDER / "lib" / "libfalconet.so")), c.c_void_p()
    options = Options(size=c.sizeof(Options), weight_cache=bytes(tmp_path / "c"))
    content = warm[0].read_bytes()
    size = c.c_size_t(len(content))
    assert library.falconet_model_from_bytes(content, size, c.byref(options), c.byref(model)) == 0
    library.falconet_model_free(model)
    (copy,) = (tmp_path / "c").iterdir()
    assert copy.read_bytes().startswith(content)


def test_many_cold_starts_at_once(warm, tmp_path, caplog):
    path, x, expected, folder = warm
    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(lambda _: run(path, x, tmp_path / "shared"), range(8)):
            np.testing.assert_array_equal(result, expected)
    assert sorted(os.listdir(tmp_path / "shared")) == sorted(os.listdir(folder))
    assert caplog.messages == []
