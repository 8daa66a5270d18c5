"""The files that hold a model, as users have them, and the advice for those that hold none."""

import gc
import json
import shutil
import zipfile
from dataclasses import replace
from pathlib import Path

import h5py
import keras
import numpy as np
import pytest
import tf_keras

import modelfix
from modelfix.core import limits
from tests import support
from tests.formats.keras.harness import answers, exported, floats, model_of, run, saved
from tests.support import assert_agree

X = floats(2, 4)
KERNEL = "model_weights/second/second/kernel:0"


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    """One network as Keras 2 and 3 save it, and its outputs."""

    def build(layers, x):
        return layers.Dense(4, name="second")(layers.Dense(4, "tanh", name="first")(x))

    folder = tmp_path_factory.mktemp("originals")
    old, new = (model_of(k, build, X) for k in (tf_keras, keras))
    saved(old, f"{folder}/old.h5")
    old.save_weights(f"{folder}/old_weights.h5")
    (folder / "old.json").write_text(old.to_json())
    saved(new, f"{folder}/new.keras")
    saved(new, f"{folder}/new.weights.h5")
    (folder / "new.json").write_text(new.to_json())
    return folder, answers(old, X)


@pytest.fixture
def take(originals):
    return lambda name, target=None: Path(shutil.copy(originals[0] / name, target or name))


@pytest.fixture
def assert_right(originals):
    return lambda path, **options: assert_agree(run(exported(path, **options), X), originals[1])


def refusal(path, rule, **options):
    exit_code = 2 if rule in ("not-a-model", "bad-archive") else 1
    message = support.refusal(path, rule, exit_code, **options)
    assert not any(word in message.lower() for word in ("mxnet", "symbol", ".params "))
    return message


def rezipped(path, change, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    change(members)
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize("name", ["model.keras", "model.h5", "model.net", "model.zip", "model"])
@pytest.mark.parametrize("original", ["old.h5", "new.keras"])
def test_a_file_is_told_by_its_content(original, name, take, assert_right):
    assert_right(take(original, name))


@pytest.mark.parametrize("pair", [("old.json", "old_weights.h5"), ("new.json", "new.weights.h5")])
@pytest.mark.parametrize("given", [0, 1])
def test_json_and_weights_find_each_other(pair, given, take, assert_right):
    for name in ("old.json", "old_weights.h5", "new.json", "new.weights.h5"):
        take(name)
    assert_right(pair[given])


def test_a_whole_model_serves_as_weights(take, assert_right):
    assert_right(take("old.json"), params=take("old.h5", "best.hdf5"))


def test_a_whole_model_of_the_same_name_comes_before_other_weights(take, assert_right):
    take("old.h5", "old_weights.h5")
    with h5py.File(take("old_weights.h5", "other.h5"), "r+") as file:
        file["second/second/kernel:0"][...] = 0
    assert_right(take("old.json"))


def test_an_unpacked_zip(take, assert_right):
    shutil.unpack_archive(take("new.keras"), "unpacked", "zip")
    assert_right("unpacked")


@pytest.mark.parametrize(
    "spell",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: json.dumps(text).encode(),
        lambda text: (
            json.dumps(json.loads(text), indent=2, sort_keys=True).replace("\n", "\r\n").encode()
        ),
    ],
)
def test_json_as_users_save_it(spell, take, assert_right):
    path = take("old.json")
    path.write_bytes(spell(path.read_text()))
    assert_right(path, params=take("old_weights.h5"))


def test_a_folder_counts_each_model_once(take):
    for name in ("old.json", "old_weights.h5", "new.keras"):
        take(name)
    Path("tokenizer.json").write_text(tf_keras.preprocessing.text.Tokenizer().to_json())
    with h5py.File("data.h5", "w") as file:
        file["images"] = X
    report = modelfix.check(".")
    assert sorted(Path(each.path).name for each in report.models) == ["new.keras", "old.json"]


@pytest.mark.parametrize("how", [{"compression": "gzip"}, {"chunks": (3, 2)}, {"dtype": ">f4"}])
def test_an_array_that_another_tool_stored_again(how, take, assert_right):
    with h5py.File(take("old.h5"), "r+") as file:
        values = file[KERNEL][...]
        del file[KERNEL]
        file.create_dataset(KERNEL, data=values, **how)
    assert_right("old.h5")


def test_a_file_can_be_saved_over_after_a_run(take):
    gc.disable()
    try:
        exported(take("old.h5"))
        h5py.File("old.h5", "w").close()  # HDF5 refuses this for a file that is still open.
    finally:
        gc.enable()


def test_inspect_lists_the_interface_and_the_arrays(take):
    found = modelfix.inspect(take("old.h5"))
    assert [each.name for each in (*found.inputs, *found.outputs)] == ["x0", "second"]
    assert (found.operators, len(found.tensors)) == ({"Dense": 2}, 4)


@pytest.mark.parametrize("name", ["old_weights.h5", "new.weights.h5"])
def test_weights_without_an_architecture(name, take):
    assert "model.to_json()" in refusal(take(name), "not-a-model")


def test_an_architecture_without_weights(take):
    assert "--params" in refusal(take("old.json"), "missing-weights")


def test_several_weights_are_not_chosen_from(take):
    take("old_weights.h5", "epoch1.h5"), take("old_weights.h5", "epoch2.h5")
    assert "epoch1.h5, epoch2.h5" in refusal(take("old.json"), "missing-weights")


def test_weights_of_another_network(take):
    other = model_of(tf_keras, lambda layers, x: layers.Dense(4)(layers.Dense(5)(x)), X)
    other.save_weights("other.h5")
    message = support.refusal(take("old.json"), "wrong-weight-shape", params="other.h5")
    assert "first/kernel" in message


def test_a_missing_array(take):
    with h5py.File(take("old.h5"), "r+") as file:
        del file[KERNEL]
    assert "second/kernel:0" in refusal("old.h5", "missing-weights")
    with h5py.File(take("new.weights.h5"), "r+") as file:
        del file["layers/dense_1/vars/1"]
    assert "bias at layers/dense_1/vars/1" in refusal(take("new.json"), "missing-weights")


@pytest.mark.parametrize("name", ["old.h5", "new.keras"])
@pytest.mark.parametrize("kept", [0, 200, -200])
def test_a_cut_off_file(name, kept, take):
    path = take(name)
    path.write_bytes(path.read_bytes()[:kept])
    rule = "broken-weights" if name == "old.h5" and kept else "not-a-model"
    assert "again" in refusal(path, rule)


def test_a_changed_byte_in_a_zips_weights(take):
    content = bytearray(take("new.keras").read_bytes())
    content[-1000] ^= 1
    Path("new.keras").write_bytes(content)
    assert "CRC" in refusal("new.keras", "not-a-model")


def test_a_zip_without_weights(take):
    path = rezipped(take("new.keras"), lambda members: members.pop("model.weights.h5"))
    assert "--params" in refusal(path, "missing-weights")


def test_a_zip_is_held_to_the_limits_of_archives(take, assert_right, monkeypatch):
    assert_right(path := rezipped(take("new.keras"), len), out_dir="kept")
    shutil.rmtree("kept")
    for name in ("ARCHIVE_BYTES", "ARCHIVE_MEMBERS"):
        with monkeypatch.context() as patch:
            patch.setattr(limits, name, replace(getattr(limits, name), most=2))
            assert "the limit is 2" in refusal(path, "bad-archive")
    assert "never writes" in refusal(rezipped(path, len, zipfile.ZIP_BZIP2), "bad-archive")


def _linked(file):
    file[KERNEL] = h5py.ExternalLink("private.h5", "values")


def _linked_by_a_soft_link(file):
    file["outside"] = h5py.ExternalLink("private.h5", "/")
    file[KERNEL] = h5py.SoftLink("/outside/values")


def _stored_outside(file):
    file.create_dataset(KERNEL, (4, 4), "float32", external=[("private.h5", 0, 64)])


def _virtual(file):
    layout = h5py.VirtualLayout((4, 4), "float32")
    layout[:] = h5py.VirtualSource("private.h5", "values", (4, 4))
    file.create_virtual_dataset(KERNEL, layout)


def _huge(file):
    file.create_dataset(KERNEL, (2**20, 2**20), "float32", chunks=(2, 2))[0, 0] = 1


def _unwritten(file):
    file.create_dataset(KERNEL, (4, 4), "float32")


def _partly_written(file):
    file.create_dataset(KERNEL, (4, 4), "float32", chunks=(2, 2))[0, 0] = 1


def _of_text(file):
    file[KERNEL] = np.full((4, 4), b"a")


@pytest.mark.parametrize(
    ("put", "cause"),
    [
        *(
            (put, "never followed")
            for put in (_linked, _linked_by_a_soft_link, _stored_outside, _virtual)
        ),
        (_huge, "the limit is"),
        (_unwritten, "not all of its values"),
        (_partly_written, "not all of its values"),
        (_of_text, "no numbers"),
    ],
)
def test_an_array_that_must_not_be_read(put, cause, take):
    with h5py.File("private.h5", "w") as file:
        file["values"] = floats(4, 4)
    with h5py.File(take("old.h5"), "r+") as file:
        del file[KERNEL]
        put(file)
    assert cause in refusal("old.h5", "broken-weights")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("model.h5", "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "LFS"),
        ("model.keras", "<!DOCTYPE html><html></html>", "web page"),
        ("model.yaml", "backend: tensorflow\nclass_name: Sequential\n", "YAML"),
        ("model.json", '{"class_name": "Sequential", "config": {"layers": [{"cla', "cut off"),
        ("model.json", '{"name": "Sequential", "layers": [{"name": "Dense"}]}', "Keras 0"),
        ("model.json", '{"modelTopology": {"class_name": "Model", "keras_version": "2"}}', ".js"),
    ],
)
def test_files_that_are_no_model_that_can_be_read(name, content, cause):
    Path(name).write_text(content)
    assert cause in refusal(name, "not-a-model")


def test_hdf5_that_is_not_from_keras():
    with h5py.File("data.h5", "w") as file:
        file["images"] = X
    assert "no Keras architecture" in refusal("data.h5", "not-a-model")


def test_a_subclassed_model():
    class Own(keras.Model):
        def call(self, x):
            return x

    model = Own()
    model(X)
    assert "model.export()" in refusal(saved(model), "not-a-model")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda layers: layers[1].pop("class_name"), "lacks 'class_name'"),
        (lambda layers: layers.pop(1), "calls that it does not have"),
        (lambda layers: layers[1].update(inbound_nodes=[[["second", 0, 0, {}]]]), "cycle"),
    ],
)
def test_a_broken_architecture(change, cause, take):
    document = json.loads(take("old.json").read_text())
    change(document["config"]["layers"])
    Path("old.json").write_text(json.dumps(document))
    assert cause in refusal("old.json", "broken-graph", params=take("old_weights.h5"))
