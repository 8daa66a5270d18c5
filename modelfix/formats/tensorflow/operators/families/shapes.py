"""Operators that hand a tensor on, tell its shape, or give it another one."""

from collections import Counter

from modelfix.export.builder import Builder
from modelfix.export.sizes import Dim, Shape, product
from modelfix.export.tensor import Misfit, Tensor
from modelfix.formats.tensorflow.operators.registry import Ints, lowers
from modelfix.formats.tensorflow.operators.values import (
    Complex,
    Operand,
    as_int64,
    dims,
    entries,
    from_dims,
)


@lowers(
    *("Identity", "StopGradient", "PreventGradient", "Snapshot", "DeepCopy"),
    *("GuaranteeConst", "DebugGradientIdentity"),
    ignores=("message",),
)
def identity(onnx: Builder, x: Operand) -> Operand:
    return x


@lowers("EnsureShape", partwise=True)
def ensure_shape(onnx: Builder, x: Tensor, *, shape: tuple[int | None, ...] | None) -> Tensor:
    if shape is None:
        return x
    pairs = zip(x.sizes(len(shape)), shape, strict=True)
    sizes = [a if b is None else onnx.equal(a, b, "it states another shape") for a, b in pairs]
    return x.reshape(sizes)


@lowers("Shape")
def shape(onnx: Builder, x: Tensor | Complex, *, out_type: str) -> Tensor:
    return from_dims(onnx, x.shape, out_type)


@lowers("ShapeN")
def shape_n(onnx: Builder, inputs: list[Tensor | Complex], *, out_type: str) -> list[Tensor]:
    return [from_dims(onnx, x.shape, out_type) for x in inputs]


@lowers("Size")
def size(onnx: Builder, x: Tensor | Complex, *, out_type: str) -> Tensor:
    return from_dims(onnx, product(x.shape), out_type)


@lowers("Rank")
def rank(onnx: Builder, x: Tensor | Complex) -> Tensor:
    return onnx.constant(len(x.shape), "int32")


@lowers("Reshape", partwise=True)
def reshape(onnx: Builder, x: Tensor, target: Tensor) -> Tensor:
    sizes = entries(target)
    known = [each for each in sizes if each is not None]
    if Counter(known)[-1] > 1:
        raise Misfit("more than one size is -1")
    if len(known) < len(sizes) or (-1 in known and onnx.space.is_measured(*known)):
        # Any size that only the run knows may be the -1.
        onnx.needs_opset(14, "a reshape to sizes that depend on the data")
        result = [onnx.measured() if each is None or each == -1 else each for each in sizes]
        vector = as_int64(target).reshape((len(sizes),))
        return onnx.op("Reshape", x, vector, shape=result, allowzero=1)
    what = "the numbers of elements differ"
    if -1 in known:
        others = product(each for each in known if each != -1)
        rest = onnx.divided(x.count, others, what) if others else 0
        known = [rest if each == -1 else each for each in known]
    else:
        onnx.equal(x.count, product(known), what)
    return x.reshape(known)


@lowers("ExpandDims", partwise=True)
def expand_dims(onnx: Builder, x: Tensor, axis: int) -> Tensor:
    return x.unsqueeze(axis)


@lowers("Squeeze", partwise=True)
def squeeze(onnx: Builder, x: Tensor, *, squeeze_dims: Ints) -> Tensor:
    """Without `squeeze_dims`, a free axis of size 1 is dropped only from the model's outputs."""
    return x.squeeze(*(squeeze_dims or [axis for axis, n in enumerate(x.shape) if _is_one(n)]))


def _is_one(size: Dim) -> bool:
    """Return whether a size is 1, or is that of a slice such as `x[:1]` or `x[-1:]`."""
    if isinstance(size, int) or size.atom is None:
        return size == 1
    kind, _, operands = size.space.atoms[size.atom]
    return kind == "Min" and 1 in operands


@lowers("Transpose", partwise=True)
def transpose(onnx: Builder, x: Tensor, perm: Ints) -> Tensor:
    return x.transpose(*perm)


@lowers("BroadcastTo", partwise=True)
def broadcast_to(onnx: Builder, x: Tensor, shape: Shape) -> Tensor:
    if x.rank > len(shape):
        raise Misfit("it has more axes than the shape")
    onnx.broadcast(x.shape, shape)
    return x.expand(shape)


@lowers("BroadcastArgs")
def broadcast_args(onnx: Builder, one: Tensor, other: Tensor) -> Tensor:
    return from_dims(onnx, onnx.broadcast(dims(one), dims(other)), one.dtype)
