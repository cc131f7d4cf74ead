"""Model.save of models that haven't been trained: nothing is lost, and no name misleads."""

import ctypes
import os
from pathlib import Path

import numpy as np
import onnx
import pytest
import tflite_graphs as tf
from ai_edge_litert import schema_py_generated as schema
from numpy.testing import assert_allclose
from onnx import numpy_helper
from onnx_graphs import declared, floats, graph, node
from saved_files import (
    SHARED,
    float_onnx,
    float_tflite,
    in_litert,
    in_onnx_runtime,
    packed_files,
    save_onnx,
    tflite_contents,
)

import falconet
from falconet import Model


def assert_tflite_is_kept(path, **options):
    """New metadata makes Falconet write the whole file again."""
    model = Model(path, **options)
    model.save("out.tflite", {"author": "the test"})
    assert Model("out.tflite", **options).metadata == model.metadata | {"author": "the test"}
    before, after = tflite_contents(path), tflite_contents("out.tflite")
    for contents in before, after:
        entries = contents.get("metadata", [])
        contents["metadata"] = [entry for entry in entries if entry["name"] != b"TFLITE_METADATA"]
    assert after == before
    assert packed_files("out.tflite") == packed_files(path)


def assert_onnx_is_kept(path):
    Model(path).save("out.onnx", {"author": "the test"})
    before, after = (described(onnx.load(name)) for name in (path, "out.onnx"))
    before["metadata_props"]["author"] = "the test"
    assert after == before


def described(message):
    """A message as dictionaries and lists, however its tensors and empty fields are encoded."""
    if isinstance(message, onnx.TensorProto):
        array = numpy_helper.to_array(message)
        return message.name, message.doc_string, array.dtype, array.shape, array.tobytes()
    if not hasattr(message, "ListFields"):
        is_list = hasattr(message, "__len__") and not isinstance(message, str | bytes)
        return [described(item) for item in message] if is_list else message
    fields = {field.name: described(value) for field, value in message.ListFields() if value != ""}
    if isinstance(message, onnx.ModelProto):
        fields["opset_import"] = {opset.domain: opset.version for opset in message.opset_import}
        fields["metadata_props"] = {entry.key: entry.value for entry in message.metadata_props}
    return fields


def test_an_unchanged_model_is_its_own_file():
    for path, copy in (float_tflite(), "copy.TFLITE"), (float_onnx(), "copy.onnx"):
        Model(path).save(copy)
        assert Path(copy).read_bytes() == Path(path).read_bytes()


def test_a_tflite_file_keeps_its_signatures_description_and_archive():
    assert_tflite_is_kept(float_tflite())
    x = floats(1, 6, 6, 1)
    tf.assert_same(in_litert("out.tflite", x), in_litert("float.tflite", x), 0, 0)


def test_every_kind_of_tflite_options_is_kept():
    """Each field of each table in LiteRT's schema gets a value that isn't its default."""
    root = tf.model_table(tf.graph(tf.op("RELU", [tf.fed(floats(2))], tf.Tensor(shape=(2,)))))
    operators = []
    for suffix in "", "2":
        for kind, code in vars(getattr(schema, "BuiltinOptions" + suffix)).items():
            if not kind.endswith("Options"):
                continue
            options = getattr(schema, kind + "T")()
            for number, (name, default) in enumerate(vars(options).items(), 2):
                is_list = hasattr(getattr(schema, kind), name[0].upper() + name[1:] + "Length")
                if default is None:
                    setattr(options, name, [1, 0, 1] if is_list else "text")
                else:
                    setattr(options, name, not default if isinstance(default, bool) else number)
            fields = {f"builtinOptions{suffix}": options, f"builtinOptions{suffix}Type": code}
            operators.append(schema.OperatorT(inputs=[], outputs=[], **fields))
    assert len(operators) > 140
    root.subgraphs.append(schema.SubGraphT(tensors=[], operators=operators, name="never run"))
    Path("options.tflite").write_bytes(tf.packed(root))
    assert_tflite_is_kept("options.tflite")


def test_an_onnx_file_keeps_what_falconet_has_no_use_for():
    branch = graph([node("Add", "x c", "r")], [], [declared("r", np.float32, [2])], c=floats(2))
    typed = onnx.helper.make_tensor("typed", onnx.TensorProto.INT64, [2], [-1, 2])
    nodes = [
        node("Constant", "", "shape", value=typed),
        node("If", "flag", "sum", then_branch=branch, else_branch=branch, doc_string="Either"),
        node("LeakyRelu", "sum", "leaky", alpha=0.25),
        node("Reshape", "leaky shape", "y"),
    ]
    inputs = [declared("x", np.float32, ["n"]), declared("flag", bool, [])]
    proto = onnx.load(save_onnx("in.onnx", nodes, inputs, [declared("y", np.float32, [None, 2])]))
    proto.graph.value_info.append(declared("sum", np.float32, ["n"]))
    proto.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    proto.graph.input[0].type.denotation = "TENSOR"
    proto.functions.append(
        onnx.helper.make_function(
            "own", "F", ["a"], ["b"], [node("Neg", "a", "b")], proto.opset_import
        )
    )
    onnx.save(proto, "in.onnx")
    assert_onnx_is_kept("in.onnx")
    assert in_onnx_runtime("out.onnx", x=floats(2), flag=np.array(True))[0].shape == (1, 2)


@pytest.mark.skipif(not SHARED.is_dir(), reason="the shared models are absent")
@pytest.mark.parametrize("extension", ["tflite", "onnx"])
def test_the_shared_models_are_kept(extension):
    paths = sorted((SHARED / "models").glob(f"*.{extension}"))
    assert paths
    for path in paths:
        (assert_tflite_is_kept if extension == "tflite" else assert_onnx_is_kept)(path)


def test_small_external_data_moves_into_the_file():
    onnx.save(
        onnx.load(float_onnx()),
        "in.onnx",
        save_as_external_data=True,
        location="w",
        size_threshold=0,
    )
    model = Model("in.onnx")
    Path("w").unlink()
    model.save("out.onnx")
    assert described(onnx.load("out.onnx")) == described(onnx.load("float.onnx"))


def test_tflite_metadata_is_set_and_removed():
    model = Model(float_tflite())
    model.save("out.tflite", {"labels": "ünë\nx\ny\nz", "mean": "1, 2,3", "license": ""})
    assert Model("out.tflite").metadata == {
        "name": "Shapes",
        "mean": "1,2,3",
        "std": "127.5,127.5,127.5",
        "labels_file": "names.txt",
    }
    assert packed_files("out.tflite") == {
        "names.txt": "ünë\nx\ny\nz\n",
        "readme.txt": "Read me. " * 20,
    }
    model.save("out.tflite", {"labels": "", "mean": "", "std": ""})
    assert Model("out.tflite").metadata == {"name": "Shapes", "license": "MIT"}
    for entries, message in ({"colour": "red"}, "no place for"), ({"std": "wide"}, "be numbers"):
        with pytest.raises(falconet.Error, match=message):
            model.save("never.tflite", entries)
    assert not Path("never.tflite").exists()


def test_a_tflite_file_without_metadata_gains_some():
    model = Model(
        tf.model(tf.graph(tf.op("RELU", [tf.fed(floats(1, 2))], tf.Tensor(shape=(1, 2)))))
    )
    model.save("out.tflite", {"labels": "no\nyes", "std": "255"})
    assert Model("out.tflite").metadata == {"mean": "0", "std": "255", "labels_file": "labels.txt"}
    assert packed_files("out.tflite") == {"labels.txt": "no\nyes\n"}
    assert in_litert("out.tflite", np.float32([[-1, 2]]))[0].tolist() == [[0, 2]]


def test_added_outputs_are_saved():
    model = Model(float_onnx()).with_outputs("first")
    model.save("out.onnx")
    x = floats(2, 1, 6, 6)
    ours = list(falconet.Session(model).run([x]).values())
    tf.assert_same(in_onnx_runtime("out.onnx", image=x), ours)

    middle, y = tf.Tensor(shape=(2,), name="middle"), tf.Tensor(shape=(2,))
    main = tf.graph(
        tf.op("ABS", [tf.fed(floats(2))], middle), tf.op("NEG", [middle], y), signature="s"
    )
    Model(tf.model(main)).with_outputs("middle").save("out.tflite")
    assert np.array(in_litert("out.tflite", np.float32([-1, 2]))).tolist() == [[-1, -2], [1, 2]]
    assert Model("out.tflite").outputs[1].name == "middle"


def test_other_models_are_converted_to_onnx():
    Model(float_tflite()).save("out.onnx")
    x = floats(1, 6, 6, 1)
    tf.assert_same(in_onnx_runtime("out.onnx", IMAGE=x), in_litert("float.tflite", x))
    assert Model("out.onnx").metadata["labels"].split() == ["a", "b", "c", "d"]

    built = falconet.make_mlp([5, 4, 3])
    built.save("mlp.onnx", {"labels": "a\nb\nc"})
    [ours] = falconet.Session(built).run([floats(2, 5)]).values()
    assert_allclose(in_onnx_runtime("mlp.onnx", input=floats(2, 5))[0], ours, 1e-5)


@pytest.mark.parametrize(
    ("other_shape", "message"),
    [([4, 3], "opens the first axis as the batch"), ([3], "conversion needs the batch")],
)
def test_conversion_needs_a_batch_axis(other_shape, message):
    builder = falconet.Builder()
    x, other = builder.input("x", "float32", [4, 3]), builder.input("other", "float32", other_shape)
    builder.output("y", builder.reshape(builder.add("Add", [x, other]), [2, 6]))
    with pytest.raises(falconet.Error, match=message):
        builder.build().save("out.onnx")


def test_an_extension_never_misleads():
    trainer = falconet.Trainer(float_tflite())
    attempts = [
        (Model(float_onnx()).save, "out.tflite", "doesn't convert ONNX to TFLite"),
        (falconet.make_mlp([2, 2]).save, "out.tflite", "doesn't convert other models"),
        (Model("float.tflite").save, "out.bin", "must be .tflite or .onnx"),
        (Model("float.onnx").save, "out", "must be .onnx"),
        (trainer.export_onnx, "out.tflite", r"must end in \.onnx.*model\(\)\.save"),
        (trainer.save, "out.TFLite", "a checkpoint is no .tflite file"),
    ]
    for write, path, message in attempts:
        with pytest.raises(falconet.Error, match=message):
            write(path)
    assert sorted(os.listdir()) == ["float.onnx", "float.tflite"]


def test_the_input_is_never_overwritten():
    before = Path(float_tflite()).read_bytes()
    Path("link.tflite").symlink_to("float.tflite")
    os.link("float.tflite", "twin.tflite")
    model = Model("float.tflite")
    for derived in model, falconet.Trainer(model).model():
        for path in "float.tflite", "link.tflite", "twin.tflite":
            with pytest.raises(falconet.Error, match="was read from that file"):
                derived.save(path, {"name": "Other"})
    assert Path("float.tflite").read_bytes() == before


def test_an_old_file_is_replaced_rather_than_written_into():
    Path("out.onnx").write_text("old")
    os.link("out.onnx", "old")
    Model(float_onnx()).save("out.onnx")
    assert Path("old").read_text() == "old"
    with pytest.raises(falconet.Error, match="can't write") as caught:
        Model("out.onnx").save("absent/out.onnx")
    assert caught.value.kind == "io"


def test_saving_from_c():
    build = Path(os.environ.get("FALCONET_BUILD", Path(__file__).parents[2] / "build"))
    library = ctypes.CDLL(str(build / "lib" / "libfalconet.so"))
    library.falconet_last_error.restype = ctypes.c_char_p
    model = ctypes.c_void_p()
    assert library.falconet_model_open(float_onnx().encode(), None, ctypes.byref(model)) == 0
    keys, values = (ctypes.c_char_p * 2)(b"mean", b"licence"), (ctypes.c_char_p * 2)(b"3", b"")
    assert library.falconet_model_save(model, b"out.onnx", keys, values, ctypes.c_size_t(2)) == 0
    assert Model("out.onnx").metadata == {"labels": "a\nb\nc\nd", "mean": "3"}
    assert library.falconet_model_save(model, b"out.tflite", None, None, ctypes.c_size_t(0)) == 3
    assert b"doesn't convert" in library.falconet_last_error()
    library.falconet_model_free(model)
