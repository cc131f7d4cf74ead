"""I/O binding, errors and terminating, on ONNX Runtime and on Falconet's stand-in."""

import queue
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest
from test_compat_scripts import DEMO, assert_alike, failure

import falconet
import falconet.compat.onnxruntime as stand_in


def parsed(text):
    header = '<ir_version: 8, opset_import: ["": 17]>'
    return onnx.parser.parse_model(header + text).SerializeToString()


PAIR = parsed(
    "pair (float[n, 2] x, float[n, 2] k) => (float[n, 2] sum, float[n, 2] product)"
    "{ sum = Add(x, k)  product = Mul(x, k) }"
)


def bindings_script(ort):
    session = ort.InferenceSession(PAIR)
    x, k, y = np.float32([[1, 2], [3, 4]]), np.float32([[5, 6], [7, 8]]), np.zeros((2, 2), "f")
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_ortvalue_input("k", ort.OrtValue.ortvalue_from_numpy(k))
    binding.bind_output("product")
    binding.bind_output("sum", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.ctypes.data)
    for _ in range(2):
        session.run_with_iobinding(binding)
        yield y.copy(), binding.copy_outputs_to_cpu()
        x += 10
        k *= 2
    value = binding.get_outputs()[1]
    yield value.data_ptr() == y.ctypes.data, value.shape(), value.data_type(), value.element_type()
    yield value.device_name(), value.is_tensor(), value.tensor_size_in_bytes()

    binding.clear_binding_outputs()
    total = ort.OrtValue.ortvalue_from_shape_and_type([1, 2], np.float32)
    binding.bind_ortvalue_output("sum", total)
    yield bool(failure(session.run_with_iobinding, binding))
    binding.bind_cpu_input("x", x[:1])
    binding.bind_cpu_input("k", k[:1])
    session.run_with_iobinding(binding)
    yield total.numpy().copy(), len(binding.get_outputs())
    total.update_inplace(np.float32([[1, -1]]))
    yield session.run(["product"], {"x": total, "k": k[:1]})
    yield [it.numpy().copy() for it in session.run_with_ort_values(None, {"x": total, "k": total})]
    yield bool(failure(binding.bind_cpu_input, "z", x))
    yield failure(binding.bind_output, "sum", buffer_ptr=y.ctypes.data)


def options_script(ort):
    options = ort.SessionOptions()
    options.intra_op_num_threads = -1
    options.add_free_dimension_override_by_name("n", 3)
    session, feed = ort.InferenceSession(PAIR, options), dict.fromkeys("xk", np.ones((3, 2), "f"))
    yield session.get_inputs()[0].shape
    run_options = ort.RunOptions()
    run_options.add_run_config_entry("key", "value")
    yield run_options.get_run_config_entry("key"), run_options.terminate
    yield issubclass(failure(run_options.get_run_config_entry, "other"), RuntimeError)
    run_options.terminate = True
    yield failure(session.run, None, feed, run_options).__name__
    run_options.terminate = False
    yield session.run(None, feed, run_options)

    options.intra_op_num_threads = 2
    session, answers = ort.InferenceSession(PAIR, options), queue.Queue()
    session.run_async(["sum"], feed, lambda *answer: answers.put(answer), "mine")
    yield answers.get(timeout=60)


def errors_script(ort):
    session, x = ort.InferenceSession(PAIR), np.ones((1, 2), np.float32)
    yield failure(ort.InferenceSession, "absent.onnx").__name__
    yield failure(ort.InferenceSession, DEMO.read_bytes()[:100]).__name__
    for names, k in ((["z"], x), (None, x.astype(float)), (None, x[0])):
        yield failure(session.run, names, {"x": x, "k": k}).__name__
    yield issubclass(failure(session.run, None, {"x": x}), ValueError)


@pytest.mark.parametrize("script", [bindings_script, options_script, errors_script])
def test_it_behaves_as_onnx_runtime_does(script):
    assert_alike(list(script(stand_in)), list(script(onnxruntime)))


def test_terminate_ends_a_run_that_is_under_way_and_no_other():
    session = stand_in.InferenceSession(
        parsed(
            """spin (int64 n, float[512, 512] x) => (float[512, 512] y) {
              y = Loop(n, , x) <body = b (int64 i, bool c, float[512, 512] a)
                => (bool d, float[512, 512] e) { d = Identity(c)  e = MatMul(a, a) }>
            }"""
        )
    )
    x, options, started = np.eye(512, dtype=np.float32), stand_in.RunOptions(), threading.Event()

    def endless():
        started.set()
        session.run(None, {"n": np.array(10**6), "x": x}, options)

    with ThreadPoolExecutor(2) as pool:
        long = pool.submit(endless)
        started.wait()
        assert failure(long.result, 0.1) is TimeoutError
        short = pool.submit(session.run, None, {"n": np.array(2), "x": x})
        assert failure(short.result, 0.1) is TimeoutError
        options.terminate = True
        with pytest.raises(falconet.Error, match="terminate flag"):
            long.result()
        assert_alike(short.result(), [x])


def test_what_would_change_the_results_is_refused():
    with pytest.raises(falconet.Error, match="lacks add_initializer"):
        stand_in.SessionOptions().add_initializer("w", None)
    with pytest.raises(falconet.Error, match="no memory on the device 'cuda'"):
        stand_in.OrtValue.ortvalue_from_numpy(np.ones(1), "cuda", 0)
