"""Exports by MXNet's own `mx.onnx`, against the checkpoints that they were made from."""

import sys
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from modelfix.validation.references.mxnet import reference
from tests.onnx_support import failure, gate, write
from tests.real_mxnet import mx
from tests.support import exported, mlp, normal, save

pytestmark = pytest.mark.usefixtures("in_one_process")

sym, nn = mx.sym, mx.gluon.nn
DATA = sym.var("data")


@pytest.fixture
def export(monkeypatch):
    """`mx.onnx` needs two tables of types that onnx has since dropped."""
    codes = {np.dtype(name): helper.np_dtype_to_tensor_dtype(np.dtype(name)) for name in "fdqi?"}
    mapping = SimpleNamespace(
        NP_TYPE_TO_TENSOR_TYPE=codes,
        TENSOR_TYPE_TO_NP_TYPE={code: dtype for dtype, code in codes.items()},
    )
    monkeypatch.setattr(onnx, "mapping", mapping, raising=False)
    monkeypatch.setitem(sys.modules, "onnx.mapping", mapping)
    monkeypatch.setattr(onnx.defs, "onnx_opset_version", lambda: 13)

    def export(graph, *shapes):
        types = [np.float32] * len(shapes)
        proto = onnx.load(mx.onnx.export_model(str(graph), "model-0000.params", shapes, types))
        proto.ir_version, proto.opset_import[0].version = 8, 13
        return proto

    return export


def test_one_percent_in_one_convolution(export):
    net = nn.HybridSequential(prefix="net_")
    with net.name_scope():
        for _ in range(3):
            net.add(nn.Conv2D(4, 3, padding=1), nn.BatchNorm(), nn.Activation("tanh"))
        net.add(nn.Dense(3))
    graph, _ = exported(net, normal(1, 3, 8, 8))
    proto = export(graph, (1, 3, 8, 8))
    report = gate(write(proto), against=graph)
    assert (report.verdict, report.validation.reference) == ("verified", "MXNet 1.9.1")
    (tensor,) = (each for each in proto.graph.initializer if each.name == "net_conv1_weight")
    tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor) * 1.01, tensor.name))
    start = gate(write(proto), against=graph).validation.first_divergence
    assert (start.node, start.op) == ("net_conv1_fwd", "Convolution")


def test_a_gamma_that_mxnet_ignores(export):
    layer = sym.Convolution(DATA, kernel=(3, 3), num_filter=4, name="conv")
    graph = save(sym.tanh(sym.BatchNorm(layer, fix_gamma=True, name="norm")), data=(2, 4, 7, 7))
    report = gate(write(export(graph, (2, 4, 7, 7))), against=graph)
    assert "differs is norm (BatchNorm)" in failure(report, "mismatch")


def shared_layer():
    weights = {"weight": sym.var("fc_weight"), "bias": sym.var("fc_bias")}
    return lambda x: sym.FullyConnected(x, num_hidden=4, name="fc", **weights)


def test_a_head_with_the_name_of_an_earlier_node(export):
    layer = shared_layer()
    graph = save(layer(layer(DATA)), data=(3, 4))
    message = failure(gate(write(export(graph, (3, 4))), against=graph), "mismatch")
    assert "differs is fc (FullyConnected)" in message
    assert "number 2 of 2 with that name" in message


def test_two_heads_of_one_name(export):
    layer = shared_layer()
    graph = save(sym.Group([layer(DATA), layer(sym.exp(DATA))]), data=(3, 4))
    report = gate(write(export(graph, (3, 4))), against=graph)
    assert "not in its place is number 2, fc" in failure(report, "interface-mismatch")
    assert report.validation.first_divergence.node == "fc"


def test_without_mxnet_only_a_recording_verifies(export, monkeypatch):
    graph = save(mlp(), data=(2, 4))
    path = write(export(graph, (2, 4)))
    assert gate(path, against=graph, save_data="data.npz").verdict == "verified"
    monkeypatch.setattr(reference, "find_spec", lambda name: None)
    assert "pip install" in failure(gate(path, against=graph), "cannot-compare", 2)
    assert gate(path, data="data.npz").verdict == "verified"
