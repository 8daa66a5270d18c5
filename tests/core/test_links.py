"""A link among a model's files may not bring in a file from elsewhere. Model caches still work."""

import hashlib
import os
import shutil
from pathlib import Path

import pytest

from tests.capped import COMMANDS, errors_of
from tests.each_format import KINDS, contents, keras_zip, sound_model
from tests.support import refusal, repair

pytestmark = pytest.mark.usefixtures("in_one_process")

SNAPSHOT = Path("hub/models--own--net/snapshots/0a1b")


def link(path, target):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).symlink_to(os.path.relpath(target, Path(path).parent))


def private(path="private/secret"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("for nobody else")
    return Path(path)


def as_in_a_cache(shared=None):
    """Turn each file of the snapshot into a link to its blob. That of `shared` is a link too."""
    for name, content in contents(SNAPSHOT).items():
        digest = hashlib.sha256(name.encode() + content).hexdigest()
        blob = real = SNAPSHOT.parents[1] / "blobs" / digest
        if SNAPSHOT / name == shared:
            link(blob, real := Path("hub/blobs", digest[:2], digest))
        real.parent.mkdir(parents=True, exist_ok=True)
        (SNAPSHOT / name).rename(real)
        link(SNAPSHOT / name, blob)


@pytest.mark.parametrize("kind", KINDS)
def test_weights_that_are_a_link_to_elsewhere(kind):
    path, weights = sound_model(kind)
    link(weights, weights.rename(private().with_name("weights")))
    for command in COMMANDS:
        message = errors_of(command, path)[-1].message
        assert weights.name in message and "link" in message
    assert not [*Path().glob("*-fixed")]


@pytest.mark.parametrize("kind", ["mxnet", "keras"])
def test_weights_that_the_user_names_may_be_anywhere(kind):
    path, weights = sound_model(kind)
    link(weights, weights.rename(private().with_name("weights")))
    assert repair(path, params=weights).exit_code == 0


@pytest.mark.parametrize(
    "name", ["assets/vocab.txt", "assets.extra/a/b", "keras_metadata.pb", "fingerprint.pb"]
)
def test_a_file_of_a_saved_model_that_is_a_link_to_a_private_one(name):
    path, _ = sound_model("saved model")
    (path / name).unlink(missing_ok=True)
    link(path / name, private())
    assert f"model/{name} is a link to {private().absolute()}" in refusal(path, "foreign-link")
    assert not Path("model-fixed").exists()


@pytest.mark.parametrize("name", ["assets", "assets/more", "variables"])
def test_a_folder_of_a_saved_model_that_is_a_link(name):
    path, _ = sound_model("saved model")
    if name == "variables":
        (path / name).rename("private")
    link(path / name, private().parent)
    assert f"model/{name} is a link" in refusal(path, "foreign-link")


def test_a_vocabulary_of_keras_that_is_a_link_to_a_private_file():
    shutil.unpack_archive(keras_zip(), "model", "zip")
    config = Path("model/config.json")
    config.write_text(config.read_text().replace('"vocabulary": [5, 7]', '"vocabulary": null'))
    link("model/assets/layers/integer_lookup/vocabulary.txt", private())
    assert "vocabulary.txt is a link" in refusal(config, "foreign-link")


def test_links_within_a_saved_model_are_copied_as_files():
    path, _ = sound_model("saved model")
    link("model/assets/words.txt", private("model/data/words.txt"))
    link("model/assets/more", "model/data")
    assert repair(path).exit_code == 0
    assert {*contents("model-fixed/model/assets")} == {"words.txt", "more/words.txt"}


def test_an_asset_that_dangles_or_loops():
    path, _ = sound_model("saved model")
    link("model/assets/words.txt", "model/gone")
    assert "words.txt is a link to ../gone, which is not there" in refusal(path, "not-a-model", 2)
    link("model/gone", "model/assets")
    assert "the same folder as" in refusal(path, "foreign-link")


@pytest.mark.parametrize("is_shared", [False, True], ids=["own blobs", "shared blobs"])
@pytest.mark.parametrize("kind", KINDS)
def test_hugging_faces_cache(kind, is_shared):
    path, weights = sound_model(kind, SNAPSHOT)
    private(SNAPSHOT / "assets/words.txt")
    repair(path, out_dir="plain")
    as_in_a_cache(weights if is_shared else None)
    report = repair(path, out_dir="cached", validate=True, effort=0)
    assert report.verdict == "verified", report.findings
    assert contents("cached") == contents("plain")


@pytest.mark.parametrize(
    "secret", ["hub/token", "hub/models--own--net/token", "other/blobs/1f", "through"]
)
def test_a_cache_opens_nothing_but_its_own_blobs(secret):
    path, _ = sound_model("saved model", SNAPSHOT)
    as_in_a_cache()
    target = private(secret)
    if secret == "through":
        link(target := SNAPSHOT.parents[1] / "blobs/2e", secret)
    link(path / "assets/words.txt", target)
    assert "words.txt is a link" in refusal(path, "foreign-link")


def test_a_graph_that_is_a_link_opens_only_its_own_files_beside_it():
    path, _ = sound_model("saved model", "store")
    for name in contents(path):
        link(f"model/{name}", path / name)
    assert repair("model", out_dir="mirror", onnx=False).exit_code == 0
    link("model/assets/words.txt", private("store/.env"))
    assert "words.txt is a link" in refusal("model", "foreign-link")
