"""ONNX metadata, in Python and C. tests/cli/test_cli_metadata.py has TFLite's."""

import ctypes as c
import os
from pathlib import Path

import pytest
from onnx import TensorProto, helper

import falconet

BUILD = Path(os.environ.get("FALCONET_BUILD", Path(__file__).parents[2] / "build"))
PROPERTIES = {"labels": "Möwe\ndog", "empty": "", "mean": "1,2,3"}


def model(properties):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1]) for name in "xy")
    made = helper.make_model(
        helper.make_graph([helper.make_node("Neg", ["x"], ["y"])], "g", [x], [y])
    )
    helper.set_model_props(made, properties)
    return made.SerializeToString()


@pytest.mark.parametrize("properties", [{}, PROPERTIES])
def test_properties_come_as_they_are(properties):
    assert falconet.Model(model(properties)).metadata == properties


def test_damaged_metadata_fails_alone():
    # Field 14 holds a key whose length overruns it.
    damaged = falconet.Model(model({}) + b"\x72\x02\x0a\x7f")
    assert [info.name for info in damaged.inputs] == ["x"]
    with pytest.raises(falconet.Error, match="metadata"):
        _ = damaged.metadata


def test_c_lists_the_entries():
    library = c.CDLL(str(BUILD / "lib" / "libfalconet.so"))
    content, handle = model(PROPERTIES), c.c_void_p()
    size = c.c_size_t(len(content))
    assert library.falconet_model_from_bytes(content, size, None, c.byref(handle)) == 0

    def entry(index):
        key, value = c.c_char_p(), c.c_char_p()
        arguments = c.c_size_t(index), c.byref(key), c.byref(value)
        assert library.falconet_model_metadata(handle, *arguments) == 0
        return key.value, value.value

    expected = [(key.encode(), value.encode()) for key, value in sorted(PROPERTIES.items())]
    assert [entry(i) for i in range(4)] == [*expected, (None, None)]
    library.falconet_model_free(handle)
