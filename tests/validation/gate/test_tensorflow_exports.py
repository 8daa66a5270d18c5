"""Exports that are renamed, transposed and fused, against their TensorFlow sources."""

from pathlib import Path

import onnx
import onnxruntime
import pytest

from tests.onnx_support import failure, gate, write
from tests.support import normal, repair

pytestmark = pytest.mark.usefixtures("in_one_process")


@pytest.fixture(scope="module")
def tf():
    import tensorflow

    return tensorflow


def kernels(spoiled=None):
    return [normal(3, 3, 4, 4, seed=n) / 6 * (1.01 if n == spoiled else 1) for n in range(3)]


def network(tf, x, weights):
    for number, kernel in enumerate(weights):
        with tf.name_scope(f"block{number}"):
            y = tf.nn.bias_add(tf.nn.conv2d(x, kernel, 1, "SAME", name="conv"), normal(4))
            scale = abs(normal(4, seed=number)) + 1
            y, _, _ = tf.compat.v1.nn.fused_batch_norm(y, *[scale] * 4, is_training=False)
            x = tf.nn.relu(y + 2) + x
    return {"scores": tf.reduce_mean(x, [1, 2], name="scores"), "map": tf.tanh(x / 9, name="map")}


def frozen(tf, spoiled=None):
    with tf.Graph().as_default() as graph:
        network(tf, tf.compat.v1.placeholder("float32", [None, 8, 8, 4], "x"), kernels(spoiled))
    return graph.as_graph_def()


def export(graph_def, outputs=("scores",), names=None):
    """onnxruntime fuses the layers of modelfix's export, and the inner tensors lose their names."""
    Path("other.pb").write_bytes(graph_def.SerializeToString())
    (path,) = (f for f in repair("other.pb", outputs=outputs).files if f.endswith(".onnx"))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = "fused.onnx"
    onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    model = onnx.load("fused.onnx")
    graph = model.graph
    assert "BatchNormalization" not in [node.op_type for node in graph.node]
    names = {**(names or {name: f"{name}:0" for name in ("x", *outputs)})}

    def renamed(name):
        return names.setdefault(name, f"t{len(names)}")

    del graph.value_info[:], model.opset_import[1:]
    for each in (*graph.input, *graph.output, *graph.initializer):
        each.name = renamed(each.name)
    for node in graph.node:
        node.input[:], node.output[:] = map(renamed, node.input), map(renamed, node.output)
        node.name = node.output[0]
    return write(model)


def saved_model(tf):
    module = tf.Module()
    module.weights = [tf.Variable(kernel) for kernel in kernels()]
    inner = tf.function(lambda x: network(tf, x, module.weights))
    image = tf.TensorSpec([None, 8, 8, 4], name="Image")
    tf.saved_model.save(module, "saved", tf.function(lambda x: inner(x), input_signature=[image]))


KEYS = {"x": "image", "scores": "scores", "map": "map"}


@pytest.mark.parametrize("spoiled", [0, 2])
def test_one_percent_in_one_convolution_of_a_frozen_graph(tf, spoiled):
    Path("frozen.pb").write_bytes(frozen(tf).SerializeToString())
    report = gate(export(frozen(tf, spoiled)), against="frozen.pb")
    assert f"differs is block{spoiled}/conv (Conv2D)" in failure(report, "mismatch")


def test_a_saved_model_states_its_outputs_in_no_order(tf):
    def against_it(outputs, spoiled=None):
        return gate(export(frozen(tf, spoiled), outputs, KEYS), against="saved")

    saved_model(tf)
    report = against_it(["scores", "map"])
    assert (report.verdict, report.export.notes) == ("verified", ())
    assert "number 2, map" in failure(against_it(["scores"]), "interface-mismatch")
    start = against_it(["map", "scores"], spoiled=1).validation.first_divergence
    assert (start.node.endswith("/block1/conv"), start.op) == (True, "Conv2D")
