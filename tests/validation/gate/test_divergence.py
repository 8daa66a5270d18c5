"""The first layer that differs, under its name in the source."""

import tracemalloc

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

from modelfix.validation.comparison import pairing
from tests.onnx_support import failure, gate, model, write
from tests.support import normal

pytestmark = pytest.mark.usefixtures("in_one_process")

LAYERS = 5


def network(spoiled=None):
    """Residual blocks of one shape, so that only their values tell the tensors apart."""
    lines, weights = ["t0 = Identity(x)"], {"v": abs(normal(4)) + 1, "s": normal(4)}
    for n in range(LAYERS):
        weights[f"w{n}"] = normal(4, 4, 3, 3, seed=n) / 6 * (1.01 if n == spoiled else 1)
        lines += [
            f"[conv{n}] c{n} = Conv<pads=[1, 1, 1, 1]>(t{n}, w{n})",
            f"[norm{n}] b{n} = BatchNormalization(c{n}, s, s, s, v)",
            f"[act{n}] r{n} = Relu(b{n})  [sum{n}] t{n + 1} = Add(r{n}, t{n})",
        ]
    body = f"{' '.join(lines)} y = GlobalAveragePool(t{LAYERS})"
    return model(f"(float[1, 4, 8, 8] x) => (float[1, 4, 1, 1] y) {{ {body} }}", **weights)


def renamed(proto, name=lambda number: f"tensor{number}"):
    inner = [output for node in proto.graph.node for output in node.output if output != "y"]
    names = {old: name(number) for number, old in enumerate(inner)}
    for node in proto.graph.node:
        node.name = ""
        node.input[:], node.output[:] = (
            [names.get(old, old) for old in side] for side in (node.input, node.output)
        )
    return proto


def misleading(proto):
    """The source's own names, on other tensors."""
    return renamed(proto, lambda number: f"conv{number - 2}")


def fused(proto):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = "fused.onnx"
    onnxruntime.InferenceSession(proto.SerializeToString(), options, ["CPUExecutionProvider"])
    proto = onnx.load("fused.onnx")
    assert "BatchNormalization" not in [node.op_type for node in proto.graph.node]
    del proto.graph.value_info[:]
    return renamed(proto)


@pytest.mark.parametrize("spoiled", [0, 2, LAYERS - 1])
@pytest.mark.parametrize("export", [lambda proto: proto, renamed, misleading, fused])
def test_one_percent_in_one_convolution(export, spoiled):
    source = write(network(), "source.onnx")
    assert gate(write(export(network())), against=source).verdict == "verified"
    report = gate(write(export(network(spoiled))), against=source)
    assert f"The first node that differs is conv{spoiled} (Conv)" in failure(report, "mismatch")
    start = report.validation.first_divergence
    assert (start.node, start.op, 1e-3 < start.error < 0.1) == (f"conv{spoiled}", "Conv", True)


@pytest.mark.parametrize("export", [renamed, fused])
def test_behind_a_softmax_that_is_always_certain(export):
    def certain(spoiled=None):
        proto = network(spoiled)
        proto.graph.node[-1].output[0] = "pooled"
        proto.graph.initializer.append(numpy_helper.from_array(np.float32(1e4), "gain"))
        proto.graph.node.add(op_type="Mul", input=["pooled", "gain"], output=["logits"])
        proto.graph.node.append(helper.make_node("Softmax", ["logits"], ["y"], axis=1))
        return proto

    source = write(certain(), "source.onnx")
    assert gate(write(export(certain())), against=source).verdict == "verified"
    message = failure(gate(write(export(certain(2))), against=source), "mismatch")
    assert "The samples do not show it in y" in message
    assert "differs is conv2 (Conv)" in message


def test_one_wrong_weight_among_all():
    proto = network()
    (tensor,) = (each for each in proto.graph.initializer if each.name == "w3")
    values = numpy_helper.to_array(tensor).copy()
    values[1, 2, 0, 0] += 0.3
    tensor.raw_data = values.tobytes()
    report = gate(write(renamed(proto)), against=write(network(), "source.onnx"))
    assert report.validation.first_divergence.node == "conv3"


def test_memory_does_not_grow_with_depth(monkeypatch):
    size = 2**14
    monkeypatch.setattr(pairing, "VALUES_AT_ONCE", 12 * size)

    def peak(depth):
        layers = " ".join(f"m{n} = Mul(t{n}, k{n})  t{n + 1} = Sin(m{n})" for n in range(depth))
        graph = f"(float[{size}] t0) => (float[{size}] t{depth}) {{ {layers} }}"
        weights = {f"k{n}": np.float32(1 + (n + 1) / 1000) for n in range(depth)}
        source = write(graph, "source.onnx", **weights)
        export = write(graph, **weights | {f"k{depth - 2}": np.float32(2)})
        tracemalloc.start()
        try:
            assert gate(export, against=source).validation.first_divergence.node == f"m{depth - 2}"
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(3)  # The imports.
    assert peak(32) < 1.5 * peak(8)
