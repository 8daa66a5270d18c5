from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest

import modelfix
from modelfix.export.tensor import Tensor
from modelfix.formats.tensorflow.operators.families import LOWERINGS
from tests.support import assert_agree, normal, refusal, repair, run_onnx
from tests.tensorflow_support import (
    META,
    assert_gives,
    checkpoint,
    data,
    dense,
    frozen,
    interface,
    old_control_flow,
    run_tensorflow,
    tf,
    v1,
    verified,
    weight,
)

pytestmark = pytest.mark.usefixtures("in_one_process")


def test_the_first_batch_norm_operator():
    x, (mean, variance, beta, gamma) = normal(2, 3, 3, 4), abs(normal(4, 4))
    with frozen():
        data(None, 3, 3, 4)
        for name, values in zip("mvbg", (mean, variance, beta, gamma), strict=True):
            tf.constant(values, name=name)
    graph = v1.GraphDef.FromString(Path("model.pb").read_bytes())
    graph.versions.producer = 8
    node = graph.node.add(name="y", op="BatchNormWithGlobalNormalization", input=[*"xmvbg"])
    node.attr["T"].type, node.attr["variance_epsilon"].f = tf.float32.as_datatype_enum, 0.5
    node.attr["scale_after_normalization"].b = True
    Path("model.pb").write_bytes(graph.SerializeToString())
    want = (x - mean) / np.sqrt(variance + 0.5) * gamma + beta
    assert_gives(verified("model.pb", outputs=["y"]), want, x=x)


def test_words_are_looked_up_and_an_unknown_one_is_none():
    module = tf.Module()
    words = tf.lookup.KeyValueTensorInitializer(["a", "é"], tf.constant([0, 1], tf.int64))
    module.table = tf.lookup.StaticHashTable(words, -1)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, name="x")])
    def serve(x):
        return tf.one_hot(module.table.lookup(x), 2) + tf.cast(x == "", tf.float32)[:, None] * 5

    tf.saved_model.save(module, "saved", signatures=serve)
    x = np.array(["é", "other", "a", ""], object)
    assert_gives(verified("saved"), [[0, 1], [0, 0], [1, 0], [5, 5]], x=x)


@pytest.mark.parametrize("control_flow", [old_control_flow, nullcontext])
def test_a_recurrent_loop_over_embedded_words(control_flow):
    with control_flow(), checkpoint():
        words = data(None, None, name="words", dtype=tf.int32)
        steps = tf.transpose(tf.gather(weight("table", 5, 4, resource=True), words), [1, 0, 2])
        kernel = weight("kernel", 4, 4, resource=True)
        states = tf.scan(
            lambda state, x: tf.tanh(state @ kernel + x), steps, tf.zeros_like(steps[0])
        )
        tf.identity(states[-1], name="y")
    report = verified(outputs=["y"])
    assert interface(report)[0] == {"words": ("N", "D1")}
    words = np.int32([[0, 4, 2, 1, 3]])
    assert_gives(report, run_tensorflow(META, "y", words=words), words=words)


def test_channels_first_runs_on_a_cpu():
    kernel, x = normal(3, 3, 2, 4), normal(1, 2, 9, 7)

    def network(x, layout):
        y = tf.nn.conv2d(x, kernel, 2, "SAME", layout)
        return tf.nn.depth_to_space(
            tf.nn.max_pool2d(y, 2, 1, "VALID", layout), 2, data_format=layout
        )

    with frozen():
        tf.identity(network(data(None, 2, None, None), "NCHW"), name="y")
    want = network(x.transpose(0, 2, 3, 1), "NHWC").numpy().transpose(0, 3, 1, 2)
    report = verified("model.pb")
    assert interface(report)[0] == {"x": ("N", 2, "H", "W")}
    assert_gives(report, want, x=x)


def convolved(x):
    return tf.nn.conv2d(x, normal(3, 3, 1, 6), 1, "VALID")


@pytest.mark.parametrize(
    ("build", "shape"),
    [
        (convolved, ("N", "H", "W", 1)),
        (lambda x: convolved(tf.reshape(x, [-1, 5, 5, 1])), ("N", 25)),
        (lambda x: tf.reshape(x, [tf.shape(x)[0], 2, 7]) * 2, ("N", 14)),
        (lambda x: tf.raw_ops.MatMul(a=x, b=normal(11, 2)), ("N", 11)),
        (lambda x: x * 2, ("N",)),
    ],
)
def test_an_unknown_shape_is_worked_out(build, shape):
    with frozen():
        tf.identity(build(v1.placeholder(tf.float32, name="x")), name="y")
    report = verified("model.pb")
    assert interface(report) == ({"x": shape}, ["y"])
    assert len(report.validation.input_shapes) > 2


def test_an_image_size_is_found_from_the_layer_after_a_flatten():
    with frozen():
        flat = tf.reshape(convolved(data(None, None, None, 1)), [-1, 26 * 26 * 6])
        tf.matmul(flat, normal(26 * 26 * 6, 2), name="y")
    assert verified("model.pb").validation.input_shapes[0] == {"x": (2, 28, 28, 1)}


def test_sizes_that_do_not_fit_are_refused():
    with checkpoint():
        tf.identity(dense(data(None, 3), "one", 2), name="y")
    assert "--input" in refusal(META, "input-shape", inputs=["x=2,4"])
    assert "rank" in refusal(META, "input-shape", inputs=["x=2,3,1"])


def test_an_operator_without_a_lowering_is_refused_and_the_repair_is_written():
    with frozen():
        tf.math.digamma(data(None), name="y")
    assert "Digamma (y)" in refusal("model.pb", "unsupported-operator")
    assert Path("model-fixed/model.pb").exists()


def test_a_network_keeps_one_transpose():
    with checkpoint():
        x = data(None, 8, 8, 3)
        for name in ("a", "bb", "ccc"):
            x = tf.nn.conv2d(x, weight(name, 3, 3, 3, 3), 1, "SAME")
            x = tf.nn.relu(tf.nn.bias_add(x, weight(f"{name}/bias", 3)))
        tf.reduce_mean(x, [1, 2], name="y")
    verified()
    graph = onnx.load("model.ckpt-fixed/model.ckpt.onnx").graph
    assert [node.op_type for node in graph.node].count("Transpose") == 1


def sigmoid_for_tanh(onnx, x: Tensor):
    return x.apply("Sigmoid")


def test_a_wrong_lowering_is_caught_at_its_node(monkeypatch):
    wrong = replace(LOWERINGS["Tanh"][0], function=sigmoid_for_tanh)
    monkeypatch.setitem(LOWERINGS, "Tanh", [wrong])
    module = tf.Module()
    module.w = tf.Variable(normal(3, 8))
    specs = [tf.TensorSpec([None, 3], name="x")]
    module.f = tf.function(lambda x: tf.exp(tf.tanh(x @ module.w, name="bend")) + 1, specs)
    tf.saved_model.save(module, "saved", signatures=module.f)
    report = repair("saved", validate=True)
    assert report.verdict == "failed"
    assert report.validation.first_divergence.node.endswith("/bend")
    assert [path.name for path in Path().rglob("*.onnx*")] == ["saved.onnx.rejected"]


def test_an_export_is_validated_against_its_source():
    with checkpoint():
        tf.identity(dense(tf.tanh(dense(data(None, 3), "one", 9)), "two", 2), name="y")
    repair(META)
    model = onnx.load("model.ckpt-fixed/model.ckpt.onnx")
    onnx.save(model, "right.onnx")
    (kernel,) = (each for each in model.graph.initializer if list(each.dims) == [3, 9])
    kernel.raw_data = (onnx.numpy_helper.to_array(kernel) * 1.01).tobytes()
    onnx.save(model, "wrong.onnx")
    right, wrong = modelfix.validate("right.onnx", "wrong.onnx", against=META, jobs=1).models
    assert (right.verdict, wrong.verdict) == ("verified", "failed")
    assert wrong.validation.first_divergence.node == "matmul"


def test_a_free_size_that_the_source_does_not_take_either_is_a_warning():
    with frozen():
        x = data(None, 3)
        hidden = tf.reshape(normal(2, 3), tf.where(x[0, 0] < 99, [2, 3], [3, 2]))
        tf.add(x, hidden, name="y")
    report = verified("model.pb", outputs=["y"])
    assert [finding.rule for finding in report.findings] == ["one-size-only"]


def test_large_kernels_are_rearranged_as_they_are_written():
    with checkpoint():
        shared = weight("shared", 3, 3, 8, 8)
        x = tf.nn.conv2d(tf.nn.conv2d(data(None, 6, 6, 8), shared, 1, "SAME"), shared, 1, "VALID")
        x = tf.nn.depthwise_conv2d(x, weight("depthwise", 3, 3, 8, 5), [1] * 4, "VALID")
        x = tf.matmul(tf.reshape(x, [-1, 160]), weight("w", 9, 160), transpose_b=True)
        tf.identity(x, name="y")
    x = normal(2, 6, 6, 8)
    assert_agree(run_onnx(verified(), x=x), [run_tensorflow(META, "y", x=x)])
    graph = onnx.load("model.ckpt-fixed/model.ckpt.onnx").graph
    large = sorted([*each.dims] for each in graph.initializer if len(each.raw_data) > 1024)
    assert large == [[8, 8, 3, 3], [40, 1, 3, 3], [160, 9]]


@pytest.mark.parametrize("control_flow", [nullcontext, old_control_flow])
def test_weights_in_loops_and_branches_go_into_the_data_file(monkeypatch, control_flow):
    monkeypatch.setattr("modelfix.export.writer.EMBEDDED_BYTES_LIMIT", 1000)
    with control_flow(), checkpoint():
        kernel = weight("kernel", 40, 40, resource=True)

        def step(i, x):
            inner = tf.cond(i > 0, lambda: x @ (normal(40, 40, seed=9) / 9), lambda: x)
            return i + 1, tf.sin(inner @ kernel / 9)

        tf.identity(tf.while_loop(lambda i, _: i < 3, step, (0, data(None, 40)))[1], name="y")
    verified(outputs=["y"])
    sizes = {file.suffix: file.stat().st_size for file in Path().rglob("*.onnx*")}
    assert sizes[".onnx"] < 40 * 40 * 4 < 2 * 40 * 40 * 4 == sizes[".data"]


def test_an_operator_raises_the_opset_unless_one_was_given():
    with frozen():
        tf.add(data(None, dtype=tf.string), "!", name="y")
    export = verified("model.pb", outputs=["y"], out_dir="out").export
    assert export.opset == 20
    assert "Took opset 20, which Add needs" in export.notes
    report = repair("model.pb", outputs=["y"], opset=17)
    assert "needs --opset 20 or later" in report.findings[0].message
    assert report.exit_code == 1


@pytest.mark.parametrize("after", [tf.identity, lambda x: tf.nn.softmax(x * 2)])
def test_a_squeeze_without_axes_drops_a_batch_of_one(after):
    with checkpoint():
        rows = dense(data(None, None, 3), "one", 2)[:, -1:]
        tf.identity(after(tf.squeeze(rows)), name="y")
    report = verified(outputs=["y"])
    for x in (normal(1, 4, 3), normal(5, 1, 3)):
        assert_gives(report, run_tensorflow(META, "y", x=x), x=x)


def test_which_of_two_equal_nodes_stays_is_the_same_every_time():
    with frozen():
        x = data(None)
        tf.add_n([tf.exp(tf.negative(x)) for _ in range(30)], name="y")
    for name in "abc":
        repair("model.pb", out_dir=name)
    assert len({Path(name, "model.onnx").read_bytes() for name in "abc"}) == 1


def test_log1p_is_precise_near_zero_and_keeps_infinity():
    with frozen():
        tf.math.log1p(data(None), name="y")
    x = np.float32([1e-9, 1e-4, 3, np.inf])
    np.testing.assert_allclose(run_onnx(verified("model.pb"), x=x)[0], np.log1p(x), rtol=1e-6)
