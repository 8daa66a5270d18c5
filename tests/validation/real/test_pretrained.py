"""Pretrained models from Hugging Face, through both of torch's exporters and the command line.

pip install -e ".[pretrained]" && pytest -m slow tests/validation/real
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

from tests.validation.precision.support import times_8

pytestmark = pytest.mark.slow
pytest.importorskip("transformers")
SOURCES = Path(__file__).with_name("sources.py")
CHANGED = {
    "distilbert": "transformer.layer.3.attention.v_lin",
    "distilgpt2": "transformer.h.2.mlp.c_fc",
    "resnet18": "layer3.0.conv2",
}


def validated(path, source, *flags, **environment):
    command = [sys.executable, "-m", "modelfix", "validate", path, "--against", source, *flags]
    subprocess.run([*command, "--report", "report.json"], env=os.environ | environment)
    report = Path("report.json")
    (model,) = json.loads(report.read_text())["models"]
    report.unlink()
    return model


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("exporter", ["torchscript", "dynamo"])
@pytest.mark.parametrize("name", CHANGED)
def test_an_export_is_verified_and_a_changed_weight_is_placed(name, exporter):
    from tests.validation.real.sources import export

    export(name, "model.onnx", dynamo=exporter == "dynamo")
    report = validated("model.onnx", f"{SOURCES}:{name}")
    assert (report["verdict"], report["exit_code"]) == ("verified", 0)
    if name == "distilgpt2":
        tried = report["validation"]["input_shapes"]
        lengths = {shapes["past_key_values.0.key"][2] for shapes in tried}
        assert min(lengths) == 0 < max(lengths)
    report = validated("model.onnx", f"{SOURCES}:{name}", CHANGED_MODULE=CHANGED[name])
    assert (report["verdict"], report["exit_code"]) == ("failed", 1)
    assert report["validation"]["first_divergence"]["node"] == CHANGED[name]


def test_a_public_int8_encoder_passes_at_a_limit_and_a_wrong_scale_ranks_first():
    from huggingface_hub import hf_hub_download

    source, copy = (
        hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx")
        for name in ("model", "model_quantized")
    )
    assert validated(copy, source, "--min-snr", "10")["verdict"] == "verified"
    layer = "/encoder/layer.3/attention/output/dense/MatMul"
    product = next(x for x in onnx.load(source).graph.node if x.name == layer)
    wrong = times_8(copy, f"{product.input[1]}_scale")
    report = validated(wrong, source, "--min-snr", "10", "--effort", "0")
    assert report["verdict"] == "failed"
    assert report["validation"]["precision"]["layers"][0]["node"] == layer
