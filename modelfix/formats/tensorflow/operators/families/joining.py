"""Joining tensors, splitting them, repeating and padding them."""

from typing import Literal

from modelfix.export import functions
from modelfix.export.builder import Builder
from modelfix.export.functions import check_unrolled, concat, flip, where
from modelfix.export.sizes import Dim, Shape
from modelfix.export.tensor import Misfit, Tensor
from modelfix.formats.tensorflow.operators.registry import lowers
from modelfix.formats.tensorflow.operators.values import as_int64, dims, entries


@lowers("ConcatV2", partwise=True)
def concat_v2(onnx: Builder, parts: list[Tensor], axis: int) -> Tensor:
    return concat([x for x in parts if x.shape[x.axis(axis)] != 0] or parts, axis)


@lowers("Concat", partwise=True)
def concat_v1(onnx: Builder, axis: int, parts: list[Tensor]) -> Tensor:
    return concat_v2(onnx, parts, axis)


@lowers("Pack", partwise=True)
def pack(onnx: Builder, parts: list[Tensor], *, axis: int) -> Tensor:
    return functions.stack(parts, axis)


@lowers("Unpack", partwise=True)
def unpack(onnx: Builder, x: Tensor, *, num: int, axis: int) -> list[Tensor]:
    check_unrolled(num, "outputs")
    onnx.equal(x.shape[x.axis(axis)], num, f"axis {axis} must have size {num}")
    return [part.squeeze(axis) for part in _split(x, axis, [1] * num)]


@lowers("Split", partwise=True)
def split(onnx: Builder, axis: int, x: Tensor, *, num_split: int) -> list[Tensor]:
    check_unrolled(num_split, "outputs")
    size = onnx.divided(x.shape[x.axis(axis)], num_split, "the axis does not divide evenly")
    return _split(x, axis, [size] * num_split)


@lowers("SplitV", ignores=("num_split",), partwise=True)
def split_v(onnx: Builder, x: Tensor, size_splits: Tensor, axis: int) -> list[Tensor]:
    whole, known = x.shape[x.axis(axis)], entries(size_splits)
    if None in known:  # Any of them may be the -1 that stands for the rest.
        given = as_int64(size_splits)
        rest = onnx.scalar(whole - 1, "int64") - functions.reduce("Sum", given, [0])
        return _split(x, axis, [*dims(where(given < 0, rest, given))])
    sizes = [size for size in known if size is not None]
    stated = sum(size for size in sizes if size != -1)
    if -1 in sizes:
        onnx.at_least(whole, stated, "the parts are larger than the axis")
        sizes[sizes.index(-1)] = whole - stated
    else:
        onnx.equal(whole, stated, "the parts do not add up to the axis")
    return _split(x, axis, sizes)


@lowers("Tile", partwise=True)
def tile(onnx: Builder, x: Tensor, multiples: Shape) -> Tensor:
    shape = [size * count for size, count in zip(x.sizes(len(multiples)), multiples, strict=True)]
    if all(size == 1 or count == 1 for size, count in zip(x.shape, multiples, strict=True)):
        return x.expand(shape)
    return onnx.op("Tile", x, onnx.sizes(multiples), shape=shape)


@lowers("Pad", "PadV2", partwise=True)
def pad(onnx: Builder, x: Tensor, paddings: Shape, value: Tensor | None = None) -> Tensor:
    return functions.pad(x, *_sides(x, paddings), value or 0)


@lowers("MirrorPad", partwise=True)
def mirror_pad(
    onnx: Builder, x: Tensor, paddings: Shape, *, mode: Literal["REFLECT", "SYMMETRIC"]
) -> Tensor:
    sides = _sides(x, paddings)
    for size, *pads in zip(x.shape, *sides, strict=True):
        for each in filter(None, pads):
            onnx.at_least(size, each + (mode == "REFLECT"), "the padding is wider than the tensor")
    if mode == "REFLECT":
        return functions.pad(x, *sides, mode="reflect")
    for axis, (size, before, after) in enumerate(zip(x.shape, *sides, strict=True)):
        head = [flip(x.narrow(axis, 0, before), [axis])] if before else []
        tail = [flip(x.narrow(axis, size - after, size), [axis])] if after else []
        x = concat([*head, x, *tail], axis)
    return x


def _sides(x: Tensor, paddings: Shape) -> tuple[Shape, Shape]:
    if len(paddings) != 2 * x.rank:
        raise Misfit("it needs two paddings for each axis")
    if any(isinstance(size, int) and size < 0 for size in paddings):
        raise Misfit("a padding is negative")
    return paddings[::2], paddings[1::2]


def _split(x: Tensor, axis: int, sizes: list[Dim]) -> list[Tensor]:
    return functions.split(x, axis, sizes) if len(sizes) > 1 else [x] * len(sizes)
