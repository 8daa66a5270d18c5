"""numpy-like functions for lowerings. Each adds ONNX nodes and works out its result's shape."""

import math
from collections.abc import Callable, Iterable, Sequence

from modelfix.core.limits import UNROLLED_PARTS
from modelfix.export.builder import Builder
from modelfix.export.sizes import Dim, Shape
from modelfix.export.tensor import Misfit, Operand, Tensor, Unsupported

# The end of a backward Slice that includes index 0. An end of -1 would mean the last index.
BEFORE_THE_START = -(2**63)


def check_unrolled(count: int, parts: str) -> None:
    """Raise `Unsupported` if a lowering would have to build too many `parts`, such as layers.

    Call this before a loop whose length comes from an attribute, since a file can state any number.
    """
    if count > UNROLLED_PARTS:
        raise Unsupported(f"it has {count:,} {parts}, and the limit is {UNROLLED_PARTS:,}")


def full(onnx: Builder, shape: Sequence[Dim], value: float, dtype: str) -> Tensor:
    """Return a tensor of `shape` that is filled with `value`."""
    return onnx.constant(value, dtype).expand(shape)


def arange(onnx: Builder, count: Dim, dtype: str = "int64") -> Tensor:
    """Return the vector 0, 1, ..., `count` - 1."""
    bounds = [onnx.scalar(number, "int64") for number in (0, count, 1)]
    return onnx.op("Range", *bounds, shape=(count,)).cast(dtype)


def where(condition: Tensor, chosen: Operand, otherwise: Operand) -> Tensor:
    """Return `chosen` where the condition holds, and `otherwise` elsewhere. All three broadcast.

    At least one of the two choices must be a tensor, which gives the result its type.
    """
    onnx = condition.onnx
    model = chosen if isinstance(chosen, Tensor) else otherwise
    assert isinstance(model, Tensor)
    chosen, otherwise = model.like(chosen), model.like(otherwise)
    if model.dtype in ("bool", "int8"):  # onnxruntime has no Where for these.
        return where(condition, chosen.cast("int32"), otherwise.cast("int32")).cast(model.dtype)
    if model.dtype == "uint64":
        return where(condition, chosen.cast("int64"), otherwise.cast("int64")).cast(model.dtype)
    shape = onnx.broadcast(condition.shape, onnx.broadcast(chosen.shape, otherwise.shape))
    return onnx.op("Where", condition, chosen, otherwise, shape=shape, dtype=model.dtype)


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    """Return the tensors joined along `axis`. Their types and other sizes must be equal."""
    first, *rest = parts
    axis, others = first.axis(axis), first.with_size(axis, 1)
    total = first.shape[axis]
    for part in rest:
        others = first.onnx.same_shape(others, first.like(part).with_size(axis, 1))
        total = total + part.shape[axis]
    shape = (*others[:axis], total, *others[axis + 1 :])
    return first.onnx.op("Concat", *parts, shape=shape, axis=axis) if rest else first


def stack(parts: Iterable[Tensor], axis: int) -> Tensor:
    """Return the tensors joined along a new axis."""
    return concat([part.unsqueeze(axis) for part in parts], axis)


def split(x: Tensor, axis: int, sizes: Sequence[Dim]) -> list[Tensor]:
    """Return the consecutive parts of `x` along `axis` that have these sizes."""
    outputs = [(x.with_size(axis, size), x.dtype) for size in sizes]
    return x.onnx.multi("Split", [x, x.onnx.sizes(sizes)], outputs, axis=x.axis(axis))


def flip(x: Tensor, axes: Sequence[int]) -> Tensor:
    """Return `x` reversed along each of `axes`."""
    count = len(axes)
    bounds = ([-1] * count, [BEFORE_THE_START] * count, [*map(x.axis, axes)], [-1] * count)
    return x.onnx.op("Slice", x, *map(x.onnx.sizes, bounds))


def pad(
    x: Tensor,
    before: Sequence[Dim],
    after: Sequence[Dim],
    value: Operand = 0,
    mode: str = "constant",
) -> Tensor:
    """Return `x` with its last axes padded.

    `before` and `after` have an entry for each of those.
    """
    before, after = ([*[0] * (x.rank - len(side)), *side] for side in (before, after))
    if all(size == 0 for size in (*before, *after)):
        return x
    shape = [size + a + b for size, a, b in zip(x.shape, before, after, strict=True)]
    filling = [x.like(value)] if mode == "constant" else []
    return x.onnx.op("Pad", x, x.onnx.sizes([*before, *after]), *filling, shape=shape, mode=mode)


def gather(x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    """Return the slices of `x` at `indices` along `axis`, as numpy's `take` does."""
    axis = x.axis(axis)
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    if x.dtype == "str" and axis < x.rank - 1:  # onnxruntime copies only one string of a slice.
        places = arange(x.onnx, x.count).reshape(x.shape)
        return gather(x.flatten(), gather(places, indices, axis))
    return x.onnx.op("Gather", x, indices, shape=shape, axis=axis)


def gather_along(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """Return what numpy's `take_along_axis` would. The indices broadcast over the other axes."""
    shape = x.with_size(axis, indices.shape[axis])
    return x.onnx.op("GatherElements", x, indices.expand(shape), shape=shape, axis=x.axis(axis))


def reduced_shape(x: Tensor, axes: Iterable[int], keep: bool) -> Shape:
    """Return the shape of `x` after a reduction. With `keep`, the reduced axes stay with size 1."""
    gone = set(map(x.axis, axes))
    sizes = enumerate(x.shape)
    return tuple(1 if axis in gone else size for axis, size in sizes if keep or axis not in gone)


def reduce(op: str, x: Tensor, axes: Iterable[int], keep: bool = False) -> Tensor:
    """Return `x` reduced over `axes`, or `x` itself if there are none.

    `op` is the ONNX operator's name without `Reduce`, such as "Mean". With `keep`, the reduced axes
    stay with size 1.
    """
    onnx, axes = x.onnx, sorted(set(map(x.axis, axes)))
    if not axes:
        return x
    shape = reduced_shape(x, axes, keep)
    # The axes are an input of ReduceSum from opset 13, and of the other reductions from opset 18.
    if op == "Sum" or onnx.opset >= 18:
        return onnx.op("Reduce" + op, x, onnx.sizes(axes), shape=shape, keepdims=int(keep))
    return onnx.op("Reduce" + op, x, shape=shape, axes=axes, keepdims=int(keep))


def matmul(left: Tensor, right: Tensor) -> Tensor:
    """Return the matrix product over the last two axes. The leading axes broadcast."""
    if min(left.rank, right.rank) < 2:
        raise Misfit("it needs matrices")
    onnx = left.onnx
    onnx.equal(left.shape[-1], right.shape[-2], "the sizes to be summed over differ")
    shape = (*onnx.broadcast(left.shape[:-2], right.shape[:-2]), left.shape[-2], right.shape[-1])
    return onnx.op("MatMul", left, left.like(right), shape=shape)


def top(x: Tensor, count: Dim, axis: int = -1, largest: bool = True) -> tuple[Tensor, Tensor]:
    """Return the `count` largest (or smallest) values along `axis`, sorted, and their indices.

    Of equal values, the earlier comes first.
    """
    shape = x.with_size(axis, count)
    values, indices = x.onnx.multi(
        "TopK",
        [x, x.onnx.sizes([count])],
        [(shape, x.dtype), (shape, "int64")],
        axis=x.axis(axis),
        largest=int(largest),
    )
    return values, indices


def round_half_away(x: Tensor) -> Tensor:
    """Return `x` rounded with halves away from zero, as in C. ONNX's Round takes halves to even."""
    size = x.apply("Abs")
    whole = size.apply("Floor")
    return x.apply("Sign") * (whole + (size - whole >= 0.5).cast(x.dtype))


def atan2(y: Tensor, x: Tensor) -> Tensor:
    """Return the angle of the point (x, y), from -pi to pi, as in C."""
    # A zero has a sign too, which its reciprocal shows.
    is_left, is_below = ((each < 0) | (1 / each < 0) for each in (x, y))
    is_diagonal = y.apply("Abs").equals(x.apply("Abs"))  # Two infinities have no quotient.
    slope = where(y.equals(0), 0, where(is_diagonal, 1, (y / x).apply("Abs")))
    angle = slope.apply("Atan")
    angle = where(x.equals(x), where(is_left, math.pi - angle, angle), x)
    return where(is_below, -angle, angle)


def repeat(
    count: Dim, states: Sequence[Tensor], step: Callable[..., Sequence[Tensor]]
) -> list[Tensor]:
    """Return the states after a Loop of `count` steps, which keep their shapes.

    `step` takes the number of the step and the states, and returns the new states.
    """
    onnx, kinds = states[0].onnx, [(each.shape, each.dtype) for each in states]
    with onnx.body([((), "int64"), ((), "bool"), *kinds]) as body:
        number, goes_on, *current = body.inputs
        body.outputs = [goes_on, *step(number, *current)]
    inputs = [onnx.scalar(count, "int64"), full(onnx, (), True, "bool"), *states]
    return onnx.multi("Loop", inputs, kinds, body=body)
