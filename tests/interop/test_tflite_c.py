"""The stand-in for libtensorflowlite_c.so, held against the real library call for call."""

import ctypes
import subprocess
import threading
from ctypes import c_char_p, c_size_t, c_void_p
from pathlib import Path

import numpy as np
import pytest
import test_tflite_control_flow as control_flow
import test_tflite_signatures as signatures
from tflite_c import CANCELLED, ERROR, OK, OURS, REAL, REAL_PATH, TensorStart, dims_of
from tflite_graphs import (
    Tensor,
    assert_same,
    fed,
    floats,
    graph,
    integers,
    model,
    op,
    variable,
)

import falconet

ROOT = Path(__file__).parents[2]


def two_outputs():
    x = fed(integers(np.int8, 2, 3), 0.5, -3, name="x", shapeSignature=[-1, 3])
    bias, real = fed(floats(3), name="bias"), Tensor(shape=(2, 3), name="real")
    total = Tensor(shape=(2, 3), name="a total")
    operators = op("DEQUANTIZE", [x], real), op("ADD", [real, bias], total)
    return model(graph(*operators, outputs=[real, total], signature="main"))


TWO_OUTPUTS = two_outputs()


def describe(library, tensor):
    members = ctypes.cast(tensor, ctypes.POINTER(TensorStart)).contents
    params = library.TensorQuantizationParams(tensor)
    assert members.data == library.TensorData(tensor).value
    return [
        (library.TensorName(tensor), members.name),
        (library.TypeGetName(library.TensorType(tensor)), members.type),
        (library.shape(tensor), members.dims[: members.dims[0] + 1]),
        (library.TensorByteSize(tensor), members.bytes, members.data is None),
        (params.scale, params.zero_point, members.params.scale, members.params.zero_point),
    ]


def test_tensors_are_described_alike_at_every_step():
    def transcript(library):
        interpreter = library.open(TWO_OUTPUTS)
        counts = [
            library.InterpreterGetInputTensorCount(interpreter),
            library.InterpreterGetOutputTensorCount(interpreter),
        ]
        indices = library.InterpreterInputTensorIndices(interpreter)[:2]
        indices += library.InterpreterOutputTensorIndices(interpreter)[:2]
        # An application keeps these pointers, whatever is resized later.
        tensors = [library.InterpreterGetTensor(interpreter, index) for index in indices]
        assert library.InterpreterGetOutputTensor(interpreter, 1).value == tensors[3].value
        steps = [counts, indices, [describe(library, tensor) for tensor in tensors]]
        for shape in ((2, 3), (5, 3), (4, 1, 3)):
            assert library.InterpreterResizeInputTensor(interpreter, 0, *dims_of(shape)) == OK
            assert library.InterpreterAllocateTensors(interpreter) == OK
            steps.append([describe(library, tensor) for tensor in tensors])
        library.InterpreterDelete(interpreter)
        return steps

    assert transcript(OURS) == transcript(REAL)


def test_results_follow_resized_inputs_and_stay_in_place():
    ours, real = OURS.open(TWO_OUTPUTS), REAL.open(TWO_OUTPUTS)
    addresses = []
    for rows in (2, 7, 7):
        feed = integers(np.int8, rows, 3), floats(3, seed=len(addresses))
        assert_same(OURS.run(ours, *feed), REAL.run(real, *feed))
        addresses.append(OURS.TensorData(OURS.InterpreterGetOutputTensor(ours, 1)).value)
    assert addresses[1] == addresses[2]


def test_a_shape_that_depends_on_data():
    content = model(graph(op("WHERE", [fed(floats(3, 4) > 0)], Tensor(np.int64))))
    ours, real = OURS.open(content), REAL.open(content)
    for x in (floats(3, 4) > 0, floats(3, 4) > 1, floats(5, 2) > -9):
        assert_same(OURS.run(ours, x), REAL.run(real, x))


def test_the_shape_after_a_loop_is_known_before_the_first_run():
    content = control_flow.loop(fed(0), fed(floats(2, 3)), control_flow.multiply)
    interpreter = OURS.open(content)
    assert OURS.InterpreterResizeInputTensor(interpreter, 1, *dims_of((6, 3))) == OK
    assert OURS.InterpreterAllocateTensors(interpreter) == OK
    assert OURS.shape(OURS.InterpreterGetOutputTensor(interpreter, 1)) == (6, 3)


def test_signatures_are_described_alike():
    def transcript(library, content):
        interpreter, steps = library.open(content), []
        for i in range(library.InterpreterGetSignatureCount(interpreter)):
            key = library.InterpreterGetSignatureKey(interpreter, i)
            runner = library.InterpreterGetSignatureRunner(interpreter, key)
            for role in ("Input", "Output"):
                count = getattr(library, f"SignatureRunnerGet{role}Count")(runner)
                for position in range(count):
                    name = getattr(library, f"SignatureRunnerGet{role}Name")(runner, position)
                    tensor = getattr(library, f"SignatureRunnerGet{role}Tensor")(runner, name)
                    steps.append((key, role, name, describe(library, tensor)))
        return steps

    for content in (TWO_OUTPUTS, signatures.regression()):
        assert transcript(OURS, content) == transcript(REAL, content) != []


@pytest.mark.parametrize("make", signatures.SCRIPTS)
def test_signatures_share_their_variables(make):
    content = make()

    def results(library):
        interpreter = library.open(content)
        calls = signatures.SCRIPTS[make]
        return [y for key, feed in calls for y in library.run_signature(interpreter, key, feed)]

    assert_same(results(OURS), results(REAL))


def test_resetting_clears_variable_tensors_and_keeps_resource_variables():
    x, old, total = fed(floats(1, 3)), Tensor(shape=(1, 3)), Tensor(shape=(1, 3))
    y, state = Tensor(shape=(1, 3)), variable(np.float32, (1, 3))
    main = graph(
        signatures.once(1),
        *signatures.reading("total", old),
        op("ADD", [old, x], total),
        *signatures.assigning("total", total),
        op("RNN", [x, floats(3, 3), floats(3, 3, seed=1), floats(3), state], y),
        outputs=[total, y],
    )
    content = model(main, graph(*signatures.assigning("total", floats(1, 3, seed=2))))

    def results(library):
        interpreter = library.open(content)
        steps = [library.run(interpreter, x.example) for _ in range(2)]
        assert library.InterpreterResetVariableTensors(interpreter) == OK
        return sum(steps, []) + library.run(interpreter, x.example)

    assert_same(results(OURS), results(REAL))


def test_a_run_can_be_cancelled_only_if_the_options_allow_it():
    content = control_flow.loop(fed(0), fed(floats(2048, 3)), control_flow.multiply)
    assert OURS.InterpreterCancel(OURS.open(content)) == ERROR
    interpreter = OURS.open(content, OURS.cancellable_options())
    OURS.run(interpreter, np.array(1, np.int32), floats(2048, 3))
    assert OURS.write(OURS.InterpreterGetInputTensor(interpreter, 0), np.int32(4_000_000)) == OK
    statuses = []
    worker = threading.Thread(target=lambda: statuses.append(OURS.InterpreterInvoke(interpreter)))
    worker.start()
    while worker.is_alive():
        assert OURS.InterpreterCancel(interpreter) == OK
        worker.join(0.01)
    assert statuses == [CANCELLED]


class Reports:
    """An error reporter that formats its messages with the C library."""

    def __init__(self):
        self.messages = []
        self.callback = ctypes.CFUNCTYPE(None, c_void_p, c_char_p, c_void_p)(self.report)

    def report(self, user_data, pattern, arguments):
        line = ctypes.create_string_buffer(1000)
        ctypes.CDLL(None).vsnprintf(line, c_size_t(len(line)), pattern, c_void_p(arguments))
        self.messages.append((user_data, line.value.decode()))

    def options(self):
        options = OURS.InterpreterOptionsCreate()
        OURS.InterpreterOptionsSetErrorReporter(options, self.callback, c_void_p(42))
        copy = OURS.InterpreterOptionsCopy(options)
        OURS.InterpreterOptionsDelete(options)
        return copy

    def take(self):
        [(user_data, message)] = self.messages
        assert user_data == 42
        self.messages.clear()
        return message


def test_a_file_that_cannot_be_read_is_reported():
    reports = Reports()
    reporter = reports.callback, c_void_p(42)
    assert not OURS.ModelCreateFromFileWithErrorReporter(b"absent %s.tflite", *reporter)
    assert "absent %s.tflite" in reports.take()
    onnx = bytes(ROOT / "examples" / "fashion" / "model.onnx")
    assert not OURS.ModelCreateFromFileWithErrorReporter(onnx, *reporter)
    assert "no .tflite model" in reports.take()
    assert not OURS.ModelCreateWithErrorReporter(TWO_OUTPUTS, c_size_t(100), *reporter)
    assert "damaged" in reports.take()


def test_an_operator_that_is_lacking_fails_the_interpreter_and_every_later_call():
    reports = Reports()
    interpreter = OURS.open(model(graph(op("Mine", [fed(1.0)], Tensor()))), reports.options())
    assert not interpreter
    assert "Mine (custom)" in reports.take()
    assert OURS.InterpreterAllocateTensors(interpreter) == ERROR
    assert not OURS.InterpreterGetInputTensor(interpreter, 0)


def test_a_wrong_call_is_an_error_and_does_no_harm():
    reports = Reports()
    interpreter = OURS.open(TWO_OUTPUTS, reports.options())
    x, bias = integers(np.int8, 2, 3), floats(3)
    assert OURS.InterpreterInvoke(interpreter) == ERROR
    assert "AllocateTensors" in reports.take()
    assert OURS.write(OURS.InterpreterGetInputTensor(interpreter, 0), x) == ERROR
    assert not OURS.InterpreterGetInputTensor(interpreter, 2)
    assert not OURS.InterpreterGetTensor(interpreter, -1)
    for position, shape, message in ((2, (1,), "no input number 2"), (0, (-1, 3), "negative")):
        assert OURS.InterpreterResizeInputTensor(interpreter, position, *dims_of(shape)) == ERROR
        assert message in reports.take()
    for shape, message in (((2, 4), "ADD 'a total'"), ((1 << 30, 1 << 30, 3), "")):
        assert OURS.InterpreterResizeInputTensor(interpreter, 0, *dims_of(shape)) == OK
        assert OURS.InterpreterAllocateTensors(interpreter) == ERROR
        assert message in reports.take()
    assert not OURS.InterpreterGetSignatureRunner(interpreter, b"other")
    assert "no signature 'other' among 'main'" in reports.take()
    runner = OURS.InterpreterGetSignatureRunner(interpreter, b"main")
    assert not OURS.SignatureRunnerGetInputTensor(runner, b"Y")
    assert "no 'Y' among 'BIAS' 'X'" in reports.take()
    assert_same(OURS.run(interpreter, x, bias), REAL.run(REAL.open(TWO_OUTPUTS), x, bias))
    assert OURS.write(OURS.InterpreterGetInputTensor(interpreter, 1), floats(4)) == ERROR


def test_the_size_of_a_vast_tensor_does_not_wrap_round():
    interpreter = OURS.open(TWO_OUTPUTS)
    assert OURS.InterpreterResizeInputTensor(interpreter, 0, *dims_of((1 << 30, 1 << 30, 16))) == OK
    assert OURS.TensorByteSize(OURS.InterpreterGetInputTensor(interpreter, 0)) == c_size_t(-1).value


def test_a_delegate_is_ignored_with_a_notice_unless_it_is_xnnpack(capfd):
    options = OURS.InterpreterOptionsCreate()
    OURS.InterpreterOptionsAddDelegate(options, OURS.XNNPackDelegateCreate(None))
    assert capfd.readouterr().err == ""
    OURS.InterpreterOptionsAddDelegate(options, ctypes.create_string_buffer(56))
    assert "the delegate is ignored" in capfd.readouterr().err


PROGRAM = """
#include <stdio.h>
void* TfLiteModelCreateFromFile(const char*);
void* TfLiteInterpreterCreate(void*, void*);
int TfLiteInterpreterGetOutputTensorCount(void*);
const char* TfLiteVersion(void);
int main(int count, char** words) {
  void* interpreter = TfLiteInterpreterCreate(TfLiteModelCreateFromFile(words[1]), NULL);
  printf("%s %d", TfLiteVersion(), TfLiteInterpreterGetOutputTensorCount(interpreter));
}
"""


def test_a_program_that_was_linked_against_the_real_library(tmp_path):
    program, path = tmp_path / "program", tmp_path / "model.tflite"
    path.write_bytes(TWO_OUTPUTS)
    link = ["cc", "-xc", "-", "-o", program, f"-L{REAL_PATH.parent}", "-ltensorflowlite_c"]
    subprocess.run(link, input=PROGRAM, text=True, check=True)
    environment = {"LD_LIBRARY_PATH": str(Path(falconet.tflite_c_path()).parent)}
    done = subprocess.run([program, path], env=environment, capture_output=True, text=True)
    assert (done.stdout.partition("+")[2], done.stderr) == ("falconet 2", "")
