"""Switches, rates, masks and state in TensorFlow graphs, whose names say the opposite."""

from contextlib import nullcontext

import numpy as np
import pytest

from tests.support import normal, refusal, repair, rules, run_onnx
from tests.tensorflow_support import (
    FIXED_META,
    META,
    assert_gives,
    checkpoint,
    data,
    dense,
    frozen,
    old_control_flow,
    restored,
    run_tensorflow,
    tf,
    v1,
    verified,
    weight,
)

pytestmark = pytest.mark.usefixtures("in_one_process")
X = normal(4, 3)
both_control_flows = pytest.mark.parametrize("control_flow", [old_control_flow, nullcontext])


def switch(name, default):
    if default is None:
        return data(name=name, dtype=tf.bool)
    return v1.placeholder_with_default(default, [], name=name)


def statistics():
    mean, variance = weight("a", 3, resource=True), weight("bb", 3, resource=True)
    return mean, variance * variance + 0.5


def fused_norm(x, flag):
    image, (mean, variance) = tf.reshape(x, [-1, 1, 1, 3]), statistics()

    def norm(*given, **how):
        return v1.nn.fused_batch_norm(image, [1.0] * 3, [0.0] * 3, *given, **how)[0]

    return tf.cond(flag, norm, lambda: norm(mean, variance, is_training=False))


def norm_of_chosen_moments(x, flag):
    batch, stored = tf.nn.moments(x, [0]), statistics()
    mean, variance = tf.cond(flag, lambda: tuple(batch), lambda: tuple(map(tf.identity, stored)))
    return tf.nn.batch_normalization(x, mean, variance, None, None, 1e-3)


def selected_dropout(x, flag):
    return tf.where(flag, tf.nn.dropout(x, 0.5), x)


def chosen_rate(x, flag):
    return tf.nn.dropout(x, tf.cond(flag, lambda: 0.5, lambda: 0.0))


def scaled_rate(x, flag):
    return tf.nn.dropout(x, 0.5 * tf.cast(flag, tf.float32))


def learned_noise(x, flag):
    spread = dense(x, "spread", 3)
    return tf.cond(flag, lambda: x + spread * tf.random.normal(tf.shape(x)), lambda: x)


TRAINING = [
    fused_norm,
    norm_of_chosen_moments,
    selected_dropout,
    chosen_rate,
    scaled_rate,
    learned_noise,
]


@both_control_flows
@pytest.mark.parametrize("layer", TRAINING)
@pytest.mark.parametrize(("default", "trains"), [(None, False), (True, True)])
def test_a_training_switch_is_known_by_its_branches(control_flow, layer, default, trains):
    with control_flow(), checkpoint():
        flag = switch("use_best", default)
        tf.identity(layer(dense(data(None, 3), "one", 3), flag if trains else ~flag), name="y")
    report = verified(outputs=["y"])
    assert_gives(report, run_tensorflow(META, "y", x=X, use_best=not trains), x=X)


def layer_norm(x):
    """As Keras does it: the examples are the channels of one image."""
    image = tf.transpose(tf.reshape(x, [-1, 1, 3, 1]), [1, 2, 3, 0])
    ones = tf.ones(tf.shape(x)[:1])
    return tf.reshape(
        tf.transpose(v1.nn.fused_batch_norm(image, ones, ones)[0], [3, 0, 1, 2]), [-1, 3]
    )


def normalises_layers(x, flag):
    return tf.cond(flag, lambda: layer_norm(x), lambda: tf.reshape(fused_norm(x, flag), [-1, 3]))


def centres(x, flag):
    return tf.cond(flag, lambda: x - tf.reduce_mean(x, 0), lambda: x)


def chooses_a_head_with_dropout(x, flag):
    large, small = dense(tf.nn.dropout(x, 0.5), "large", 3), dense(x, "tiny", 3)
    return tf.cond(flag, lambda: large, lambda: small)


def holds_a_training_switch(x, flag):
    return tf.cond(flag, lambda: selected_dropout(-x, switch("p", True)), lambda: x)


def holds_a_dropout_that_is_off(x, flag):
    rate = v1.placeholder_with_default(0.0, [], name="p")
    return tf.cond(flag, lambda: tf.nn.dropout(-x, rate), lambda: x)


OPTIONS = [normalises_layers, centres, chooses_a_head_with_dropout, holds_a_training_switch]


@pytest.mark.parametrize(
    ("layer", "default"),
    [
        *((layer, default) for layer in OPTIONS for default in (True, None)),
        (holds_a_dropout_that_is_off, True),
    ],
)
def test_an_option_keeps_its_default_or_stays_an_input(layer, default):
    with old_control_flow(), checkpoint():
        x = dense(data(None, 3), "one", 3)
        tf.identity(layer(x, switch("is_training", default)), name="y")
    report = verified(outputs=["y"])
    want = run_onnx(verified(outputs=["y"], constants={"is_training": True}, out_dir="set"), x=X)
    given = {} if default else {"is_training": np.array(True)}
    assert_gives(report, *want, x=X, **given)


@pytest.mark.parametrize("resource", [False, True])
@pytest.mark.parametrize(("name", "stored"), [("is_training", True), ("is_test", False)])
def test_a_stored_flag_keeps_its_value_and_the_original_runs_unedited(resource, name, stored):
    with old_control_flow(), checkpoint():
        flag, x = v1.get_variable(name, initializer=stored, use_resource=resource), data(None, 3)
        tf.identity(tf.cond(tf.identity(flag), lambda: x * 2, lambda: x * 3), name="y")
    report = verified()
    assert_gives(report, X * (2 if stored else 3), x=X)
    assert report.validation.reference_edits == ()


def test_a_signature_keeps_an_option_and_loses_a_training_switch():
    module = tf.Module()
    flags = [tf.TensorSpec([], tf.bool, name=name) for name in ("is_training", "exact")]

    @tf.function(input_signature=[tf.TensorSpec([None, 3], name="x"), *flags])
    def serve(x, is_training, exact):
        x = tf.cond(exact, lambda: x, lambda: tf.nn.dropout(x, 0.5))
        return tf.cond(is_training, lambda: -x, lambda: x)

    tf.saved_model.save(module, "saved", signatures=serve)
    assert_gives(verified("saved"), -X, x=X, is_training=np.array(True))


def test_an_integer_can_be_a_training_switch():
    with frozen():
        tf.identity(
            selected_dropout(data(None, 3), tf.equal(data(name="mode", dtype=tf.int32), 0)),
            name="y",
        )
    assert_gives(verified("model.pb"), X, x=X)


def test_a_mask_with_a_fixed_seed_is_part_of_the_model():
    with checkpoint():
        mask = tf.cast(tf.random.stateless_uniform([3, 3], [1, 2]) < 0.5, tf.float32)
        tf.matmul(data(None, 3), weight("w", 3, 3) * mask, name="y")
    report = verified()
    assert_gives(report, run_tensorflow(META, "y", x=X), x=X)
    assert report.validation.reference_edits == ()


def test_a_fixed_mask_over_the_batch_needs_the_batchs_size():
    with checkpoint():
        x = tf.nn.experimental.stateless_dropout(dense(data(None, 3), "one", 3), 0.5, [1, 2])
        tf.identity(x, name="y")
    assert "StatelessRandom" in refusal(META, "unsupported-operator", outputs=["y"])
    report = verified(inputs=["x=4,3"], outputs=["y"])
    assert_gives(report, run_tensorflow(META, "y", x=X), x=X)


def test_the_reference_keeps_an_assertion_unless_it_fails():
    for lowest, edits in ((-1e9, ()), (1e9, ("ran no Assert",))):
        with frozen():
            x = data(None, 3)
            with tf.control_dependencies([tf.debugging.assert_greater(x, lowest)]):
                tf.negative(x, name="y")
        assert verified("model.pb", outputs=["y"]).validation.reference_edits == edits


def test_a_mask_whose_seed_moves_on_is_dropout():
    with checkpoint():
        seed = tf.Variable([1, 2]).assign_add([0, 1])
        tf.negative(tf.nn.experimental.stateless_dropout(data(None, 3), 0.5, seed), name="y")
    assert_gives(verified(outputs=["y"]), -X, x=X)


@pytest.mark.parametrize("default", [0.25, None])
@pytest.mark.parametrize("use", [tf.multiply, tf.add])
def test_a_rate_that_is_used_elsewhere_too_is_not_forced(default, use):
    with frozen():
        rate = (
            data(name="p")
            if default is None
            else v1.placeholder_with_default(default, [], name="p")
        )
        use(tf.nn.dropout(data(None, 3), rate), rate, name="y")
    given = {} if default else {"p": np.array(0.25, "float32")}
    assert_gives(verified("model.pb", outputs=["y"]), use(X, 0.25), x=X, **given)


def test_the_rate_of_a_dropout_that_does_not_rescale_is_an_assumption():
    with frozen():
        tf.multiply(data(None, 3), tf.floor(data(name="keep") + tf.random.uniform([3])), name="y")
    report = repair("model.pb", validate=True)
    assert (report.verdict, report.assumptions[0].flags) == ("ran", ("--set", "keep=1.0"))
    assert_gives(report, X, x=X)
    assert_gives(verified("model.pb", constants={"keep": 0.5}), X / 2, x=X)


@pytest.mark.parametrize("resource", [False, True])
def test_an_assign_that_an_output_reads_is_computed_whatever_it_is_called(resource):
    with checkpoint():
        x, mean = data(None, 3), weight("moving_mean", 3, resource=resource)
        with tf.name_scope("AssignMovingAvg"):
            updated = mean.assign_sub((mean - tf.reduce_mean(x, 0)) / 2)
        tf.subtract(x, updated, name="y")
    assert_gives(verified(outputs=["y"]), run_tensorflow(META, "y", x=X), x=X)


def test_a_quantiser_keeps_its_stored_range():
    with checkpoint():
        x = data(None, 3)
        low, high = (
            v1.get_variable(n, initializer=v, use_resource=False)
            for n, v in (("a", 0.0), ("b", 2.55))
        )
        ends = low.assign(tf.reduce_min(x)), high.assign(tf.reduce_max(x))
        tf.quantization.fake_quant_with_min_max_vars(x, *ends, name="y")
    assert_gives(verified(outputs=["y"]), np.round(np.clip(X, 0, 2.55), 2), x=X)


@pytest.mark.parametrize("through", [lambda read: read, tf.group, tf.reduce_sum])
@pytest.mark.parametrize("size", [3, 65536])
def test_a_read_is_copied_whatever_path_orders_it_before_the_assign(through, size):
    with checkpoint():
        w = v1.get_variable("w", initializer=tf.ones([size]), use_resource=False)
        read = tf.identity(w, name="before")
        with tf.control_dependencies([through(read)]):
            after = v1.assign_add(w, tf.ones([size]))
        tf.multiply(tf.reduce_mean(after - read), data(None, 3), name="y")
    assert not run_tensorflow(META, "y", x=X).any()
    report = verified(outputs=["y"])
    assert "aliased-variable" in rules(report)
    assert_gives(report, X, x=X)
    np.testing.assert_array_equal(run_tensorflow(FIXED_META, "y", x=X), X)


def test_a_read_is_copied_if_the_assign_is_computed_from_it():
    with checkpoint():
        w = weight("w", 3)
        read = tf.identity(w, name="before")
        tf.subtract(v1.assign(w, read + data(3)), read, name="y")
    assert_gives(verified(outputs=["y"]), X[0], x=X[0])
    with restored() as session:
        np.testing.assert_allclose(session.run("y:0", {"x:0": X[0]}), X[0], atol=1e-6)


def test_an_input_that_was_named_is_never_skipped():
    with frozen():
        samples = tf.raw_ops.DecodeWav(contents=data(dtype=tf.string), name="s").audio
        tf.negative(samples, name="y")
    assert "pass --input s" in refusal("model.pb", "unsupported-operator", inputs=["x"])
