"""Graphs that a real MirroredStrategy has built, before and after their towers go."""

import re
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, nullcontext
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pytest
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

import modelfix
from tests.support import normal, repair, rules, run_onnx
from tests.tensorflow_support import (
    FIXED_META,
    META,
    assert_gives,
    checkpoint,
    data,
    dense,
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
X, TARGETS = normal(4, 3), normal(4, 2, seed=1)
CPUS = v1.ConfigProto(device_count={"CPU": 3})
OTHER_REPLICA = re.compile(r"(replica|update)_[1-9]")
SUMMED = {
    "synchronization": tf.VariableSynchronization.ON_READ,
    "aggregation": tf.VariableAggregation.SUM,
}


@contextmanager
def mirrored(replicas=2):
    with tf.Graph().as_default(), v1.Session(config=CPUS) as session:
        strategy = v1.distribute.MirroredStrategy([f"/cpu:{n}" for n in range(replicas)])
        with strategy.scope():
            yield strategy
            session.run(v1.global_variables_initializer())
            v1.train.Saver(save_relative_paths=True).save(session, "./model.ckpt")


def network(x, rate=0.0):
    with v1.variable_scope("", reuse=v1.AUTO_REUSE):
        x = tf.nn.dropout(tf.tanh(x @ weight("first", 3, 4, resource=True)), rate)
        _, x = tf.while_loop(lambda n, _: n < 2, lambda n, x: (n + 1, tf.sin(x)), [0, x])
        x = tf.cond(tf.reduce_max(x) > 0.01, lambda: tf.tanh(x * 2), lambda: x)
        return tf.matmul(x, weight("second", 4, 2, resource=True), name="y")


def train(strategy, inputs, rate=0.0):
    """`inputs` gives a replica its batch."""
    optimizer, step = v1.train.AdamOptimizer(0.1), v1.train.get_or_create_global_step()

    def work(*given):
        x, targets = given or (data(None, 3), data(None, 2, name="targets"))
        loss = tf.reduce_sum(tf.square(network(x, rate) - targets))
        return loss, optimizer.minimize(loss, step)

    losses, steps = strategy.run(work, inputs)
    tf.identity(strategy.reduce("SUM", losses, axis=None), name="total")
    tf.group(strategy.experimental_local_results(steps), name="train")


def dealt(strategy, replicas=2, may_be_partial=False):
    """Each replica gets the same batch, from an iterator of its own."""
    strategy.extended.experimental_enable_get_next_as_optional = may_be_partial
    rows = v1.data.Dataset.from_tensor_slices((X, TARGETS)).repeat(100)
    iterator = strategy.make_dataset_iterator(rows.batch(len(X) * replicas))
    tf.group(iterator.initializer, name="start")
    return iterator.get_next()


def losses(meta, feeds=None):
    """Over more steps than an iterator's buffer holds."""
    with tf.Graph().as_default(), v1.Session(config=CPUS) as session:
        v1.train.import_meta_graph(str(meta)).restore(session, str(Path(meta).with_suffix("")))
        session.run([] if feeds else "start")
        options, seen = v1.RunOptions(timeout_in_ms=30_000), []
        for _ in range(12):
            seen.append(session.run("total:0", feeds, options))
            session.run("train", feeds, options)
        assert session.run(v1.train.get_global_step()) == 12
        return seen


def repaired_nodes():
    return v1.MetaGraphDef.FromString(FIXED_META.read_bytes()).graph_def.node


def assert_one_replica():
    assert not [node.name for node in repaired_nodes() if OTHER_REPLICA.search(node.name)]
    operators = [node.op for node in repaired_nodes()]
    assert operators.count("IteratorV2") <= 1
    assert "MultiDeviceIterator" not in operators
    assert not [f for f in modelfix.check(FIXED_META).models[0].findings if f.fixed]


@pytest.mark.parametrize(
    ("control_flow", "replicas", "may_be_partial"),
    [
        (nullcontext, 2, True),
        (old_control_flow, 3, False),
        pytest.param(nullcontext, 2, False, marks=pytest.mark.slow),
        pytest.param(nullcontext, 3, False, marks=pytest.mark.slow),
        pytest.param(old_control_flow, 2, False, marks=pytest.mark.slow),
        pytest.param(old_control_flow, 2, True, marks=pytest.mark.slow),
    ],
)
def test_one_replica_trains_on_as_all_did(control_flow, replicas, may_be_partial):
    with control_flow(), mirrored(replicas) as strategy:
        train(strategy, dealt(strategy, replicas, may_be_partial))
    want = losses(META)
    assert want[-1] < want[0] * 0.9
    report = verified()
    assert "every replica counts as having had the first one's input" in report.findings[0].message
    assert interface(report)[1] == ["y"]
    assert_one_replica()
    np.testing.assert_allclose(losses(FIXED_META), want, rtol=1e-3)

    report = verified(outputs=["total"])
    names = interface(report)[0]
    assert len(names) == 2 * replicas
    given = {name: X if shape[-1] == X.shape[-1] else TARGETS for name, shape in names.items()}
    assert_gives(report, want[0], **given)


def test_placeholders_of_other_replicas_go():
    with mirrored() as strategy:
        train(strategy, ())
    feeds = {"x:0": X, "targets:0": TARGETS}
    both = {"x": X, "targets": TARGETS, "replica_1/x": X, "replica_1/targets": TARGETS}
    want = losses(META, {f"{name}:0": each for name, each in both.items()})
    assert_gives(verified(outputs=["total"]), want[0], **both)
    assert_one_replica()
    np.testing.assert_allclose(losses(FIXED_META, feeds), want, rtol=1e-3)


def test_random_draws_of_other_replicas_go():
    with mirrored() as strategy:
        tf.random.set_seed(1)
        train(strategy, (), rate=0.5)
    verified(outputs=["total"])
    assert_one_replica()
    assert [node.op for node in repaired_nodes()].count("RandomUniform") == 1


@pytest.mark.parametrize("outputs", [[], ["all"]])
def test_the_export_keeps_each_replicas_input(outputs):
    with mirrored() as strategy:
        halves = [data(None, 3, name=name) for name in "ab"]
        parts = strategy.run(lambda: network(halves[int(tf.get_static_value(replica_number()))]))
        tf.concat(parts.values, 0, name="all")
    (got,) = run_onnx(verified(outputs=outputs), a=X, b=-X)
    a, b = (run_tensorflow(FIXED_META, "y", a=each) for each in (X, -X))
    np.testing.assert_allclose(got, np.concatenate([a, b]), atol=1e-5)


def test_two_inputs_of_one_shape_are_not_mixed_up():
    with mirrored() as strategy:
        pairs = strategy.run(lambda: [network(data(None, 3, name=name)) for name in "ab"])
        (a, other_a), (b, other_b) = (each.values for each in pairs)
        tf.concat([a, b, other_b, other_a], 0, name="all")
    repair(META, onnx=False)
    got = run_tensorflow(FIXED_META, "all", a=X, b=-X)
    a, b = (run_tensorflow(FIXED_META, "y", a=each) for each in (X, -X))
    np.testing.assert_allclose(got, np.concatenate([a, b, b, a]), atol=1e-5)


def test_a_tower_that_a_flag_names_keeps_its_input():
    with mirrored() as strategy:
        tf.add_n(strategy.run(lambda: network(data(None, 3))).values, name="both")
    report = verified(inputs=["x", "replica_1/x"], outputs=["both"])
    assert "Towers stay" in report.findings[0].message
    want = sum(run_tensorflow(FIXED_META, "y", x=each) for each in (X, -X / 2))
    assert_gives(report, want, **{"x": X, "replica_1/x": -X / 2})


def test_towers_on_the_parts_of_an_input_stay_and_all_count():
    with mirrored() as strategy:
        parts = tf.split(data(None, 3), 2)
        seen = tf.Variable(0.0, False, name="seen", **SUMMED)

        def work():
            part = parts[int(tf.get_static_value(replica_number()))]
            with tf.control_dependencies([seen.assign_add(tf.reduce_sum(part))]):
                return part * 2

        tf.concat(strategy.run(work).values, 0, name="joined")
    assert "Towers stay" in repair(META, onnx=False).findings[0].message
    with restored() as session:
        np.testing.assert_array_equal(session.run("joined:0", {"x:0": X}), X * 2)
        assert session.run("seen/Read/ReadVariableOp:0") == pytest.approx(X.sum(), abs=1e-5)


def test_a_models_own_numbered_scopes_are_no_replicas():
    def work():
        x = data(None, 3)
        for scope in ("tower", "tower", "update", "update"):
            with tf.name_scope(scope):
                x = tf.sin(x)
        return network(x)

    with mirrored() as strategy:
        tf.add_n(strategy.run(work).values, name="both")
    assert interface(verified(outputs=["both"]))[0].keys() == {"x", "replica_1/x"}
    names = {node.name for node in repaired_nodes()}
    assert {"tower_1/Sin", "update_1/Sin"} < names
    assert not [name for name in names if "replica_1" in name]


def replica_number():
    return tf.distribute.get_replica_context().replica_id_in_sync_group


@pytest.mark.parametrize("scopes", [("tower_0", "tower_1"), ("replica", "replica")])
def test_the_sides_of_a_siamese_network_are_no_replicas(scopes):
    with checkpoint():
        kernel, sides = weight("kernel", 3, 2), []
        for scope in scopes:
            with tf.name_scope(scope):
                sides.append(data(None, 3) @ kernel)
        tf.subtract(*sides, name="distance")
    report = verified(outputs=["distance"])
    assert rules(report) == []
    assert len(interface(report)[0]) == 2


def test_towers_by_hand_go_if_they_compute_the_same():
    with checkpoint(), v1.variable_scope("", reuse=v1.AUTO_REUSE):
        x, towers = data(None, 3), []
        for scope in ("tower_0", "tower_1"):
            with tf.name_scope(scope):
                towers.append(dense(x, "one", 2))
        tf.add_n(towers, name="both")
    assert_gives(verified(outputs=["both"]), run_tensorflow(META, "both", x=X), x=X)
    assert not [node.name for node in repaired_nodes() if "tower_1" in node.name]


def save_with_towers(policy):
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    strategy, module = tf.distribute.MirroredStrategy(["/cpu:0", "/cpu:1"]), tf.Module()
    with strategy.scope():
        module.w = tf.Variable(2.0, name="w", aggregation=tf.VariableAggregation.MEAN)
        module.seen = tf.Variable(0.0, False, **SUMMED)

    def learn(x):
        module.w.assign_sub(tf.reduce_mean(x))
        module.seen.assign_add(1.0)
        return -x

    def signature(work):
        summed = lambda x: {"y": strategy.reduce("SUM", strategy.run(work, (x,)), None)}  # noqa: E731
        return tf.function(summed, [tf.TensorSpec([None, 3], name="x")])

    signatures = {"predict": signature(lambda x: x * module.w), "learn": signature(learn)}
    options = tf.saved_model.SaveOptions(experimental_variable_policy=policy)
    tf.saved_model.save(module, "saved", signatures, options)


@pytest.mark.parametrize("policy", [None, "expand_distributed_variables"])
def test_towers_in_functions(policy):
    # Only a fresh process can be given a second CPU.
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        pool.submit(save_with_towers, policy).result()
    np.testing.assert_allclose(run_onnx(verified("saved"), x=X)[0], X * 4, rtol=1e-6)

    saved = SavedModel.FromString(Path("saved-fixed/saved/saved_model.pb").read_bytes())
    functions = saved.meta_graphs[0].graph_def.library.function
    assert not [n.name for f in functions for n in f.node_def if OTHER_REPLICA.search(n.name)]
    loaded = tf.saved_model.load("saved-fixed/saved")
    loaded.signatures["learn"](x=tf.fill([1, 3], 0.5))
    assert (loaded.w.numpy(), loaded.seen.numpy()) == (1.5, 2)
    assert not [f for f in modelfix.check("saved-fixed/saved").models[0].findings if f.fixed]
