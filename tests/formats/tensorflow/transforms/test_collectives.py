"""Neither library is installed, so their nodes are written here as they write them.

test_two_workers.py has the real ones.
"""

import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from tests.support import normal, refusal, repair, rules
from tests.tensorflow_support import (
    FIXED_META,
    META,
    assert_gives,
    checkpoint,
    data,
    edited,
    restored,
    run_tensorflow,
    tf,
    v1,
    verified,
)

pytestmark = pytest.mark.usefixtures("in_one_process")
X = normal(4, 3)


def turn_into(node, op, **attributes):
    node.op = op
    node.attr.pop("_output_shapes", None)
    for key, value in attributes.items():
        field = {int: "i", float: "f", bytes: "s"}[type(value)]
        setattr(node.attr[key], field, value)


def with_collective(op, after=lambda total, size: total, **attributes):
    with checkpoint():
        x = data(None, 3) * v1.get_variable("w", initializer=1.0)
        size = tf.cast(3, tf.float32)
        tf.identity(after(tf.identity(x, name="shared"), size), name="y")
    with edited() as nodes:
        turn_into(nodes["shared"], op, **attributes)


@pytest.mark.parametrize(
    ("op", "attributes", "want"),
    [
        ("HorovodAllreduce", {}, X * 3),
        ("HorovodAllreduce", {"reduce_op": 0}, X),
        (
            "HorovodAllreduce",
            {"reduce_op": 1, "prescale_factor": 0.5, "postscale_factor": 4.0},
            X * 6,
        ),
        ("HorovodAllreduce", {"reduce_op": 2}, X),
        ("HorovodAllreduce", {"reduce_op": 4}, X),
        ("HorovodAllreduce", {"reduce_op": 5}, X**3),
        ("HorovodAllgather", {}, np.concatenate([X] * 3)),
        ("HorovodBroadcast", {"root_rank": 1}, X),
        ("HorovodReducescatter", {"reduce_op": 1}, X[:2] * 3),
        ("BytepsPushPull", {}, X * 3),
    ],
)
def test_what_one_of_three_workers_computes(op, attributes, want):
    with_collective(op, **attributes)
    assert_gives(verified(world_size=3, outputs=["y"]), want, x=X)
    np.testing.assert_allclose(run_tensorflow(FIXED_META, "y", x=X), want, rtol=1e-5)


def test_the_world_size_is_read_from_the_librarys_division():
    with_collective("BytepsPushPull", lambda total, size: total / size + total)
    overruled = verified(outputs=["y"], world_size=6)
    assert "by 3" in overruled.findings[0].message
    assert_gives(overruled, X * 8, x=X)
    report = verified(outputs=["y"])
    assert "for 3 workers as the graph says" in report.findings[0].message
    assert_gives(report, X * 4, x=X)


@pytest.mark.parametrize("divisor", [lambda: 5.0, lambda: tf.cast(5, tf.float32)])
def test_a_users_own_division_is_not_the_world_size(divisor):
    with_collective("BytepsPushPull", lambda total, size: total / divisor())
    assert "--world-size" in refusal(META, "unknown-world-size", outputs=["y"])


def test_off_the_path_the_world_size_is_only_missed():
    with_collective("HorovodAllgather")
    (warning,) = verified(outputs=["mul"]).findings
    assert (warning.rule, warning.severity) == ("unknown-world-size", "warning")
    assert repair(META, onnx=False).exit_code == 1


def test_a_process_sets_size_is_not_guessed():
    with_collective("HorovodAllreduce", reduce_op=1, process_set_id=1)
    assert "HorovodAllreduce" in refusal(META, "unsupported-operator", world_size=4, outputs=["y"])


def test_a_collective_inside_a_function():
    module = tf.Module()
    module.w = tf.Variable(2.0)
    signature = [tf.TensorSpec([None, 3], name="x")]
    module.f = tf.function(lambda x: tf.negative(x * module.w, name="shared") + 1, signature)
    tf.saved_model.save(module, "saved", signatures=module.f)
    file = Path("saved/saved_model.pb")
    saved = SavedModel.FromString(file.read_bytes())
    for function in saved.meta_graphs[0].graph_def.library.function:
        for node in function.node_def:
            node.input[:] = [each.replace("shared:y:0", "shared:sum:0") for each in node.input]
            if node.name == "shared":
                turn_into(node, "HorovodAllreduce", reduce_op=1)
    file.write_bytes(saved.SerializeToString())
    assert_gives(verified("saved", world_size=2), X * 4 + 1, x=X)
    loaded = tf.saved_model.load("saved-fixed/saved")
    np.testing.assert_allclose(loaded.f(X), X * 4 + 1, rtol=1e-6)


NAME = "test/BytePSBroadcast_w_0"


def with_broadcasts(count=1, is_root=False, input_name=b"default_tensor_name"):
    with checkpoint():
        w = v1.get_variable("w", initializer=2.0, use_resource=False)
        tf.multiply(data(None), w, name="y")
        with tf.name_scope("test"):
            for _ in range(count):
                with tf.control_dependencies([] if is_root else [v1.assign_sub(w, w)]):
                    shared = tf.identity(w, name="BytePSBroadcast_w_0")
                v1.assign(w, shared, name="take")
    with edited() as nodes:
        for name in (name for name in nodes if name.startswith(NAME)):
            turn_into(
                nodes[name], "BytepsPushPull", **{"input_name": input_name} if input_name else {}
            )


def lookups():
    with edited(FIXED_META) as nodes:
        pulls = [node for node in nodes.values() if node.op == "BytepsPushPull"]
    stated = [node.attr["input_name"].s.decode() for node in pulls]
    return [
        n.name if s in ("", "default_tensor_name") else s
        for n, s in zip(pulls, stated, strict=True)
    ]


def declarations(monkeypatch):
    made = []
    library = SimpleNamespace(byteps_tensorflow_declare_tensor=lambda name: made.append(name.value))
    monkeypatch.setitem(
        sys.modules, "byteps.tensorflow.ops", SimpleNamespace(TF_LIB_CTYPES=library)
    )
    runpy.run_path(FIXED_META.with_name("byteps_declarations.py"))["declare"]()
    return [name.decode() for name in made]


def test_another_ranks_broadcast_no_longer_zeroes_the_weights():
    with_broadcasts()
    assert rules(verified(outputs=["y"])) == ["worker-collectives"]
    with restored() as session:
        assert session.run("test/take:0") == 2


def test_the_roots_broadcast_gets_a_warning():
    with_broadcasts(is_root=True)
    assert rules(verified(outputs=["y"], keep_collectives=True)) == ["doubling-broadcast"]
    assert FIXED_META.read_bytes() == META.read_bytes()


@pytest.mark.parametrize("prefix", ["", "net/"])
def test_a_broadcast_that_was_built_twice_looks_up_the_declared_name(prefix, monkeypatch):
    with_broadcasts(count=2)
    assert "byteps-names" in rules(repair(META, keep_collectives=True, prefix=prefix, onnx=False))
    assert lookups() == [prefix + NAME] * 2
    assert declarations(monkeypatch) == [prefix + NAME]


@pytest.mark.parametrize("input_name", [b"default_tensor_name", None])
@pytest.mark.parametrize("declared", ["BytePSBroadcast_w_0", "testBytePSBroadcast_w_0", NAME])
def test_the_log_shows_a_missing_scope_or_slash(declared, input_name, monkeypatch):
    with_broadcasts(input_name=input_name)
    line = "[12:00: D global.cc:412] Declared tensor {}, declared key (not PS key): {} rank=1\n"
    Path("run.log").write_text(line.format(declared, 1) + line.format("loss", 0))
    report = repair(META, keep_collectives=True, declared="run.log", onnx=False)
    assert ("byteps-names" in rules(report)) == (declared != NAME)
    assert lookups() == [declared]
    assert declarations(monkeypatch) == ["loss", declared]
    with edited(FIXED_META) as nodes:
        assert any("input_name" in node.attr for node in nodes.values()) == bool(input_name)


def test_a_log_of_another_graph_is_refused():
    with_broadcasts()
    Path("run.log").write_text("Declared tensor loss, declared key (not PS key): 0 rank=0")
    assert NAME in refusal(META, "byteps-names", keep_collectives=True, declared="run.log")
    Path("run.log").write_text("Epoch 1")
    assert "DEBUG" in refusal(META, "wrong-option", 2, keep_collectives=True, declared="run.log")
