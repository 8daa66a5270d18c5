import shutil
from pathlib import Path

import numpy as np
import pytest
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

import modelfix
from tests.support import normal, refusal, repair, rules, run_onnx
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
    keys,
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


def assert_nothing_left(path):
    (report,) = modelfix.check(path).models
    assert [finding for finding in report.findings if finding.fixed] == []


def test_the_sample_with_a_scope_mismatch():
    source = SAMPLES / "scopes" / META
    with pytest.raises(tf.errors.NotFoundError, match="not found in checkpoint"):
        run_tensorflow(source, "logits", x=X)
    report = verified(source)
    assert rules(report) == ["scope-mismatch"]
    want = X[:, :2] * 2 + [0.5, -0.5]
    assert_gives(report, want, x=X)
    np.testing.assert_allclose(run_tensorflow(FIXED_META, "logits", x=X), want, rtol=1e-6)
    assert_nothing_left(FIXED_META)


def test_the_mirrored_sample():
    def served(folder):
        results = tf.saved_model.load(str(folder)).signatures["serving_default"](x=tf.constant(X))
        return [results["shares"], results["shifted"]]

    np.testing.assert_allclose(served(SAMPLES / "mirrored")[0], X / 8)
    report = verified(SAMPLES / "mirrored")
    assert rules(report) == ["replicas"]
    want = [X / 4, X * [1, 2, 3] + 2]
    np.testing.assert_allclose(run_onnx(report, x=X), want, rtol=1e-6)
    np.testing.assert_allclose(served("mirrored-fixed/mirrored"), want, rtol=1e-6)
    assert_nothing_left("mirrored-fixed/mirrored")


def test_the_sample_with_an_aliased_variable():
    source, x = SAMPLES / "aliased" / META, np.float32([5, 6, 7])
    np.testing.assert_array_equal(run_tensorflow(source, "change", x=x), [0, 0, 0])
    report = verified(source)
    assert rules(report) == ["aliased-variable", "state-not-carried"]
    assert_gives(report, x, x=x)
    np.testing.assert_array_equal(run_tensorflow(FIXED_META, "change", x=x), x)
    assert_nothing_left(FIXED_META)


@pytest.mark.parametrize("stored", ["tower_0/{}", "{}:0"])
def test_keys_with_a_scope_or_a_port_of_their_own(stored):
    with checkpoint():
        tf.identity(dense(data(None, 3), "one", 2), name="y")
    want = run_tensorflow(META, "y", x=X)
    with restored(META) as session:
        named = {stored.format(v.op.name): v for v in v1.global_variables()}
        v1.train.Saver(named).save(session, "./model.ckpt", write_meta_graph=False)
    assert_gives(verified(), want, x=X)
    np.testing.assert_array_equal(run_tensorflow(FIXED_META, "y", x=X), want)


def test_with_a_prefix_the_graph_trains_on_and_saves():
    with old_control_flow(), checkpoint():
        classifier()
        tf.while_loop(lambda n: n < 3, lambda n: n + 1, [0])
    repair(META, prefix="net")
    with restored() as session:
        names = {variable.op.name for variable in v1.global_variables()}
        assert names == keys("model.ckpt-fixed/model.ckpt")
        assert all(name.startswith("net/") for name in names)
        (train,) = v1.get_collection("train_op")
        before = session.run("net/logits:0", {"x:0": X})
        session.run(train, {"x:0": X, "labels:0": [0, 1]})
        assert not np.array_equal(session.run("net/logits:0", {"x:0": X}), before)
        assert v1.get_collection("summaries")[0].name.startswith("net/")
        assert v1.get_collection("while_context")[0].pivot.name.startswith("net/")


def test_weights_cannot_be_untied():
    with checkpoint():
        classifier()
    assert "--untie does not apply" in refusal(META, "wrong-option", 2, untie=True)


def mirrored(build):
    """As TensorFlow 1 saves two replicas: twins, towers, and a saver that shares a sum out."""
    with tf.Graph().as_default() as graph, v1.Session() as session:
        x, copies = data(None, 3), {}
        for name, value in (("scale", 3.0), ("total", 4.0)):
            copies[name] = [tf.Variable(value, name=name + end) for end in ("", "/replica_1")]
        towers = [tf.multiply(x, copies["scale"][0], name="y")]
        with tf.name_scope("replica_1"):
            towers.append(tf.multiply(x, copies["scale"][1], name="y"))
        tf.add_n([each.read_value() for each in copies["total"]], name="sum")
        saver = v1.train.Saver({name: each[0] for name, each in copies.items()})
        session.run(v1.global_variables_initializer())
        saver.save(session, "./model.ckpt")
        build(towers)
        values = tf.raw_ops.RestoreV2(
            prefix=graph.get_tensor_by_name(saver.saver_def.filename_tensor_name),
            tensor_names=[*copies],
            shape_and_slices=["", ""],
            dtypes=[tf.float32] * 2,
        )
        pairs = zip(copies.values(), [values[0], values[1] * 0.5], strict=True)
        restore = tf.group([copy.assign(value) for each, value in pairs for copy in each])
        saver.saver_def.restore_op_name = restore.name
        saver.export_meta_graph(str(META))
    Path("checkpoint").write_text('model_checkpoint_path: "model.ckpt"')


def test_twins_and_towers_are_merged_and_a_sum_keeps_its_value():
    mirrored(lambda towers: tf.add_n(towers, name="both"))
    report = verified(outputs=["both", "sum"])
    both, total = run_onnx(report, x=X)
    np.testing.assert_allclose(both, X * 6, rtol=1e-6)
    assert total == run_tensorflow(FIXED_META, "sum") == 4
    with edited(FIXED_META) as nodes:
        assert not {"scale/replica_1", "total/replica_1", "replica_1/y"} & nodes.keys()


def nccl(reduction):
    def build(towers):
        for number, tower in enumerate([towers[0], towers[1] + 1]):
            with tf.device(f"/GPU:{number}"):
                how = {"reduction": reduction, "num_devices": 2, "shared_name": "all"}
                tf.raw_ops.NcclAllReduce(input=tower, name="reduced", **how)

    return build


def collective(towers):
    how = {"group_size": 4, "group_key": 1, "instance_key": 1, "subdiv_offsets": [0]}
    tf.raw_ops.CollectiveReduce(
        input=towers[0], merge_op="Add", final_op="Id", name="reduced", **how
    )


@pytest.mark.parametrize(
    ("build", "want"), [(nccl("sum"), X * 6 + 1), (nccl("max"), X * 3 + 1), (collective, X * 12)]
)
def test_a_strategys_collectives_become_arithmetic(build, want):
    mirrored(build)
    assert_gives(verified(outputs=["reduced"]), want, x=X)
    np.testing.assert_allclose(run_tensorflow(FIXED_META, "reduced", x=X), want, rtol=1e-5)


def test_device_pins_go():
    with checkpoint():
        classifier()
    want = run_tensorflow(META, "logits", x=X)
    with edited() as nodes:
        nodes["one/kernel"].device = "/job:ps/task:1"
        nodes["logits"].device = "/device:GPU:3"
    with pytest.raises(tf.errors.InvalidArgumentError, match="Cannot assign a device"):
        run_tensorflow(META, "logits", x=X)
    assert rules(verified()) == ["device-pins"]
    np.testing.assert_array_equal(run_tensorflow(FIXED_META, "logits", x=X), want)


def test_a_stale_shape_on_an_unused_node():
    with checkpoint():
        tf.negative(tf.identity(dense(data(None, 3), "one", 2), name="y"), name="unused")
    want = run_tensorflow(META, "y", x=X)
    with edited() as nodes:
        nodes["unused"].attr["_output_shapes"].list.shape[0].dim[1].size = 9
    with pytest.raises(ValueError, match="_output_shapes"):
        run_tensorflow(META, "y", x=X)
    assert rules(verified(outputs=["y"])) == ["stale-output-shapes"]
    np.testing.assert_array_equal(run_tensorflow(FIXED_META, "y", x=X), want)


def test_an_optimizers_variables_are_added_so_that_the_saver_restores():
    with checkpoint():
        classifier()
    want = run_tensorflow(META, "logits", x=X)
    with restored(META) as session:
        saver = v1.train.Saver(v1.trainable_variables(), save_relative_paths=True)
        saver.save(session, "./model.ckpt", write_meta_graph=False)
    assert rules(verified()) == ["missing-slots"]
    np.testing.assert_array_equal(run_tensorflow(FIXED_META, "logits", x=X), want)
    shutil.rmtree(FIXED_META.parent)
    assert "beta1_power" in refusal(META, "missing-weights", outputs=["beta1_power/read"])


def test_a_variable_that_only_looks_like_a_twin_stays():
    with checkpoint():
        tf.add(data(None, 3) * weight("w", 3), weight("w/replica_1", 3), name="y")
    report = verified()
    assert rules(report) == []
    assert_gives(report, run_tensorflow(META, "y", x=X), x=X)


def test_a_keras_2_optimizer_no_longer_stops_the_load():
    module = tf.Module()
    module.w, module.moment, module.optimizer = tf.Variable(2.0), tf.Variable(0.0), tf.Module()
    module.f = tf.function(lambda x: x * module.w, [tf.TensorSpec([None, 3], name="x")])
    tf.saved_model.save(module, "saved", signatures=module.f)
    file = Path("saved/saved_model.pb")
    saved = SavedModel.FromString(file.read_bytes())
    objects = saved.meta_graphs[0].object_graph_def.nodes
    ids = {child.local_name: child.node_id for child in objects[0].children}
    optimizer = objects[ids["optimizer"]]
    optimizer.user_object.identifier = "optimizer"
    optimizer.slot_variables.add(
        original_variable_node_id=ids["w"], slot_name="m", slot_variable_node_id=ids["moment"]
    )
    file.write_bytes(saved.SerializeToString())
    # Which of the two depends on whether Keras 2 is installed.
    with pytest.raises((AttributeError, NotImplementedError), match="slot"):
        tf.saved_model.load("saved")
    assert rules(verified("saved")) == ["keras-slots"]
    loaded = tf.saved_model.load("saved-fixed/saved")
    np.testing.assert_array_equal(loaded.f(X), X * 2)
