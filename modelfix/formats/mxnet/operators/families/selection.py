"""Selecting, counting and replacing values. Several of these give a size that the data decides."""

from modelfix.export.builder import Builder
from modelfix.export.functions import arange, concat, full, gather, reduce, stack, top, where
from modelfix.export.sizes import Dim, larger
from modelfix.export.slicing import indexed
from modelfix.export.tensor import Misfit, Tensor, Unsupported
from modelfix.formats.mxnet.operators.families.reshaping import stretched
from modelfix.formats.mxnet.operators.families.slicing import Bounds, strided_slice
from modelfix.formats.mxnet.operators.registry import Floats, Ints, lowers


@lowers("_contrib_boolean_mask", decisive=True)
def boolean_mask(onnx: Builder, x: Tensor, mask: Tensor, *, axis: int = 0) -> Tensor:
    onnx.equal(x.shape[x.axis(axis)], mask.sizes(1)[0], "the mask has another length")
    shape = x.with_size(axis, onnx.measured())
    return onnx.op("Compress", x, mask.cast("bool"), shape=shape, axis=x.axis(axis))


@lowers("_npx_nonzero", decisive=True)
def nonzero(onnx: Builder, x: Tensor) -> Tensor:
    x = x.reshape(x.shape or (1,)).cast("bool")
    return x.apply("NonZero", shape=(x.rank, onnx.measured()), dtype="int64").transpose(1, 0)


@lowers("_npi_unique", decisive=True)
def unique(
    onnx: Builder,
    x: Tensor,
    *,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
) -> list[Tensor]:
    x, axis = (x.flatten(), 0) if axis is None else (x, x.axis(axis))
    count, wide = onnx.measured(), x.cast("float64" if x.is_float else "int64")
    lengths = (count, x.shape[axis], count)
    kinds = [(x.with_size(axis, count), wide.dtype), *(((n,), "int64") for n in lengths)]
    values, *more = onnx.multi("Unique", [wide], kinds, axis=axis)
    asked = zip(more, (return_index, return_inverse, return_counts), strict=True)
    return [values.cast(x.dtype), *(each for each, is_asked in asked if is_asked)]


@lowers("_npi_bincount", decisive=True)
def bincount(
    onnx: Builder,
    x: Tensor,
    weights: Tensor | None = None,
    *,
    minlength: int = 0,
    has_weights: bool = False,
) -> Tensor:
    """Needs opset 16."""
    if has_weights != (weights is not None):
        raise Unsupported("its inputs disagree with has_weights")
    x.sizes(1)
    onnx.used_as(x, "index", minlength or 16)  # Any limit will do that keeps the result small.
    count = larger(onnx.size_from(reduce("Max", x.cast("int64"), [0]) + 1), minlength)
    return _sums(x.cast("int64"), weights or full(onnx, x.shape, 1, x.dtype), count)


@lowers("_histogram", decisive=True)
def histogram(
    onnx: Builder,
    x: Tensor,
    edges: Tensor | None = None,
    *,
    bin_cnt: int | None = None,
    range: Floats | None = None,
) -> list[Tensor]:
    if edges is None:
        if not (bin_cnt and range):
            raise Unsupported("it needs the bins' edges, or bin_cnt and range")
        low, high = range if range[0] != range[1] else (range[0] - 0.5, range[1] + 0.5)
        edges = (arange(onnx, bin_cnt + 1, "float64") * (high - low) / bin_cnt + low).cast(x.dtype)
    bins, values = edges.sizes(1)[0] - 1, x.flatten().unsqueeze(1)
    # Only the last bin includes its upper edge.
    starts, stops = edges.narrow(0, 0, bins), edges.narrow(0, 1, bins + 1)
    at_the_end = values.equals(stops) & arange(onnx, bins).equals(bins - 1)
    inside = (values >= starts) & ((values < stops) | at_the_end)
    return [reduce("Sum", inside.cast("int64"), [0]), edges]


@lowers("_contrib_count_sketch", ignores=("processing_batch_size",))
def count_sketch(onnx: Builder, x: Tensor, bins: Tensor, signs: Tensor, *, out_dim: int) -> Tensor:
    """MXNet runs it on a GPU alone, so it cannot be verified."""
    onnx.equal(bins.count, x.shape[x.axis(-1)], "it needs a bin for each feature")
    onnx.used_as(bins, "index", out_dim)
    hot = bins.flatten().cast("int64").unsqueeze(1).equals(arange(onnx, out_dim))
    table = where(hot, x.like(signs).flatten().unsqueeze(1), 0)
    return onnx.op("MatMul", x, table, shape=x.with_size(-1, out_dim))


@lowers("_npi_insert_scalar", "_npi_insert_slice")
def insert(
    onnx: Builder,
    x: Tensor,
    values: Tensor | None = None,
    *,
    val: float | None = None,
    start: int | None = None,
    stop: int | None = None,
    step: int | None = None,
    int_ind: int | None = None,
    axis: int | None = None,
) -> Tensor:
    x, axis = (x.flatten(), 0) if axis is None else (x, x.axis(axis))
    new, size = _inserted(x, values, val), x.shape[axis]
    if int_ind is None:
        return _spliced(x, indexed(arange(onnx, size), [slice(start, stop, step)]), new, axis)
    onnx.at_least(size, abs(int_ind), f"axis {axis} has no place {int_ind}")
    return _spliced(x, onnx.sizes([int_ind]), new.move_axis(0, axis), axis)


@lowers("_npi_insert_tensor", ignores=("start", "stop", "step", "int_ind"))
def insert_at(
    onnx: Builder, x: Tensor, *others: Tensor, val: float | None = None, axis: int | None = None
) -> Tensor:
    *values, places = others
    x, axis = (x.flatten(), 0) if axis is None else (x, x.axis(axis))
    onnx.used_as(places, "index", x.shape[axis] + 1)
    new = _inserted(x, values[0] if values else None, val)
    new = new if places.rank else new.move_axis(0, axis)
    return _spliced(x, places.flatten().cast("int64"), new, axis)


@lowers("_slice_assign")
def assign_slice(
    onnx: Builder, x: Tensor, values: Tensor, *, begin: Bounds, end: Bounds, step: Bounds = ()
) -> Tensor:
    places = _places(x, begin, end, step)
    onnx.same_shape(places.shape, values.shape)
    flat = onnx.op("ScatterElements", x.flatten(), places.flatten(), x.like(values).flatten())
    return flat.reshape(x.shape)


@lowers("_slice_assign_scalar")
def fill_slice(
    onnx: Builder, x: Tensor, *, begin: Bounds, end: Bounds, step: Bounds = (), scalar: float = 0
) -> Tensor:
    values = full(onnx, _places(x, begin, end, step).shape, scalar, x.dtype)
    return assign_slice(onnx, x, values, begin=begin, end=end, step=step)


@lowers("_contrib_index_copy")
def index_copy(onnx: Builder, x: Tensor, indices: Tensor, rows: Tensor) -> Tensor:
    """Where an index repeats, either row may be kept, as in MXNet."""
    onnx.same_shape(rows.shape, x.with_size(0, indices.sizes(1)[0]))
    onnx.used_as(indices, "index", x.shape[0])
    return onnx.op("ScatterND", x, indices.cast("int64").unsqueeze(1), x.like(rows))


@lowers("_ravel_multi_index")
def ravel_index(onnx: Builder, coordinates: Tensor, *, shape: Ints) -> Tensor:
    onnx.equal(coordinates.sizes(2)[0], len(shape), "it needs a row for each axis")
    total = coordinates.at(0, 0).cast("int64")
    for axis in range(1, len(shape)):
        total = total * shape[axis] + coordinates.at(0, axis).cast("int64")
    return total.cast(coordinates.dtype)


@lowers("_unravel_index", decisive=True)
def unravel_index(onnx: Builder, indices: Tensor, *, shape: Ints) -> Tensor:
    if min(shape[1:], default=1) < 1:
        raise Misfit("only the first size may be unknown")
    indices.sizes(1)
    rest, coordinates = indices.cast("int64"), list[Tensor]()
    for size in reversed(shape[1:]):
        coordinates.insert(0, rest - rest / size * size)
        rest = rest / size
    return stack([rest, *coordinates], 0).cast(indices.dtype)


def _sums(bins: Tensor, values: Tensor, count: Dim) -> Tensor:
    """Return the sum of the values that fall into each of `count` bins."""
    onnx = bins.onnx
    onnx.needs_opset(16, "adding values up by their index")
    onnx.same_shape(bins.shape, values.shape)
    blank = full(onnx, (count,), 0, values.dtype)
    return onnx.op("ScatterElements", blank, bins, values, reduction="add")


def _inserted(x: Tensor, values: Tensor | None, number: float | None) -> Tensor:
    """Return what is to be inserted into `x`, with its type and rank."""
    if (values is None) == (number is None):
        raise Unsupported("it needs either values or val")
    new = values.cast(x.dtype) if values else x.like(number or 0)
    return new.reshape((1,) * (x.rank - new.rank) + new.shape)


def _spliced(x: Tensor, places: Tensor, new: Tensor, axis: int) -> Tensor:
    """Return `x` with slices of `new` put in before `places`. One place takes all of them."""
    onnx, size = x.onnx, x.shape[axis]
    count = new.shape[axis] if places.count == 1 else places.count
    places = where(places < 0, places + size, places).expand((count,))
    # The sort keeps equal places in their order, so a new slice goes before the old one.
    _, order = top(concat([places, arange(onnx, size)], 0), count + size, largest=False)
    return gather(concat([stretched(new, x.with_size(axis, count)), x], axis), order, axis)


def _places(x: Tensor, begin: Bounds, end: Bounds, step: Bounds) -> Tensor:
    """Return the places in the flattened `x` that a slice covers."""
    numbered = arange(x.onnx, x.count).reshape(x.shape)
    return strided_slice(x.onnx, numbered, begin=begin, end=end, step=step)
