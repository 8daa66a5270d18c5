"""The lowerings, by family. Importing this package fills the table."""

from modelfix.formats.keras.operators.families import (
    activations,
    arithmetic,
    arrays,
    attention,
    categories,
    convolution,
    core,
    images,
    merging,
    normalization,
    pooling,
    recurrent,
    reductions,
    reshaping,
    wrappers,
)
from modelfix.formats.keras.operators.registry import LOWERINGS

__all__ = ["FAMILIES", "LOWERINGS"]

FAMILIES = (
    activations,
    arithmetic,
    arrays,
    attention,
    categories,
    convolution,
    core,
    images,
    merging,
    normalization,
    pooling,
    recurrent,
    reductions,
    reshaping,
    wrappers,
)
