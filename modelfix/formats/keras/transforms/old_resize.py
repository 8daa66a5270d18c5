"""Resize without half-pixel centres, as TensorFlow 1 did."""

from collections.abc import Iterator
from typing import Any

from modelfix.core.findings import Finding, Rule, listed
from modelfix.core.graph import Node, Value
from modelfix.core.options import Options
from modelfix.formats.keras.graph.editing import Draft, changed_copy, rewrite
from modelfix.formats.keras.graph.model import KerasModel
from modelfix.formats.keras.graph.records import layer_of
from modelfix.transforms.steps import step

RULE = Rule(
    "MF148",
    "old-resize",
    """TensorFlow 1 resized by sampling at the pixels' corners. Keras 3 samples at their centres.

UpSampling2D turned [0, 1] into [0, .5, 1, 1], and now gives [0, .25, .75, 1]. Keras 3 loads such a
model without a word. modelfix builds the old result from a repeat and a moving average. A Lambda's
resize to a fixed size becomes a weighted sum of rows, and then of columns.""",
)


@step(RULE, order=420)
def resize_as_before(model: KerasModel, options: Options) -> Iterator[Finding]:
    """Rebuild each old resize from what Keras 3 has, and yield a finding."""

    def is_old_upsampling(node: Node) -> bool:
        is_bilinear = layer_of(node).config.get("interpolation") == "bilinear"
        return node.op == "UpSampling2D" and is_bilinear and not model.release.has_half_pixel_resize

    names = rewrite(model, is_old_upsampling, _upsampled)
    if any("coordinates" in layer.config for layer in model.layers()):
        from modelfix.formats.keras.operators.shapes import shapes_of

        known = shapes_of(model)
        sizes = {
            node: known[node.inputs[0]].shape[-3:-1]
            for graph in model.graphs()
            for node in graph.nodes
            if _is_old_resize(node) and node.inputs[0] in known
        }
        fixed = {node: pair for node, pair in sizes.items() if None not in pair}
        names += rewrite(
            model, fixed.__contains__, lambda draft: _resized(draft, fixed[draft.node])
        )
    if names:
        yield RULE.fixed(f"kept the old sampling of {listed(names)}", names)


def _upsampled(draft: Draft) -> Value:
    """The mean of the next `factor` values of a repeated row runs linearly between its pixels."""
    (x,), config = draft.args, draft.old.config
    size, order = config["size"], config.get("data_format") or "channels_last"
    for axis in (2, 3) if order == "channels_first" else (1, 2):
        last = draft.op("GetItem", x, (*[slice(None)] * axis, slice(-1, None)))
        x = draft.op("Concatenate", [x, last], axis=axis)
    x = draft.call(changed_copy(draft.old, interpolation="nearest"), "repeat", x)
    x = draft.layer(
        "AveragePooling2D", "mean", x, pool_size=size, strides=[1, 1], data_format=order
    )
    return draft.layer("Cropping2D", "crop", x, cropping=[[0, 1], [0, 1]], data_format=order)


def _is_old_resize(node: Node) -> bool:
    config = layer_of(node).config
    is_plain = config.get("interpolation") in ("bilinear", "nearest")
    return node.op == "ops.Resize" and is_plain and {"size", "coordinates"} <= config.keys()


def _resized(draft: Draft, sizes: Any) -> Value:
    """The positions are worked out in float32, as TensorFlow does, since they are rounded next."""
    import numpy as np

    x: Value = draft.args[0]
    config = draft.old.config
    is_aligned = config["coordinates"] == "align_corners"
    if config["interpolation"] == "bilinear":
        x = draft.op("Cast", x, dtype="float32")
    for axis, old, new in zip((-3, -2), sizes, config["size"], strict=True):
        ratio = (old - 1) / (new - 1) if is_aligned and new > 1 else old / new
        places = np.arange(new, dtype="float32") * np.float32(ratio)
        if config["interpolation"] == "nearest":
            nearest = np.minimum((places + 0.5 * is_aligned).astype("int32"), old - 1)
            x = draft.op("Take", x, nearest, axis=axis)
            continue
        lower = places.astype("int32")
        before, after = (
            draft.op("Take", x, np.minimum(n, old - 1), axis=axis) for n in (lower, lower + 1)
        )
        share = (places - lower).astype("float32").reshape(-1, *[1] * (-1 - axis))
        x = draft.op(
            "Add", before, draft.op("Multiply", draft.op("Subtract", after, before), share)
        )
    return x
