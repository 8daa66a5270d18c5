"""Build LocallyConnected from a gather of each position's patch, and an EinsumDense."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any

from modelfix.core.faults import BROKEN_GRAPH
from modelfix.core.findings import Refusal
from modelfix.core.graph import Value
from modelfix.formats.keras.graph.editing import Draft
from modelfix.formats.keras.graph.model import KerasModel
from modelfix.formats.keras.graph.records import Layer, layer_of
from modelfix.formats.keras.graph.weights import KerasWeight

if TYPE_CHECKING:
    from numpy.typing import NDArray

CLASSES = ("LocallyConnected1D", "LocallyConnected2D")
# The key under which a layer's config gets the shape of its input, without the batch.
INPUT_SHAPE = "known_input_shape"


def note_input_shapes(model: KerasModel) -> bool:
    """Give each of these layers its input's shape, where that is known. Return whether any got one.

    The shapes after such a layer are known only once it is replaced.
    """
    waiting = []
    for node in (node for graph in model.graphs() for node in graph.nodes):
        layer, outer_axes = layer_of(node), 1
        while layer.op == "TimeDistributed":
            layer, outer_axes = layer.inner["layer"], outer_axes + 1
        if layer.op in CLASSES and INPUT_SHAPE not in layer.config:
            waiting.append((layer, node.inputs[0], outer_axes))
    if not waiting:
        return False
    from modelfix.formats.keras.operators.shapes import shapes_of

    known, is_noted = shapes_of(model), False
    for layer, x, outer_axes in waiting:
        given = known[x].shape[outer_axes:] if x in known else ()
        if shape := given if given and None not in given else _implied(layer):
            layer.config[INPUT_SHAPE], is_noted = shape, True
    return is_noted


def _implied(layer: Layer) -> tuple[int, ...] | None:
    """Return the least input that the weights fit, where they show it.

    That serves after a custom layer, whose output's shape is not known yet.
    """
    kernel, windows = layer.weights["kernel"].shape, layer.config["kernel_size"]
    if len(kernel) == 2 * (len(windows) + 1):
        return kernel[: len(windows) + 1]
    if len(kernel) != 3 or not (len(windows) == 1 or "bias" in layer.weights):
        return None
    sizes = kernel[:1] if len(windows) == 1 else layer.weights["bias"].shape[:2]
    steps = zip(sizes, _strides(layer.config), windows, strict=True)
    sides = [(size - 1) * stride + window for size, stride, window in steps]
    is_first = layer.config.get("data_format") == "channels_first"
    return _laid_out(sides, kernel[1] // math.prod(windows), is_first)


def _strides(config: dict[str, Any]) -> Sequence[int]:
    return [config["strides"]] if isinstance(config["strides"], int) else config["strides"]


def _laid_out(spatial: Sequence[int], depth: int, is_first: bool) -> tuple[int, ...]:
    return (depth, *spatial) if is_first else (*spatial, depth)


def locally_connected(draft: Draft) -> Value:
    """Return the output of a layer whose input's shape is noted."""
    (x,), config, weights = draft.args, draft.old.config, dict(draft.old.weights)
    is_first, filters = config.get("data_format") == "channels_first", config["filters"]
    shape = config[INPUT_SHAPE]
    channels, sides = (shape[0], shape[1:]) if is_first else (shape[-1], shape[:-1])
    places = _places(config, sides)
    pads = [(max(0, -p.min()), max(0, p.max() + 1 - n)) for p, n in zip(places, sides, strict=True)]
    if any(map(any, pads)):
        widths = [[0, 0], *([int(before), int(after)] for before, after in pads)]
        widths.insert(1 if is_first else len(widths), [0, 0])
        x = draft.op("Pad", x, pad_width=widths)
    for index, (place, (before, _)) in enumerate(zip(places, pads, strict=True)):
        x = draft.op("Take", x, (place + before).astype("int32"), axis=1 + is_first + 2 * index)
    at, within = "pq"[: len(sides)], "uv"[: len(sides)]
    patches, sizes = "".join(map(str.__add__, at, within)), [len(each) for each in places]
    if is_first:
        equation, output_shape = f"ac{patches},{at}c{within}f->af{at}", (filters, *sizes)
    else:
        equation, output_shape = f"a{patches}c,{at}{within}cf->a{at}f", (*sizes, filters)
    weights["kernel"] = _kernel(draft, places, sides, channels, is_first)
    settings = {"equation": equation, "output_shape": output_shape}
    if "bias" in weights:
        weights["bias"], settings["bias_axes"] = weights["bias"].reshaped(output_shape), f"{at}f"
    settings |= {"activation": config["activation"], **draft.penalties()}
    return draft.layer("EinsumDense", "local", x, weights, **settings)


def _places(config: dict[str, Any], sides: Sequence[int]) -> list[NDArray[Any]]:
    """Return, for each axis, the input's indices by output position and place in the window.

    `same` centres each window on a multiple of the stride, which is not a convolution's rule.
    """
    import numpy as np

    is_same = config.get("padding") == "same"
    places = []
    for side, window, stride in zip(sides, config["kernel_size"], _strides(config), strict=True):
        starts = np.arange(0, side if is_same else side - window + 1, stride)
        places.append(starts[:, None] - (window // 2 if is_same else 0) + np.arange(window))
    return places


def _kernel(
    draft: Draft, places: list[NDArray[Any]], sides: Sequence[int], channels: int, is_first: bool
) -> KerasWeight:
    """Return the kernel as (*positions, *patch, filters), from any `implementation`.

    The first stores just that. The second stores a weight for each pair of an input and an output,
    and the third only those of the pairs that are connected, sorted by output and then by input.
    """
    import numpy as np

    stored, filters, rank = draft.old.weights["kernel"], draft.old.config["filters"], len(sides)
    sizes, windows = zip(*(each.shape for each in places), strict=True)
    outputs, patch = _laid_out(sizes, filters, is_first), _laid_out(windows, channels, is_first)
    inputs = _laid_out(sides, channels, is_first)
    # Each grid spans the axes (*outputs, *patch).
    grids = np.indices((*outputs, *patch), sparse=True)
    positions, offsets = grids[is_first:][:rank], grids[rank + 1 + is_first :][:rank]
    read = [place[at, to] for place, at, to in zip(places, positions, offsets, strict=True)]
    inside = reduce(np.logical_and, ((i >= 0) & (i < n) for i, n in zip(read, sides, strict=True)))
    inside = np.broadcast_to(inside, (*outputs, *patch))
    shape = (*sizes, *patch, filters)

    def from_all_pairs(values: NDArray[Any]) -> NDArray[Any]:
        taken = [each.clip(0, side - 1) for each, side in zip(read, sides, strict=True)]
        taken.insert(0 if is_first else rank, grids[rank + 1] if is_first else grids[-1])
        return filters_last(np.where(inside, values[(*taken, *grids[: rank + 1])], 0))

    def from_connected_pairs(values: NDArray[Any]) -> NDArray[Any]:
        whole = np.zeros(inside.shape, values.dtype)
        whole[inside] = values
        return filters_last(whole)

    def filters_last(values: NDArray[Any]) -> NDArray[Any]:
        return np.moveaxis(values, 0 if is_first else rank, -1)

    if stored.shape == (math.prod(sizes), math.prod(patch), filters):
        return stored.reshaped(shape)
    if stored.shape == (*inputs, *outputs):
        return stored.derived(shape, from_all_pairs)
    if stored.shape == (np.count_nonzero(inside),):
        return stored.derived(shape, from_connected_pairs)
    message = (
        f"the kernel of {draft.node.name} has the shape {stored.shape}, "
        f"which does not fit its input of {inputs}"
    )
    raise Refusal(BROKEN_GRAPH.unfixed(f"{message}\nPass this model's own weights with --params"))
