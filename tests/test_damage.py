"""A malformed file is named as the cause of an error that it leads to, and a sound one never is."""

import json
from pathlib import Path

import pytest

import modelfix
from modelfix.core.options import Options
from modelfix.formats import format_of
from modelfix.formats.tensorflow.importer.documents import read_document
from modelfix.running.discovery import find_models
from tests.capped import COMMANDS, assert_refused
from tests.each_format import KERAS_LAYER, keras_architecture, sound_model
from tests.onnx_support import dense, failure, gate
from tests.support import SAMPLES, refusal, repair

pytestmark = pytest.mark.usefixtures("in_one_process")


def test_sound_models_have_no_damage():
    models = find_models([SAMPLES, SAMPLES.parent / "fuzz/seeds/keras"])
    assert {format_of(model.path).name for model in models} >= {"keras", "tensorflow"}
    assert not [line for m in models for line in format_of(m.path).damage(m.path, Options())]


@pytest.mark.parametrize("kind", ["checkpoint", "keras"])
def test_a_bug_is_not_blamed_on_a_sound_model(kind, monkeypatch):
    path, _ = sound_model(kind)
    monkeypatch.setattr(type(format_of(path)), "prepare", None)
    assert modelfix.check(path).models[0].findings[-1].rule == "internal-error"


@pytest.mark.parametrize(
    ("op", "field", "words"),
    [
        ("Const", "attr", "has no tensor for its attribute value"),
        ("AssignVariableOp", "input", "takes 2 inputs, and is given 0"),
    ],
)
def test_tensorflow_nodes_that_lack_a_part(op, field, words):
    path, _ = sound_model("checkpoint")
    meta = read_document(path).message
    for node in meta.graph_def.node:
        if node.op == op:
            node.ClearField(field)
    path.write_bytes(meta.SerializeToString())
    assert f"({op}) {words}" in refusal(path, "broken-graph")
    assert words in failure(gate(dense(), against=path), "cannot-compare", 2)


def test_a_checkpoint_whose_index_points_past_its_end():
    path, _ = sound_model("checkpoint")
    index = Path("model/model.ckpt.index")
    index.write_bytes(index.read_bytes()[20:])
    assert "cannot be read" in refusal(path, "broken-weights")


@pytest.mark.parametrize("command", COMMANDS)
def test_zeros_in_the_strings_of_an_hdf5_file(command):
    content = bytearray((SAMPLES.parent / "fuzz/seeds/keras/keras2.h5").read_bytes())
    first = content.index(b"GCOL") + 16
    content[first : first + 16] = bytes(16)
    Path("model.h5").write_bytes(content)
    assert_refused(command, "model.h5", "broken-weights", f"strings break off at byte {first:,}")


def test_a_keras_config_with_a_value_of_the_wrong_kind():
    path, _ = sound_model("keras")
    config = KERAS_LAYER["config"] | {"dtype": {"class_name": "DTypePolicy", "config": 3}}
    path.write_text(json.dumps(keras_architecture(KERAS_LAYER | {"config": config})))
    assert "the layer 'fc' has 3 for the config of 'DTypePolicy'" in refusal(path, "broken-graph")
    assert "Traceback" in repair(path, debug=True).findings[-1].message
