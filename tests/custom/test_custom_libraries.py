"""Shared libraries of operators, loaded by the command and by Python."""

import numpy as np
import onnx_graphs as onnx
import pytest
import tflite_graphs as tflite
from flatbuffers import flexbuffers
from outside import BUILD, ROOT, run

import falconet

COMMAND = BUILD / "bin" / "falconet"
X = np.float32([[1, -2, 3, 4], [-1, -2, -4, 8]])
LEAKED = np.where(X < 0, X / 4, X)


def compiled(source, library):
    flags = "-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-shared", "-fPIC"
    run("cc", *flags, f"-I{ROOT}/include", source, "-o", library, f"-L{BUILD}/lib", "-lfalconet")
    return library


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    library = tmp_path_factory.mktemp("operators") / "liboperators.so"
    return compiled(ROOT / "examples" / "operators" / "operators.c", library)


@pytest.fixture
def model(tmp_path):
    nodes = [
        onnx.node("Leak", "x", "y", domain="com.example", slope=0.25),
        onnx.node("Crossings", "y", "z", domain="com.example"),
    ]
    outputs = [onnx.declared("y", "f"), onnx.declared("z", "i")]
    np.save(tmp_path / "x.npy", X)
    path = tmp_path / "model.onnx"
    path.write_bytes(onnx.model(nodes, {"x": X}, outputs).SerializeToString())
    return path


def test_the_command(example, model, tmp_path):
    arguments = model, "-i", tmp_path / "x.npy"
    assert "--operators" in run(COMMAND, "run", *arguments, status=1)
    # A bare name is a file in the working folder, and the model may follow the list.
    flag = "--operators", example.name
    run(COMMAND, "run", *flag, *arguments, "-o", tmp_path / "out.npz", cwd=example.parent)
    results = np.load(tmp_path / "out.npz")
    np.testing.assert_array_equal(results["y"], LEAKED)
    assert results["z"].tolist() == [2, 1]
    run(COMMAND, "verify", *arguments, *flag, cwd=example.parent)
    shape = "--shape", "2x4"
    assert "CallOut" in run(COMMAND, "inspect", model, *shape, "--graph", *flag, cwd=example.parent)


def test_python_and_a_tflite_model(example, register):
    register.names += ["com.example.Leak", "com.example.Crossings"]
    falconet.load_operators(example)
    y, z = tflite.Tensor(), tflite.Tensor(np.int32)
    leak = tflite.op("com.example.Leak", [tflite.fed(X)], y, custom=flexbuffers.Dumps({"slope": 0}))
    tflite.check(leak, expected=[X.clip(0)])
    tflite.check(leak, tflite.op("com.example.Crossings", [y], z), expected=[np.int32([0, 0])])
    wrong = tflite.op("com.example.Crossings", [tflite.fed(np.int32([1]))], z)
    tflite.refused(tflite.model(tflite.graph(wrong)), "must be float32", [np.int32([1])])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (None, "can't load the library of operators"),
        ("int other(void) { return 0; }", "doesn't export `falconet_register_operators`"),
        ("ENTRY { return 0; }", "registered no operators"),
        ("ENTRY { return 99; }", "failed: it returned the status 99"),
        ('ENTRY { return falconet_fail("no licence"); }', "failed: no licence"),
    ],
)
def test_a_faulty_library(model, tmp_path, body, message):
    library = tmp_path / "libfaulty.so"
    if body is not None:
        entry = "falconet_status falconet_register_operators(void)"
        source = tmp_path / "faulty.c"
        source.write_text(f"#include <falconet/custom.h>\n{body.replace('ENTRY', entry)}\n")
        compiled(source, library)
    output = run(COMMAND, "inspect", model, "--operators", library, status=1)
    assert message in output
    assert "libfaulty.so" in output
