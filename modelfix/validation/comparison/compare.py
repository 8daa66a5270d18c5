"""Compare one output with the reference's."""

import math
from dataclasses import dataclass
from textwrap import shorten
from typing import Any

import numpy as np
from numpy.typing import NDArray

from modelfix.core.findings import shape_text
from modelfix.validation.containers import layout_of

DEFAULT_RTOL = 1e-4
# Ten steps of float16 at the largest value.
FLOAT16_RTOL = 1e-2
# Values that stand this far above all others are a mask, such as -1e9, and set no scale.
MASK_FACTOR = 1e6
_LAYOUT_SHOWN = 100


@dataclass(frozen=True)
class Difference:
    """How far an output is from the reference's.

    `error` is infinite if the two differ in more than their values, and `cause` then says how.
    `part` is an index such as `[:, 4]`, if only that part of the output fails, at its own scale.
    Where the limits for reduced precision replace the tolerance, `is_within_limits` decides.
    """

    error: float
    tolerance: float
    scale: float
    cause: str = ""
    is_float: bool = True
    part: str = ""
    is_within_limits: bool | None = None

    @property
    def passed(self) -> bool:
        if self.is_within_limits is not None:
            return self.is_within_limits
        return self.error <= self.tolerance

    @property
    def words(self) -> str:
        """How the output differs, in words that follow its name."""
        amount = f"is off by {self.error:.2g}, where {self.tolerance:.2g} is allowed"
        return f"{self.part} {self.cause or amount}"

    @property
    def badness(self) -> tuple[bool, float]:
        """A sort key that ranks failures above passes, and then by the relative error."""
        return not self.passed, self.error / self.scale


@dataclass(frozen=True)
class Tolerance:
    """The error allowed in a float output: `atol`, plus `rtol` times its largest value.

    Integers must be equal.
    """

    rtol: float = DEFAULT_RTOL
    atol: float = 0.0

    def compare(self, got: NDArray[Any], want: NDArray[Any]) -> Difference:
        """Return how far `got` is from the reference's `want`, and what error is allowed."""
        if "U" in (got.dtype.kind, want.dtype.kind):
            same = got.dtype.kind == want.dtype.kind and np.array_equal(got, want)
            return Difference(0, 0, 1) if same else Difference(math.inf, 0, 1, "has other text")
        finite = np.isfinite(want)
        is_float = want.dtype.kind == "f"
        sizes = np.abs(want[finite].astype("float64"))
        scale = _scale(sizes) if is_float else float(sizes.max(initial=0)) or 1.0
        tolerance = self.atol + self.rtol * scale if is_float else 0.0
        cause = layout_difference(got, want, allows_half=self.rtol > DEFAULT_RTOL)
        if not cause and not (
            np.array_equal(np.isfinite(got), finite)
            and np.array_equal(got[~finite], want[~finite], equal_nan=got.dtype.kind == "f")
        ):
            cause = "has NaN or infinity in other places"
        if cause:
            return Difference(math.inf, tolerance, scale, cause)
        if is_float:
            errors = np.abs(got[finite].astype("float64") - want[finite])
            errors *= scale / np.maximum(sizes, scale)
        else:
            # As Python integers, since float64 cannot tell large ones apart.
            errors = np.abs(got[got != want].astype(object) - want[got != want].astype(object))
        return Difference(float(errors.max(initial=0)), tolerance, scale, is_float=is_float)


def finite(error: float) -> float | None:
    """Return the error, or None if it is not finite."""
    return error if math.isfinite(error) else None


def largest_value(array: NDArray[Any]) -> float:
    """Return the largest finite magnitude in an array that is no mask value, or 1 if all are 0."""
    return _scale(np.abs(array[np.isfinite(array)].astype("float64")))


def _scale(sizes: NDArray[np.float64]) -> float:
    """Return the largest of the magnitudes that is no mask value, or 1 if all are 0."""
    largest = float(sizes.max(initial=0))
    if largest >= MASK_FACTOR:
        rest = float(sizes.max(initial=0, where=sizes < 0.999 * largest))
        if 0 < rest * MASK_FACTOR < largest:
            return rest
    return largest or 1.0


def layout_difference(got: NDArray[Any], want: NDArray[Any], allows_half: bool = True) -> str:
    """Return words for how two arrays differ in shape or type, or "" if they do not."""
    if got.shape != want.shape:
        return f"has the shape {shape_text(got.shape)}, not {shape_text(want.shape)}"
    if all(layouts := (layout_of(got), layout_of(want))) and layouts[0] != layouts[1]:
        return "has {}, not {}".format(*(shorten(each, _LAYOUT_SHOWN) for each in layouts))
    # The reference runs a float16 model in float32.
    is_half = allows_half and (got.dtype.name, want.dtype.name) == ("float16", "float32")
    if got.dtype != want.dtype and not is_half and not got.dtype.kind == want.dtype.kind == "U":
        return f"has the type {got.dtype}, not {want.dtype}"
    return ""
