"""The delegate in stock LiteRT: options, partitions, resizing and state.

Its operators are covered by the importer's tests, each of which `agree` also runs through it.
"""

import ctypes
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from flatbuffers import flexbuffers
from tflite_c import INVOKE, OK, REAL, Handle, Registration
from tflite_graphs import (
    XNNPACK,
    Peer,
    Tensor,
    assert_same,
    falconet_delegate,
    fed,
    floats,
    graph,
    model,
    model_table,
    op,
    packed,
    variable,
)

import falconet

BOUNDARIES = [-1.0, 0.0, 1.0]
# Those of Arm NN's last release, apart from the ones that have an effect.
IGNORED_OPTIONS = """allow-expanded-dims cached-network-filepath counter-capture-period debug-data
    dynamic-backends-path enable-external-profiling enable-internal-profiling
    file-only-external-profiling gpu-enable-profiling gpu-kernel-profiling-enabled
    gpu-mlgo-tuning-file gpu-tuning-file gpu-tuning-level incoming-capture-file infer-output-shape
    internal-profiling-detail memory-import outgoing-capture-file profiling-file-format
    save-cached-network serialize-to-dot timeline-profiling""".split()


def delegated(content, **options):
    """LiteRT's default delegate is on too, as it is for an application."""
    return Peer(content, XNNPACK, [falconet_delegate(**options)])


def convolution(x, y, weights=None):
    weights = floats(32, 3, 3, 32) if weights is None else weights
    return op("CONV_2D", [x, weights, floats(32)], y, padding=1, strideW=1, strideH=1)


IMAGE = floats(1, 24, 24, 32)
CONVOLUTION = model(graph(convolution(fed(IMAGE), Tensor(shape=(1, 22, 22, 32)))))


def own_result(**options):
    return list(falconet.Session(CONVOLUTION, **options).run([IMAGE]).values())


@pytest.mark.parametrize(
    ("given", "equivalent"),
    [
        ({}, {}),
        ({"backends": "CpuAcc,CpuRef", "number_of_threads": 1}, {"threads": 1}),
        ({"backends": "CpuRef"}, {"backend": "reference"}),
        ({"backends": "EthosNAcc,VsiNpu,CpuRef"}, {"backend": "reference"}),
        ({"enable_fast_math": False}, {"fast_math": False}),
        ({"enable_fast_math": "1", "reduce_fp32_to_fp16": "false"}, {}),
        ({"reduce_fp32_to_fp16": "true"}, {"precision": "fp16"}),
        ({"reduce_fp32_to_bf16": True}, {"precision": "bf16"}),
    ],
)
def test_options_give_the_bits_of_a_session_with_the_same_settings(given, equivalent):
    assert_same(delegated(CONVOLUTION, **given).run([IMAGE]), own_result(**equivalent), 0, 0)


def test_those_settings_change_the_bits():
    for other in ({"backend": "reference"}, {"fast_math": False}):
        assert not np.array_equal(own_result(), own_result(**other))


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_a_precision_that_the_machine_lacks_gives_a_warning(precision, capfd):
    falconet_delegate(**{f"reduce_fp32_to_{precision}": True})
    is_lacking = falconet.Session(CONVOLUTION, precision=precision).precision == "fp32"
    assert (f"no {precision} arithmetic" in capfd.readouterr().err) == is_lacking


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="it needs two cores")
@pytest.mark.parametrize("threads", [1, 2])
def test_the_number_of_threads(threads, tmp_path):
    """Workers are shared by the whole process, so they are counted in a new one."""
    script = f"""
import os, sys
from ai_edge_litert.interpreter import Interpreter, load_delegate
delegate = load_delegate(sys.argv[1], {{"number-of-threads": {threads}}})
before = len(os.listdir("/proc/self/task"))
interpreter = Interpreter(sys.argv[2], experimental_delegates=[delegate])
interpreter.allocate_tensors()
interpreter.invoke()
print(len(os.listdir("/proc/self/task")) - before)
"""
    path = tmp_path / "model.tflite"
    path.write_bytes(model(graph(convolution(fed(floats(1, 96, 96, 32)), Tensor()))))
    command = [sys.executable, "-c", script, falconet.delegate_path(), path]
    assert int(subprocess.check_output(command)) == threads - 1


def test_arm_nns_other_options_are_accepted_with_a_notice(capfd):
    options = dict.fromkeys(IGNORED_OPTIONS, "1")
    assert_same(delegated(CONVOLUTION, **options).run([IMAGE]), own_result(), 0, 0)
    lines = capfd.readouterr().err.splitlines()
    assert [line.split("'")[1] for line in lines if "has no effect" in line] == IGNORED_OPTIONS
    falconet_delegate(**options, logging_severity="Error")
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threads": 2}, "no option 'threads'.*number-of-threads"),
        ({"number_of_threads": "2x"}, "'number-of-threads' is '2x'.*whole number"),
        ({"number_of_threads": -1}, "0 or more"),
        ({"enable_fast_math": "perhaps"}, "true or false"),
        ({"logging_severity": "%s%n"}, "'%s%n', but must be trace, debug"),
        ({"backends": "CpuAccc"}, "(?i)CpuAccc"),
        ({"backends": "VsiNpu"}, "'vsinpu' isn't available"),
        ({"backends": ""}, "no backend"),
    ],
)
def test_a_bad_option_fails_the_loading(options, message):
    with pytest.raises(ValueError, match=message):
        falconet_delegate(**options)


def around_a_host_node():
    """Two convolutions share float16 weights, and between them is a node that LiteRT runs."""
    weights, first = Tensor(shape=(32, 3, 3, 32)), Tensor(shape=(1, 22, 22, 32))
    buckets, reals = Tensor(np.int32, first.shape), Tensor(shape=first.shape)
    main = graph(
        op("DEQUANTIZE", [np.float16(np.round(floats(32, 3, 3, 32)))], weights),
        convolution(fed(IMAGE), first, weights),
        op("BUCKETIZE", [first], buckets, boundaries=BOUNDARIES),
        op("CAST", [buckets], reals),
        convolution(reals, Tensor(shape=(1, 20, 20, 32)), weights),
    )
    return model(main)


def test_the_host_runs_what_falconet_leaves_and_both_follow_a_resize(capfd):
    content = around_a_host_node()
    peer, ours = Peer(content), delegated(content, enable_fast_math=False)
    # The host keeps DEQUANTIZE, since its result would otherwise be copied out in every run.
    log = capfd.readouterr().err
    assert "3 of 5 nodes, in 2 partitions. LiteRT runs:\n  1 BUCKETIZE: " in log
    for shape in [(1, 24, 24), (2, 9, 30), (1, 5, 5), (1, 24, 24)]:
        x = np.round(floats(*shape, 32))  # Whole numbers fall in the same buckets in any order.
        assert_same(ours.run([x]), peer.run([x]), atol=1e-3)


def test_the_host_can_be_forbidden_to_run_anything():
    with pytest.raises((ValueError, RuntimeError), match=r"(?s)fallback is set.*1 BUCKETIZE"):
        delegated(around_a_host_node(), disable_tflite_runtime_fallback=True)


def test_weights_that_are_also_an_output_reach_the_application():
    weights, y, x = Tensor(shape=(3,)), Tensor(shape=(3,)), fed(floats(3))
    stored = np.float16([1, 2, 3])
    main = graph(op("DEQUANTIZE", [stored], weights), op("MUL", [x, weights], y))
    main.outputs = [weights, y]
    assert_same(delegated(model(main)).run([x.example]), [np.float32(stored), x.example * stored])


def test_a_custom_operator_that_stock_litert_lacks():
    options = {"ksize": [1, 2, 2, 2, 1], "strides": [1, 2, 2, 2, 1], "padding": "VALID"}
    x = fed(floats(1, 2, 2, 2, 3))
    content = model(graph(op("MaxPool3D", [x], Tensor(), custom=flexbuffers.Dumps(options))))
    assert_same(delegated(content).run([x.example]), [x.example.max((1, 2, 3), keepdims=True)])


@pytest.mark.parametrize(("name", "known"), [("ADD", 6), ("FULLY_CONNECTED", 14)])
def test_an_unknown_version_is_left_to_the_host(name, known, capfd):
    """No stock host loads such a version, so the C library is given a kernel for it."""
    x, calls = fed(floats(3, 3)), []
    root = model_table(graph(op(name, [x, floats(3, 3)], Tensor(shape=(3, 3)))))
    kernel = Registration(invoke=INVOKE(lambda context, node: calls.append(node) or OK))
    create = ctypes.CDLL(falconet.delegate_path()).tflite_plugin_create_delegate
    create.restype = Handle
    options = REAL.InterpreterOptionsCreate()
    code = root.operatorCodes[0]
    REAL.InterpreterOptionsAddBuiltinOp(options, code.builtinCode, ctypes.byref(kernel), 1, 99)
    REAL.InterpreterOptionsAddDelegate(options, create(None, None, 0, None))
    for version, host_calls in ((known, 0), (known + 1, 1)):
        code.version = version
        content = packed(root)
        REAL.run(REAL.open(content, options), x.example)
        assert len(calls) == host_calls
    assert re.search(f"1 {name}: .* version {known + 1}", capfd.readouterr().err)


def test_strings_are_left_to_the_host(capfd):
    words = fed(np.zeros(3, np.uint8), type=5)
    picked = Tensor(shape=(1,), fields={"type": 5})
    content = model(graph(op("GATHER", [words, [2]], picked)))
    [result] = delegated(content).run([np.array([b"a", b"bc", b"def"])])
    assert list(result) == [b"def"]
    assert "string" in capfd.readouterr().err


def test_a_reshape_whose_shape_tensor_has_no_data_is_left_to_the_host():
    x = fed(floats(2, 3))
    content = model(graph(op("RESHAPE", [x, Tensor(np.int32)], Tensor(), newShape=[3, 2])))
    assert_same(delegated(content).run([x.example]), [x.example.reshape(3, 2)])


def test_outputs_have_their_shapes_before_the_first_run():
    interpreter = delegated(CONVOLUTION).interpreter
    interpreter.resize_tensor_input(0, [3, 10, 7, 32])
    interpreter.allocate_tensors()
    [port] = interpreter.get_output_details()
    assert interpreter.tensor(port["index"])().shape == (3, 8, 5, 32)


def test_an_input_may_change_its_rank():
    ours = delegated(model(graph(op("NEG", [fed(floats(2, 3))], Tensor(shape=(2, 3))))))
    for x in (floats(2, 3), floats(5), floats(2, 1, 4), floats(0, 3)):
        assert_same(ours.run([x]), [-x])


def test_a_size_that_the_model_cannot_take_is_an_error_that_can_be_mended():
    ours = delegated(CONVOLUTION)
    with pytest.raises(RuntimeError, match="Falconet delegate: .*CONV_2D"):
        ours.run([floats(1, 24, 24, 5)])
    assert_same(ours.run([IMAGE]), own_result(), atol=1e-4)


def test_a_shape_that_depends_on_data_passes_through_the_host():
    x, positions = fed(floats(3, 4) > 0), Tensor(np.int64, (1, 2))
    reals, buckets = Tensor(shape=(1, 2)), Tensor(np.int32, (1, 2))
    main = graph(
        op("WHERE", [x], positions),
        op("CAST", [positions], reals),
        op("BUCKETIZE", [reals], buckets, boundaries=BOUNDARIES),
        op("NEG", [buckets], Tensor(np.int32, (1, 2))),
    )
    peer, ours = Peer(model(main)), delegated(model(main))
    for level in (0, 1, 9, -9, 0):
        assert_same(ours.run([floats(3, 4) > level]), peer.run([floats(3, 4) > level]))


def test_the_host_can_reset_overwrite_and_resize_a_recurrent_state():
    state = variable(np.float32, (1, 3))
    inputs = [fed(floats(1, 3)), floats(3, 3), floats(3, 3, seed=1), floats(3), state]
    content = model(graph(op("RNN", inputs, Tensor(shape=(1, 3)), fusedActivationFunction=4)))
    state_index = 4

    def results_of(peer):
        steps = [peer.run([floats(1, 3, seed=i)]) for i in range(3)]
        steps.append([peer.interpreter.get_tensor(state_index)])
        peer.interpreter.reset_all_variables()
        steps.append(peer.run([floats(1, 3)]))
        peer.interpreter.set_tensor(state_index, floats(1, 3, seed=9))
        steps.append(peer.run([floats(1, 3)]))
        peer.interpreter.resize_tensor_input(state_index, [2, 3])
        steps += [peer.run([floats(2, 3, seed=i)]) for i in range(2)]
        return [y for [y] in steps]

    ours = delegated(content, disable_tflite_runtime_fallback=True)
    assert_same(results_of(ours), results_of(Peer(content)))


def test_one_delegate_serves_interpreters_on_several_threads():
    delegate = falconet_delegate()

    def result(size):
        return Peer(CONVOLUTION, delegates=[delegate]).run([floats(1, size, size, 32)])[0]

    sizes = range(4, 12)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(result, sizes))
    peer = Peer(CONVOLUTION)
    assert_same(results, [peer.run([floats(1, n, n, 32)])[0] for n in sizes], atol=1e-3)
