"""Flip the convolution kernels of a model that ran on Theano."""

import re
from collections.abc import Iterator
from functools import partial

from modelfix.core.findings import Finding, Rule, counted, listed
from modelfix.core.options import Options
from modelfix.formats.keras.graph.editing import names_of
from modelfix.formats.keras.graph.model import KerasModel
from modelfix.transforms.steps import step

RULE = Rule(
    "MF143",
    "theano-kernels",
    """The model ran on Theano, whose convolutions flip their kernels. Those of Keras 3 do not.

Keras 3 loads such weights without a word, and computes other numbers. modelfix stores the kernels
flipped on every spatial axis. Keras 1 does not record its backend: `--keras-backend` states it.""",
)

# Keras flipped a depthwise kernel itself before Theano did, so that one stays.
_FLIPS = re.compile(r"Conv[123]D(Transpose)?|ConvLSTM2D")


@step(RULE, order=150)
def flip_kernels(model: KerasModel, options: Options) -> Iterator[Finding]:
    """Flip each kernel that Theano would have, and yield a finding."""
    layers = [layer for layer in model.layers() if _FLIPS.fullmatch(layer.class_name)]
    if model.release.backend != "theano" or not layers:
        return
    import numpy as np

    for layer in layers:
        for role in layer.weights.keys() - {"bias"}:
            kernel = layer.weights[role]
            spatial = tuple(range(len(kernel.shape) - 2))
            layer.weights[role] = kernel.derived(kernel.shape, partial(np.flip, axis=spatial))
    names = names_of(layers)
    yield RULE.fixed(
        f"flipped the kernels of {counted(len(names), 'layer')}\n{listed(names)}", names
    )
