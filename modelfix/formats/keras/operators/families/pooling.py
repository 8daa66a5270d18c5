"""Pooling: over windows, over whole axes, and to a given size."""

from typing import Any, Literal

from modelfix.export.functions import check_unrolled, concat, reduce, where
from modelfix.export.tensor import Tensor, Unsupported
from modelfix.export.windows import Window, average_pool, max_pool
from modelfix.formats.keras.operators.families.convolution import channel_axis
from modelfix.formats.keras.operators.families.reshaping import per_axis, spatial_axes
from modelfix.formats.keras.operators.registry import DataFormat, Ints, lowers, ranks
from modelfix.formats.keras.operators.site import Site


@lowers(*ranks("MaxPooling{}D"), *ranks("AveragePooling{}D"), "ops.MaxPool", "ops.AveragePool")
def pooling(
    site: Site,
    inputs: Tensor,
    *,
    pool_size: int | Ints = 2,
    strides: int | Ints | None = None,
    padding: Literal["valid", "same"] = "valid",
    data_format: DataFormat = None,
) -> Tensor:
    rank = inputs.rank - 2 if site.layer.is_operation else site.rank
    kernel, steps = (
        (n,) * rank if isinstance(n, int) else n for n in (pool_size, strides or pool_size)
    )
    window = Window(kernel, steps, (1,) * rank, "SAME" if padding == "same" else "VALID")
    x = inputs.move_axis(channel_axis(data_format), 1)
    y = (
        max_pool(x, window)
        if "Max" in site.layer.class_name
        else average_pool(site.floats(x), window)
    )
    return y.move_axis(1, channel_axis(data_format))


@lowers(*ranks("GlobalMaxPooling{}D"), *ranks("GlobalAveragePooling{}D"))
def global_pooling(
    site: Site,
    x: Tensor,
    *,
    data_format: DataFormat = None,
    keepdims: bool = False,
    mask: Any = None,
) -> Tensor:
    axes, x, channels = (
        spatial_axes(site, x, data_format),
        site.floats(x),
        channel_axis(data_format),
    )
    if mask and site.layer.class_name == "GlobalAveragePooling1D":
        flags = mask.cast("bool").unsqueeze(channels)
        return reduce("Sum", where(flags, x, 0), axes, keepdims) / reduce(
            "Sum", flags.cast(x.dtype), axes, keepdims
        )
    is_max = "Max" in site.layer.class_name
    if x.dtype == "float64":
        return reduce("Max" if is_max else "Mean", x, axes, keepdims)
    first = x.move_axis(channels, 1)
    shape = (*first.shape[:2], *[1] * site.rank)
    y = first.apply("GlobalMaxPool" if is_max else "GlobalAveragePool", shape=shape)
    return y.move_axis(1, channels) if keepdims else y.reshape(shape[:2])


@lowers(*ranks("AdaptiveMaxPooling{}D"), *ranks("AdaptiveAveragePooling{}D"))
def adaptive_pooling(
    site: Site, x: Tensor, *, output_size: int | Ints, data_format: DataFormat = None
) -> Tensor:
    """For fixed sizes, as in Keras."""
    op = "Max" if "Max" in site.layer.class_name else "Mean"
    for axis, bins in zip(
        spatial_axes(site, x, data_format), per_axis(site, output_size), strict=True
    ):
        if not isinstance(size := x.shape[axis], int):
            raise Unsupported("it needs fixed sizes: give them with --input")
        check_unrolled(bins, "bins")
        parts = (x.narrow(axis, n * size // bins, -(-(n + 1) * size // bins)) for n in range(bins))
        x = concat([reduce(op, part, [axis], keep=True) for part in parts], axis)
    return x
