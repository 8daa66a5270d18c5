"""Changes of shape and of the order of axes."""

from collections.abc import Mapping, Sequence
from typing import Literal

from modelfix.export.builder import Builder
from modelfix.export.sizes import Dim, Size, product
from modelfix.export.tensor import Misfit, Tensor, Unsupported
from modelfix.formats.mxnet.operators.families.reductions import at_least_1d
from modelfix.formats.mxnet.operators.registry import Ints, lowers

_CLASSIC_CODES = {0: "keep", -2: "rest", -3: "merge", -4: "split"}
_NUMPY_CODES = {-2: "keep", -3: "drop", -4: "rest", -5: "merge", -6: "split"}
_COUNT_DIFFERS = "the new shape holds another number of values"


@lowers("Reshape")
def reshape(
    onnx: Builder,
    x: Tensor,
    *,
    shape: Ints = (),
    reverse: bool = False,
    target_shape: Ints = (),
    keep_highest: bool = False,
) -> Tensor:
    if shape:
        return _by_codes(x, shape, _CLASSIC_CODES, reverse)
    if not target_shape:
        raise Unsupported("it has no shape")
    sizes: list[Dim | None] = [size or None for size in target_shape]
    return _fitted(x, [x.shape[0], *sizes[1:]] if keep_highest else sizes)


@lowers("_npx_reshape")
def extended_reshape(
    onnx: Builder, x: Tensor, *, newshape: Ints, reverse: bool = False, order: Literal["C"] = "C"
) -> Tensor:
    return _by_codes(x, newshape, _NUMPY_CODES, reverse)


@lowers("_np_reshape")
def numpy_reshape(onnx: Builder, x: Tensor, *, newshape: Ints, order: Literal["C"] = "C") -> Tensor:
    return _fitted(x, [None if size == -1 else size for size in newshape])


@lowers("reshape_like")
def reshape_like(
    onnx: Builder,
    x: Tensor,
    like: Tensor,
    *,
    lhs_begin: int | None = None,
    lhs_end: int | None = None,
    rhs_begin: int | None = None,
    rhs_end: int | None = None,
) -> Tensor:
    shape: list[Dim | None] = [*x.shape]
    shape[lhs_begin:lhs_end] = like.shape[rhs_begin:rhs_end]
    return _fitted(x, shape)


@lowers("Flatten")
def flatten(onnx: Builder, x: Tensor) -> Tensor:
    return x.flatten(1)


@lowers("expand_dims")
def expand_dims(onnx: Builder, x: Tensor, *, axis: int) -> Tensor:
    return x.unsqueeze(axis)


@lowers("_np_squeeze")
def numpy_squeeze(onnx: Builder, x: Tensor, *, axis: Ints | None = None) -> Tensor:
    """Without `axis`, a free size is taken to be above 1, and stays."""
    if axis is not None:
        return x.squeeze(*axis)
    for size in x.shape:
        if isinstance(size, Size):
            onnx.at_least(size, 2, "")
    return x.squeeze(*(each for each, size in enumerate(x.shape) if size == 1))


@lowers("squeeze")
def squeeze(onnx: Builder, x: Tensor, *, axis: Ints | None = None) -> Tensor:
    """Without `axis`, a free size is taken to be above 1, and stays."""
    return at_least_1d(numpy_squeeze(onnx, x, axis=axis))


@lowers("transpose", "_np_transpose")
def transpose(onnx: Builder, x: Tensor, *, axes: Ints | None = None) -> Tensor:
    return x.transpose(*axes or reversed(range(x.rank)))


@lowers("SwapAxis")
def swap_axes(onnx: Builder, x: Tensor, *, dim1: int = 0, dim2: int = 0) -> Tensor:
    swapped = {x.axis(dim1): dim2, x.axis(dim2): dim1}
    return x.transpose(*(swapped.get(axis, axis) for axis in range(x.rank)))


@lowers("_np_moveaxis")
def move_axes(onnx: Builder, x: Tensor, *, source: Ints, destination: Ints) -> Tensor:
    moved = dict(zip(map(x.axis, destination), map(x.axis, source), strict=True))
    rest = iter([axis for axis in range(x.rank) if axis not in moved.values()])
    return x.transpose(*[moved[axis] if axis in moved else next(rest) for axis in range(x.rank)])


@lowers("depth_to_space")
def depth_to_space(onnx: Builder, x: Tensor, *, block_size: int) -> Tensor:
    batch, channels, height, width = x.sizes(4)
    depth = onnx.divided(channels, block_size**2, "its channels do not divide into blocks")
    shape = (batch, depth, height * block_size, width * block_size)
    return x.apply("DepthToSpace", shape=shape, blocksize=block_size)


@lowers("space_to_depth")
def space_to_depth(onnx: Builder, x: Tensor, *, block_size: int) -> Tensor:
    batch, channels, *sizes = x.sizes(4)
    blocks = [onnx.divided(size, block_size, "it does not divide into blocks") for size in sizes]
    shape = (batch, channels * block_size**2, *blocks)
    return x.apply("SpaceToDepth", shape=shape, blocksize=block_size)


@lowers("broadcast_to")
def broadcast_to(onnx: Builder, x: Tensor, *, shape: Ints = ()) -> Tensor:
    return stretched(x, [new or old for new, old in zip(shape, x.sizes(len(shape)), strict=True)])


@lowers("_npi_broadcast_to")
def numpy_broadcast_to(onnx: Builder, x: Tensor, *, shape: Ints = ()) -> Tensor:
    x = x.reshape((1,) * (len(shape) - x.rank) + x.shape)
    sizes = zip(shape, x.sizes(len(shape)), strict=True)
    return stretched(x, [old if new < 0 else new for new, old in sizes])


@lowers("broadcast_axis")
def broadcast_axis(onnx: Builder, x: Tensor, *, axis: Ints = (), size: Ints = ()) -> Tensor:
    sizes = dict(zip(map(x.axis, axis), size, strict=True))
    for each in sizes:
        onnx.equal(x.shape[each], 1, f"axis {each} must have size 1")
    return x.expand([sizes.get(each, old) for each, old in enumerate(x.shape)])


@lowers("broadcast_like")
def broadcast_like(
    onnx: Builder,
    x: Tensor,
    like: Tensor,
    *,
    lhs_axes: Ints | None = None,
    rhs_axes: Ints | None = None,
) -> Tensor:
    if lhs_axes is None or rhs_axes is None:
        return stretched(x, like.sizes(x.rank))
    pairs = zip(lhs_axes, rhs_axes, strict=True)
    sizes = {x.axis(ours): like.shape[like.axis(theirs)] for ours, theirs in pairs}
    return stretched(x, [sizes.get(axis, old) for axis, old in enumerate(x.shape)])


def stretched(x: Tensor, shape: Sequence[Dim]) -> Tensor:
    """Return `x` broadcast to `shape`, after requiring that only sizes of 1 change."""
    for old, new in zip(x.shape, shape, strict=True):
        x.onnx.equal(x.onnx.broadcast((old,), (new,))[0], new, "only a size of 1 can be broadcast")
    return x.expand(shape)


def _by_codes(x: Tensor, codes: Ints, meanings: Mapping[int, str], reverse: bool) -> Tensor:
    """Return `x` reshaped by a shape that holds MXNet's special codes, such as 0 for "keep".

    The codes are read in order, and each uses up some of the old sizes. `meanings` names the codes.
    """
    direction = -1 if reverse else 1
    old, pending = list(x.shape[::direction]), list(codes[::direction])
    new: list[Dim | None] = []
    while pending:
        code = pending.pop(0)
        meaning = meanings.get(code)
        if meaning == "rest":
            new, old = [*new, *old], []
        elif meaning and len(old) < (2 if meaning == "merge" else 1):
            raise Misfit("the new shape refers to more axes than there are")
        elif meaning == "keep":
            new.append(old.pop(0))
        elif meaning == "merge":
            new.append(old.pop(0) * old.pop(0))
        elif meaning == "drop":
            x.onnx.equal(old.pop(0), 1, "only an axis of size 1 can be dropped")
        elif meaning == "split":
            whole, first, second = old.pop(0), pending.pop(0), pending.pop(0)
            parts = [
                whole // max(first, second) if part == -1 else part for part in (first, second)
            ]
            x.onnx.equal(whole, product(parts), "an axis does not split into the parts given")
            new += parts
        else:
            new.append(None if code == -1 else code)
            old = old[1:]
    return _fitted(x, new[::direction])


def _fitted(x: Tensor, sizes: Sequence[Dim | None]) -> Tensor:
    """Return `x` reshaped to `sizes`, of which one may be None, to be inferred."""
    if sizes.count(None) > 1 or any(isinstance(size, int) and size < 1 for size in sizes):
        raise Unsupported("its shape leaves more than one size open")
    # Sizes that both shapes have cancel, which keeps the rest simple.
    ours, theirs = list(x.shape), []
    for size in (size for size in sizes if size is not None):
        if size in ours:
            ours.remove(size)
        else:
            theirs.append(size)
    if None in sizes:
        rest = x.onnx.divided(product(ours), product(theirs), _COUNT_DIFFERS)
    else:
        rest = x.onnx.equal(product(ours), product(theirs), _COUNT_DIFFERS)
    return x.reshape([rest if size is None else size for size in sizes])
