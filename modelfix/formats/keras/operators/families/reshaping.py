"""The layers that rearrange, pad or crop a tensor."""

from typing import Any

from modelfix.export.functions import pad
from modelfix.export.tensor import Misfit, Tensor
from modelfix.formats.keras.operators.families.arrays import repeated, reshaped
from modelfix.formats.keras.operators.registry import DataFormat, Ints, lowers, ranks
from modelfix.formats.keras.operators.site import Site

Margins = int | tuple[int | tuple[int, int], ...]


def spatial_axes(site: Site, x: Tensor, data_format: DataFormat) -> range:
    """Return the axes that a layer of one, two or three dimensions works along."""
    x.sizes(site.rank + 2)
    return range(2, x.rank) if data_format == "channels_first" else range(1, x.rank - 1)


def per_axis(site: Site, value: int | Ints) -> Ints:
    """Return a setting for each spatial axis. One number stands for all."""
    values = (value,) * site.rank if isinstance(value, int) else value
    if len(values) != site.rank or min(values) < 1:
        raise Misfit(f"it needs {site.rank} positive numbers, and has {values}")
    return values


def _pairs(site: Site, margins: Margins) -> list[tuple[int, int]]:
    each: Any = (margins,) * site.rank if isinstance(margins, int) else margins
    if site.rank == 1 and len(each) == 2:
        each = [each]
    return [(margin, margin) if isinstance(margin, int) else margin for margin in each]


@lowers("Flatten")
def flatten(site: Site, x: Tensor, *, data_format: DataFormat = None) -> Tensor:
    return (x.move_axis(1, -1) if data_format == "channels_first" and x.rank > 1 else x).flatten(1)


@lowers("Reshape")
def reshape(site: Site, x: Tensor, *, target_shape: Ints) -> Tensor:
    return reshaped(x, (x.shape[0], *target_shape))


@lowers("Permute")
def permute(site: Site, x: Tensor, *, dims: Ints) -> Tensor:
    return x.transpose(0, *dims)


@lowers("RepeatVector")
def repeat_vector(site: Site, x: Tensor, *, n: int) -> Tensor:
    batch, width = x.sizes(2)
    return x.unsqueeze(1).expand((batch, n, width))


@lowers(*ranks("ZeroPadding{}D"))
def zero_padding(
    site: Site, x: Tensor, *, padding: Margins = 1, data_format: DataFormat = None
) -> Tensor:
    widths = dict(zip(spatial_axes(site, x, data_format), _pairs(site, padding), strict=True))
    before, after = zip(*(widths.get(axis, (0, 0)) for axis in range(x.rank)), strict=True)
    return pad(x, before, after)


@lowers(*ranks("Cropping{}D"))
def cropping(site: Site, x: Tensor, *, cropping: Margins, data_format: DataFormat = None) -> Tensor:
    for axis, (front, back) in zip(
        spatial_axes(site, x, data_format), _pairs(site, cropping), strict=True
    ):
        site.onnx.at_least(x.shape[axis], front + back + 1, "the cropping leaves nothing")
        x = x.narrow(axis, front, x.shape[axis] - back)
    return x


@lowers("UpSampling1D", "UpSampling3D")
def up_sampling(
    site: Site, x: Tensor, *, size: int | Ints = 2, data_format: DataFormat = None
) -> Tensor:
    for axis, count in zip(spatial_axes(site, x, data_format), per_axis(site, size), strict=True):
        x = repeated(x, axis, count)
    return x
