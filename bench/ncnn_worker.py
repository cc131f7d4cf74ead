"""Runs one ONNX model in ncnn on a Vulkan device, once for each line of standard input.

It runs in ncnn's own environment, and works in a folder that holds model.onnx and input.npy. It
writes its first output there as output.npy, and prints a line after each run.
"""

import argparse
import subprocess
import sys
import sysconfig
from pathlib import Path

import ncnn
import numpy as np


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", help="its description in `falconet devices`")
    parser.add_argument("precision", choices=["fp32", "fp16"])
    options = parser.parse_args()
    x = np.load("input.npy")
    # The package's Python wrapper would import PyTorch for nothing.
    pnnx = Path(sysconfig.get_path("platlib")) / "pnnx" / "pnnx"
    shape = ",".join(map(str, x.shape))
    command = [str(pnnx), "model.onnx", f"inputshape=[{shape}]", "fp16=0"]
    subprocess.run(command, check=True, stdout=sys.stderr)

    names = [ncnn.get_gpu_info(i).device_name() for i in range(ncnn.get_gpu_count())]
    net = ncnn.Net()
    net.opt.use_vulkan_compute = True
    for feature in ("packed", "storage", "arithmetic"):
        setattr(net.opt, f"use_fp16_{feature}", options.precision == "fp16")
    net.set_vulkan_device(names.index(options.device.partition("; ")[0]))
    if net.load_param("model.ncnn.param") != 0 or net.load_model("model.ncnn.bin") != 0:
        sys.exit("ncnn can't open the converted model")

    for turn, _ in enumerate(sys.stdin):
        with net.create_extractor() as extractor:
            extractor.input("in0", ncnn.Mat(x[0]))
            status, y = extractor.extract("out0")
        if status != 0:
            sys.exit(f"ncnn failed with status {status}")
        if turn == 0:
            np.save("output.npy", np.array(y))
        print("done", flush=True)
    net.clear()


if __name__ == "__main__":
    main()
