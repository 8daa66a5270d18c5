"""Box arithmetic and non-maximum suppression."""

import math
from collections.abc import Sequence
from typing import Literal

from modelfix.export import functions
from modelfix.export.builder import Builder
from modelfix.export.functions import arange, concat, full, gather, gather_along, stack, top, where
from modelfix.export.sizes import Dim, product, smaller
from modelfix.export.tensor import Misfit, Tensor
from modelfix.formats.mxnet.operators.registry import lowers

Format = Literal["corner", "center"]


def corners(x: Tensor, y: Tensor, width: Tensor, height: Tensor) -> list[Tensor]:
    """Return the left, top, right and bottom of boxes that are given by centre and size."""
    return [x - width / 2, y - height / 2, x + width / 2, y + height / 2]


def centred(left: Tensor, top: Tensor, right: Tensor, bottom: Tensor) -> list[Tensor]:
    """Return the centre's x and y, the width and the height of boxes that are given by corners."""
    return [(left + right) / 2, (top + bottom) / 2, right - left, bottom - top]


def rows_at(table: Tensor, order: Tensor) -> Tensor:
    """Return the rows of `table` (batch, rows, width) that `order` (batch, count) lists."""
    return gather_along(table, order.unsqueeze(2), 1)


def marked_first(marked: Tensor) -> Tensor:
    """Return the indices of a stable sort that moves each row's marked entries to its front."""
    return top(marked.cast("float32"), marked.shape[1])[1]


def survivors(
    box: Sequence[Tensor], valid: Tensor, classes: Tensor | None, overlap: float
) -> Tensor:
    """Run non-maximum suppression, and return a mask of the boxes that it keeps.

    A valid box is kept unless an earlier kept box of its class overlaps it by more than `overlap`.
    `box` is the four corner coordinates. All tensors are (batch, count), with the best box first.
    """
    onnx, (batch, count) = valid.onnx, valid.shape
    left, upper, right, lower = (side.cast("float32") for side in box)
    # ONNX would turn an inside-out box the right way round; to MXNet it is empty.
    boxes = stack([left, upper, right.maximum(left), lower.maximum(upper)], 2)
    # Ranks stand in for the scores, so that equal scores keep their order.
    ranks = where(valid, onnx.scalar(count, "float32") - arange(onnx, count, "float32"), 0)
    scores = ranks.unsqueeze(1)
    # The sizes given as 1 below depend on the data. Nothing computes with them.
    if classes:
        ids = where(valid, classes.cast("int64"), 0)
        present = onnx.op("Unique", ids, shape=(1,))
        column = onnx.op("Reshape", present, onnx.sizes([1, -1, 1]), shape=(1, 1, 1))
        scores = where(ids.unsqueeze(1).equals(column), scores, 0)
    limits = [onnx.sizes([count]), *(onnx.constant([v], "float32") for v in (min(overlap, 1), 0.5))]
    chosen = onnx.op("NonMaxSuppression", boxes, scores, *limits, shape=(1, 3), dtype="int64")
    # A row of `chosen` is (image, class, box). Scatter a positive mark to each (image, box).
    places = gather(chosen, onnx.sizes([0, 2]), axis=1)
    marks = gather(chosen, onnx.scalar(0, "int64"), axis=1) + 1
    return onnx.op("ScatterND", full(onnx, (batch, count), 0, "int64"), places, marks) > 0


@lowers("_contrib_box_nms", decisive=True)
def box_nms(
    onnx: Builder,
    x: Tensor,
    *,
    overlap_thresh: float = 0.5,
    valid_thresh: float = 0,
    topk: int = -1,
    coord_start: int = 2,
    score_index: int = 1,
    id_index: int = -1,
    background_id: int = -1,
    force_suppress: bool = False,
    in_format: Format = "corner",
    out_format: Format = "corner",
) -> Tensor:
    if x.rank < 2:
        raise Misfit("it needs rows of boxes")
    *outer, count, width = x.shape
    onnx.at_least(width, max(coord_start + 4, score_index + 1, id_index + 1), "a row is too short")
    if topk == 0:
        return x
    table = x.reshape((product(outer), count, width))
    valid = table.at(2, score_index) > valid_thresh
    if id_index >= 0:
        valid &= ~table.at(2, id_index).equals(background_id)
    kept: Dim = count if topk < 0 else smaller(count, topk)
    scores, order = top(where(valid, table.at(2, score_index), -math.inf), kept)
    table = rows_at(table, order)
    box = table.narrow(2, coord_start, coord_start + 4).columns(4)
    classes = table.at(2, id_index) if id_index >= 0 and not force_suppress else None
    box = corners(*box) if in_format == "center" else box
    keep = survivors(box, scores > -math.inf, classes, overlap_thresh)
    table = rows_at(where(keep.unsqueeze(2), table, -1), marked_first(keep))
    if in_format != out_format:
        old = table.narrow(2, coord_start, coord_start + 4)
        new = stack((centred if out_format == "center" else corners)(*old.columns(4)), 2)
        # MXNet takes any row whose first coordinate is negative for an empty one.
        new = where(old.narrow(2, 0, 1) < 0, old, new)
        table = concat(
            [table.narrow(2, 0, coord_start), new, table.narrow(2, coord_start + 4, width)], 2
        )
    return functions.pad(table, [0, 0], [count - kept, 0], -1).reshape(x.shape)


@lowers("_contrib_box_iou")
def box_iou(onnx: Builder, some: Tensor, others: Tensor, *, format: Format = "corner") -> Tensor:
    def sides(boxes: Tensor, axis: int) -> list[Tensor]:
        columns = [column.flatten().unsqueeze(axis) for column in boxes.columns(4)]
        return corners(*columns) if format == "center" else columns

    def area(left: Tensor, upper: Tensor, right: Tensor, lower: Tensor) -> Tensor:
        return (right - left).maximum(0) * (lower - upper).maximum(0)

    a, b = sides(some, 1), sides(others, 0)
    shared = area(a[0].maximum(b[0]), a[1].maximum(b[1]), a[2].minimum(b[2]), a[3].minimum(b[3]))
    overlap = where(shared > 0, shared / (area(*a) + area(*b) - shared), 0)
    return overlap.reshape((*some.shape[:-1], *others.shape[:-1]))


@lowers("_contrib_box_decode")
def box_decode(
    onnx: Builder,
    offsets: Tensor,
    anchors: Tensor,
    *,
    std0: float = 1,
    std1: float = 1,
    std2: float = 1,
    std3: float = 1,
    clip: float = -1,
    format: Format = "center",
) -> Tensor:
    onnx.same_shape(anchors.shape, (1, *offsets.sizes(3)[1:]))
    x, y, width, height = centred(*anchors.columns(4)) if format == "corner" else anchors.columns(4)
    dx, dy, *logs = (offsets * onnx.constant([std0, std1, std2, std3], offsets.dtype)).columns(4)
    wider, taller = ((log.minimum(clip) if clip > 0 else log).apply("Exp") for log in logs)
    return stack(corners(dx * width + x, dy * height + y, wider * width, taller * height), 2)
