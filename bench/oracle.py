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
BF16_LIMIT = 0.15
# Where two scores nearly tie, rounding decides which box survives suppression or makes the list.
ARBITRARY_SHARE_OF_DETECTIONS = 0.1

# In the text of `falconet inspect`. DEQUANTIZE alone may only widen float16 weights.
SIGNS_OF_QUANTISATION = r"zero point|\bQUANTIZE|QuantizeLinear|QLinear|DynamicQuantize"


def reference_outputs(case: Case, cache: Path) -> Arrays:
    """The outputs of the case's oracle. It is slow, so they are kept."""
    digest = hashlib.sha256(case.path.read_bytes() + falconet.__version__.encode())
    for array in case.inputs:
        digest.update(repr(array.shape).encode() + array.tobytes())
    kept = cache / "expected" / f"{case.name}-{digest.hexdigest()[:16]}.npz"
    if not kept.exists():
        with closing(EngineProcess(case.oracle, case.path, 0, case.inputs)) as process:
            _, outputs = process.call("first_result")
        kept.parent.mkdir(exist_ok=True)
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


def paired_detections(outputs: Arrays, expected: Arrays) -> tuple[Arrays, Arrays]:
    """Pairs each expected detection with the nearest one given, and drops the furthest pairs."""
    count, spare = len(expected[0]), int(len(expected[0]) * ARBITRARY_SHARE_OF_DETECTIONS)
    is_comparable = len(outputs) == len(expected) and abs(len(outputs[0]) - count) <= spare
    if not count or not is_comparable:
        return outputs, expected
    got, wanted = np.column_stack(outputs), np.column_stack(expected)
    distances = np.linalg.norm((wanted[:, np.newaxis] - got) / (wanted.std(axis=0) + 1e-6), axis=2)
    kept = np.argsort(distances.min(axis=1))[: count - spare]
    nearest = distances.argmin(axis=1)[kept]
    return [array[nearest] for array in outputs], [array[kept] for array in expected]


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
        self.is_quantised = case.is_quantised or "rms_0" in case.stored or signs is not None
        self.limit = QUANTISED_LIMIT if self.is_quantised else FLOAT_LIMIT

    def error(self, outputs: Arrays) -> float | None:
        """The worst output's distance from the reference over its norm, in real numbers.

        It is None where outputs are missing, misshapen or not finite. Where the stored case names
        positions, only those count: the order of a detector's weakest boxes, say, is arbitrary.
        """
        wanted = self.expected
        if self.case.is_detector:
            outputs, wanted = paired_detections(outputs, wanted)
        if [array.shape for array in outputs] != [array.shape for array in wanted]:
            return None
        errors = [0.0]
        for i, info in enumerate(self.infos):
            positions = self.case.stored.get(f"index_{i}", slice(None))
            got, expected = (
                falconet.dequantise(arrays[i], info).ravel()[positions].astype(np.complex128)
                for arrays in (outputs, wanted)
            )
            errors.append(float(np.linalg.norm(got - expected) / (np.linalg.norm(expected) or 1)))
        return max(errors) if np.isfinite(errors).all() else None
