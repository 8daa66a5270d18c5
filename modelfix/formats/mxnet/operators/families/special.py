"""Special functions that ONNX lacks, computed from series in float64."""

import math

from modelfix.export.builder import Builder
from modelfix.export.functions import where
from modelfix.export.tensor import Tensor
from modelfix.formats.mxnet.operators.registry import lowers

# Stirling's series: the factors of 1/z, 1/z^3 and so on. From z = 8 on it is good to 1e-11.
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680)
_SHIFT = 8


@lowers("gammaln")
def log_gamma(onnx: Builder, x: Tensor) -> Tensor:
    return _log_gamma(x.cast("float64")).cast(x.dtype)


@lowers("gamma")
def gamma(onnx: Builder, x: Tensor) -> Tensor:
    wide = x.cast("float64")
    size = _log_gamma(wide).apply("Exp")
    # Below zero the sign changes at each whole number, where there is no value.
    sign = where(wide.equals(wide.apply("Floor")), math.nan, (wide * math.pi).apply("Sin"))
    return where(wide < 0, size * sign / sign.apply("Abs"), size).cast(x.dtype)


def _log_gamma(x: Tensor) -> Tensor:
    """Return the logarithm of the gamma function's absolute value."""
    z = where(x < 0, 1 - x, x)
    # Gamma(z + 1) is z * Gamma(z), which moves z to where the series holds.
    logs = z.apply("Log")
    for step in range(1, _SHIFT):
        logs += (z + step).apply("Log")
    z += _SHIFT
    series = z.like(0)
    for factor in reversed(_STIRLING):
        series = series / (z * z) + factor
    y = (z - 0.5) * z.apply("Log") - z + math.log(math.tau) / 2 + series / z - logs
    # For a negative x: Gamma(x) * Gamma(1 - x) is pi / sin(pi * x).
    sine = ((x - x.apply("Floor")) * math.pi).apply("Sin")
    return where(x < 0, (math.pi / sine).apply("Log") - y, y)
