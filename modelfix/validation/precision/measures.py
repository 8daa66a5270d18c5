"""Measure one output against its source: signal-to-noise ratio, cosine similarity, top class."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from modelfix.core.options import Options
from modelfix.validation.comparison.compare import largest_value

# Cosine similarity and the top class do not see an output's size. It may be off by this share.
LARGEST_SIZE_ERROR = 0.5


@dataclass(frozen=True)
class Closeness:
    """How close one float output is on one sample. `snr` is in dB, and infinite if they are equal.

    `size_error` is the difference of the two norms, as a share of the source's.
    """

    snr: float
    cosine: float
    size_error: float


@dataclass(frozen=True)
class Limits:
    """The lowest value that the user accepts for each measure, or None where they stated none."""

    snr: float | None = None
    cosine: float | None = None
    top1: float | None = None

    @classmethod
    def of(cls, options: Options) -> "Limits":
        return cls(options.min_snr, options.min_cosine, options.min_top1)

    @property
    def are_stated(self) -> bool:
        return self != Limits()

    def shortfall(self, closeness: Closeness) -> str:
        """Return words for the limit that an output misses, or "" if it misses none."""
        if self.snr is not None and closeness.snr < self.snr:
            return f"has an SNR of {closeness.snr:.1f} dB, where --min-snr asks for {self.snr:g}"
        if self.cosine is not None and closeness.cosine < self.cosine:
            return (
                f"has a cosine similarity of {closeness.cosine:.7g}, "
                f"where --min-cosine asks for {self.cosine}"
            )
        if self.are_stated and self.snr is None and closeness.size_error > LARGEST_SIZE_ERROR:
            return (
                f"is off in size by {closeness.size_error:.0%}, "
                "which neither cosine similarity nor the top class shows"
            )
        return ""


def power(array: NDArray[Any]) -> float:
    """Return the mean square of an array's values, without NaN, infinity and mask values."""
    values = array[np.abs(array) <= largest_value(array)].astype("float64")
    return float(values @ values) / max(values.size, 1)


def closeness_of(got: NDArray[Any], want: NDArray[Any], usual_power: float = 0.0) -> Closeness:
    """Return how close `got` is to `want`, over the places where `want` is finite.

    Rounding noise does not shrink with the signal. So a `want` that is weaker than `usual_power`,
    such as a single score near zero, is measured against that instead.
    """
    largest, is_finite = largest_value(want), np.isfinite(want)
    ours, theirs = got[is_finite].astype("float64"), want[is_finite].astype("float64")
    # A mask value adds nothing to the signal, and only has to stay one.
    is_mask = np.abs(theirs) > largest
    ours[is_mask] = np.clip(ours[is_mask], -largest, largest) - np.sign(theirs[is_mask]) * largest
    theirs[is_mask] = 0
    if not np.isfinite(ours).all():
        return Closeness(-math.inf, -1, math.inf)
    noise, own, other = (float(x @ x) for x in (ours - theirs, theirs, ours))
    signal = max(own, usual_power * int((~is_mask).sum()))
    if not noise:
        return Closeness(math.inf, 1, 0)
    if not signal:
        return Closeness(-math.inf, 0, math.inf)
    cosine = min(float(ours @ theirs) / math.sqrt(own * other), 1) if own and other else 0
    return Closeness(
        10 * math.log10(signal / noise),
        1 - (1 - cosine) * min(max(own, other) / signal, 1),
        abs(math.sqrt(other) - math.sqrt(own)) / math.sqrt(signal),
    )


def top_classes(
    got: NDArray[Any], want: NDArray[Any], is_first_output: bool
) -> tuple[NDArray[np.bool_], NDArray[Any]] | None:
    """Return whether each row has the source's top class, and that class. None means no classes.

    An output that holds no floats holds the classes themselves.
    """
    if want.dtype.kind != "f":
        return np.ravel(got == want), want.ravel()
    shape = list(want.shape)
    while len(shape) > 2 and shape[-1] == 1:
        shape.pop()
    # A first output with four axes is a segmentation. Later ones are caches or feature maps.
    if not shape or (len(shape) > 3 and not is_first_output):
        return None
    axis = 1 if len(shape) > 3 and shape[1] <= shape[-1] else -1
    if shape[axis] < 2:
        return None
    ours, theirs = got.reshape(shape), want.reshape(shape)
    chosen = np.take_along_axis(theirs, ours.argmax(axis, keepdims=True), axis)
    return np.ravel(chosen == theirs.max(axis, keepdims=True)), theirs.argmax(axis).ravel()
