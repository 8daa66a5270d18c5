"""Operators that move blocks of an image into the channels or the batch, and back."""

from collections.abc import Iterator
from math import prod
from typing import Literal, cast

from modelfix.core.graph import Node
from modelfix.export import functions
from modelfix.export.builder import Builder
from modelfix.export.kernels import has_kernel
from modelfix.export.sizes import Shape
from modelfix.export.tensor import Misfit, Tensor
from modelfix.export.windows import Window
from modelfix.formats.tensorflow.graph.nodes import attribute, text
from modelfix.formats.tensorflow.graph.variables import behind_identities
from modelfix.formats.tensorflow.operators.families.convolution import (
    channels_first,
    convolved,
    laid_out,
)
from modelfix.formats.tensorflow.operators.registry import Earlier, Ints, lowers
from modelfix.formats.tensorflow.operators.values import dims, entries

Layout = Literal["NHWC", "NCHW"]
_UNEVEN = "its sizes do not divide into the blocks"


@lowers("DepthToSpace", partwise=True)
def depth_to_space(onnx: Builder, x: Tensor, *, block_size: int, data_format: Layout) -> Tensor:
    x, side = channels_first(x, data_format), block_size
    batch, channels, height, width = x.shape
    depth = onnx.divided(channels, side * side, _UNEVEN)
    shape = (batch, depth, height * side, width * side)
    if has_kernel("DepthToSpace", x.dtype):
        return laid_out(x.apply("DepthToSpace", shape=shape, blocksize=side), data_format)
    blocks = x.reshape((batch, side, side, depth, height, width))
    return laid_out(blocks.transpose(0, 3, 4, 1, 5, 2).reshape(shape), data_format)


@lowers("SpaceToDepth", partwise=True)
def space_to_depth(onnx: Builder, x: Tensor, *, block_size: int, data_format: Layout) -> Tensor:
    x, side = channels_first(x, data_format), block_size
    batch, channels, *sizes = x.shape
    height, width = (onnx.divided(size, side, _UNEVEN) for size in sizes)
    shape = (batch, channels * side * side, height, width)
    if has_kernel("SpaceToDepth", x.dtype):
        return laid_out(x.apply("SpaceToDepth", shape=shape, blocksize=side), data_format)
    blocks = x.reshape((batch, channels, height, side, width, side))
    return laid_out(blocks.transpose(0, 3, 5, 1, 2, 4).reshape(shape), data_format)


@lowers("SpaceToBatchND", partwise=True)
def space_to_batch(onnx: Builder, x: Tensor, block: Ints, paddings: Shape) -> Tensor:
    count, rest = _checked(x, block, paddings)
    before, after = ((*paddings[side::2], *[0] * len(rest)) for side in (0, 1))
    x = functions.pad(x, before, after)
    sizes = [onnx.divided(n, b, _UNEVEN) for n, b in zip(x.shape[1:], block, strict=False)]
    pairs = [each for pair in zip(sizes, block, strict=True) for each in pair]
    blocks, end = x.reshape((x.shape[0], *pairs, *rest)), 2 * count + 1
    order = [*range(2, end, 2), 0, *range(1, end, 2), *range(end, blocks.rank)]
    return blocks.transpose(*order).reshape((x.shape[0] * prod(block), *sizes, *rest))


@lowers("BatchToSpaceND", partwise=True)
def batch_to_space(onnx: Builder, x: Tensor, block: Ints, crops: Shape) -> Tensor:
    count, rest = _checked(x, block, crops)
    batch, sizes = onnx.divided(x.shape[0], prod(block), _UNEVEN), x.shape[1 : count + 1]
    blocks = x.reshape((*block, batch, *sizes, *rest))
    pairs = [each for axis in range(count) for each in (count + 1 + axis, axis)]
    grown = [size * side for size, side in zip(sizes, block, strict=True)]
    y = blocks.transpose(count, *pairs, *range(2 * count + 1, blocks.rank))
    y = y.reshape((batch, *grown, *rest))
    for axis, size in enumerate(grown):
        y = y.narrow(axis + 1, crops[2 * axis], size - crops[2 * axis + 1])
    return y


@lowers("SpaceToBatch", "BatchToSpace", partwise=True)
def square_blocks(onnx: Builder, x: Tensor, edges: Shape, *, op: str, block_size: int) -> Tensor:
    lower = space_to_batch if op == "SpaceToBatch" else batch_to_space
    return lower(onnx, x, (block_size, block_size), edges)


@lowers("BatchToSpaceND", first=True)
def dilated_convolution(
    onnx: Builder, x: Tensor, block: Ints, crops: Shape, *, node: Node, earlier: Earlier
) -> Tensor | None:
    # TensorFlow writes a dilated convolution as a plain one between SpaceToBatchND and this.
    conv, first = _around_convolution(node, len(block), earlier)
    if not _is_plain_convolution(conv) or first.op != "SpaceToBatchND":
        return None
    operands = map(earlier, (*first.inputs, conv.inputs[1]))
    image, sides, paddings, kernel = cast("Iterator[Tensor]", operands)
    if len(block) == 1 and kernel.shape[0] == 1:
        kernel = kernel.squeeze(0)
    if entries(sides) != [*block] or not image.rank == kernel.rank == len(block) + 2:
        return None
    pads = [pad - crop for pad, crop in zip(dims(paddings), crops, strict=True)]
    padding = tuple(zip(pads[::2], pads[1::2], strict=True))
    window = Window(cast("Ints", kernel.shape[:-2]), (1,) * len(block), block, padding)
    y = convolved(image.move_axis(-1, 1), kernel, window, "Depthwise" in conv.op)
    return y.move_axis(1, -1)


def _around_convolution(node: Node, axes: int, earlier: Earlier) -> tuple[Node, Node]:
    """Return the node before `node`, which may be a convolution, and the node before that.

    A convolution along one axis has an ExpandDims before it and a Squeeze after it. Those are
    passed over.
    """
    last = _source(node)
    if axes == 1 and last.op == "Squeeze" and attribute(last, "squeeze_dims") in ([1], [-3]):
        grown = _source(_source(last))
        axis = earlier(grown.inputs[1]) if grown.op == "ExpandDims" else None
        if isinstance(axis, Tensor) and entries(axis) in ([1], [-3]):
            return _source(last), _source(grown)
    return last, _source(last)


def _source(node: Node) -> Node:
    return behind_identities(node.inputs[0]).node if node.inputs else node


def _is_plain_convolution(node: Node) -> bool:
    return (
        node.op in ("Conv2D", "Conv3D", "DepthwiseConv2dNative")
        and text(node, "padding") == "VALID"
        and text(node, "data_format").endswith("C")
        and {*attribute(node, "strides"), *attribute(node, "dilations")} == {1}
    )


def _checked(x: Tensor, block: Ints, edges: Shape) -> tuple[int, Shape]:
    """Return the number of axes that have blocks, and the sizes of the axes after those."""
    if len(edges) != 2 * len(block) or x.rank <= len(block) or min(block, default=1) < 1:
        raise Misfit("the blocks do not fit")
    return len(block), x.shape[len(block) + 1 :]
