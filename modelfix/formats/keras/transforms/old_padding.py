"""Pad convolutions and poolings as Theano and Keras 1 did."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from modelfix.core.findings import Finding, Rule, listed
from modelfix.core.graph import Node, Value
from modelfix.core.options import Options
from modelfix.formats.keras.graph.editing import Draft, changed_copy, rewrite
from modelfix.formats.keras.graph.model import KerasModel
from modelfix.formats.keras.graph.records import Layer, layer_of
from modelfix.transforms.steps import step

RULE = Rule(
    "MF144",
    "old-padding",
    """Theano placed `same` padding otherwise than Keras 3 does, and also had `full`.

With a stride or an even window, the shapes agree and the numbers do not. Keras 1's Deconvolution2D
was also told the size of its output. modelfix runs such a layer with `valid` padding, between
explicit padding and cropping.""",
)

_WINDOWED = re.compile(r"(Separable|Depthwise)?Conv[123]D(Transpose)?|(Max|Average)Pooling[123]D")
_LOWEST = -3e38


class _Axis(NamedTuple):
    """A window along one spatial axis. `span` includes the dilation."""

    span: int
    stride: int


@step(RULE, order=300)
def pad_explicitly(model: KerasModel, options: Options) -> Iterator[Finding]:
    """Give each layer whose borders differ from Keras 3's its own, and yield a finding."""
    is_theano = model.release.backend == "theano"

    def differs(node: Node) -> bool:
        layer = layer_of(node)
        if not _WINDOWED.fullmatch(layer.op) or not (is_theano or "output_shape" in layer.config):
            return False
        padding, axes = layer.config.get("padding"), _axes(layer)
        if "Transpose" in layer.op:
            return _is_cut(layer, is_theano)
        is_centred = all(
            axis.span == 1 or (axis.stride == 1 and len({*_borders(layer, axis)}) == 1)
            for axis in axes
        )
        return (
            is_theano
            and padding != "causal"
            and (padding == "full" or (padding == "same" and not is_centred))
        )

    def build(draft: Draft) -> Value:
        layer = draft.shared("valid", changed_copy(draft.old, padding="valid"))
        if "Transpose" in layer.op:
            layer.config.pop("output_padding", None)
            return _cropped(draft, layer, _cuts(draft.old, is_theano))
        return _padded(draft, layer, [_borders(draft.old, axis) for axis in _axes(layer)])

    names = rewrite(model, differs, build)
    for layer in model.layers():
        if layer.class_name == "Conv2DTranspose":
            layer.config.pop("output_shape", None)
    if names:
        yield RULE.fixed(f"made the borders of {listed(names)} explicit", names)


def _per_axis(layer: Layer, value: Any) -> list[Any]:
    rank = int(re.findall(r"\d", layer.op)[0])
    return [*value] if isinstance(value, list | tuple) else [value] * rank


def _axes(layer: Layer) -> list[_Axis]:
    per_axis = partial(_per_axis, layer)
    windows = per_axis(layer.config.get("kernel_size") or layer.config["pool_size"])
    rates = per_axis(layer.config.get("dilation_rate") or 1)
    strides = per_axis(layer.config.get("strides") or (windows if "Pool" in layer.op else 1))
    return [_Axis((w - 1) * r + 1, s) for w, r, s in zip(windows, rates, strides, strict=True)]


def _borders(layer: Layer, axis: _Axis) -> tuple[int, int]:
    """Return what Theano pads before and after an axis, as far as the output reads it."""
    if layer.config["padding"] == "full":
        return axis.span - 1, axis.span - 1
    before = axis.span // 2
    if "Pooling" in layer.op:
        before = axis.span - (2 if axis.span > 2 and axis.span % 2 else 1)
    return before, axis.span - 1 - before


def _format(layer: Layer) -> dict[str, Any]:
    is_first = layer.config.get("data_format") == "channels_first"
    return {"data_format": "channels_first"} if is_first else {}


def _padded(draft: Draft, layer: Layer, borders: list[tuple[int, int]]) -> Value:
    (x,) = draft.args

    def zeros_around(x: Value) -> Value:
        padding = borders if len(borders) > 1 else borders[0]
        return draft.layer(
            f"ZeroPadding{len(borders)}D", "padding", x, padding=padding, **_format(layer)
        )

    if "Max" in layer.op:
        widths = [(0, 0), (0, 0), *borders] if _format(layer) else [(0, 0), *borders, (0, 0)]
        return draft.call(layer, "valid", draft.op("Pad", x, _LOWEST, pad_width=widths))
    y = draft.call(layer, "valid", zeros_around(x))
    if "Average" not in layer.op:
        return y
    # The padding does not count in the mean.
    shares = draft.call(changed_copy(layer), "shares", zeros_around(draft.op("OnesLike", x)))
    return draft.op("Divide", y, shares)


def _cuts(layer: Layer, is_theano: bool) -> list[tuple[int, int]]:
    """Return how much to crop from each end of a `valid` transposed convolution. It may be < 0."""
    padding, shape = layer.config["padding"], layer.config.get("output_shape")
    sizes = _per_axis(layer, shape and (shape[2:] if _format(layer) else shape[1:3]))
    additions = _per_axis(layer, layer.config.get("output_padding"))
    cuts = []
    for (span, stride), size, added in zip(_axes(layer), sizes, additions, strict=True):
        before = {"valid": 0, "same": span // 2, "full": span - 1}[padding]
        # How much longer the output is than the input times the stride.
        extra = {"valid": max(span - stride, 0), "same": 0, "full": 2 - stride - span}[padding]
        if added is not None:
            extra = span - stride - 2 * before + added
        elif size:
            steps = (size + 2 * before - span) // stride + 1
            if padding == "same":
                steps = -(-size // stride)
            if padding == "same" and not is_theano:
                before = max((steps - 1) * stride + span - size, 0) // 2
            extra = size - steps * stride
        cuts.append((before, max(span - stride, 0) - before - extra))
    return cuts


def _is_cut(layer: Layer, is_theano: bool) -> bool:
    """Return whether Keras 3 would crop a transposed convolution otherwise."""
    overlaps = [
        max(span - stride, 0) * (layer.config["padding"] == "same") for span, stride in _axes(layer)
    ]
    has_addition = layer.config.get("output_padding") is not None
    return has_addition or _cuts(layer, is_theano) != [
        (each // 2, each - each // 2) for each in overlaps
    ]


def _cropped(draft: Draft, layer: Layer, cuts: list[tuple[int, int]]) -> Value:
    (x,) = draft.args
    # One more row of zeros in the input gives a stride more of output.
    more = [int(after < 0) for _, after in cuts]
    if any(more):
        x = draft.layer(
            f"ZeroPadding{len(cuts)}D",
            "padding",
            x,
            padding=[(0, n) for n in more],
            **_format(layer),
        )
    cropping = [
        (before, after + n * axis.stride)
        for (before, after), n, axis in zip(cuts, more, _axes(layer), strict=True)
    ]
    y = draft.call(layer, "valid", x)
    return draft.layer(f"Cropping{len(cuts)}D", "cropping", y, cropping=cropping, **_format(layer))
