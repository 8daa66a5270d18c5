from contextlib import nullcontext
from pathlib import Path

import numpy as np
import onnx
import pytest

import modelfix
from tests.support import normal, refusal, repair, rules, run_onnx
from tests.tensorflow_support import (
    META,
    assert_gives,
    checkpoint,
    classifier,
    data,
    dense,
    edited,
    frozen,
    interface,
    old_control_flow,
    restored,
    run_tensorflow,
    tf,
    v1,
    verified,
    weight,
)

pytestmark = pytest.mark.usefixtures("in_one_process")
X = normal(2, 3)
both_control_flows = pytest.mark.parametrize("control_flow", [old_control_flow, nullcontext])
both_variables = pytest.mark.parametrize("resource", [False, True])


def operators(report):
    (path,) = (name for name in report.files if name.endswith(".onnx"))
    return [node.op_type for node in onnx.load(path).graph.node]


def test_the_prediction_is_chosen_and_printed_as_flags():
    with checkpoint():
        classifier()
    report = verified()
    assert interface(report) == ({"x": ("N", 3)}, ["logits"])
    assert report.export.notes == ("Chose --input x --output logits",)
    assert "Mean" in modelfix.inspect(META).other_outputs


def test_a_residual_input_is_data_and_a_target_is_not():
    with checkpoint():
        y = tf.add(dense(data(None, 3), "one", 2), data(None, 2, name="base"), name="y")
        decay = tf.add_n([tf.nn.l2_loss(each) for each in v1.trainable_variables()])
        loss = tf.reduce_mean(tf.square(y - data(None, 2, name="target"))) + decay
        v1.train.GradientDescentOptimizer(data(name="rate")).minimize(loss)
    assert interface(verified()) == ({"x": ("N", 3), "base": ("N_2", 2)}, ["y"])


@pytest.mark.parametrize("source", ["iterator", "queue", "default"])
def test_the_input_pipeline_is_cut_off(source):
    with checkpoint():
        if source == "queue":
            x, _ = tf.queue.FIFOQueue(9, [tf.float32, tf.int32], [[3], []]).dequeue_many(2, "next")
        else:
            rows = tf.data.TFRecordDataset("train.tfrecord").map(lambda _: tf.zeros(3)).batch(2)
            x = v1.data.make_one_shot_iterator(rows).get_next("next")
        if source == "default":
            x = v1.placeholder_with_default(x, [None, 3], name="given")
        tf.identity(dense(x, "one", 2), name="y")
    name = "given" if source == "default" else "next"
    report = verified()
    assert [*interface(report)[0]] == [name]
    assert_gives(report, run_tensorflow(META, "y", **{name: X}), **{name: X})


def test_the_features_of_a_serialised_example_are_the_inputs_only_on_request():
    with tf.Graph().as_default(), v1.Session() as session:
        records = data(None, name="records", dtype=tf.string)
        kinds = {
            "age": tf.io.FixedLenFeature([1], tf.int64),
            "size": tf.io.FixedLenFeature([1], tf.float32),
        }
        features = tf.io.parse_example(records, kinds)
        y = tf.cast(features["age"], tf.float32) + features["size"] * tf.Variable(2.0)
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, "saved", {"examples": records}, {"score": y})
    assert "pass --input age --input size" in refusal("saved", "unsupported-operator")
    report = verified("saved", inputs=["age", "size"])
    assert interface(report) == ({"age": ("N", 1), "size": ("N_2", 1)}, ["score"])
    assert_gives(report, [[7.0]], age=np.int64([[1]]), size=np.float32([[3]]))


def test_a_choice_of_signatures_is_asked_for():
    module = tf.Module()
    functions = {
        name: tf.function(lambda x, n=n: {"y": x * n}).get_concrete_function(
            tf.TensorSpec([None, 3], name="x")
        )
        for n, name in enumerate(["double", "triple"], 2)
    }
    tf.saved_model.save(module, "saved", signatures=functions)
    assert "double, triple" in refusal("saved", "input-shape")
    assert "double, triple" in refusal("saved", "wrong-option", 2, signature="half")
    assert_gives(verified("saved", signature="triple"), X * 3, x=X)


@both_control_flows
@pytest.mark.parametrize(
    ("name", "trains"), [("is_training", True), ("is_training", False), ("p", True), ("q", False)]
)
def test_the_inference_branch_is_found_by_what_it_does(control_flow, name, trains):
    with control_flow(), checkpoint():
        x = data(None, 3) * weight("w", 3)
        branches = [lambda: x + tf.random.normal([3]), lambda: x + 1]
        tf.identity(
            tf.cond(data(name=name, dtype=tf.bool), *branches[:: 1 if trains else -1]), name="y"
        )
    report = verified()
    assert interface(report) == ({"x": ("N", 3)}, ["y"])
    assert_gives(report, run_tensorflow(META, "y", x=X, **{name: not trains}), x=X)


@both_control_flows
def test_a_switch_of_another_kind_stays_an_input(control_flow):
    with control_flow(), checkpoint():
        x, w = data(None, 3), weight("w", 3, resource=True)
        tf.identity(
            tf.cond(data(name="flip", dtype=tf.bool), lambda: -x * w, lambda: x + w), name="y"
        )
    report = verified(outputs=["y"])
    for flip in map(np.array, (False, True)):
        assert_gives(report, run_tensorflow(META, "y", x=X, flip=flip), x=X, flip=flip)


@both_variables
def test_a_training_switch_that_is_a_variable_and_was_saved_switched_on(resource):
    with old_control_flow(), checkpoint():
        switch = v1.get_variable("is_training", initializer=True, use_resource=resource)
        x = data(None, 3)
        tf.identity(
            tf.cond(tf.identity(switch), lambda: tf.nn.dropout(x, 0.5), lambda: x * 3), name="y"
        )
    assert_gives(verified(), X * 3, x=X)


def test_an_output_in_a_branch_chooses_that_branch():
    with old_control_flow(), frozen():
        x = data(None, 3)
        tf.cond(data(name="training", dtype=tf.bool), lambda: tf.exp(x, name="e"), lambda: x)
    other = {"outputs": ["cond/e"], "constants": {"training": False}}
    assert "does not take" in refusal("model.pb", "wrong-option", 2, **other)
    assert_gives(verified("model.pb", outputs=["cond/e"]), np.exp(X), x=X)


def floor_dropout(x, rate):
    keep = 1 - rate
    return x / keep * tf.floor(keep + tf.random.uniform(tf.shape(x)))


def cast_dropout(x, rate):
    return x * (1 / (1 - rate)) * tf.cast(tf.random.uniform(tf.shape(x)) >= rate, tf.float32)


def stateless_dropout(x, rate):
    return tf.nn.experimental.stateless_dropout(x, rate, tf.random.uniform([2], 0, 99, tf.int32))


@pytest.mark.parametrize("dropout", [floor_dropout, cast_dropout, tf.nn.dropout, stateless_dropout])
@pytest.mark.parametrize("rate", ["baked", "rate", "keep", "default"])
def test_dropout_is_removed_in_every_form(dropout, rate):
    rates = {
        "baked": lambda: 0.4,
        "rate": lambda: data(name="p"),
        "keep": lambda: 1 - data(name="p"),
        "default": lambda: v1.placeholder_with_default(0.5, [], name="p"),
    }
    with frozen():
        tf.negative(dropout(data(None, 3), rates[rate]()), name="y")
    report = verified("model.pb")
    assert interface(report) == ({"x": ("N", 3)}, ["y"])
    assert set(operators(report)) <= {"Neg", "Identity"}
    assert_gives(report, -X, x=X)


def test_dropout_without_scaling_leaves_its_mean():
    with frozen():
        tf.multiply(data(None, 3), tf.floor(0.75 + tf.random.uniform([3])), name="y")
    assert_gives(verified("model.pb"), X * 0.75, x=X)


def test_a_draw_that_is_no_dropout_stays_and_is_not_called_verified():
    with frozen():
        x = data(None, 3)
        tf.floor(tf.sigmoid(x) + tf.random.uniform(tf.shape(x)), name="y")
    report = repair("model.pb", validate=True)
    assert (report.verdict, rules(report)) == ("ran", ["random-at-inference"])


def test_a_batch_norm_that_is_wired_to_training_keeps_its_batch_statistics():
    with checkpoint():
        mean = v1.get_variable("moving_mean", initializer=[9.0, 9.0], trainable=False)
        y, batch_mean, _ = v1.nn.fused_batch_norm(data(None, 1, 1, 2), [1.0, 1.0], [0.0, 0.0])
        with tf.control_dependencies([mean.assign(batch_mean)]):
            tf.identity(y, name="y")
    report = verified(outputs=["y"])
    assert rules(report) == ["batch-statistics"]
    x = np.float32([0, 10, 20, 30]).reshape(2, 1, 1, 2)
    assert_gives(report, run_tensorflow(META, "y", x=x), x=x)


@pytest.mark.parametrize("scope", ["", "net"])
def test_ema_takes_the_shadows(scope):
    with tf.Graph().as_default(), v1.Session() as session:
        x = data(None, 3)
        with v1.variable_scope(scope):
            w = v1.get_variable("w", initializer=1.0)
            update = tf.train.ExponentialMovingAverage(0.5).apply([w])
        tf.multiply(x, w, name="y")
        for step in (v1.global_variables_initializer(), w.assign(5.0), update):
            session.run(step)
        v1.train.Saver().save(session, "./model.ckpt")
    plain = verified()
    assert any("--ema" in note for note in plain.export.notes)
    assert_gives(plain, X * 5, x=X)
    assert_gives(verified(ema=True), X * 3, x=X)


def test_ema_without_shadows_is_refused():
    with checkpoint():
        classifier()
    assert "no moving average" in refusal(META, "wrong-option", 2, ema=True)


def counting(resource):
    return v1.get_variable("total", initializer=[1.0, 2.0, 3.0], use_resource=resource), data(3)


@both_variables
def test_reads_follow_the_control_edges(resource):
    with checkpoint():
        total, x = counting(resource)
        before = tf.multiply(total.read_value(), 1.0, name="before")
        with tf.control_dependencies([before]):
            added = total.assign_add(x)
        with tf.control_dependencies([added]):
            between = tf.multiply(total.read_value(), 1.0, name="between")
        with tf.control_dependencies([between]):
            taken = total.assign_sub(x * 3)
        with tf.control_dependencies([taken]):
            tf.multiply(total.read_value(), 1.0, name="after")
    report = verified(outputs=["before", "between", "after"])
    assert "state-not-carried" in rules(report)
    for _ in range(2):
        got = run_onnx(report, x=np.ones(3, "float32"))
        np.testing.assert_array_equal(got, [[1, 2, 3], [2, 3, 4], [-1, 0, 1]])


@both_variables
def test_a_variable_can_be_fed_so_that_the_caller_carries_the_state(resource):
    with checkpoint():
        total, x = counting(resource)
        with tf.control_dependencies([total.assign_add(x)]):
            tf.multiply(total.read_value(), 1.0, name="after")
    report = verified(inputs=["total"], outputs=["after"])
    assert "state-not-carried" not in rules(report)
    assert_gives(report, X[0] + X[1], total=X[0], x=X[1])


@both_variables
def test_a_read_and_a_write_without_an_order_are_refused(resource):
    with checkpoint():
        total, x = counting(resource)
        read = total.read_value() * 2
        with tf.control_dependencies([total.assign_add(x)]):
            tf.add(read, x, name="y")
    assert "total: nothing orders" in refusal(META, "unordered-state", outputs=["y"])


@both_control_flows
def test_a_write_in_a_loop_is_refused(control_flow):
    with control_flow(), checkpoint():
        total, x = counting(True)

        def step(n):
            with tf.control_dependencies([total.assign_add(x)]):
                return [n + 1]

        with tf.control_dependencies(tf.while_loop(lambda n: n < 3, step, [0])):
            tf.identity(total.read_value(), name="y")
    assert "total" in refusal(META, "unordered-state", outputs=["y"])


def test_what_nested_loops_and_branches_record_for_a_gradient_is_left_out():
    with checkpoint():
        kernel = weight("kernel", 3, 3, resource=True)

        def repeated(step, x):
            return tf.while_loop(lambda n, _: n < 2, lambda n, x: (n + 1, step(x)), [0, x])[1]

        def layer(x):
            return tf.cond(tf.reduce_max(x) > 0, lambda: tf.tanh(x @ kernel) * x, lambda: -x)

        x = repeated(lambda x: repeated(layer, x), data(None, 3))
        y = tf.identity(dense(x, "last", 2), name="y")
        v1.train.GradientDescentOptimizer(0.1).minimize(tf.nn.l2_loss(y))
    assert interface(verified()) == ({"x": ("N", 3)}, ["y"])


@pytest.mark.parametrize("kind", ["file", "python"])
def test_nothing_of_the_model_touches_a_file_or_python(kind):
    with frozen():
        x = data(None, 3)
        with tf.control_dependencies([tf.io.write_file(str(Path("written").absolute()), "text")]):
            tf.negative(x, name="beside")
        if kind == "file":
            number = tf.strings.to_number(tf.io.read_file("number.txt"))
        else:
            number = v1.py_func(lambda: Path("written").touch(), [], tf.float32)
        tf.add(x, number, name="y")
    Path("number.txt").write_text("1")
    message = refusal("model.pb", "reaches-outside", outputs=["y"])
    assert {"file": "ReadFile", "python": "PyFunc"}[kind] in message
    assert "ran no WriteFile" in verified("model.pb", outputs=["beside"]).validation.reference_edits
    assert not Path("written").exists()


def test_an_old_placeholders_empty_shape_is_unknown():
    with frozen():
        tf.matmul(data(None, 3), normal(3, 2), name="y")
    graph = v1.GraphDef.FromString(Path("model.pb").read_bytes())
    graph.versions.producer = 15
    graph.node[0].attr["shape"].shape.Clear()
    Path("model.pb").write_bytes(graph.SerializeToString())
    assert interface(verified("model.pb")) == ({"x": ("N", 3)}, ["y"])


def test_the_first_variable_operator_is_frozen_too():
    with checkpoint():
        tf.multiply(data(None, 3), weight("w", 3), name="y")
    with edited() as nodes:
        nodes["w"].op = "Variable"
    with restored(META) as session:
        assert_gives(verified(), X * session.run("w:0"), x=X)


def test_a_cut_inside_a_function_and_a_constant():
    module = tf.Module()
    specs = [tf.TensorSpec([None, 3], name="x"), tf.TensorSpec([], name="gain")]
    module.f = tf.function(lambda x, gain: tf.exp(tf.abs(x, name="size")) * gain, specs)
    tf.saved_model.save(module, "saved", signatures=module.f)
    inner = "PartitionedCall/PartitionedCall/size"
    report = verified("saved", inputs=[f"{inner}=N,3"], constants={"gain": 2})
    assert_gives(report, np.exp(X) * 2, **{inner: X})


def test_the_ends_of_a_network_that_lies_in_a_loop_and_a_branch():
    with old_control_flow(), frozen():
        first, second = tf.constant(normal(3, 3)), tf.constant(normal(3, 2))
        step = lambda n, x: (n + 1, tf.tanh(x @ first))  # noqa: E731
        _, x = tf.while_loop(lambda n, _: n < 2, step, [0, data(None, 3)])
        is_large = tf.reduce_sum(x) > data(name="threshold")
        tf.identity(tf.cond(is_large, lambda: x @ second, lambda: x[:, :2]), name="y")
    assert interface(verified("model.pb")) == ({"x": ("N", 3), "threshold": ()}, ["y"])


@pytest.mark.parametrize(
    ("name", "shape"), [("train_mask", None), ("constrained", []), ("latest", [])]
)
def test_an_input_that_only_sounds_like_a_training_switch_stays(name, shape):
    with frozen():
        switch = v1.placeholder(tf.bool, shape, name=name)
        tf.multiply(data(None), tf.cast(switch, tf.float32), name="y")
    assert [*interface(verified("model.pb"))[0]] == [name, "x"]
