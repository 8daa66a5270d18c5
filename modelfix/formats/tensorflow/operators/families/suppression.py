"""Non-maximum suppression: hard, soft, by given overlaps, and over classes and images at once."""

import math
from collections.abc import Callable

from modelfix.export.builder import Builder
from modelfix.export.functions import arange, concat, gather, gather_along, pad, reduce, top, where
from modelfix.export.sizes import Dim, smaller
from modelfix.export.tensor import Tensor
from modelfix.formats.tensorflow.operators import rows
from modelfix.formats.tensorflow.operators.registry import lowers
from modelfix.formats.tensorflow.operators.values import constant


def _selected(boxes: Tensor, scores: Tensor, most: Dim, *thresholds: Tensor) -> list[Tensor]:
    """Run ONNX's operator, and return the image, the class and the box of each that it keeps."""
    onnx = boxes.onnx
    limits = [each.cast("float32").reshape((1,)) for each in thresholds]
    inputs = boxes.cast("float32"), scores.cast("float32"), onnx.sizes([most]), *limits
    kept = onnx.op("NonMaxSuppression", *inputs, shape=(onnx.measured(), 3), dtype="int64")
    return kept.columns(3)


def _hard(
    boxes: Tensor, scores: Tensor, most: Dim, overlap: Tensor, least: Tensor | None
) -> Tensor:
    boxes.onnx.same_shape(boxes.shape, (*scores.sizes(1), 4))
    least = least or boxes.onnx.constant(rows.extreme("float32", "min"), "float32")
    return _selected(boxes.unsqueeze(0), scores.along(2, 3), most, overlap, least)[2].cast("int32")


@lowers("NonMaxSuppression", decisive=2)
def first_suppression(
    onnx: Builder, boxes: Tensor, scores: Tensor, most: Dim, *, iou_threshold: float
) -> Tensor:
    return _hard(boxes, scores, most, boxes.like(iou_threshold), None)


@lowers("NonMaxSuppressionV2", "NonMaxSuppressionV3", decisive=2)
def suppression(
    onnx: Builder,
    boxes: Tensor,
    scores: Tensor,
    most: Dim,
    iou_threshold: Tensor,
    score_threshold: Tensor | None = None,
) -> Tensor:
    return _hard(boxes, scores, most, iou_threshold, score_threshold)


@lowers("NonMaxSuppressionV4", "NonMaxSuppressionV5", decisive=2)
def counted_suppression(
    onnx: Builder,
    boxes: Tensor,
    scores: Tensor,
    most: Dim,
    iou_threshold: Tensor,
    score_threshold: Tensor,
    sigma: Tensor | None = None,
    *,
    pad_to_max_output_size: bool,
) -> list[Tensor]:
    if not sigma or constant(sigma) == 0:
        kept = _hard(boxes, scores, most, iou_threshold, score_threshold)
        results = [kept, gather(scores, kept)] if sigma else [kept]
    else:
        onnx.same_shape(boxes.shape, (*scores.sizes(1), 4))
        overlaps = _overlaps_of(boxes.cast("float32"))
        results = _one_by_one(overlaps, scores, most, iou_threshold, score_threshold, sigma)
    count = results[0].count
    if pad_to_max_output_size:
        results = [onnx.op("Identity", pad(x, [0], [most - count]), shape=(most,)) for x in results]
    return [*results, onnx.scalar(count, "int32")]


@lowers("NonMaxSuppressionWithOverlaps", decisive=2)
def suppression_by_overlaps(
    onnx: Builder,
    overlaps: Tensor,
    scores: Tensor,
    most: Dim,
    overlap_threshold: Tensor,
    score_threshold: Tensor,
) -> Tensor:
    onnx.same_shape(overlaps.shape, scores.sizes(1) * 2)
    limits = overlap_threshold, score_threshold, scores.like(0)
    return _one_by_one(lambda box: gather(overlaps, box, 1), scores, most, *limits)[0]


def _overlaps_of(boxes: Tensor) -> Callable[[Tensor], Tensor]:
    """Return a function from one box's index to its intersection over union with every box."""
    corners = boxes.narrow(1, 0, 2), boxes.narrow(1, 2, 4)
    low, high = Tensor.minimum(*corners), Tensor.maximum(*corners)
    areas = reduce("Prod", high - low, [1])

    def overlaps(box: Tensor) -> Tensor:
        sides = high.minimum(gather(high, box)) - low.maximum(gather(low, box))
        shared = reduce("Prod", sides.maximum(0), [1])
        return where(shared > 0, shared / (areas + gather(areas, box) - shared), 0)

    return overlaps


def _one_by_one(
    overlaps: Callable[[Tensor], Tensor], scores: Tensor, most: Dim, *limits: Tensor
) -> list[Tensor]:
    """Return the kept boxes and their scores, from a Loop that keeps the best that is left.

    `limits` are the thresholds of overlap and of score, and the sigma of soft suppression.
    """
    onnx, first_scores = scores.onnx, scores.cast("float32")
    too_close, least, sigma = (each.cast("float32") for each in limits)
    is_soft, numbers = sigma > 0, arange(onnx, scores.count)
    decay = where(is_soft, -0.5 / sigma, 0)

    def has_any(marks: Tensor) -> Tensor:
        return reduce("Sum", marks.cast("int64"), [0]) > 0

    states = [(scores.shape, "float32"), (scores.shape, "bool")]
    with onnx.body([((), "int64"), ((), "bool"), *states]) as body:
        _, _, current, is_left = body.inputs
        # A negative score rises as it decays, which TensorFlow notices only when its turn comes.
        ranks = where(is_left, current.minimum(first_scores), -math.inf)
        best = ranks.apply("ArgMax", shape=(), dtype="int64", keepdims=0)
        overlap = overlaps(best)
        decayed = current * (decay * overlap * overlap).apply("Exp")
        is_left = is_left & ~numbers.equals(best) & (decayed > least)
        is_left = is_left & (is_soft | ~(overlap > too_close))
        body.outputs = [has_any(is_left), decayed, is_left, best, gather(current, best)]
    is_left, count = first_scores > least, onnx.measured()
    *_, kept, kept_scores = onnx.multi(
        "Loop",
        [onnx.scalar(most, "int64"), has_any(is_left), first_scores, is_left],
        [*states, ((count,), "int64"), ((count,), "float32")],
        body=body,
    )
    return [kept.cast("int32"), kept_scores.cast(scores.dtype)]


@lowers("CombinedNonMaxSuppression", decisive=2)
def combined_suppression(
    onnx: Builder,
    boxes: Tensor,
    scores: Tensor,
    per_class: Dim,
    total: Dim,
    iou_threshold: Tensor,
    score_threshold: Tensor,
    *,
    pad_per_class: bool,
    clip_boxes: bool,
) -> list[Tensor]:
    """Of equal scores, which TensorFlow leaves unordered, the lower class and box comes first."""
    (batch, count, classes), variants = scores.sizes(3), boxes.sizes(4)[2]
    onnx.same_shape(boxes.shape, (batch, count, variants, 4))
    onnx.broadcast((variants,), (classes,))
    # Where each class has its own boxes, it is suppressed as an image of its own.
    groups = (batch * variants, classes // variants, count)
    boxes, scores = boxes.transpose(0, 2, 1, 3), scores.transpose(0, 2, 1).reshape(groups)
    corners = boxes.reshape((batch * variants, count, 4))
    kept = rows.ravel(_selected(corners, scores, per_class, iou_threshold, score_threshold), groups)
    none = rows.filled(scores, (scores.count,), -math.inf)
    table = rows.scatter(none, kept, gather(scores.flatten(), kept)).reshape(
        (batch, classes * count)
    )
    total = smaller(total, per_class * classes) if pad_per_class else total
    found = reduce("Sum", (table > -math.inf).cast("int64"), [1], keep=True)
    # The kernel sorts its unused places among the boxes, with a score and a class of -1.
    is_unused = arange(onnx, total) + found < smaller(per_class, count) * classes
    best, places = top(concat([where(is_unused, table.like(-1), -math.inf), table], 1), total)
    is_given = arange(onnx, total) < found
    is_box, places = is_given & (places >= total), (places - total).maximum(0)
    corners = boxes.reshape((batch, variants * count, 4))
    corners = gather_along(corners, places.combine("Mod", variants * count).unsqueeze(2), 1)
    return [
        where(is_box.unsqueeze(2), corners.clip(0, 1) if clip_boxes else corners, 0),
        where(is_given, best, 0),
        where(is_box, places / count, -is_given.cast("int64")).cast("float32"),
        found.minimum(total).squeeze(1).cast("int32"),
    ]
