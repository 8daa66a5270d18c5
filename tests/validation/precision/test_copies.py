"""onnxruntime's float16 and int8 copies of a CNN and an encoder, sound and with a wrong scale."""

import re

import pytest

from tests.onnx_support import failure, gate
from tests.validation.precision.support import (
    dynamic_int8,
    float16,
    images,
    sentences,
    static_int8,
    times_8,
)
from tests.validation.python.support import Cnn, Encoder, exported_cnn, exported_encoder, seeded

pytestmark = pytest.mark.usefixtures("in_one_process")
MODELS = {"cnn": (Cnn, exported_cnn, images), "encoder": (Encoder, exported_encoder, sentences)}
LIMITS = {"float16": 50, "dynamic": 30, "QDQ": 20, "QOperator": 20}


def copy_of(model, form):
    """Return the module, its export in float32, and the copy."""
    build, export, feeds = MODELS[model]
    path = export(module := seeded(build))
    if form in ("float16", "dynamic"):
        return module, path, (float16 if form == "float16" else dynamic_int8)(path)
    # Eight bits cannot hold an attention mask beside the scores, so an encoder's stays in float.
    kinds = ["MatMul", "Gather"] if model == "encoder" else None
    return module, path, static_int8(path, feeds(), form=form, op_types_to_quantize=kinds)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("model", "form", "scale", "layer"),
    [
        ("cnn", "float16", "head.weight", "head"),
        ("cnn", "dynamic", "onnx::Conv_33_scale", "blocks.0.conv"),
        slow("cnn", "QDQ", "onnx::Conv_37_quantized_scale", "blocks.1.conv"),
        slow("cnn", "QOperator", "x_scale", "stem.0"),
        slow("encoder", "dynamic", "onnx::MatMul_204_scale", "layer.0.attention.query"),
        ("cnn", "QDQ", "head.weight_scale", "head"),
        slow("cnn", "QOperator", "stem.0.weight_scale", "stem.0"),
        ("encoder", "float16", "words.weight", "words"),
        ("encoder", "dynamic", "types.weight_scale", "types"),
        ("encoder", "QDQ", "places.weight_scale", "places"),
        slow("encoder", "QOperator", "types.weight_scale", "types"),
    ],
)
def test_a_copy_passes_at_a_limit_and_a_wrong_scale_ranks_first(model, form, scale, layer):
    module, _, copy = copy_of(model, form)
    report = gate(copy, against=module, min_snr=LIMITS[form], min_cosine=0.99, effort=0.01)
    assert report.verdict == "verified", report.findings
    report = gate(times_8(copy, scale), against=module, min_snr=LIMITS[form], effort=0)
    assert f"adds the most error is {layer} (" in failure(report, "mismatch")
    assert report.validation.precision.layers[0].node == layer


def test_without_a_limit_a_copy_fails_and_the_offered_flag_passes():
    _, source, copy = copy_of("cnn", "QDQ")
    message = failure(gate(copy, against=source), "mismatch")
    assert "The export is quantized, and its source is not" in message
    assert "--min-snr, --min-cosine or --min-top1" in message
    offered = int(re.search(r"--min-snr (\d+) would pass", message)[1])
    assert offered >= LIMITS["QDQ"]
    assert gate(copy, against=source, min_snr=offered).verdict == "verified"
    failure(gate(copy, against=source, min_snr=offered + 1), "mismatch")


def test_samples_stay_within_the_calibrated_range():
    module, _, copy = copy_of("cnn", "QDQ")
    seen = []
    module.register_forward_pre_hook(lambda _, args: seen.append(args[0]))
    notes = gate(copy, against=module, min_snr=20).validation.notes
    assert "x was kept within its calibrated range, from 0 to 1" in notes
    assert min(x.min() for x in seen) >= 0 and 0.9 < max(x.max() for x in seen) <= 1
