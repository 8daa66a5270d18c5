"""SSD's anchors and detections."""

import math
from typing import Literal

import numpy as np

from modelfix.export.builder import Builder
from modelfix.export.functions import arange, concat, gather_along, reduce, stack, top, where
from modelfix.export.tensor import Tensor
from modelfix.formats.mxnet.operators.families.boxes import (
    box_decode,
    marked_first,
    rows_at,
    survivors,
)
from modelfix.formats.mxnet.operators.families.ranking import place_of
from modelfix.formats.mxnet.operators.registry import Floats, lowers


@lowers("_contrib_MultiBoxPrior")
def prior(
    onnx: Builder,
    x: Tensor,
    *,
    sizes: Floats = (1,),
    ratios: Floats = (1,),
    clip: bool = False,
    steps: Floats = (-1, -1),
    offsets: Floats = (0.5, 0.5),
) -> Tensor:
    _, _, height, width = x.sizes(4)
    # A cell has an anchor for each size at the first ratio, and each other ratio at the first size.
    kinds = [(size, ratios[0]) for size in sizes] + [(sizes[0], ratio) for ratio in ratios[1:]]
    half_width = onnx.constant([s * math.sqrt(r) / 2 for s, r in kinds], "float32") * height / width
    half_height = onnx.constant([s / math.sqrt(r) / 2 for s, r in kinds], "float32")
    places = [
        arange(onnx, n, "float32") + by for n, by in zip((height, width), offsets, strict=True)
    ]
    down, across = (
        (place * steps[axis] if min(steps) > 0 else place / place.shape[0]).along(axis, 3)
        for axis, place in enumerate(places)
    )
    sides = (across - half_width, down - half_height, across + half_width, down + half_height)
    anchors = stack((side.expand((height, width, len(kinds))) for side in sides), 3)
    anchors = anchors.reshape((1, height * width * len(kinds), 4))
    return (anchors.clip(0, 1) if clip else anchors).cast(x.dtype)


@lowers("_contrib_MultiBoxDetection", decisive=True)
def detection(
    onnx: Builder,
    chances: Tensor,
    offsets: Tensor,
    anchors: Tensor,
    *,
    clip: bool = True,
    threshold: float = 0.01,
    background_id: Literal[0] = 0,
    nms_threshold: float = 0.5,
    force_suppress: bool = False,
    variances: Floats = (0.1, 0.1, 0.2, 0.2),
    nms_topk: int = -1,
) -> Tensor:
    """Follows MXNet's CPU kernel, also in what the rows with class -1 hold."""
    batch, class_count, count = chances.sizes(3)
    onnx.at_least(class_count, 2, "it needs a class besides the background")
    onnx.same_shape(offsets.shape, (batch, count * 4))
    x, y, width, height = variances
    offsets = offsets.reshape((batch, count, 4))
    boxes = box_decode(
        onnx, offsets, anchors, std0=x, std1=y, std2=width, std3=height, format="corner"
    )
    foreground = chances.narrow(1, 1, class_count)
    scores, ids = reduce("Max", foreground, [1]), place_of("ArgMax", foreground, 1)
    labelled = stack([ids.cast(scores.dtype), scores], 2)
    table, valid = concat([labelled, boxes.clip(0, 1) if clip else boxes], 2), scores >= threshold
    # The valid rows in the anchors' order. MXNet leaves these wherever it writes no ranked row.
    as_found = rows_at(where(valid.unsqueeze(2), table, -1), marked_first(valid))
    if not 0 < nms_threshold <= 1:
        return as_found

    order = top(where(valid, scores, -math.inf), count)[1]
    table, ranked = rows_at(table, order), gather_along(valid, order, 1)
    if nms_topk > 0:
        ranked &= arange(onnx, count) < nms_topk
    classes, _, *box = table.columns(6)
    # MXNet suppresses at the threshold itself, and ONNX only above it.
    overlap = float(np.nextafter(np.float32(nms_threshold), np.float32(0)))
    keep = survivors(box, ranked, None if force_suppress else classes, overlap)
    details = where(ranked.unsqueeze(2), table, as_found).narrow(2, 1, 6)
    return concat([where(keep, classes, -1).unsqueeze(2), details], 2)
