"""The lowerings, by family. Importing a family registers its operators."""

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
