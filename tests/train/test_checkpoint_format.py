"""Checkpoint format 2, held against the safetensors package."""

import json
import struct

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from safetensors import safe_open
from safetensors.numpy import save_file

import falconet

X = np.random.default_rng(0).standard_normal((5, 3), np.float32)
LABELS = np.arange(5) % 3


def chain(names, seed=0, note=""):
    """An ONNX file of MatMuls whose weights have these names, which are any bytes."""
    rng = np.random.default_rng(seed)
    # Protobuf takes only UTF-8, so stand-ins of the same lengths are replaced afterwards.
    stand_ins = [chr(ord("A") + i) * len(name) for i, name in enumerate(names)]
    nodes = [
        helper.make_node("MatMul", [f"x{i}", w], [f"x{i + 1}"]) for i, w in enumerate(stand_ins)
    ]
    ports = [
        helper.make_tensor_value_info(f"x{i}", TensorProto.FLOAT, ["n", 3]) for i in (0, len(names))
    ]
    weights = [
        numpy_helper.from_array(rng.standard_normal((3, 3), np.float32), w) for w in stand_ins
    ]
    graph = helper.make_graph(nodes, "chain", ports[:1], ports[1:], weights)
    opsets = [helper.make_opsetid("", 17)]
    file = helper.make_model(
        graph, opset_imports=opsets, ir_version=8, doc_string=note
    ).SerializeToString()
    for stand_in, name in zip(stand_ins, names, strict=True):
        file = file.replace(stand_in.encode(), name)
    return falconet.Model(file)


def small_trainer(**options):
    return falconet.Trainer(falconet.make_mlp([3, 3]), **options)


def contents_of(path):
    with safe_open(path, "numpy") as file:
        return {key: file.get_tensor(key) for key in file.keys()}, file.metadata()  # noqa: SIM118


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.checkpoint"


def test_the_safetensors_package_reads_and_copies_it(path):
    options = {"optimiser": "adamw", "accumulate": 2, "seed": 7}
    trainer = small_trainer(**options)
    for _ in range(3):
        trainer.step(X, LABELS, np.float32([0.1, 0.2, 0.3, 0.4, 0.7]))
    trainer.save(path, b"epoch 1\n")
    tensors, metadata = contents_of(path)
    names, roles = ["dense1.weight", "dense1.bias"], ["", "@mean", "@square", "@gradient"]
    assert set(tensors) == {name + role for name in names for role in roles}
    for name in names:
        np.testing.assert_array_equal(tensors[name], trainer.parameter(name), strict=True)
        # After one update, AdamW's moments are (1 - beta1) g and (1 - beta2) g^2.
        square = 0.001 * (tensors[f"{name}@mean"] / 0.1) ** 2
        np.testing.assert_allclose(tensors[f"{name}@square"], square, rtol=1e-5)
    expected = {"version": "2", "steps": "3", "updates": "1", "optimiser": "adamw", "seed": "7"}
    assert metadata.items() >= (expected | {"progress": "epoch 1\n"}).items()

    save_file(tensors, path, metadata)
    resumed = small_trainer(**options)
    assert resumed.load(path) == b"epoch 1\n"
    for _ in range(3):
        assert resumed.step(X, LABELS) == trainer.step(X, LABELS)


def test_any_names_get_distinct_keys(path):
    keys = {
        b"weight": "weight",
        b"weight@velocity": "weight%40velocity",
        b"weight%40velocity": "weight%2540velocity",
        b"__metadata__": "%5F_metadata__",
        b"@progress": "%40progress",
        b'a"b\\c\n\0{}': 'a"b\\c\n\0{}',
        "w\u00e9\u4e2d\U0001f985".encode(): "w\u00e9\u4e2d\U0001f985",
        b"bad\xff": "bad%FF",
        b"bad\xfe": "bad%FE",
        b"\xed\xa0\x80\xc0\x80\xf4\x90\x80\x80\xe4\xb8": "%ED%A0%80%C0%80%F4%90%80%80%E4%B8",
    }
    trainer, resumed = (falconet.Trainer(chain(keys), learning_rate=1e-5) for _ in range(2))
    trainer.step(X, LABELS)
    trainer.save(path)
    assert set(contents_of(path)[0]) == {
        k + role for k in keys.values() for role in ("", "@velocity")
    }
    resumed.load(path)
    for _ in range(2):
        assert resumed.step(X, LABELS) == trainer.step(X, LABELS)


def test_parameters_that_share_a_name_are_both_kept(path):
    model = chain([b"model.classifier.weight", b"classifier.weight", b"replaced"])
    trainer, resumed = (falconet.Trainer(model, classes=3, train="*") for _ in range(2))
    trainer.step(X, LABELS)
    trainer.save(path)
    assert {"model.classifier.weight", "model.classifier.weight@2"} < set(contents_of(path)[0])
    resumed.load(path)
    assert resumed.step(X, LABELS) == trainer.step(X, LABELS)


@pytest.mark.parametrize("repeats", [0, 1, 5000])
def test_progress_is_any_bytes(repeats, path):
    progress = (bytes(range(256)) + b"%41%\xc3") * repeats
    small_trainer().save(path, progress)
    assert small_trainer().load(path) == progress
    tensors, metadata = contents_of(path)
    assert ("progress" in metadata) != ("@progress" in tensors)


def test_the_model_is_known_by_its_file_or_else_by_its_frozen_weights(path):
    def trainer(**variation):
        return falconet.Trainer(chain([b"first", b"second"], **variation), freeze="first")

    trainer().save(path, b"saved")
    assert trainer(note="another file").load(path) == b"saved"
    with pytest.raises(falconet.Error, match="other frozen weights"):
        trainer(seed=1).load(path)


def test_no_truncation_or_flipped_bit_goes_unnoticed(path):
    trainer, loader = small_trainer(), small_trainer()
    trainer.step(X, LABELS)
    trainer.save(path, b"place")
    good = path.read_bytes()
    for at, byte in enumerate(good):
        for contents in (good[:at], good[:at] + bytes([byte ^ 1]) + good[at + 1 :]):
            path.write_bytes(contents)
            with pytest.raises(falconet.Error, match="can't continue from"):
                loader.load(path)
    assert loader.steps == 0
    assert not loader.parameter("dense1.bias").any()


def entry(begin, end, **fields):
    return json.dumps({"dtype": "F32", "shape": [1], "data_offsets": [begin, end]} | fields)


HOSTILE = {
    "deep objects": ('{"a":' * 1_000_000, "malformed"),
    "deep lists": ('{"a":{"shape":' + "[" * 1_000_000, "malformed"),
    "long shape": (f'{{"a":{entry(0, 8, shape=[1] * 65)}}}', "malformed"),
    "huge extent": (f'{{"a":{entry(0, 8, shape=[2**63])}}}', "malformed"),
    "negative offset": (f'{{"a":{entry(-4, 8)}}}', "malformed"),
    "reversed offsets": (f'{{"a":{entry(8, 0)}}}', "malformed"),
    "missing field": ('{"a":{"shape":[2],"data_offsets":[0,8]}}', "malformed"),
    "repeated key": (f'{{"a":{entry(0, 4)},"a":{entry(4, 8)}}}', "malformed"),
    "number in metadata": ('{"__metadata__":{"steps":1}}', "malformed"),
    "beyond the end": (f'{{"a":{entry(0, 12)}}}', "beyond its end"),
    "overlap": (f'{{"a":{entry(0, 8)},"b":{entry(4, 8)}}}', "fill it exactly"),
    "hole": (f'{{"a":{entry(4, 8)}}}', "fill it exactly"),
    "another program's": (f'{{"a":{entry(0, 8, shape=[2])}}}', "isn't a Falconet checkpoint"),
}


@pytest.mark.parametrize("case", HOSTILE)
def test_a_hostile_header_is_refused(case, path):
    header, message = HOSTILE[case]
    path.write_bytes(struct.pack("<Q", len(header)) + header.encode() + bytes(8))
    with pytest.raises(falconet.Error, match=message):
        small_trainer().load(path)
