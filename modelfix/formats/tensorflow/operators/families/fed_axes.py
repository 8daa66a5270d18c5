"""Operators whose axes are known only at run time. The number of those axes must be fixed."""

from modelfix.export.builder import Builder
from modelfix.export.functions import arange, gather, where
from modelfix.export.tensor import Misfit, Tensor
from modelfix.formats.tensorflow.operators.registry import lowers
from modelfix.formats.tensorflow.operators.values import dims, entries


@lowers("Sum", "Max", "Min", "Prod", "Mean", "All", "Any")
def reduction(onnx: Builder, x: Tensor, axes: Tensor, *, op: str, keep_dims: bool) -> Tensor | None:
    if axes.is_stored:
        return None
    if not (count := len(entries(axes))):
        return x
    if count > x.rank:
        raise Misfit("it names more axes than there are")
    onnx.used_as(axes, "index", x.rank)
    vector = axes.cast("int64").flatten()

    def reduced(kind: str, values: Tensor) -> Tensor:
        if kind != "Sum":
            onnx.needs_opset(18, "a reduction over axes that depend on the data")
        shape = [onnx.measured() for _ in range(x.rank if keep_dims else x.rank - count)]
        return onnx.op(f"Reduce{kind}", values, vector, shape=shape, keepdims=int(keep_dims))

    if op in ("All", "Any"):
        counts = reduced("Sum", (x if op == "Any" else ~x).cast("int32"))
        return counts > 0 if op == "Any" else counts.equals(0)
    if op != "Mean":
        return reduced(op, x)
    total = reduced("Sum", x if x.is_float else x.cast("int64"))
    terms = onnx.op("ReduceProd", gather(onnx.sizes(x.shape), vector), shape=(), keepdims=0)
    return (total / terms.cast(total.dtype)).cast(x.dtype)


@lowers("ExpandDims", partwise=True)
def expand_dims(onnx: Builder, x: Tensor, axis: Tensor) -> Tensor | None:
    if axis.is_stored:
        return None
    onnx.used_as(axis, "index", x.rank + 1)
    place, axes = (
        axis.cast("int64").reshape(()).combine("Mod", x.rank + 1),
        arange(onnx, x.rank + 1),
    )
    # The new axis takes the 1 that follows the sizes.
    sources = where(axes.equals(place), x.rank, where(axes > place, axes - 1, axes))
    return x.reshape(dims(gather(onnx.sizes([*x.shape, 1]), sources)))
