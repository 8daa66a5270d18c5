"""Faster R-CNN's region proposals."""

import math

from modelfix.export.builder import Builder
from modelfix.export.functions import arange, concat, gather_along, reduce, stack, top, where
from modelfix.export.sizes import Dim, smaller
from modelfix.export.tensor import Tensor
from modelfix.formats.mxnet.operators.families.boxes import marked_first, rows_at, survivors
from modelfix.formats.mxnet.operators.registry import Floats, lowers


def _register(op: str, one_image: bool) -> None:
    @lowers(op, decisive=True)
    def proposal(
        onnx: Builder,
        chances: Tensor,
        offsets: Tensor,
        image_sizes: Tensor,
        *,
        rpn_pre_nms_top_n: int = 6000,
        rpn_post_nms_top_n: int = 300,
        threshold: float = 0.7,
        rpn_min_size: int = 16,
        scales: Floats = (4, 8, 16, 32),
        ratios: Floats = (0.5, 1, 2),
        feature_stride: int = 16,
        output_score: bool = False,
        iou_loss: bool = False,
    ) -> list[Tensor]:
        (batch, _, height, width), kinds = chances.sizes(4), len(scales) * len(ratios)
        batch = onnx.equal(batch, 1, "it takes one image at a time") if one_image else batch
        onnx.equal(chances.shape[1], 2 * kinds, "its channels do not match the anchors")
        onnx.same_shape(offsets.shape, (batch, 4 * kinds, height, width))
        onnx.same_shape(image_sizes.shape, (batch, 3))
        onnx.used_as(image_sizes, "image size", height * feature_stride, width * feature_stride)

        # From here on, every tensor broadcasts to (batch, height, width, kinds).
        tall, wide, zoom = (size.along(0, 4) for size in image_sizes.columns(3))
        down, across = (
            arange(onnx, n, "float32").along(a, 3) for a, n in enumerate((height, width))
        )
        shifts = offsets.reshape((batch, kinds, 4, height, width)).transpose(0, 3, 4, 1, 2)
        anchors = _anchors(down, across, scales, ratios, feature_stride)
        box = _shifted(anchors, shifts.columns(4), iou_loss)
        box = [side.clip(0, edge - 1) for side, edge in zip(box, (wide, tall) * 2, strict=True)]
        least = zoom * rpn_min_size
        small = (box[2] - box[0] + 1 < least) | (box[3] - box[1] + 1 < least)
        margin = where(small, least / 2, 0)
        box = [box[0] - margin, box[1] - margin, box[2] + margin, box[3] + margin]
        rows, columns = ((size / feature_stride).apply("Floor") for size in (tall, wide))
        scores = chances.narrow(1, kinds, 2 * kinds).move_axis(1, 3)
        scores = where(small | (down >= rows) | (across >= columns), -1, scores)

        count = height * width * kinds
        table = stack([*box, scores], 4).reshape((batch, count, 5))
        kept = smaller(count, rpn_pre_nms_top_n) if rpn_pre_nms_top_n > 0 else count
        table = _best(table, kept, rpn_post_nms_top_n, threshold)
        image = arange(onnx, batch, "float32").along(0, 3).expand(table.with_size(2, 1))
        results = [concat([image, table.narrow(2, 0, 4)], 2), table.narrow(2, 4, 5)]
        flat = [each.reshape((batch * rpn_post_nms_top_n, each.shape[2])) for each in results]
        return flat if output_score else flat[:1]


_register("_contrib_Proposal", one_image=True)
_register("_contrib_MultiProposal", one_image=False)


def _anchors(
    down: Tensor, across: Tensor, scales: Floats, ratios: Floats, stride: int
) -> list[Tensor]:
    """Return the left, top, right and bottom of the anchors at each cell of the feature map."""
    widths, heights = [], []
    for ratio in ratios:
        width = math.floor(math.sqrt(math.floor(stride * stride / ratio)) + 0.5)
        widths += [width * scale for scale in scales]
        heights += [math.floor(width * ratio + 0.5) * scale for scale in scales]
    x, y = (place * stride + (stride - 1) / 2 for place in (across, down))
    reach_x, reach_y = ((x.onnx.constant(sizes, "float32") - 1) / 2 for sizes in (widths, heights))
    return [x - reach_x, y - reach_y, x + reach_x, y + reach_y]


def _shifted(anchors: list[Tensor], shifts: list[Tensor], by_corner: bool) -> list[Tensor]:
    """Return the corners of the anchors after the predicted shifts.

    Corners are inclusive pixel positions, so a box is 1 wider than their difference.
    """
    if by_corner:
        return [shift + side for shift, side in zip(shifts, anchors, strict=True)]
    starts, ends = [], []
    for axis in (0, 1):
        size = anchors[axis + 2] - anchors[axis] + 1
        centre = shifts[axis] * size + (anchors[axis] + (size - 1) / 2)
        reach = (shifts[axis + 2].apply("Exp") * size - 1) / 2
        starts.append(centre - reach)
        ends.append(centre + reach)
    return starts + ends


def _best(table: Tensor, candidates: Dim, wanted: int, overlap: float) -> Tensor:
    """Return `wanted` rows of `table` that survive non-maximum suppression, the best first.

    Only the `candidates` best rows take part. If too few survive, they are repeated.
    """
    table = rows_at(table, top(table.at(2, 4), candidates)[1])
    left, upper, right, lower, scores = table.columns(5)
    keep = survivors([left, upper, right + 1, lower + 1], scores > -math.inf, None, overlap)
    found = reduce("Sum", keep.cast("int64"), [1], keep=True)
    turns = arange(table.onnx, wanted).unsqueeze(0).combine("Mod", found)
    return rows_at(table, gather_along(marked_first(keep), turns, 1))
