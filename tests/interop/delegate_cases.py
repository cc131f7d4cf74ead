"""Runs models through the delegate, and holds them to the results in the .npz file beside each.

As a script, it does so in tflite-runtime, whose environment has nothing but that and NumPy:

    python delegate_cases.py DELEGATE MODEL...
"""

import sys
from pathlib import Path

import numpy as np


def errors_and_limits(case, i, actual):
    expected = case[f"output_{i}"]
    shape = tuple(case.get(f"shape_{i}", expected.shape))
    assert (actual.dtype, actual.shape) == (expected.dtype, shape)
    compared = actual.ravel()[case.get(f"index_{i}", slice(None))]
    apart = np.abs(compared.astype(np.float64) - expected.ravel())
    if f"rms_{i}" in case:
        return np.sqrt(np.mean(apart**2)), case[f"rms_{i}"]
    if f"outliers_{i}" in case:
        return np.mean(apart != 0), case[f"outliers_{i}"]
    return apart.max(initial=0), case[f"tolerance_{i}"]


def check_case(host, delegate, path):
    """`host` is the module that has Interpreter. Returns the main subgraph's partitions."""
    case = dict(np.load(path.with_suffix(".npz")))
    interpreter = host.Interpreter(str(path), experimental_delegates=[delegate])
    feed = {
        port["index"]: case[f"input_{i}"] for i, port in enumerate(interpreter.get_input_details())
    }
    partitions = sum(op["op_name"] == "DELEGATE" for op in interpreter._get_ops_details())
    for index, x in feed.items():
        interpreter.resize_tensor_input(index, np.int32(x.shape))
    interpreter.allocate_tensors()
    for index, x in feed.items():
        interpreter.set_tensor(index, x)
    interpreter.invoke()
    for i, port in enumerate(interpreter.get_output_details()):
        is_empty = not port["shape"].all()  # LiteRT can't hand over an empty tensor.
        empty = np.empty(port["shape"], port["dtype"])
        actual = empty if is_empty else interpreter.get_tensor(port["index"])
        error, limit = errors_and_limits(case, i, actual)
        assert error <= limit, f"output {i} of {path.name} is off by {error}, beyond {limit}"
    return partitions


if __name__ == "__main__":
    from tflite_runtime import interpreter as old_host

    loaded = old_host.load_delegate(sys.argv[1], {"logging-severity": "error"})
    for name in sys.argv[2:]:
        print(Path(name).stem, check_case(old_host, loaded, Path(name)))
