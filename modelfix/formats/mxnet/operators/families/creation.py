"""Constants, ranges, shapes and random draws."""

import math
from collections.abc import Sequence
from typing import Literal

from modelfix.export.builder import Builder
from modelfix.export.functions import arange, full, gather_along, stack
from modelfix.export.sizes import Dim, Shape, product
from modelfix.export.tensor import Tensor, Unsupported
from modelfix.formats.mxnet.operators.registry import DType, Ints, lowers

FloatType = Literal["float16", "float32", "float64"]


def _stated(onnx: Builder, shape: Ints) -> Shape:
    """Return a `shape` attribute with an open size for each 0, or -1 in numpy mode.

    MXNet infers such a size from the rest of the graph. It is usually a batch size.
    """
    return tuple(size if size > 0 else onnx.open_size(axis) for axis, size in enumerate(shape))


@lowers("_full")
def filled(onnx: Builder, *, shape: Ints, value: float, dtype: DType = "float32") -> Tensor:
    return full(onnx, _stated(onnx, shape), value, dtype)


def _register_filled(name: str, value: float) -> None:
    @lowers(f"_{name}", f"_npi_{name}")
    def stated(onnx: Builder, *, shape: Ints, dtype: DType = "float32") -> Tensor:
        return filled(onnx, shape=shape, value=value, dtype=dtype)

    # GluonCV passes a dtype, which MXNet does not read.
    @lowers(f"{name}_like", ignores=("dtype",))
    def like(onnx: Builder, x: Tensor) -> Tensor:
        return full(onnx, x.shape, value, x.dtype)


_register_filled("zeros", 0)
_register_filled("ones", 1)


@lowers("_npi_full_like")
def full_like(onnx: Builder, x: Tensor, *, fill_value: float, dtype: DType | None = None) -> Tensor:
    return full(onnx, x.shape, fill_value, dtype or x.dtype)


@lowers("_eye")
def eye(onnx: Builder, *, N: int, M: int = 0, k: int = 0, dtype: DType = "float32") -> Tensor:
    return (arange(onnx, N).unsqueeze(1) + k).equals(arange(onnx, M or N)).cast(dtype)


@lowers("_npi_eye")
def numpy_eye(
    onnx: Builder, *, N: int, M: int | None = None, k: int = 0, dtype: DType = "float32"
) -> Tensor:
    return eye(onnx, N=N, M=M or N, k=k, dtype=dtype)


@lowers("_npi_identity")
def identity_matrix(onnx: Builder, *, shape: Ints, dtype: DType = "float32") -> Tensor:
    return eye(onnx, N=shape[0], dtype=dtype)


@lowers("_npi_indices")
def grid_indices(onnx: Builder, *, dimensions: Ints, dtype: DType = "int32") -> Tensor:
    return stack(_coordinates(onnx, dimensions), 0).cast(dtype)


@lowers("_contrib_index_array")
def index_array(onnx: Builder, x: Tensor, *, axes: Ints | None = None) -> Tensor:
    grids = _coordinates(onnx, x.shape)
    return stack((grids[x.axis(axis)] for axis in axes or range(x.rank)), x.rank)


def _coordinates(onnx: Builder, shape: Shape) -> list[Tensor]:
    """Return, for each axis, a tensor of `shape` that holds each value's index on that axis."""
    return [arange(onnx, n).along(axis, len(shape)).expand(shape) for axis, n in enumerate(shape)]


def _register_window(op: str, *factors: float) -> None:
    """Register a window that is a sum of cosines, with a factor for each frequency from 0 on."""

    @lowers(op)
    def window(onnx: Builder, *, M: int, dtype: DType = "float32") -> Tensor:
        if M == 1:
            return full(onnx, (1,), 1, dtype)
        angles = arange(onnx, M, "float32") * (math.tau / (M - 1))
        terms = [(angles * turns).apply("Cos") * factor for turns, factor in enumerate(factors)]
        return sum(terms[1:], terms[0]).cast(dtype)


_register_window("_npi_hanning", 0.5, -0.5)
_register_window("_npi_hamming", 0.54, -0.46)
_register_window("_npi_blackman", 0.42, -0.5, 0.08)


@lowers("_arange", "_npi_arange")
def stated_range(
    onnx: Builder,
    *,
    start: float,
    stop: float | None = None,
    step: float = 1,
    repeat: int = 1,
    infer_range: bool = False,
    dtype: DType = "float32",
) -> Tensor:
    if stop is None and infer_range:
        count = onnx.open_size(0)
        return _steps(onnx, count, start, step, repeat, dtype)
    start, stop = (0, start) if stop is None else (start, stop)
    return _steps(onnx, math.ceil((stop - start) / step) * repeat, start, step, repeat, dtype)


@lowers("_contrib_arange_like")
def range_like(
    onnx: Builder,
    x: Tensor,
    *,
    start: float = 0,
    step: float = 1,
    repeat: int = 1,
    axis: int | None = None,
) -> Tensor:
    if axis is None:
        return _steps(onnx, x.count, start, step, repeat, x.dtype).reshape(x.shape)
    return _steps(onnx, x.shape[x.axis(axis)], start, step, repeat, x.dtype)


@lowers("_linspace")
def linspace(
    onnx: Builder,
    *,
    start: float,
    stop: float,
    num: int,
    endpoint: bool = True,
    dtype: DType = "float32",
) -> Tensor:
    intervals = num - 1 if endpoint else num
    step = (stop - start) / max(intervals, 1)
    return (arange(onnx, num, "float64") * step + start).cast(dtype)


@lowers("_npi_logspace")
def logspace(
    onnx: Builder,
    *,
    start: float,
    stop: float,
    num: int,
    endpoint: bool = True,
    base: float = 10,
    dtype: DType = "float32",
) -> Tensor:
    powers = linspace(onnx, start=start, stop=stop, num=num, endpoint=endpoint, dtype="float64")
    return powers.like(base).combine("Pow", powers).cast(dtype)


def _steps(onnx: Builder, count: Dim, start: float, step: float, repeat: int, dtype: str) -> Tensor:
    """Return `count` values that go from `start` by `step`, each occurring `repeat` times."""
    number = arange(onnx, count)
    return (number / repeat if repeat > 1 else number).cast(dtype) * step + start


@lowers("shape_array")
def shape_array(onnx: Builder, x: Tensor) -> Tensor:
    return onnx.sizes(x.shape)


@lowers("size_array")
def size_array(onnx: Builder, x: Tensor) -> Tensor:
    return onnx.sizes([x.count])


def _draw(op: str, like: Tensor, **attributes: float) -> Tensor:
    """Return random values from the ONNX operator `op`, with the shape and type of `like`."""
    blank = full(like.onnx, like.shape, 0, "float32")
    return blank.apply(op, **{key: float(value) for key, value in attributes.items()}).cast(
        like.dtype
    )


@lowers("_random_normal_like")
def normal_like(onnx: Builder, x: Tensor, *, loc: float = 0, scale: float = 1) -> Tensor:
    """Random: what depends on it cannot be verified."""
    return _draw("RandomNormalLike", x, mean=loc, scale=scale)


@lowers("_random_uniform_like")
def uniform_like(onnx: Builder, x: Tensor, *, low: float = 0, high: float = 1) -> Tensor:
    """Random: what depends on it cannot be verified."""
    return _draw("RandomUniformLike", x, low=low, high=high)


@lowers("_random_normal")
def normal(
    onnx: Builder, *, shape: Ints, loc: float = 0, scale: float = 1, dtype: FloatType | None = None
) -> Tensor:
    """Random: what depends on it cannot be verified."""
    blank = filled(onnx, shape=shape or (1,), value=0, dtype=dtype or "float32")
    return normal_like(onnx, blank, loc=loc, scale=scale)


@lowers("_random_uniform")
def uniform(
    onnx: Builder, *, shape: Ints, low: float = 0, high: float = 1, dtype: FloatType | None = None
) -> Tensor:
    """Random: what depends on it cannot be verified."""
    blank = filled(onnx, shape=shape or (1,), value=0, dtype=dtype or "float32")
    return uniform_like(onnx, blank, low=low, high=high)


@lowers("_npi_normal")
def numpy_normal(
    onnx: Builder,
    first: Tensor | None = None,
    second: Tensor | None = None,
    *,
    loc: float | None = None,
    scale: float | None = None,
    size: Ints | None = None,
    dtype: FloatType = "float32",
) -> Tensor:
    """Random: what depends on it cannot be verified."""
    mean, deviation, blank = _parameters(onnx, (first, second), (loc, scale), size, dtype)
    return normal_like(onnx, blank) * deviation + mean


@lowers("_npi_uniform")
def numpy_uniform(
    onnx: Builder,
    first: Tensor | None = None,
    second: Tensor | None = None,
    *,
    low: float | None = None,
    high: float | None = None,
    size: Ints | None = None,
    dtype: FloatType = "float32",
) -> Tensor:
    """Random: what depends on it cannot be verified."""
    start, stop, blank = _parameters(onnx, (first, second), (low, high), size, dtype)
    return uniform_like(onnx, blank) * (stop - start) + start


def _parameters(
    onnx: Builder,
    inputs: Sequence[Tensor | None],
    numbers: Sequence[float | None],
    size: Ints | None,
    dtype: str,
) -> list[Tensor]:
    """Return a distribution's two parameters, and zeros in the shape of the draw.

    The `inputs` stand for those of the `numbers` that are None.
    """
    given = [*filter(None, inputs)]
    if len(given) != numbers.count(None):
        raise Unsupported("its inputs disagree with its attributes")
    tensors = iter(given)
    one, other = (
        next(tensors).cast(dtype) if n is None else onnx.scalar(n, dtype) for n in numbers
    )
    shape = onnx.broadcast(one.shape, other.shape) if size is None else size
    return [one, other, full(onnx, shape, 0, dtype)]


@lowers("_sample_multinomial")
def multinomial(
    onnx: Builder,
    chances: Tensor,
    *,
    shape: Ints = (),
    get_prob: bool = False,
    dtype: DType = "int32",
) -> list[Tensor]:
    """Random: what depends on it cannot be verified."""
    *outer, classes = chances.shape
    logs = chances.reshape((product(outer), classes)).cast("float32").apply("Log")
    count = math.prod(shape)
    drawn = logs.apply(
        "Multinomial", shape=(logs.shape[0], count), dtype="int32", sample_size=count
    )
    result = (*outer, *shape) or (1,)
    likelihood = gather_along(logs, drawn.cast("int64"), 1).cast(chances.dtype)
    outputs = [drawn.cast(dtype).reshape(result), likelihood.reshape(result)]
    return outputs if get_prob else outputs[:1]
