"""Times loading and planning graphs of more and more nodes, each in a new process."""

import argparse
import multiprocessing
import resource
import time
from collections.abc import Callable

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

import falconet
from bench.markdown import figure, table


def layers(i: int) -> NodeProto:
    """Residual blocks of a product, an activation and a sum."""
    kind, inputs = [("MatMul", ["w"]), ("Relu", []), ("Add", [f"v{i - 2}"])][i % 3]
    return helper.make_node(kind, [f"v{i}", *inputs], [f"v{i + 1}"])


def elementwise(i: int) -> NodeProto:
    kind, inputs = [("Tanh", []), ("Mul", ["w"])][i % 2]
    return helper.make_node(kind, [f"v{i}", *inputs], [f"v{i + 1}"])


def movement(i: int) -> NodeProto:
    return helper.make_node(["Transpose", "Flatten", "Softmax"][i % 3], [f"v{i}"], [f"v{i + 1}"])


def branches(i: int) -> NodeProto:
    """Each value lives until the node at twice its position."""
    kind = ["MatMul", "Add"][i % 2]
    return helper.make_node(kind, [f"v{i}", f"v{i // 2}"], [f"v{i + 1}"])


def model_of(node_at: Callable[[int], NodeProto], count: int) -> bytes:
    first, last = (
        [helper.make_tensor_value_info(f"v{i}", TensorProto.FLOAT, [8, 8])] for i in (0, count)
    )
    weights = [numpy_helper.from_array(np.eye(8, dtype=np.float32), "w")]
    graph = helper.make_graph(list(map(node_at, range(count))), "long", first, last, weights)
    content: bytes = helper.make_model(graph).SerializeToString()
    return content


def resident_kibibytes() -> int:
    with open("/proc/self/statm") as pages:
        return int(pages.read().split()[1]) * resource.getpagesize() // 1024


def first_result(content: bytes) -> tuple[float, float]:
    """Seconds, and the KiB by which the peak rose above what the process held."""
    before, start = resident_kibibytes(), time.perf_counter()
    falconet.Session(content, threads=1).run([np.zeros((8, 8), np.float32)])
    seconds = time.perf_counter() - start
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", nargs="+", type=int, default=[5000, 50_000])
    counts = parser.parse_args().nodes
    rows = []
    with multiprocessing.get_context("forkserver").Pool(1, maxtasksperchild=1) as pool:
        for node_at in (layers, elementwise, movement, branches):
            for count in counts:
                seconds, memory = pool.apply(first_result, [model_of(node_at, count)])
                each = figure(1e6 * seconds / count), figure(memory / count)
                rows.append([node_at.__name__, str(count), *each])
    print(table(["Graph", "Nodes", "µs a node", "KiB a node"], rows))


if __name__ == "__main__":
    main()
