"""Judge the parts of an output at their own scale, such as scores beside pixel coordinates."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from modelfix.validation.comparison.compare import Difference, Tolerance

# A part has few values to set its scale, so it is allowed this many times the usual share.
PART_FACTOR = 10
# A part stands apart if it is this many times smaller than the next larger one.
GAP = 10
# On an axis up to this long, each place is a part. On a longer one, places of like size are one.
SHORT_AXIS = 16
# Runtimes compute a probability to about this absolute error, however small it is.
FLOOR = 1e-6


def compare_parts(
    got: NDArray[Any],
    want: NDArray[Any],
    whole: Difference,
    tolerance: Tolerance,
    noise: NDArray[np.float64] | None = None,
) -> Difference:
    """Return the difference in the worst part that fails, or else the one of the `whole` output.

    `noise` is the error that rounding explains in each value.
    """
    floor = tolerance.atol + FLOOR * min(whole.scale, 1)
    if want.dtype.kind != "f" or not whole.passed or whole.error <= floor:
        return whole
    is_finite = np.isfinite(want)
    sizes = np.abs(np.where(is_finite, want, 0), dtype="float64")
    errors = np.abs(np.where(is_finite, got, 0) - np.where(is_finite, want, 0), dtype="float64")
    if noise is None or noise.shape != want.shape:
        noise = np.zeros(want.shape)
    worst, excess = whole, 1.0
    for axis in (axis for axis, size in enumerate(want.shape) if size > 1):
        others = tuple(each for each in range(want.ndim) if each != axis)
        scales, off = _scales(sizes.max(others)), errors.max(others)
        allowed = np.maximum(floor + PART_FACTOR * tolerance.rtol * scales, noise.max(others))
        place = int((ratios := off / allowed).argmax())
        if ratios[place] > excess:
            index = ", ".join(str(place) if each == axis else ":" for each in range(want.ndim))
            error, limit, excess = float(off[place]), float(allowed[place]), ratios[place]
            worst = replace(whole, error=error, tolerance=limit, part=f"[{index}]")
    return worst


def _scales(sizes: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return, for each place on an axis, the largest value of the part that it belongs to."""
    if len(sizes) <= SHORT_AXIS:
        return sizes
    ordered = np.sort(sizes)
    tops = ordered[np.append(ordered[1:] > GAP * ordered[:-1], True)]
    return np.asarray(tops[np.searchsorted(tops, sizes)])
