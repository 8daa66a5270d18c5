"""The lowerings of MXNet's operators, one module for each family.

Importing a family registers its operators. A lowering returns its operator's outputs. It has a
docstring only if it has limits, which docs/operators.md prints; all else is said in comments.
"""

from modelfix.formats.mxnet.operators.families import (
    activations,
    arithmetic,
    attention,
    boxes,
    control_flow,
    convolution,
    creation,
    diagonals,
    fused,
    heads,
    images,
    indexing,
    joining,
    linear,
    linear_algebra,
    multibox,
    normalization,
    patches,
    pooling,
    proposals,
    quantized,
    ranking,
    recurrent,
    reductions,
    regions,
    reshaping,
    selection,
    sequences,
    slicing,
    special,
    statistics,
    unary,
    warping,
)
from modelfix.formats.mxnet.operators.registry import LOWERINGS

FAMILIES = (
    *(convolution, pooling, linear, normalization, activations, heads, recurrent, sequences),
    *(attention, control_flow, unary, special, arithmetic, reductions, statistics, ranking),
    *(reshaping, slicing, joining, indexing, selection, diagonals, creation, patches, images),
    *(linear_algebra, warping, boxes, multibox, proposals, regions, quantized, fused),
)

__all__ = ["FAMILIES", "LOWERINGS"]
