"""Running sums and products."""

from modelfix.export.builder import Builder
from modelfix.export.functions import concat, flip, where
from modelfix.export.recurrent import scanned
from modelfix.export.tensor import Tensor
from modelfix.formats.tensorflow.operators.registry import lowers
from modelfix.formats.tensorflow.operators.rows import filled


@lowers("Cumsum", partwise=True)
def cumsum(onnx: Builder, x: Tensor, axis: int, *, exclusive: bool, reverse: bool) -> Tensor:
    along = onnx.constant(x.axis(axis), "int64")
    return onnx.op("CumSum", x, along, exclusive=int(exclusive), reverse=int(reverse))


@lowers("Cumprod", "CumulativeLogsumexp")
def cumulative(
    onnx: Builder, x: Tensor, axis: int, *, op: str, exclusive: bool, reverse: bool
) -> Tensor:
    neutral, join = (1, Tensor.__mul__) if op == "Cumprod" else (float("-inf"), _log_add_exp)
    steps = (flip(x, [axis]) if reverse else x).move_axis(axis, 0)
    start, count = filled(x, steps.shape[1:], neutral), steps.shape[0]
    # The first step gives the exclusive form its first result, and keeps the Scan from being empty.
    steps = concat([start.unsqueeze(0), steps], 0)
    _, results = scanned(lambda total, value: [join(total, value)] * 2, [steps], [start])
    first = int(not exclusive)
    results = results.narrow(0, first, first + count).move_axis(0, axis)
    return flip(results, [axis]) if reverse else results


def _log_add_exp(one: Tensor, other: Tensor) -> Tensor:
    high, low = one.maximum(other), one.minimum(other)
    total = high + ((low - high).apply("Exp") + 1).apply("Log")
    return where(high.apply("Abs").equals(float("inf")), high, total)
