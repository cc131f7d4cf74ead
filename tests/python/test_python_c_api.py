"""The C API as another language's binding sees it, on a model with state and a fallback."""

import ctypes as c
import os
from pathlib import Path

import numpy as np
import pytest
from onnx import ModelProto, TensorProto, helper, numpy_helper

BUILD = Path(os.environ.get("FALCONET_BUILD", Path(__file__).parents[2] / "build"))
Log = c.CFUNCTYPE(None, c.c_void_p, c.c_char_p)


def struct(**fields):
    return type("Struct", (c.Structure,), {"_fields_": list(fields.items())})


Tensor = struct(
    dtype=c.c_int32, rank=c.c_int32, shape=c.c_void_p, data=c.c_void_p, byte_size=c.c_size_t
)
State = struct(input=c.c_char_p, output=c.c_char_p)
Options = struct(
    struct_size=c.c_size_t,
    backend=c.c_char_p,
    threads=c.c_int32,
    no_fallback=c.c_int32,
    state=c.POINTER(State),
    state_count=c.c_size_t,
    log=Log,
    log_context=c.c_void_p,
)
ModelOptions = struct(
    struct_size=c.c_size_t,
    signature=c.c_char_p,
    limits=c.c_int64 * 4,
    fed_inputs=c.POINTER(c.c_char_p),
    fed_input_count=c.c_size_t,
    resizable=c.c_int32,
    allow_unsupported=c.c_int32,
)


@pytest.fixture
def doubling():
    """next = total * 2 + 1, by an int64 matrix product, which only `reference` has."""
    total, result = (
        helper.make_tensor_value_info(name, TensorProto.INT64, [1, 1]) for name in ("total", "next")
    )
    nodes = [
        helper.make_node("MatMul", ["total", "two"], ["twice"], name="product"),
        helper.make_node("Add", ["twice", "one"], ["next"]),
    ]
    weights = [numpy_helper.from_array(np.int64([[n]]), k) for k, n in (("one", 1), ("two", 2))]
    graph = helper.make_graph(nodes, "doubling", [total], [result], weights)
    return helper.make_model(graph).SerializeToString()


def test_state_reset_log_and_fallback(doubling):
    library = c.CDLL(str(BUILD / "lib" / "libfalconet.so"))
    model, session, notices = c.c_void_p(), c.c_void_p(), []
    none, size = c.c_size_t(0), c.c_size_t(len(doubling))
    assert library.falconet_model_from_bytes(doubling, size, None, c.byref(model)) == 0
    log = Log(lambda context, message: notices.append((context, message)))
    options = Options(c.sizeof(Options), None, 1, 1, c.pointer(State(b"total", b"next")), 1, log, 7)
    assert library.falconet_session_create(model, c.byref(options), c.byref(session)) == 3
    options.no_fallback = 0
    assert library.falconet_session_create(model, c.byref(options), c.byref(session)) == 0

    def run():
        result = Tensor()
        assert library.falconet_session_run(session, None, none, None, none) == 0
        assert library.falconet_session_result(session, none, c.byref(result)) == 0
        return c.c_int64.from_address(result.data).value

    assert [run(), run(), run()] == [1, 3, 7]
    assert library.falconet_session_reset(session) == 0
    assert run() == 1
    assert [(context, b"product" in message) for context, message in notices] == [(7, True)]
    library.falconet_session_free(session)
    library.falconet_model_free(model)


def test_state_is_read_set_and_copied(doubling):
    library = c.CDLL(str(BUILD / "lib" / "libfalconet.so"))
    library.falconet_session_state_name.restype = c.c_char_p
    model, first, second = c.c_void_p(), c.c_void_p(), c.c_void_p()
    none, size = c.c_size_t(0), c.c_size_t(len(doubling))
    assert library.falconet_model_from_bytes(doubling, size, None, c.byref(model)) == 0
    options = Options(c.sizeof(Options), None, 1, 0, c.pointer(State(b"total", b"next")), 1)
    for session in (first, second):
        assert library.falconet_session_create(model, c.byref(options), c.byref(session)) == 0
    assert library.falconet_session_state_count(first) == 1
    names = [library.falconet_session_state_name(first, c.c_size_t(i)) for i in range(2)]
    assert names == [b"total", None]

    ten, shape = np.int64([[10]]), np.int64([1, 1])
    value = Tensor(11, 2, shape.ctypes.data, ten.ctypes.data, ten.nbytes)
    assert library.falconet_session_set_state(first, b"total", c.byref(value)) == 0
    assert library.falconet_session_copy_state_from(second, first) == 0
    assert library.falconet_session_run(second, None, none, None, none) == 0
    for session, expected in ((first, 10), (second, 21)):
        assert library.falconet_session_get_state(session, b"total", c.byref(value)) == 0
        assert c.c_int64.from_address(value.data).value == expected
        assert library.falconet_session_get_state(session, b"other", c.byref(value)) == 1
        assert library.falconet_session_truncate_state(session, c.c_int64(0)) == 1
        library.falconet_session_free(session)
    library.falconet_model_free(model)


def test_model_options(doubling):
    library = c.CDLL(str(BUILD / "lib" / "libfalconet.so"))
    proto = ModelProto.FromString(doubling)
    proto.graph.input.append(helper.make_tensor_value_info("two", TensorProto.INT64, [1, 1]))

    def attempt(**fields):
        """The statuses of opening the model and a session, and the session's count of inputs."""
        content, model, session = proto.SerializeToString(), c.c_void_p(), c.c_void_p()
        options = c.byref(ModelOptions(**{"struct_size": c.sizeof(ModelOptions)} | fields))
        size = c.c_size_t(len(content))
        found = (
            library.falconet_model_from_bytes(content, size, options, c.byref(model)),
            library.falconet_session_create(model, None, c.byref(session)),
            library.falconet_session_input_count(session),
        )
        library.falconet_session_free(session)
        library.falconet_model_free(model)
        return found

    fed = {"fed_inputs": c.pointer(c.c_char_p(b"two")), "fed_input_count": 1}
    assert attempt(**fed) == (0, 0, 2)
    # A program from before these options has a shorter struct.
    assert attempt(**fed, struct_size=ModelOptions.fed_inputs.offset) == (0, 0, 1)
    proto.graph.node[1].op_type = "Frobnicate"
    assert attempt()[0] == 3
    assert attempt(allow_unsupported=1) == (0, 3, 0)
