"""Write a source and an export with one signature, and validate the second against the first."""

import re

import numpy as np

from tests.onnx_support import failure, gate, write
from tests.support import normal

ROWS = "(float[N, 6] x) => (float[N, 6] y)"
STEPS = "(float[N, T, 6] x) => (float[N, T, 6] y)"
IMAGES = "(float[N, 3, H, W] x) => (float[N, 3, P, Q] y)"
WORDS = "(int64[N, T] ids) => (float[N, T, 2] y)"
# Nodes that count the steps of x in `places`. They need the constants zero and one.
PLACES = "t = Shape<start=1, end=2>(x)  n = Squeeze(t)  places = Range(zero, n, one) "
CONSTANTS = {"zero": 0, "one": 1, "axis1": [1], "axis2": [2], "nought": 0.0, "w": normal(6, 6)}


def written(signature, body, name, **constants):
    """Return a model with those of the constants that it reads. A Python float is a float32."""
    words = set(re.findall(r"\w+", body))
    used = {
        key: np.float32(value) if isinstance(value, float) else value
        for key, value in (CONSTANTS | constants).items()
        if key in words
    }
    return write(f"{signature} {{ {body} }}", name, **used)


def compared(signature, source, export=None, changed=None, options=None, **constants):
    """Return the report. The export has the source's nodes or its own, and `changed` constants."""
    original = written(signature, source, "source.onnx", **constants)
    path = written(signature, export or source, "model.onnx", **constants | (changed or {}))
    return gate(path, against=original, **options or {})


def trigger(report):
    """Return the words for a mismatch, which the message and the report must both have."""
    words = report.validation.witness.trigger
    assert f"It differs {words}" in failure(report, "mismatch")
    return words


def unreached(report):
    return [(each.kind, each.detail) for each in report.validation.coverage.unreached]
