"""Networks that MXNet itself fused and quantized, against what it then computes."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path
from shutil import copy

import numpy as np
import onnx
import pytest

from modelfix.validation.precision.measures import closeness_of
from tests.formats.mxnet.quantizing import RECIPES
from tests.real_mxnet import mx
from tests.support import edit, refusal, repair, run_onnx, stored

# A value that lies between two steps may round either way, and later layers spread that.
LOWEST_SNR = 30


def quantize(folder, *names):
    command = [sys.executable, "-m", "tests.formats.mxnet.quantizing", *names]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[3])}
    subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """A function that copies one of the networks here, and returns its graph."""
    quantize(folder := tmp_path_factory.mktemp("quantized"), *RECIPES)

    def fetch(name):
        for ending in (".npz", "-0000.params", "-symbol.json"):
            copy(folder / f"{name}{ending}", ".")
        return Path(f"{name}-symbol.json")

    return fetch


@pytest.mark.parametrize("name", RECIPES)
def test_gives_mxnets_numbers(written, name):
    report, recorded = repair(written(name)), np.load(f"{name}.npz")
    (got,) = run_onnx(report, data=recorded["data"])
    assert got.shape == recorded["answer"].shape
    assert closeness_of(got, recorded["answer"]).snr > (100 if "float" in name else LOWEST_SNR)


def test_calibrated_ranges_become_stored_scales_and_the_weights_int8(written):
    graph = onnx.load(repair(written("residual")).files[-1]).graph
    types = {tensor.name: tensor.data_type for tensor in graph.initializer}
    pairs = [node for node in graph.node if node.op_type.endswith("uantizeLinear")]
    assert all(node.input[1] in types for node in pairs)
    sources = {node.output[0]: node.input[0] for node in pairs}
    layers = [node for node in graph.node if node.op_type in ("Conv", "Gemm")]
    assert Counter(types[sources[node.input[1]]] for node in layers) == {onnx.TensorProto.INT8: 8}


def test_is_judged_by_the_limits_for_reduced_precision(written):
    report = repair(written("perceptron-channels"), validate=True, effort=0, min_snr=LOWEST_SNR)
    assert report.verdict == "verified", report.findings
    assert report.validation.precision.reason == "the source is quantized"


def test_a_missing_range_is_a_missing_weight(written):
    path, params = written("perceptron"), "perceptron-0000.params"
    kept = {key: x for key, x in stored(params).items() if "0_weight_quantize_max" not in key}
    mx.nd.save(params, {key: mx.nd.array(x, dtype=x.dtype) for key, x in kept.items()})
    assert "fullyconnected0_weight_quantize_max" in refusal(path, "missing-weights")


def test_a_fused_node_that_lost_its_subgraph_is_refused(written):
    def drop_subgraphs(document):
        for node in document["nodes"]:
            node.pop("subgraphs", None)

    path = edit(written("mobile"), drop_subgraphs)
    assert "does not start with a Convolution" in refusal(path, "unsupported-attribute")


def test_a_fused_node_that_lost_an_input_is_refused(written):
    def drop_input(document):
        next(node for node in document["nodes"] if "subgraphs" in node)["inputs"].pop()

    path = edit(written("residual-float"), drop_input)
    assert "do not fit the BatchNorm" in refusal(path, "unsupported-attribute")


@pytest.mark.slow
@pytest.mark.parametrize("name", RECIPES)
def test_is_verified(written, name):
    report = repair(written(name), validate=True, min_snr=20)
    assert report.verdict == "verified", report.findings


@pytest.mark.slow
def test_resnet18_from_quantize_net():
    quantize(".", "resnet18_v1")
    report = repair("resnet18_v1-symbol.json", validate=True, min_snr=LOWEST_SNR)
    assert report.verdict == "verified", report.findings
