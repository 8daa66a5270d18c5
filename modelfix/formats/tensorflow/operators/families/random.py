"""Random draws. The export draws from the same distributions, with the runtime's own generator."""

from modelfix.export.builder import Builder
from modelfix.export.functions import full, gather, where
from modelfix.export.sizes import Dim, Shape
from modelfix.export.tensor import Tensor
from modelfix.formats.tensorflow.operators.registry import lowers
from modelfix.formats.tensorflow.operators.rows import sorting_order

_SEEDS = ("seed", "seed2")
# A normal draw lies beyond two deviations once in 22 times, and all of these once in 10^8.
_REDRAWS = 5


def _draw(onnx: Builder, kind: str, shape: Shape, dtype: str = "float32") -> Tensor:
    model = full(onnx, shape, 0, "float64" if dtype == "float64" else "float32")
    return model.apply(f"Random{kind}Like")


@lowers("RandomUniform", ignores=_SEEDS)
def uniform(onnx: Builder, shape: Shape, *, dtype: str) -> Tensor:
    values = _draw(onnx, "Uniform", shape, dtype)
    if dtype == "float16":  # Rounding to the nearest could give 1.
        values = (values * 1024).apply("Floor") / 1024
    return values.cast(dtype)


@lowers("RandomUniformInt", ignores=_SEEDS)
def uniform_int(onnx: Builder, shape: Shape, low: Tensor, high: Tensor) -> Tensor:
    width = high.cast("float64") - low.cast("float64")
    return (_draw(onnx, "Uniform", shape, "float64") * width).cast("int64").cast(low.dtype) + low


@lowers("RandomStandardNormal", ignores=_SEEDS)
def normal(onnx: Builder, shape: Shape, *, dtype: str) -> Tensor:
    return _draw(onnx, "Normal", shape, dtype).cast(dtype)


@lowers("TruncatedNormal", ignores=_SEEDS)
def truncated_normal(onnx: Builder, shape: Shape, *, dtype: str) -> Tensor:
    values = _draw(onnx, "Normal", shape, dtype)
    for _ in range(_REDRAWS):
        values = where(values.apply("Abs") < 2, values, _draw(onnx, "Normal", shape, dtype))
    return values.clip(-2, 2).cast(dtype)


@lowers("Multinomial", ignores=_SEEDS)
def multinomial(onnx: Builder, logits: Tensor, count: Dim, *, output_dtype: str) -> Tensor:
    batch, classes = logits.sizes(2)
    shape, logits = (batch, count), logits.cast("float32")
    if isinstance(count, int) and count:
        drawn = logits.apply("Multinomial", shape=shape, dtype="int32", sample_size=count)
        return drawn.cast(output_dtype)
    # The largest of the logits plus Gumbel noise has the same distribution.
    noise = (-_draw(onnx, "Uniform", (*shape, classes)).apply("Log")).apply("Log")
    scores = logits.unsqueeze(1) - noise
    return scores.apply("ArgMax", shape=shape, dtype="int64", axis=2, keepdims=0).cast(output_dtype)


@lowers("RandomShuffle", ignores=_SEEDS)
def shuffle(onnx: Builder, x: Tensor) -> Tensor:
    return gather(x, sorting_order(_draw(onnx, "Uniform", x.shape[:1], "float64"))) if x.rank else x
