"""Which checkpoint, which saver's keys, and what a SavedModel's loader does after the restore."""

from pathlib import Path

import numpy as np
import pytest

import modelfix
from tests.support import mlp, normal, refusal, repair, save
from tests.tensorflow_support import (
    assert_gives,
    checkpoint,
    data,
    dense,
    run_tensorflow,
    tf,
    v1,
    verified,
)

pytestmark = pytest.mark.usefixtures("in_one_process")
X = normal(2, 3)


def trained(*saves):
    """Save `y = x * w` under each prefix, with w = 1, 2 and so on. A `+` saves the graph too."""
    with tf.Graph().as_default(), v1.Session() as session:
        w = tf.Variable(0.0, name="w")
        tf.multiply(data(None, 3), w, name="y")
        saver = v1.train.Saver(save_relative_paths=True, max_to_keep=None)
        for value, prefix in enumerate(saves, 1):
            session.run(w.assign(value))
            saver.save(session, f"./{prefix.strip('+')}", write_meta_graph="+" in prefix)


@pytest.mark.parametrize(
    ("saves", "path", "w"),
    [
        ("model+ model-5 model-10", "model.meta", 3),
        ("model-0+ model-10 model-5", "model-0.meta", 3),
        ("model-9+ model-3+", ".", 2),
        ("model-9+ model-1+ model-3", ".", 3),
        ("model-1+ model-2+", "model-1.meta", 1),
        ("best+ last+", "best.meta", 1),
        ("model+ model-5 model-10", "model-5", 2),
    ],
)
def test_the_checkpoint_file_decides_unless_a_checkpoint_is_named(saves, path, w):
    trained(*saves.split())
    assert_gives(verified(path, out_dir="out"), X * w, x=X)


@pytest.mark.parametrize(
    ("saves", "has_state", "taken"),
    [("model+ model-5 model-10", False, "model-10"), ("model+ a b", True, "b")],
)
def test_a_checkpoint_that_nothing_settles_is_an_assumption(saves, has_state, taken):
    trained(*saves.split())
    if not has_state:
        Path("checkpoint").unlink()
    report = repair("model.meta", validate=True)
    assert (report.verdict, report.assumptions[0].flags) == ("ran", ("--params", taken))
    assert_gives(report, X * 3, x=X)
    assert_gives(verified("model.meta", params="model"), X, x=X)


def test_the_checkpoint_of_another_network_is_no_rival():
    trained("model+")
    with tf.Graph().as_default(), v1.Session() as session:
        session.run(tf.Variable(7.0, name="other").initializer)
        v1.train.Saver(save_relative_paths=True).save(session, "./backbone", write_meta_graph=False)
    assert_gives(verified("model.meta"), X, x=X)


def test_the_latest_of_several_epochs_is_an_assumption():
    path = save(mlp(), data=(2, 4))
    Path("model-0012.params").write_bytes(Path("model-0000.params").read_bytes())
    report = repair(path, validate=True)
    assert (report.verdict, report.assumptions[0].flags) == (
        "ran",
        ("--params", "model-0012.params"),
    )
    assert repair(path, validate=True, params="model-0000.params").verdict == "verified"


def two_savers(first_keys, writer_first):
    with tf.Graph().as_default() as graph, v1.Session() as session:
        a, b = tf.Variable(2.0, name="a"), tf.Variable(3.0, name="b")
        tf.add(data(None, 3) * a, b, name="y")
        lists = [{key: {"a": a, "b": b}[name] for key, name in first_keys.items()}, None]
        savers = [
            v1.train.Saver(each, save_relative_paths=True)
            for each in lists[:: -1 if writer_first else 1]
        ]
        session.run(v1.global_variables_initializer())
        savers[0 if writer_first else 1].save(session, "./model.ckpt", write_meta_graph=False)
    Path("graph.pbtxt").write_text(str(graph.as_graph_def()))


@pytest.mark.parametrize("writer_first", [False, True])
def test_the_keys_are_those_of_the_saver_that_wrote_the_checkpoint(writer_first):
    two_savers({"b": "a"}, writer_first)
    assert_gives(verified("graph.pbtxt"), X * 2 + 3, x=X)


def test_two_savers_that_could_both_have_written_it_are_an_assumption():
    two_savers({"b": "a", "a": "b"}, writer_first=True)
    report = repair("graph.pbtxt", validate=True)
    assert (report.verdict, report.assumptions[0].nodes) == ("ran", ("a", "b"))
    assert_gives(verified("graph.pbtxt", rename_keys={"a": "a", "b": "b"}), X * 2 + 3, x=X)
    assert_gives(verified("graph.pbtxt", rename_keys={"a": "b", "b": "a"}), X * 3 + 2, x=X)


def network(*names):
    x = data(None, 3)
    for name in names:
        x = tf.tanh(dense(x, name, 3))
    v1.train.AdamOptimizer().minimize(tf.reduce_sum(tf.identity(x, name="y")))


def with_graph_of(*names):
    with tf.Graph().as_default():
        network(*names)
        v1.train.Saver().export_meta_graph("model.ckpt.meta")


def test_a_model_that_was_built_twice_keeps_its_layers_in_order():
    with checkpoint():
        network("dense", "dense_1", "dense_2")
    want = run_tensorflow("model.ckpt.meta", "y", x=X)
    with_graph_of("dense_1", "dense_2", "dense_3")
    report = repair("model.ckpt.meta", validate=True, outputs=["y"])
    assert (report.verdict, report.validation.outputs[0].passed) == ("ran", True)
    assert_gives(report, want, x=X)


def test_variables_that_are_numbered_themselves_keep_their_order():
    def build():
        x = data(None, 3)
        for seed in range(2):
            x = tf.tanh(x @ tf.Variable(normal(3, 3, seed=seed), name="W"))
        tf.identity(x, name="y")

    with checkpoint():
        build()
    want = run_tensorflow("model.ckpt.meta", "y", x=X)
    with tf.Graph().as_default():
        tf.constant(0, name="W")
        build()
        v1.train.Saver().export_meta_graph("model.ckpt.meta")
    report = repair("model.ckpt.meta", validate=True)
    assert report.assumptions[0].flags == ("--rename-key", "W=W_1", "--rename-key", "W_1=W_2")
    assert_gives(report, want, x=X)


def test_a_head_that_was_never_trained_is_missing():
    with checkpoint():
        network("trunk", "smile")
    with_graph_of("trunk", "glasses")
    message = refusal("model.ckpt.meta", "missing-weights", outputs=["y"])
    assert "glasses/kernel" in message
    assert "--rename-key" in message


def with_main_op(make, resource, keyword="main_op"):
    with tf.Graph().as_default(), v1.Session() as session:
        w, best = (
            v1.Variable(value, name=name, use_resource=resource)
            for name, value in (("w", 2.0), ("best", 5.0))
        )
        x = data(None, 3)
        signature = v1.saved_model.predict_signature_def({"x": x}, {"y": x * w})
        session.run(v1.global_variables_initializer())
        builder = v1.saved_model.Builder("saved")
        builder.add_meta_graph_and_variables(
            session, ["serve"], {"serving_default": signature}, **{keyword: tf.group(make(w, best))}
        )
        builder.save()


@pytest.mark.parametrize("resource", [False, True])
@pytest.mark.parametrize(
    ("make", "keyword"),
    [
        (lambda w, best: w.assign(best), "main_op"),
        (lambda w, best: w.assign_add(best * 2), "legacy_init_op"),
    ],
)
def test_the_main_op_runs_after_the_restore(resource, make, keyword):
    with_main_op(make, resource, keyword)
    want = tf.saved_model.load("saved").signatures["serving_default"](x=tf.constant(X))["y"]
    assert not np.allclose(want, X * 2)
    assert_gives(verified("saved"), want, x=X)


def test_a_main_op_that_draws_a_weight_is_refused():
    with_main_op(lambda w, _: w.assign(tf.random.normal([])), resource=True)
    assert "main_op gives w" in refusal("saved", "unsupported-operator")
    assert modelfix.repair("saved", constants={"w": 4}).models[0].verdict == "verified"
