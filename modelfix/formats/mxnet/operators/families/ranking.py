"""Sorting, top-k and the places of extremes."""

from typing import Literal

from modelfix.export.builder import Builder
from modelfix.export.functions import full, reduced_shape, top
from modelfix.export.tensor import Tensor
from modelfix.formats.mxnet.operators.families.reductions import at_least_1d
from modelfix.formats.mxnet.operators.registry import DType, lowers


def place_of(op: str, x: Tensor, axis: int, keep: bool = False) -> Tensor:
    """Return the int64 indices that `op`, ArgMax or ArgMin, finds along `axis`."""
    shape = reduced_shape(x, [axis], keep)
    return x.apply(op, shape=shape, dtype="int64", axis=x.axis(axis), keepdims=int(keep))


def _register(name: str, op: str) -> None:
    @lowers(f"_npi_{name}", decisive=True)
    def numpy(
        onnx: Builder, x: Tensor, *, axis: int | None = None, keepdims: bool = False
    ) -> Tensor:
        if axis is None:
            return place_of(op, x.flatten(), 0).reshape((1,) * x.rank if keepdims else ())
        return place_of(op, x, axis, keepdims)

    @lowers(name, decisive=True)
    def classic(
        onnx: Builder, x: Tensor, *, axis: int | None = None, keepdims: bool = False
    ) -> Tensor:
        return at_least_1d(numpy(onnx, x, axis=axis, keepdims=keepdims)).cast(x.dtype)


_register("argmax", "ArgMax")
_register("argmin", "ArgMin")


@lowers("argmax_channel", decisive=True)
def argmax_channel(onnx: Builder, x: Tensor) -> Tensor:
    return place_of("ArgMax", x, 1).cast(x.dtype)


@lowers("topk", decisive=True)
def topk(
    onnx: Builder,
    x: Tensor,
    *,
    axis: int | None = -1,
    k: int = 1,
    ret_typ: Literal["indices", "value", "both", "mask"] = "indices",
    is_ascend: bool = False,
    dtype: DType = "float32",
) -> list[Tensor]:
    """Of equal values the earlier comes first; MXNet leaves their order to chance."""
    flat, axis = (x.flatten(), 0) if axis is None else (x, x.axis(axis))
    count = k if k > 0 else flat.shape[axis]
    onnx.at_least(flat.shape[axis], count, "k is more than there are")
    values, indices = top(flat, count, axis, largest=not is_ascend)
    if ret_typ == "mask":
        blank, marks = full(onnx, flat.shape, 0, x.dtype), full(onnx, values.shape, 1, x.dtype)
        return [onnx.op("ScatterElements", blank, indices, marks, axis=axis).reshape(x.shape)]
    places = indices.cast(dtype)
    onnx.rankings[places] = (x, axis if flat is x else None)
    return {"indices": [places], "value": [values], "both": [values, places]}[ret_typ]


@lowers("sort")
def sort(onnx: Builder, x: Tensor, *, axis: int | None = -1, is_ascend: bool = True) -> Tensor:
    return topk(onnx, x, axis=axis, k=0, ret_typ="value", is_ascend=is_ascend)[0]


@lowers("argsort", decisive=True)
def argsort(
    onnx: Builder,
    x: Tensor,
    *,
    axis: int | None = -1,
    is_ascend: bool = True,
    dtype: DType = "float32",
) -> Tensor:
    """Of equal values the earlier comes first; MXNet leaves their order to chance."""
    return topk(onnx, x, axis=axis, k=0, is_ascend=is_ascend, dtype=dtype)[0]
