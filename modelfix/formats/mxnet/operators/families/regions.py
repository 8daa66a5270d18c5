"""Pooling over regions of interest. A region is an image's index in the batch and two corners."""

import numpy as np

from modelfix.export import functions
from modelfix.export.builder import Builder
from modelfix.export.functions import arange, concat, gather, reduce, round_half_away, where
from modelfix.export.tensor import Tensor, Unsupported
from modelfix.formats.mxnet.operators.families.warping import sample
from modelfix.formats.mxnet.operators.registry import Ints, lowers


def _images(x: Tensor, regions: Tensor, scale: float) -> tuple[Tensor, Tensor]:
    """Return each region's image index, clipped to the batch, and whether it was in range."""
    onnx, (batch, _, height, width) = x.onnx, x.sizes(4)
    onnx.equal(regions.sizes(2)[1], 5, "a region has 5 numbers")
    stride = max(1, round(1 / scale))
    onnx.used_as(regions, "boxes", batch, height * stride, width * stride)
    image = regions.at(1, 0).cast("int64")
    return image.clip(0, batch - 1), ((image >= 0) & (image < batch)).along(0, 4)


@lowers("ROIPooling", decisive=True)
def roi_pooling(
    onnx: Builder, x: Tensor, regions: Tensor, *, pooled_size: Ints, spatial_scale: float
) -> Tensor:
    image, exists = _images(x, regions, spatial_scale)
    regions = concat([image.cast(x.dtype).unsqueeze(1), regions.narrow(1, 1, 5)], 1)
    rows, columns = pooled_size
    shape = (regions.shape[0], x.shape[1], rows, columns)
    y = onnx.op(
        "MaxRoiPool", x, regions, shape=shape, pooled_shape=pooled_size, spatial_scale=spatial_scale
    )
    return where(exists, y, 0)


@lowers("_contrib_ROIAlign")
def roi_align(
    onnx: Builder,
    x: Tensor,
    regions: Tensor,
    *,
    pooled_size: Ints,
    spatial_scale: float,
    sample_ratio: int = -1,
    position_sensitive: bool = False,
    aligned: bool = False,
) -> Tensor:
    """`aligned` needs opset 16. A region with a negative image gives 0; MXNet leaves it unset."""
    image, exists = _images(x, regions, spatial_scale)
    (rows, columns), count = pooled_size, regions.shape[0]
    if aligned:
        onnx.needs_opset(16, "aligned=True")
    centres = {"coordinate_transformation_mode": "half_pixel" if aligned else "output_half_pixel"}
    y = onnx.op(
        "RoiAlign",
        *(x, x.like(regions).narrow(1, 1, 5), image),
        shape=(count, x.shape[1], rows, columns),
        dtype=x.dtype,
        output_height=rows,
        output_width=columns,
        sampling_ratio=max(sample_ratio, 0),
        spatial_scale=spatial_scale,
        **(centres if onnx.opset >= 16 else {}),
    )
    if position_sensitive:
        bins = rows * columns
        depth = onnx.divided(x.shape[1], bins, "its channels do not divide among the bins")
        # Bin i reads only the i-th of each group of channels: the diagonal of (bins, bins).
        own = gather(y.reshape((count, depth, bins * bins)), arange(onnx, bins) * (bins + 1), 2)
        y = own.reshape((count, depth, rows, columns))
    return where(exists, y, 0)


@lowers("_contrib_RROIAlign")
def rotated_roi_align(
    onnx: Builder,
    x: Tensor,
    regions: Tensor,
    *,
    pooled_size: Ints,
    spatial_scale: float,
    sampling_ratio: int = -1,
) -> Tensor:
    """Only with a `sampling_ratio`."""
    if sampling_ratio < 1:
        raise Unsupported("without sampling_ratio, each region has its own number of samples")
    batch, _, height, width = x.sizes(4)
    regions.sizes(2)
    # From here on, every tensor broadcasts to (regions, rows, columns, samples, samples).
    image, *box, degrees = (column.along(0, 5) for column in x.like(regions).columns(6))
    centre_x, centre_y, across, down = (each * spatial_scale for each in box)
    offsets = []
    for axis, (length, bins) in enumerate(zip((down, across), pooled_size, strict=True), start=1):
        within = (arange(onnx, sampling_ratio, x.dtype).along(axis + 2, 5) + 0.5) / sampling_ratio
        share = (arange(onnx, bins, x.dtype).along(axis, 5) + within) / bins - 0.5
        offsets.append(share * length.maximum(1))
    cosine, sine = ((degrees * (np.pi / 180)).apply(op) for op in ("Cos", "Sin"))
    rows = offsets[0] * cosine - offsets[1] * sine + centre_y
    columns = offsets[1] * cosine + offsets[0] * sine + centre_x
    inside = (rows >= -1) & (rows <= height) & (columns >= -1) & (columns <= width)
    places = rows.clip(0, height - 1), columns.clip(0, width - 1)
    values = sample(x.move_axis(1, 3), image.cast("int64").clip(0, batch - 1), *places)
    return reduce("Mean", where(inside.unsqueeze(5), values, 0), [3, 4]).move_axis(3, 1)


def _group_maps(x: Tensor, depth: int, groups: int) -> Tensor:
    """Return `x` as one map for each image and group: (maps, height, width, depth).

    The channels of `x` are laid out as (depth, groups, groups).
    """
    batch, channels, height, width = x.shape
    x.onnx.equal(channels, depth * groups**2, "its channels do not match output_dim and group_size")
    maps = x.reshape((batch, depth, groups**2, height, width)).move_axis(1, 4)
    return maps.reshape((batch * groups**2, height, width, depth))


def _map_of_bin(image: Tensor, bins: int, groups: int) -> Tensor:
    """Return the index of the map in `_group_maps` that each bin reads: (regions, bins, bins)."""
    functions.check_unrolled(bins**2, "bins")
    group = np.arange(bins) * groups // bins
    within = image.onnx.constant(group[:, None] * groups + group, "int64")
    return image.along(0, 3) * groups**2 + within


def _extents(regions: Tensor, scale: float, shift: float) -> list[tuple[Tensor, Tensor]]:
    """Return the regions' starts and lengths on the feature map, first in y and then in x."""
    left, upper, right, lower = round_half_away(regions.narrow(1, 1, 5)).columns(4)
    ends = [
        (a * scale - shift, (b + 1) * scale - shift) for a, b in ((upper, lower), (left, right))
    ]
    return [(start, (stop - start).maximum(0.1)) for start, stop in ends]


@lowers("_contrib_PSROIPooling", decisive=True)
def position_sensitive_pooling(
    onnx: Builder,
    x: Tensor,
    regions: Tensor,
    *,
    spatial_scale: float,
    output_dim: int,
    pooled_size: int,
    group_size: int = 0,
) -> Tensor:
    image, _ = _images(x, regions, spatial_scale)
    groups = group_size or pooled_size
    # A summed-area table gives any rectangle's sum in four look-ups. It needs float64's precision.
    sums = functions.pad(_group_maps(x, output_dim, groups).cast("float64"), [1, 1, 0], [0, 0, 0])
    for axis in (1, 2):
        sums = onnx.op("CumSum", sums, onnx.scalar(axis, "int64"))
    maps, height, width, _ = sums.shape
    sums, edges = sums.reshape((maps * height * width, output_dim)), []
    for axis, (start, length) in enumerate(_extents(regions, spatial_scale, 0), start=1):
        number = arange(onnx, pooled_size, x.dtype).along(axis, 3)
        for step, rounding in ((0, "Floor"), (1, "Ceil")):
            edge = (number + step) * (length / pooled_size).along(0, 3) + start.along(0, 3)
            edges.append(edge.apply(rounding).clip(0, x.shape[axis + 1]).cast("int64"))
    upper, lower, left, right = edges
    first_row = _map_of_bin(image, pooled_size, groups) * height

    def before(row: Tensor, column: Tensor) -> Tensor:
        return gather(sums, (first_row + row) * width + column)

    total = before(lower, right) - before(upper, right) - before(lower, left) + before(upper, left)
    area = ((lower - upper) * (right - left)).maximum(1).cast("float64")
    return (total / area.unsqueeze(3)).cast(x.dtype).move_axis(3, 1)


@lowers("_contrib_DeformablePSROIPooling", decisive=True)
def deformable_pooling(
    onnx: Builder,
    x: Tensor,
    regions: Tensor,
    shifts: Tensor | None = None,
    *,
    spatial_scale: float,
    output_dim: int,
    group_size: int,
    pooled_size: int,
    part_size: int = 0,
    sample_per_part: int = 1,
    trans_std: float = 0,
    no_trans: bool = False,
) -> Tensor:
    """Only with one set of offsets for all classes."""
    if no_trans != (shifts is None) or (shifts and shifts.sizes(4)[1] in range(3, 2**16)):
        raise Unsupported("it needs offsets with 2 channels, or no_trans and none")
    image, _ = _images(x, regions, spatial_scale)
    parts = part_size or pooled_size
    map_of_bin = _map_of_bin(image, pooled_size, group_size).unsqueeze(3).unsqueeze(4)
    if shifts:
        onnx.same_shape(shifts.shape, (regions.shape[0], 2, parts, parts))
        part_of_bin = onnx.constant(np.arange(pooled_size) * parts // pooled_size, "int64")
        shifts = gather(gather(shifts, part_of_bin, 2), part_of_bin, 3) * trans_std
    # From here on, every tensor broadcasts to (regions, bins, bins, samples, samples).
    places, inside = [], []
    for axis, (start, length) in enumerate(_extents(regions, spatial_scale, 0.5)):
        start, length, size = start.along(0, 5), length.along(0, 5), x.shape[axis + 2]
        place = (
            arange(onnx, pooled_size, x.dtype).along(axis + 1, 5) * (length / pooled_size) + start
        )
        if shifts:
            place += shifts.at(1, 1 - axis).unsqueeze(3).unsqueeze(4) * length
        step = length / pooled_size / sample_per_part
        place += arange(onnx, sample_per_part, x.dtype).along(axis + 3, 5) * step
        inside.append((place >= -0.5) & (place <= place.like(size) - 0.5))
        places.append(place.clip(0, size - 1))
    counted = (inside[0] & inside[1]).cast(x.dtype).unsqueeze(5)
    values = sample(_group_maps(x, output_dim, group_size), map_of_bin, *places)
    total, count = (reduce("Sum", each, [3, 4]) for each in (values * counted, counted))
    return (total / count.maximum(1)).move_axis(3, 1)
