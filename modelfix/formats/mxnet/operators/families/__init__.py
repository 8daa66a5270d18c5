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
    heads,
    images,
    indexing,
    joining,
    linear,
    multibox,
    normalization,
    pooling,
    proposals,
    ranking,
    recurrent,
    reductions,
    regions,
    reshaping,
    sequences,
    slicing,
    unary,
    warping,
)
from modelfix.formats.mxnet.operators.registry import LOWERINGS

FAMILIES = (
    *(convolution, pooling, linear, normalization, activations, heads, recurrent, sequences),
    *(attention, control_flow, unary, arithmetic, reductions, ranking, reshaping, slicing),
    *(joining, indexing, creation, images, warping, boxes, multibox, proposals, regions),
)

__all__ = ["FAMILIES", "LOWERINGS"]
