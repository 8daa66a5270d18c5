from pathlib import Path

import pytest

from tests.real_mxnet import mx
from tests.support import edit, mlp, nd, normal, refusal, repair, rules, save, stored


def rewrite(without=(), to="model-0000.params", **replaced):
    weights = stored("model-0000.params") | {f"arg:{key}": x for key, x in replaced.items()}
    mx.nd.save(to, {key: nd(x) for key, x in weights.items() if key[4:] not in without})


def test_missing_weights_are_listed_with_the_file_that_has_them():
    path = save(mlp(), data=(2, 4))
    rewrite(without=("fc1_weight", "fc2_bias"), to="model-0001.params")
    message = refusal(path, "missing-weights")
    assert "2 of the graph's 4 weights\nfc1_weight, fc2_bias" in message
    assert "--params model-0000.params" in message
    assert not Path("model-fixed").exists()


def test_a_graph_without_weights_is_repaired_but_not_exported():
    path = save(mlp())
    assert "--no-onnx" in refusal(path, "missing-weights")
    assert Path("model-fixed/model-symbol.json").exists()
    report = repair(path, onnx=False)
    assert (report.exit_code, report.verdict, report.findings) == (0, "skipped", ())


def test_a_weight_that_the_outputs_do_not_need_is_a_warning():
    path = save(mlp(), data=(2, 4))
    rewrite(without=("fc2_weight",))
    report = repair(path, outputs=["act"])
    assert (report.exit_code, rules(report)) == (0, ["missing-weights"])


def test_a_weight_can_be_fed_instead():
    path = save(mlp(), data=(2, 4))
    rewrite(without=("fc2_weight",))
    report = repair(path, inputs=["fc2_weight"], validate=True)
    assert report.verdict == "verified"
    assert [(each.name, each.shape) for each in report.export.inputs] == [
        ("fc2_weight", (3, 5)),
        ("data", ("N", 4)),
    ]


def test_a_shape_that_only_the_layer_before_shows_to_be_wrong():
    path = save(mlp(), data=(2, 4))
    rewrite(fc2_weight=normal(3, 9))
    assert "fc2_weight is (3, 9), but fc2 needs (3, 5)" in refusal(path, "wrong-weight-shape")
    assert not Path("model-fixed").exists()


def test_faults_of_every_kind_come_in_one_run():
    path = save(mx.sym.tanh(mlp()), data=(2, 4))
    edit(path, lambda document: document["nodes"][-1].update(op="Forked"))
    rewrite(without=("fc1_bias",), fc1_weight=normal(6, 4), fc2_bias=normal(2))
    missing, shapes, operator = repair(path).findings
    assert missing.nodes == ("fc1_bias",)
    assert shapes.nodes == ("fc1_weight", "fc2_bias")
    assert "Forked" in operator.message


@pytest.mark.parametrize("name", ["data", "image"])
def test_a_batch_that_was_saved_with_the_weights_is_still_the_input(name):
    path = save(mx.sym.SoftmaxOutput(mlp(mx.sym.var(name)), name="softmax"), **{name: (2, 4)})
    rewrite(**{name: normal(32, 4), "softmax_label": normal(32)})
    report = repair(path, validate=True)
    assert [(each.name, each.shape) for each in report.export.inputs] == [(name, ("N", 4))]
    assert (report.verdict, report.assumptions[0].flags) == ("ran", ("--input", name))
    assert repair(path, validate=True, inputs=[name]).verdict == "verified"


@pytest.mark.parametrize(("stored", "fed"), [("template", "label"), ("data", "image")])
def test_a_stored_tensor_is_a_weight_whatever_it_is_called(stored, fed):
    path = save(
        mx.sym.broadcast_add(mx.sym.var(stored), mlp(mx.sym.var(fed))),
        **{fed: (1, 4), stored: (1, 3)},
    )
    rewrite(**{stored: normal(1, 3)})
    report = repair(path, validate=True)
    assert ([each.name for each in report.export.inputs], report.verdict) == ([fed], "verified")


def test_a_stored_constant_is_no_input_and_a_lost_one_is_missed():
    scale = mx.sym.var("scale", shape=(1, 3), init=mx.init.One())
    path = save(mx.sym.broadcast_mul(scale, mlp()), data=(2, 4))
    assert [each.name for each in repair(path).export.inputs] == ["data"]
    rewrite(without=("scale",))
    assert "scale" in refusal(path, "missing-weights")
