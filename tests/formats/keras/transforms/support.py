"""Repair a model, and hold the result against the answers of the Keras that wrote it."""

import json
import warnings

import h5py
import keras
import numpy as np
import tensorflow as tf

from tests.formats.keras.harness import answers
from tests.support import assert_agree, repair, rules, session

SHARE = 2e-5


def edit_attribute(path, key, change):
    """Apply `change` to the JSON that an HDF5 file has under `key`."""
    with h5py.File(path, "r+") as file:
        document = json.loads(file.attrs[key])
        change(document)
        file.attrs[key] = json.dumps(document)


def file_of(report, suffix):
    return next((name for name in report.files if name.endswith(suffix)), None)


def loaded(report):
    """Return the repaired model, as `load_model` gives it with no further arguments."""
    assert file_of(report, ".keras"), [finding.message for finding in report.findings]
    with warnings.catch_warnings(action="error", category=UserWarning):
        warnings.filterwarnings("ignore", ".*(a mask attached|variable loading for optimizer)")
        return keras.models.load_model(file_of(report, ".keras"))


def assert_export_agrees(report, written, share=SHARE):
    assert not report.exit_code, [finding.message for finding in report.findings if finding.blocks]
    export = session(file_of(report, ".onnx"))
    names = [each.name for each in export.get_inputs()]
    feeds = dict(zip(names, written.inputs, strict=False))
    for state in export.get_inputs()[len(feeds) :]:
        feeds[state.name] = np.zeros((len(written.inputs[0]), *state.shape[1:]), "float32")
    assert_agree(export.run(None, feeds)[: len(written.answers)], written.answers, share)


def assert_trains(model, inputs):
    """Assert that every trainable weight has a finite gradient."""
    tensors = [*map(tf.constant, inputs)]
    with tf.GradientTape() as tape, warnings.catch_warnings(action="ignore"):
        outputs = model(tensors if len(tensors) > 1 else tensors[0], training=True)
        numbers = [each for each in tf.nest.flatten(outputs) if each.dtype.is_floating]
        loss = sum(tf.reduce_sum(tf.sin(each)) for each in numbers) + sum(model.losses)
    gradients = tape.gradient(loss, model.trainable_weights)
    for weight, gradient in zip(model.trainable_weights, gradients, strict=True):
        assert gradient is not None, weight.path
        assert np.isfinite(tf.convert_to_tensor(gradient)).all(), weight.path


def trainable_count(model):
    return sum(int(np.prod(each.shape)) for each in model.trainable_weights)


def assert_repaired(written, **options):
    """Assert what every repair promises, and return its report and the model in Keras 3."""
    report = repair(written.path, **written.options, **options)
    assert_export_agrees(report, written)
    model = loaded(report)
    assert_agree(answers(model, *written.inputs), written.answers, SHARE)
    assert_trains(model, written.inputs)
    again = repair(file_of(report, ".keras"), out_dir="again")
    assert rules(again) == []
    assert_export_agrees(again, written)
    return report, model
