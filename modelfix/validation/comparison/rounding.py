"""Measure how far rounding alone can move each output on one sample."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from modelfix.validation.child import Arrays, ChildError
from modelfix.validation.runtime import run_variant
from modelfix.validation.trial import OnnxFile

# The sizes of the random and of the steady errors in each run. See `graphs.noise`.
_SMALL_RUNS = ((1, 0), (1, 0), (1, 0), (1, 0), (0, 1), (0, -1))
_MAGNIFIED = 100


@dataclass(frozen=True)
class Noise:
    """How far injected rounding errors moved each value of one output.

    `moved` is the largest change. `smooth` is the part of it that grows with the injected errors,
    which the jump from a flipped tie does not.
    """

    moved: NDArray[np.float64]
    smooth: NDArray[np.float64]
    # The most by which the number of values changed.
    count_change: int


def measure_noise(file: OnnxFile, values: Arrays) -> list[Noise] | None:
    """Return the noise in each output, or None if the edited graph does not run."""
    runs = [(0, 0), *_SMALL_RUNS, (_MAGNIFIED, 0), (_MAGNIFIED, 0)]
    given = [values[place] for place in file.inputs]
    samples = [[*given, *(np.array(size, "float32") for size in run)] for run in runs]
    try:
        clean, *noisy = run_variant(file.path, "rounding", samples)[1]
    except ChildError:
        return None
    found = []
    for place in file.outputs:
        small, large = ([run[place] for run in part] for part in (noisy[:-2], noisy[-2:]))
        moved = _largest_change(clean[place], small)
        smooth = np.minimum(moved, 2 * _largest_change(clean[place], large) / _MAGNIFIED)
        found.append(Noise(moved, smooth, max(abs(x.size - moved.size) for x in small)))
    return found


def _largest_change(clean: NDArray[Any], others: Arrays) -> NDArray[np.float64]:
    largest = np.zeros(clean.shape)
    for other in others:
        if other.shape == clean.shape and clean.dtype.kind in "biuf":
            with np.errstate(invalid="ignore"):
                change = np.abs(other.astype("float64") - clean)
            largest = np.maximum(largest, np.where(np.isfinite(change), change, 0))
    return largest
