"""Estimates, with llvm-mca, how busy each Arm GEMM microkernel keeps the multiply pipes.

It reads the compiled inner loop of each kernel's widest tile. The peak is what llvm-mca gives for
that loop's multiplies alone. It exits with 1 if a loop spills or misses its target.
"""

import argparse
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from bench.markdown import table

# For each core: the least share of the peak.
TARGETS = {"neoverse-n1": 0.9, "cortex-a55": 0.8}
# Neither of those has I8MM, whose loop must also pair up its rows on the multiply pipes.
I8MM_TARGETS = {"neoverse-n2": 0.85}

# For each kernel: its name in the symbols, its multiplies, and its targets.
KERNELS = {
    "float32": ("::Fmla>", ("fmla",), TARGETS),
    "float16": ("::Fp16Fmla>", ("fmla",), TARGETS),
    "8-bit, plain NEON": ("::Smlal>", ("smlal", "smlal2"), TARGETS),
    "8-bit, SDOT": ("::Sdot>", ("sdot",), TARGETS),
    "8-bit, I8MM": ("::Smmla>", ("smmla",), I8MM_TARGETS),
}
ITERATIONS = 100
A55_FMLA = r"sdot \1.4s, \2.16b, \3.4b[0]"

Loop = list[str]


def innermost_loops(library: Path) -> Iterator[tuple[str, Loop]]:
    """Each stretch of a microkernel that ends in a branch to its start, and holds no other."""
    command = ["aarch64-linux-gnu-objdump", "-dC", "--no-show-raw-insn", str(library)]
    for function in subprocess.check_output(command, text=True).split("\n\n"):
        title, _, body = function.partition("\n")
        if "run_tiles<" not in title:
            continue
        stretch: dict[str, str] = {}
        for address, instruction in re.findall(r"^ *(\w+):\t(.*?)(?: *//.*)?$", body, re.MULTILINE):
            branch = re.fullmatch(r"(?:b|b\.\w+|[ct]bn?z)\t(?:.* )?(\w+) <.*", instruction)
            if not branch:
                stretch[address] = instruction
                continue
            if branch[1] in stretch:
                start = list(stretch).index(branch[1])
                yield title, [*list(stretch.values())[start:], "b.ne ."]
            stretch = {}


def cycles(loop: Loop, core: str) -> float:
    if core == "cortex-a55":
        # The model lets two 128-bit FMLAs issue in a cycle, but the core has room for only one.
        # It has that right for SDOT, which takes as long.
        loop = [re.sub(r"fmla\t(v\d+)\S* (v\d+)\S* (v\d+).*", A55_FMLA, line) for line in loop]
    command = ["llvm-mca-19", "-mtriple=aarch64", f"-mcpu={core}", f"-iterations={ITERATIONS}"]
    report = subprocess.check_output(command, input="\n".join(loop), text=True)
    return int(re.findall(r"Total Cycles: *(\d+)", report)[0]) / ITERATIONS


def only(loop: Loop, mnemonics: tuple[str, ...]) -> Loop:
    return [line for line in loop if line.split()[0] in mnemonics]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path, help="an unstripped AArch64 libfalconet.so")
    loops = list(innermost_loops(parser.parse_args().library))
    rows, passed = [], True
    for name, (symbol, multiplies, targets) in KERNELS.items():
        own = [loop for title, loop in loops if symbol in title and only(loop, multiplies)]
        spills = sum("[sp" in line for loop in own for line in loop)
        widest = max(own, key=lambda loop: (len(only(loop, multiplies)), -len(loop)))
        for core, target in targets.items():
            taken, peak = cycles(widest, core), cycles(only(widest, multiplies), core)
            passed &= spills == 0 and peak / taken >= target
            figures = f"{taken:.0f}", f"{peak:.0f}", f"{peak / taken:.0%}", f"{target:.0%}"
            rows.append([name, core, spills, *figures])
    print(table(["Kernel", "Core", "Spills", "Cycles", "At peak", "Share", "Target"], rows))
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
