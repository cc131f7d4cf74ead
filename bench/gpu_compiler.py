"""What AMD's shader compiler makes of the main GPU kernels. It needs no GPU.

With RADV_FORCE_FAMILY set, Mesa's Vulkan driver for AMD offers a device of that family which
compiles programs and runs nothing. The figures are the compiler's estimates, not timings.
"""

import argparse
import json
import os
import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from bench.markdown import figure, table

FAMILIES = {"navi21": "Navi 21", "renoir": "Renoir"}
GEMM_SIZE = 1024
# The multiply-adds that one lane does in each of AMD's instructions, by the start of its name.
MULTIPLY_ADDS = {
    **dict.fromkeys(["v_fma_f", "v_fmac_f", "v_mac_f", "v_mad_f", "v_fma_mix", "v_mad_mix"], 1),
    **dict.fromkeys(["v_pk_fma", "v_pk_mul_f16", "v_pk_mad", "v_dot2"], 2),
    "v_dot4": 4,
}


@dataclass(frozen=True)
class Compiled:
    """One program, as the compiler reports it."""

    kernel: str
    statistics: dict[str, int]
    assembly: str

    @property
    def spills(self) -> int:
        return self.statistics["Spilled VGPRs"] + self.statistics["Spilled SGPRs"]

    @property
    def multiply_adds(self) -> int:
        """Those in the program's text, so a loop's count once."""
        names = re.findall(r"^\s+(v_\w+)", self.assembly, re.MULTILINE)
        return sum(n for name in names for it, n in MULTIPLY_ADDS.items() if name.startswith(it))


def one_node(node: onnx.NodeProto, x: onnx.ValueInfoProto, **constants: object) -> onnx.ModelProto:
    weights = [numpy_helper.from_array(np.asarray(it), name) for name, it in constants.items()]
    y = helper.make_tensor_value_info("y", x.type.tensor_type.elem_type, None)
    graph = helper.make_graph([node], "layer", [x], [y], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])


def gemm() -> onnx.ModelProto:
    weights = np.random.default_rng(0).standard_normal((GEMM_SIZE, GEMM_SIZE), np.float32)
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, weights.shape)
    return one_node(helper.make_node("MatMul", ["x", "w"], ["y"]), x, w=weights)


def quantised_gemm() -> onnx.ModelProto:
    weights = np.random.default_rng(0).integers(-127, 128, (GEMM_SIZE, GEMM_SIZE), np.int8)
    operands = ["x", "scale", "zero", "w", "scale", "w_zero", "scale", "zero"]
    return one_node(
        helper.make_node("QLinearMatMul", operands, ["y"]),
        helper.make_tensor_value_info("x", TensorProto.INT8, weights.shape),
        w=weights,
        scale=np.float32(0.01),
        zero=np.int8(-3),
        w_zero=np.int8(0),
    )


def depthwise(channels: int = 128, size: int = 56) -> onnx.ModelProto:
    """The model's input and output are channels-last, so that it needs no other kernel."""
    model = one_node(
        helper.make_node("Conv", ["planes", "w", "b"], ["sums"], group=channels, pads=[1] * 4),
        helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, size, size, channels]),
        w=np.random.default_rng(0).standard_normal((channels, 1, 3, 3), np.float32),
        b=np.ones(channels, np.float32),
    )
    model.graph.node.insert(0, helper.make_node("Transpose", ["x"], ["planes"], perm=[0, 3, 1, 2]))
    model.graph.node.append(helper.make_node("Transpose", ["sums"], ["y"], perm=[0, 2, 3, 1]))
    return model


def keep_to_one_core() -> None:
    """Programs that were compiled side by side would mix their reports."""
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})


def compile_for(family: str, model: onnx.ModelProto, precision: str, build: Path) -> Compiled:
    """The costliest program of a model of one layer. Any others convert its operands."""
    variables = os.environ | {
        "VK_LOADER_DRIVERS_SELECT": "radeon*",
        "RADV_FORCE_FAMILY": family,
        "RADV_DEBUG": "shaders,shaderstats,nocache",
        "FALCONET_CACHE": "",
    }
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
        onnx.save(model, file.name)
        command = [str(build / "bin" / "falconet"), "inspect", file.name, "--json"]
        command += ["--backend", "vulkan", "--precision", precision]
        done = subprocess.run(
            command, capture_output=True, text=True, env=variables, preexec_fn=keep_to_one_core
        )
    reports = re.findall(r"disasm:(.*?)\*\*\* SHADER STATS \*\*\*(.*?)\*", done.stderr, re.S)
    if done.returncode != 0 or not reports:
        raise RuntimeError(f"AMD's compiler gave no report for {family}:\n{done.stderr[-1000:]}")
    [stage] = json.loads(done.stdout)["stages"]
    kernels = [step["kernel"] for step in stage["steps"]]
    kernel = next(it for it in kernels if re.search("gemm|depthwise", it))
    programs = [
        Compiled(kernel, {a: int(b) for a, b in re.findall(r"(.+): (\d+)", numbers)}, assembly)
        for assembly, numbers in reports
    ]
    return max(programs, key=lambda it: it.statistics["Inverse Throughput"])


def report_for(family: str, build: Path, out: Path) -> str:
    """The section for one family. Each program's assembly goes into `out`."""
    programs = {
        "float": compile_for(family, gemm(), "fp32", build),
        "fp16": compile_for(family, gemm(), "fp16", build),
        "8-bit": compile_for(family, quantised_gemm(), "fp32", build),
        "depthwise": compile_for(family, depthwise(), "fp32", build),
    }
    rows = []
    for name, it in programs.items():
        (out / f"{family}-{name}.s").write_text(it.assembly)
        numbers = it.statistics
        rows.append(
            [it.kernel, numbers["VGPRs"], numbers["SGPRs"], it.spills, numbers["Instructions"]]
            + [it.multiply_adds, numbers["Inverse Throughput"]]
        )
    costs = {name: it.statistics["Inverse Throughput"] for name, it in programs.items()}
    window = programs["depthwise"]
    ratios = [
        ("8-bit GEMM's inverse throughput, over float's", costs["8-bit"] / costs["float"]),
        ("fp16 GEMM's inverse throughput, over float's", costs["fp16"] / costs["float"]),
        (
            "Depthwise's instructions for each multiply-add",
            window.statistics["Instructions"] / window.multiply_adds,
        ),
    ]
    header = ["Kernel", "VGPRs", "SGPRs", "Spills", "Instructions", "Multiply-adds"]
    return "\n\n".join(
        [
            f"## AMD's compiler, for {FAMILIES[family]}",
            table([*header, "Inverse throughput"], rows),
            table(["Ratio", ""], [[name, figure(value)] for name, value in ratios]),
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=list(FAMILIES))
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--out", type=Path, default=Path("build/bench-results"))
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    page = "\n\n".join(report_for(it, options.build, options.out) for it in options.families)
    (options.out / "gpu_compiler.md").write_text(page + "\n")
    print(page)


if __name__ == "__main__":
    main()
