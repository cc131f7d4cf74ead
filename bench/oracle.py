"""What a model's right answer is, and how much arithmetic it takes."""

import hashlib
import re
import subprocess
from contextlib import closing
from pathlib import Path

import numpy as np

import falconet
from bench.engines import Arrays
from bench.process import EngineProcess
from bench.suite import Case

# The error allowed, as a share of an output's norm; an unrelated answer is near 1 or above. Engines
# round 8-bit layers differently, and the steps add up through a network.
FLOAT_LIMIT = 1e-3
QUANTISED_LIMIT = 0.15

# In the text of `falconet inspect`. DEQUANTIZE alone may only widen float16 weights.
SIGNS_OF_QUANTISATION = r"zero point|\bQUANTIZE|QuantizeLinear|QLinear|DynamicQuantize"


def reference_outputs(case: Case, cache: Path) -> Arrays:
    """The `reference` backend's outputs. It is slow, so they are kept."""
    digest = hashlib.sha256(case.path.read_bytes() + falconet.__version__.encode())
    for array in case.inputs:
        digest.update(repr(array.shape).encode() + array.tobytes())
    kept = cache / f"{case.name}-{digest.hexdigest()[:16]}.npz"
    if not kept.exists():
        with closing(EngineProcess("reference", case.path, 0, case.inputs)) as process:
            _, outputs = process.call("first_result")
        draft = kept.with_suffix(".part.npz")
        np.savez(draft, *outputs)
        draft.rename(kept)
    return list(np.load(kept).values())


def inspect(case: Case, infos: list[falconet.TensorInfo], programs: Path) -> str:
    shapes = [
        f"--shape={info.name}={'x'.join(map(str, array.shape))}"
        for info, array in zip(infos, case.inputs, strict=True)
    ]
    command = [str(programs / "falconet"), "inspect", str(case.path), *shapes]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


class Oracle:
    def __init__(self, case: Case, cache: Path, programs: Path) -> None:
        model = falconet.Model(case.path)
        self.case = case
        self.infos = model.outputs
        self.expected = reference_outputs(case, cache)
        description = inspect(case, model.inputs, programs)
        count = re.search(r"^multiply-adds: ([\d,]+)", description, re.MULTILINE)
        self.multiply_adds = int(count[1].replace(",", "")) if count else None
        signs = re.search(SIGNS_OF_QUANTISATION, description)
        self.is_quantised = "rms_0" in case.stored or signs is not None
        self.limit = QUANTISED_LIMIT if self.is_quantised else FLOAT_LIMIT

    def error(self, outputs: Arrays) -> float | None:
        """The worst output's distance from the reference over its norm, in real numbers.

        It is None where outputs are missing, misshapen or not finite. Where the stored case names
        positions, only those count: the order of a detector's weakest boxes, say, is arbitrary.
        """
        if [array.shape for array in outputs] != [array.shape for array in self.expected]:
            return None
        errors = [0.0]
        for i, info in enumerate(self.infos):
            positions = self.case.stored.get(f"index_{i}", slice(None))
            got, expected = (
                falconet.dequantise(arrays[i], info).ravel()[positions].astype(np.complex128)
                for arrays in (outputs, self.expected)
            )
            errors.append(float(np.linalg.norm(got - expected) / (np.linalg.norm(expected) or 1)))
        return max(errors) if np.isfinite(errors).all() else None
