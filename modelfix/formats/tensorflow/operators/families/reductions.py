"""Reductions over axes."""

from modelfix.export.builder import Builder
from modelfix.export.functions import reduce, reduced_shape
from modelfix.export.sizes import product
from modelfix.export.tensor import Tensor
from modelfix.formats.tensorflow.operators.registry import Ints, lowers


@lowers("Sum", partwise=True)
def total(onnx: Builder, x: Tensor, axes: Ints, *, keep_dims: bool) -> Tensor:
    """Integers are exact up to 2^53."""
    return reduce("Sum", x, axes, keep_dims)


@lowers("Max", "Min", "Prod")
def same_name(onnx: Builder, x: Tensor, axes: Ints, *, op: str, keep_dims: bool) -> Tensor:
    return reduce(op, x, axes, keep_dims)


@lowers("Mean", partwise=True)
def mean(onnx: Builder, x: Tensor, axes: Ints, *, keep_dims: bool) -> Tensor:
    count = product(x.shape[axis] for axis in set(map(x.axis, axes)))
    if not x.is_float:
        return (reduce("Sum", x.cast("int64"), axes, keep_dims) / count).cast(x.dtype)
    if count == 0 or onnx.space.is_measured(count):  # The mean of nothing is NaN, and ONNX's is 0.
        return reduce("Sum", x, axes, keep_dims) / count
    return reduce("Mean", x, axes, keep_dims)


@lowers("All", "Any")
def logical(onnx: Builder, x: Tensor, axes: Ints, *, op: str, keep_dims: bool) -> Tensor:
    # Counting is right for an empty axis too, unlike a maximum.
    counts = reduce("Sum", (x if op == "Any" else ~x).cast("int32"), axes, keep_dims)
    return counts > 0 if op == "Any" else counts.equals(0)


@lowers("EuclideanNorm")
def euclidean_norm(onnx: Builder, x: Tensor, axes: Ints, *, keep_dims: bool) -> Tensor:
    squares = reduce("Sum", x * x, axes, keep_dims)
    return (squares if x.is_float else squares.cast("float64")).apply("Sqrt").cast(x.dtype)


@lowers("L2Loss")
def l2_loss(onnx: Builder, x: Tensor) -> Tensor:
    return reduce("Sum", x * x * 0.5, range(x.rank))


@lowers("ArgMax", "ArgMin", decisive=1)
def arg_extreme(onnx: Builder, x: Tensor, axis: int, *, op: str, output_type: str) -> Tensor:
    shape = reduced_shape(x, [axis], keep=False)
    return x.apply(op, shape=shape, dtype="int64", axis=x.axis(axis), keepdims=0).cast(output_type)
