"""What a user does with a repaired file: train it, and ask for other names or untied weights."""

from pathlib import Path

import keras
import numpy as np
import pytest
import tf_keras

from tests.formats.keras.harness import BOTH, answers, floats, model_of, saved, seeded
from tests.formats.keras.releases.recorded import recorded
from tests.formats.keras.transforms.support import (
    SHARE,
    assert_repaired,
    edit_attribute,
    file_of,
    loaded,
    trainable_count,
)
from tests.support import assert_agree, refusal, repair, rules


def names(model):
    """The names of the layers that have weights, those of nested models too."""
    inner = (
        names(each) if isinstance(each, keras.Model) else [each.name]
        for each in model.layers
        if each.weights
    )
    return sorted(name for each in inner for name in each)


def message_of(report, rule):
    (message,) = (finding.message for finding in report.findings if finding.rule == rule)
    return message


@pytest.mark.parametrize("release", ["keras1-theano", "tf-keras1"])
def test_a_compiled_model_trains_at_once_with_its_settings(release):
    written = recorded(f"{release}/compiled")
    report = repair(written.path)
    assert "left out the optimizer's state" in message_of(report, "optimizer-state")
    model = loaded(report)
    settings = type(model.optimizer), float(model.optimizer.learning_rate), model.optimizer.rho
    assert settings == (keras.optimizers.RMSprop, pytest.approx(0.03), pytest.approx(0.8))
    losses = [model.train_on_batch(*written.inputs, np.eye(3)) for _ in range(3)]
    assert losses[2] < losses[0]


@pytest.mark.parametrize(
    "change",
    [
        lambda settings: settings.update(loss="dice"),
        lambda settings: settings["optimizer_config"].update(class_name="Lookahead"),
        lambda settings: settings["optimizer_config"]["config"].update(decay=0.1),
    ],
    ids=["loss", "optimizer", "schedule"],
)
def test_settings_that_keras_3_lacks_are_not_replaced_by_others(change):
    written = recorded("keras2-tensorflow/compiled")
    edit_attribute(written.path, "training_config", change)
    report = repair(written.path)
    assert "Call compile()" in message_of(report, "optimizer-state")
    assert not loaded(report).compiled


def test_a_lone_output_is_no_list():
    written = recorded("keras2-tensorflow/slashes")
    assert loaded(repair(written.path))(*written.inputs).shape == written.answers[0].shape


def test_penalties_and_constraints_are_kept():
    for name in ("keras1-theano/penalties", "keras2-theano/penalties"):
        dense = loaded(repair(recorded(name).path)).layers[1]
        assert dense.kernel_constraint.max_value == 2
        assert dense.kernel_regularizer.l2 > 0
        assert dense.activity_regularizer


def test_names_that_a_slash_would_make_one_stay_apart():
    _, model = assert_repaired(recorded("keras2-tensorflow/slashes"))
    assert [layer.name for layer in model.layers[1:]] == ["a_b_2", "a_b", "a_b_c"]


def test_duplicate_names_are_numbered():
    layers = [tf_keras.layers.Dense(4, input_shape=[4]), tf_keras.layers.Dense(4)]
    model, x = seeded(tf_keras.Sequential(layers)), floats(2, 4)
    path = saved(model, "model.h5")

    def one_name(document):
        for entry in document["config"]["layers"][1:]:
            entry["config"]["name"] = "fc"

    edit_attribute(path, "model_config", one_name)
    report = repair(path)
    assert {"duplicate-names", "shared-block"} & {*rules(report)}
    repaired = loaded(report)
    assert len({*names(repaired)}) == 2
    assert_agree(answers(repaired, x), answers(model, x), SHARE)


def test_a_prefix_reaches_nested_models():
    written = recorded("keras2-tensorflow/nested_twice")
    plain = names(loaded(repair(written.path, out_dir="plain")))
    _, model = assert_repaired(written, prefix="net")
    assert names(model) == [f"net_{name}" for name in plain]
    assert [each.name for each in model.inputs] == ["x0", "x1"]


def test_two_names_swap_and_their_weights_follow():
    written = recorded("keras2-tensorflow/shared_layers")
    _, model = assert_repaired(written, rename={"one": "other", "other": "one"})
    assert model.get_layer("other").activation is keras.activations.hard_sigmoid
    assert model.get_layer("one").activation is keras.activations.linear


def test_a_rename_onto_another_layer_is_refused():
    path = recorded("keras2-tensorflow/shared_layers").path
    assert "one, other" in refusal(path, "wrong-option", 2, rename={"one": "other"})


@pytest.mark.parametrize(
    ("name", "added"),
    [("keras2-tensorflow/shared_layers", 3 * 20), ("keras1-theano/siamese", 3 * 20)],
)
def test_untying_copies_the_weights_of_each_call(name, added):
    written = recorded(name)
    report, model = assert_repaired(written, untie=True)
    assert "untie" in rules(report)
    assert trainable_count(model) == written.trainable + added


def test_the_same_model_gives_the_same_bytes():
    path = recorded("keras1-theano/removed").path
    first, second = (file_of(repair(path, out_dir=each), ".keras") for each in "ab")
    again = file_of(repair(first, out_dir="c"), ".keras")
    assert Path(first).read_bytes() == Path(second).read_bytes() == Path(again).read_bytes()


def test_a_file_of_keras_3_keeps_its_optimizers_state():
    x = floats(2, 4)
    model = model_of(keras, lambda layers, x: layers.Dense(4)(x), x)
    model.compile("adam", "mse", run_eagerly=True)
    model.train_on_batch(x, x)
    report = repair(saved(model))
    assert rules(report) == []
    got, want = (each.optimizer.variables for each in (loaded(report), model))
    assert_agree([each.numpy() for each in got], [each.numpy() for each in want], 0)


def test_wrappers_of_keras_3_keep_their_weights():
    def build(layers, x):
        steps = layers.Pipeline([layers.Dense(4), layers.Dense(4)])
        return layers.SpectralNormalization(layers.Dense(2))(steps(x))

    x = floats(2, 4)
    model = model_of(keras, build, x)
    assert_agree(answers(loaded(repair(saved(model))), x), answers(model, x), SHARE)


@pytest.mark.slow
@BOTH
def test_lookups_keep_their_idf_weights(k):
    def build(layers, x):
        how = {"output_mode": "tf_idf", "max_tokens": 6, "pad_to_max_tokens": True}
        adapted = layers.StringLookup(**how)
        adapted.adapt(np.array([["a", "b"], ["b", "c"]], object))
        given = layers.StringLookup(vocabulary=["b", "a"], idf_weights=[0.5, 2.0], **how)
        return adapted(x), given(x)

    x = np.array([["b", "unknown"], ["c", "a"]], object)
    model = model_of(k, build, x)
    assert_agree(answers(loaded(repair(saved(model))), x), answers(model, x), SHARE)


@pytest.mark.slow
def test_the_augmentation_of_keras_2_loads():
    def build(layers, x):
        kinds = layers.RandomBrightness, layers.RandomContrast, layers.RandomRotation
        others = layers.RandomFlip(), layers.RandomZoom(0.2), layers.RandomTranslation(0.1, 0.1)
        return [layer(x) for layer in (*(kind(0.2) for kind in kinds), *others)]

    x = abs(floats(2, 6, 6, 3))
    model = model_of(tf_keras, build, x)
    assert_agree(answers(loaded(repair(saved(model, "model.h5"))), x), answers(model, x), SHARE)
