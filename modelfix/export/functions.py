"""The array functions that lowerings are written in, each with its rule for shapes."""

from collections.abc import Iterable, Sequence

from modelfix.core.limits import UNROLLED_PARTS
from modelfix.export.builder import Builder
from modelfix.export.sizes import Dim, Shape
from modelfix.export.tensor import Misfit, Operand, Tensor, Unsupported

BEFORE_THE_START = -(2**63)


def check_unrolled(count: int, parts: str) -> None:
    """For a lowering whose own work grows with an attribute, before it starts."""
    if count > UNROLLED_PARTS:
        raise Unsupported(f"it has {count:,} {parts}, and the limit is {UNROLLED_PARTS:,}")


def full(onnx: Builder, shape: Sequence[Dim], value: float, dtype: str) -> Tensor:
    return onnx.constant(value, dtype).expand(shape)


def arange(onnx: Builder, count: Dim, dtype: str = "int64") -> Tensor:
    bounds = [onnx.scalar(number, "int64") for number in (0, count, 1)]
    return onnx.op("Range", *bounds, shape=(count,)).cast(dtype)


def where(condition: Tensor, chosen: Operand, otherwise: Operand) -> Tensor:
    """At least one of the two choices is a tensor, and gives the type."""
    onnx, model = condition.onnx, chosen if isinstance(chosen, Tensor) else otherwise
    assert isinstance(model, Tensor)
    chosen, otherwise = model.like(chosen), model.like(otherwise)
    if model.dtype in ("bool", "int8"):  # onnxruntime has no Where for these.
        return where(condition, chosen.cast("int32"), otherwise.cast("int32")).cast(model.dtype)
    shape = onnx.broadcast(condition.shape, onnx.broadcast(chosen.shape, otherwise.shape))
    return onnx.op("Where", condition, chosen, otherwise, shape=shape, dtype=model.dtype)


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    first, *rest = parts
    axis, others = first.axis(axis), first.with_size(axis, 1)
    total = first.shape[axis]
    for part in rest:
        others = first.onnx.same_shape(others, first.like(part).with_size(axis, 1))
        total = total + part.shape[axis]
    shape = (*others[:axis], total, *others[axis + 1 :])
    return first.onnx.op("Concat", *parts, shape=shape, axis=axis) if rest else first


def stack(parts: Iterable[Tensor], axis: int) -> Tensor:
    return concat([part.unsqueeze(axis) for part in parts], axis)


def split(x: Tensor, axis: int, sizes: Sequence[Dim]) -> list[Tensor]:
    outputs = [(x.with_size(axis, size), x.dtype) for size in sizes]
    return x.onnx.multi("Split", [x, x.onnx.sizes(sizes)], outputs, axis=x.axis(axis))


def flip(x: Tensor, axes: Sequence[int]) -> Tensor:
    count = len(axes)
    bounds = ([-1] * count, [BEFORE_THE_START] * count, [*map(x.axis, axes)], [-1] * count)
    return x.onnx.op("Slice", x, *map(x.onnx.sizes, bounds))


def pad(
    x: Tensor,
    before: Sequence[Dim],
    after: Sequence[Dim],
    value: float = 0,
    mode: str = "constant",
) -> Tensor:
    """Pad the last axes: as many as `before` has entries."""
    before, after = ([*[0] * (x.rank - len(side)), *side] for side in (before, after))
    if all(size == 0 for size in (*before, *after)):
        return x
    shape = [size + a + b for size, a, b in zip(x.shape, before, after, strict=True)]
    filling = [x.like(value)] if mode == "constant" else []
    return x.onnx.op("Pad", x, x.onnx.sizes([*before, *after]), *filling, shape=shape, mode=mode)


def gather(x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    axis = x.axis(axis)
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    return x.onnx.op("Gather", x, indices, shape=shape, axis=axis)


def gather_along(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """numpy's `take_along_axis`. The indices broadcast over the other axes."""
    shape = x.with_size(axis, indices.shape[axis])
    return x.onnx.op("GatherElements", x, indices.expand(shape), shape=shape, axis=x.axis(axis))


def reduced_shape(x: Tensor, axes: Iterable[int], keep: bool) -> Shape:
    gone = set(map(x.axis, axes))
    sizes = enumerate(x.shape)
    return tuple(1 if axis in gone else size for axis, size in sizes if keep or axis not in gone)


def reduce(op: str, x: Tensor, axes: Iterable[int], keep: bool = False) -> Tensor:
    """`op` is what follows `Reduce` in the ONNX operator's name."""
    onnx, axes = x.onnx, sorted(set(map(x.axis, axes)))
    if not axes:
        return x
    shape = reduced_shape(x, axes, keep)
    if op == "Sum" or onnx.opset >= 18:
        return onnx.op("Reduce" + op, x, onnx.sizes(axes), shape=shape, keepdims=int(keep))
    return onnx.op("Reduce" + op, x, shape=shape, axes=axes, keepdims=int(keep))


def matmul(left: Tensor, right: Tensor) -> Tensor:
    if min(left.rank, right.rank) < 2:
        raise Misfit("it needs matrices")
    onnx = left.onnx
    onnx.equal(left.shape[-1], right.shape[-2], "the sizes to be summed over differ")
    shape = (*onnx.broadcast(left.shape[:-2], right.shape[:-2]), left.shape[-2], right.shape[-1])
    return onnx.op("MatMul", left, left.like(right), shape=shape)


def top(x: Tensor, count: Dim, axis: int = -1, largest: bool = True) -> tuple[Tensor, Tensor]:
    """Values and indices, sorted. Of equal values, the earlier comes first."""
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
    """C's `round`. ONNX's own rounds halves to even."""
    size = x.apply("Abs")
    whole = size.apply("Floor")
    return x.apply("Sign") * (whole + (size - whole >= 0.5).cast(x.dtype))
