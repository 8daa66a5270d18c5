import shutil
from pathlib import Path

import numpy as np
import pytest
from google.protobuf import text_format

import modelfix
from modelfix.formats.tensorflow.graph import library
from tests.support import normal, refusal, repair, rules
from tests.tensorflow_support import (
    FIXED_META,
    META,
    SAMPLES,
    assert_gives,
    checkpoint,
    classifier,
    data,
    dense,
    edited,
    frozen,
    keys,
    run_tensorflow,
    tf,
    v1,
    verified,
)

pytestmark = pytest.mark.usefixtures("in_one_process")
X = normal(2, 3)


@pytest.fixture
def logits():
    with checkpoint():
        classifier()
    return run_tensorflow(META, "logits", x=X)


@pytest.mark.parametrize(
    "path", ["model.ckpt", "model.ckpt.index", "model.ckpt.data-00000-of-00001", "checkpoint", "."]
)
def test_any_file_of_a_checkpoint_leads_to_its_graph(logits, path):
    assert_gives(repair(path, out_dir="out"), logits, x=X)


@pytest.mark.parametrize("sharded", [False, True])
@pytest.mark.parametrize("version", [1, 2])
def test_both_checkpoint_formats_take_a_prefix_and_restore(version, sharded):
    with checkpoint(write_version=version, sharded=sharded):
        classifier()
    want = run_tensorflow(META, "logits", x=X)
    assert_gives(verified(prefix="net"), want, x=X)
    np.testing.assert_array_equal(run_tensorflow(FIXED_META, "net/logits", x=X), want)


def test_a_partitioned_variable_is_renamed_and_exported():
    with checkpoint():
        parts = v1.fixed_size_partitioner(3)
        kernel = v1.get_variable("kernel", [7, 2], partitioner=parts)
        tf.matmul(data(None, 7), kernel, name="y")
    x = normal(2, 7)
    want = run_tensorflow(META, "y", x=x)
    assert_gives(verified(prefix="net"), want, x=x)
    assert keys("model.ckpt-fixed/model.ckpt") == {"net/kernel"}
    np.testing.assert_array_equal(run_tensorflow(FIXED_META, "net/y", x=x), want)


def test_a_sound_model_is_written_back_as_it_is_and_exported_the_same_twice(logits):
    assert [rules(repair(META, out_dir=name)) for name in ("a", "b")] == [[], []]
    for name in ("model.ckpt.meta", "model.ckpt.index", "model.ckpt.data-00000-of-00001"):
        assert Path("a", name).read_bytes() == Path(name).read_bytes()
    assert Path("a/model.ckpt.onnx").read_bytes() == Path("b/model.ckpt.onnx").read_bytes()


@pytest.mark.parametrize("stated", ["/home/author/run/model.ckpt", "model.ckpt-900"])
def test_a_stale_path_is_mended(logits, stated):
    Path("checkpoint").write_text(f'model_checkpoint_path: "{stated}"\n')
    assert rules(repair(META)) == ["stale-checkpoint-path"]
    np.testing.assert_array_equal(run_tensorflow(FIXED_META, "logits", x=X), logits)


def test_the_latest_step_is_taken():
    for step in (9, 10):
        with checkpoint(f"model.ckpt-{step}"):
            tf.multiply(data(None), v1.get_variable("w", initializer=float(step)), name="y")
    assert_gives(repair("."), [10.0], x=np.ones(1, "float32"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", ["model.pbtxt", "Model [β] 1.PB"])
def test_a_text_graph_as_editors_save_it(name, encoding):
    with tf.Graph().as_default() as graph:
        tf.multiply(data(None), 3.0, name="y")
    text = text_format.MessageToString(graph.as_graph_def())
    Path(name).write_text(text, encoding=encoding, newline="\r\n")
    assert_gives(verified(name), [3.0], x=np.ones(1, "float32"))


def test_a_folder_with_brackets_and_other_scripts_in_its_name(logits):
    folder = Path("run [1] 模型")
    folder.mkdir()
    for path in [*Path().glob("model.*")]:
        path.rename(folder / path.name)
    assert_gives(verified(folder / META), logits, x=X)


def test_a_checkpoint_without_a_graph_is_inspected_and_renamed(logits):
    META.unlink()
    assert "one/kernel" in {each.name for each in modelfix.inspect("model.ckpt.index").tensors}
    assert "--no-onnx" in refusal("model.ckpt", "input-shape", out_dir="refused")
    assert repair("model.ckpt", onnx=False, rename={"one/": "first/"}).exit_code == 0
    renamed = tf.train.load_variable("model.ckpt-fixed/model.ckpt", "first/kernel")
    np.testing.assert_array_equal(renamed, tf.train.load_variable("./model.ckpt", "one/kernel"))


def test_an_object_checkpoint_fills_a_graph_by_its_variables_names():
    with checkpoint():
        tf.multiply(data(None), v1.get_variable("gain", initializer=1.0), name="y")
    tf.train.Checkpoint(layer=tf.Variable(5.0, name="gain")).write("objects")
    assert_gives(verified(params="objects"), [5.0], x=np.ones(1, "float32"))


def test_a_saved_model_with_a_prefix_loads_and_keeps_its_signature():
    shutil.copytree(SAMPLES / "mirrored", "saved")
    want = repair("saved", out_dir="plain")
    report = verified("saved", prefix="net", out_dir="out")
    assert report.export.outputs == want.export.outputs
    served = tf.saved_model.load("out/saved").signatures["serving_default"](x=tf.constant(X))
    np.testing.assert_allclose(served["shares"], X / 4)


def test_duplicate_names_in_a_frozen_graph_are_told_apart():
    with frozen():
        tf.negative(tf.square(tf.exp(data(None), name="f"), name="g"), name="y")
    with edited("model.pb") as nodes:
        nodes["g"].name = nodes["y"].input[0] = "f"
    report = verified("model.pb")
    assert rules(report) == ["duplicate-names"]
    assert_gives(report, [-(np.e**2)], x=np.ones(1, "float32"))


def test_an_unknown_operator_is_a_warning_off_the_path_and_an_error_on_it():
    with checkpoint():
        hidden = tf.identity(dense(data(None, 3), "one", 2), name="hidden")
        tf.identity(hidden, name="odd")
    with edited() as nodes:
        nodes["odd"].op = "Oddity"
    (warning,) = verified(outputs=["hidden"], out_dir="a").findings
    assert (warning.rule, warning.severity) == ("unsupported-operator", "warning")
    shutil.rmtree("a")
    assert "Oddity" in refusal(META, "unsupported-operator", outputs=["odd"])
    assert FIXED_META.read_bytes() == META.read_bytes()


def test_a_missing_shard(logits):
    Path("model.ckpt.data-00000-of-00001").unlink()
    assert "lacks its file model.ckpt.data-00000-of-00001" in refusal(META, "broken-weights")


def test_a_bad_checksum(logits):
    shard = Path("model.ckpt.data-00000-of-00001")
    shard.write_bytes(bytes(byte ^ 1 for byte in shard.read_bytes()))
    report = repair(META)
    assert (set(rules(report)), report.exit_code, report.files) == ({"broken-weights"}, 1, ())
    assert len(report.findings) == 1
    assert "hecksum" in report.findings[0].message


def test_a_missing_weight_is_never_taken_from_its_initializer(logits):
    meta = META.read_bytes()
    with checkpoint():
        dense(data(None, 3), "one", 4)
    META.write_bytes(meta)
    errors = [finding for finding in repair(META).findings if finding.blocks]
    assert [(f.rule, f.nodes) for f in errors] == [("missing-weights", ("two/kernel", "two/bias"))]


def test_an_unknown_output_gets_the_nearest_names(logits):
    assert "The nearest: logits" in refusal(META, "wrong-option", 2, outputs=["logit"])


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("model.tflite", b"\0\0\0\0TFL3", "TensorFlow Lite"),
        ("model.pb", b"\n\x7f\n\x01x", "cut off"),
        ("model.pbtxt", b"node { name: 3", "line 1"),
        ("model.pb", b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "LFS"),
    ],
)
def test_a_file_that_is_no_graph(name, content, cause):
    Path(name).write_bytes(content)
    assert cause in refusal(name, "not-a-model", 2)


def test_without_tensorflow_the_message_says_what_to_install(logits, monkeypatch):
    monkeypatch.setattr(library, "find_spec", lambda name: None)
    for cached in (library.tensorflow, library.module):
        cached.cache_clear()
    assert "pip install tensorflow" in refusal(META, "not-a-model", 2)


def test_a_search_does_not_look_inside_a_saved_model():
    shutil.copytree(SAMPLES / "mirrored", "zoo/saved")
    Path("zoo/saved/assets.extra").mkdir()
    with frozen("zoo/saved/assets.extra/config.pb"):
        data(None)
    assert [report.path for report in modelfix.check("zoo").models] == ["zoo/saved"]
