import numpy as np
import pytest

from tests.real_mxnet import mx
from tests.support import (
    SAMPLES,
    assert_agree,
    edit,
    mlp,
    normal,
    refusal,
    repair,
    rules,
    run_mxnet,
    run_onnx,
    save,
    stored,
)

sym = mx.sym
DATA = normal(2, 4)


def interface(report):
    return [[each.name for each in side] for side in (report.export.inputs, report.export.outputs)]


def trained(head):
    save(mlp(), data=(2, 4))
    return save(head)


@pytest.mark.parametrize("layer", [sym.SoftmaxOutput, sym.LogisticRegressionOutput, sym.SVMOutput])
@pytest.mark.parametrize(
    "label", [None, sym.var("y", shape=(32,)), sym.reshape(sym.var("y"), (-1,))]
)
def test_an_output_layer_loses_its_label(layer, label):
    report = repair(trained(layer(mlp(), label, name="head")), validate=True)
    assert (interface(report), report.verdict) == ([["data"], ["head"]], "verified")


def test_an_autoencoder_keeps_the_input_that_is_its_label_too():
    data = sym.var("data")
    path = save(sym.LinearRegressionOutput(mlp(data), data, name="head"), data=(2, 3))
    assert interface(repair(path)) == [["data"], ["head"]]


@pytest.mark.parametrize("label", ["label", "y"])
def test_heads_that_need_a_label_are_left_out(label):
    scores = mlp()
    loss = sym.MakeLoss(sym.square(scores - sym.var(label)), name="loss")
    report = repair(trained(sym.Group([loss, sym.BlockGrad(scores, name="scores")])), validate=True)
    assert (interface(report), report.verdict) == ([["data"], ["scores"]], "verified")
    assert "left out: loss" in report.export.notes[0]


@pytest.mark.parametrize(
    "loss",
    [mx.gluon.loss.SoftmaxCrossEntropyLoss, mx.gluon.loss.SigmoidBCELoss, mx.gluon.loss.L2Loss],
)
@pytest.mark.parametrize("label", ["label", "y"])
def test_a_graph_that_ends_in_a_loss_gives_its_prediction(loss, label):
    report = repair(trained(sym.MakeLoss(loss()(mlp(), sym.var(label)))))
    assert interface(report) == [["data"], ["fc2"]]


@pytest.mark.parametrize("name", ["label_mask", "gt", "softmax_label"])
def test_an_input_that_only_sounds_like_a_label_stays(name):
    head = sym.softmax(mlp() + sym.var(name), name="prob")
    report = repair(trained(head), validate=True)
    assert (interface(report), report.verdict) == ([["data", name], ["prob"]], "verified")


def test_a_label_that_the_prediction_reads_too_is_an_input():
    label = sym.var("label")
    head = sym.SoftmaxOutput(mlp() - sym.one_hot(label, 3), label, name="head")
    assert interface(repair(trained(head))) == [["data", "label"], ["head"]]


def test_a_label_that_the_network_reads_is_an_input():
    path = save(mlp(sym.concat(sym.var("noise"), sym.var("label"))), noise=(2, 3), label=(2, 1))
    assert interface(repair(path)) == [["noise", "label"], ["fc2"]]


def test_outputs_come_in_the_order_and_under_the_names_given():
    path = trained(sym.split(mlp(), 3, name="parts")[0])
    report = repair(path, outputs=["parts:2", "fc1_output", "parts_output1", "data"], validate=True)
    assert interface(report)[1][:3] == ["parts:2", "fc1_output", "parts_output1"]
    assert report.verdict == "verified"
    (scores,) = run_mxnet(save(mlp()), "model-0000.params", data=DATA)
    last, _, middle, same = run_onnx(report, data=DATA)
    assert_agree([last, middle, same], [scores[:, 2:], scores[:, 1:2], DATA])


@pytest.mark.parametrize(
    ("cut", "ends"),
    [({"outputs": ["fc1"]}, [["data"], ["fc1"]]), ({"inputs": ["act"]}, [["act"], ["fc2"]])],
)
def test_an_unknown_operator_can_be_cut_away(cut, ends):
    path = edit(save(mlp(), data=(2, 4)), lambda document: document["nodes"][4].update(op="Forked"))
    assert "--output fc1" in refusal(path, "unsupported-operator")
    report = repair(path, validate=True, **cut)
    assert (interface(report), report.verdict) == (ends, "verified")
    assert [finding.severity for finding in report.findings] == ["warning"]
    assert report.validation.reference_edits


def test_an_inner_input_gives_the_rest_of_the_network():
    report, hidden = repair(save(mlp(), data=(2, 4)), inputs=["act"]), normal(2, 5)
    weights = stored("model-0000.params")
    assert_agree(
        run_onnx(report, act=hidden),
        [hidden @ weights["arg:fc2_weight"].T + weights["arg:fc2_bias"]],
    )


@pytest.mark.parametrize("value", [2, [[1, 2, 3]]])
def test_an_input_can_be_set(value):
    path = trained(sym.broadcast_mul(mlp(), sym.var("scale")))
    report = repair(path, constants={"scale": value}, validate=True)
    assert (interface(report)[0], report.verdict) == (["data"], "verified")
    (scores,) = run_mxnet(save(mlp()), "model-0000.params", data=normal(5, 4))
    assert_agree(run_onnx(report, data=normal(5, 4)), [scores * np.float32(value)])


def test_all_unknown_names_are_reported_with_the_nearest():
    report = repair(save(mlp(), data=(2, 4)), outputs=["fc3"], inputs=["dta=1,4"])
    assert report.exit_code == 2
    assert ["nearest: data" in f.message for f in report.findings] == [True, False]
    assert "fc2, fc1" in report.findings[1].message


def test_a_name_that_several_nodes_had_is_a_warning():
    report = repair(SAMPLES / "model.json", outputs=["net_tower_dense0_fwd"])
    assert rules(report)[-1] == "ambiguous-name"
    assert "net_tower_dense0_fwd_call2" in report.findings[-1].message


def test_dropout_that_is_always_on_is_removed_with_a_warning():
    report = repair(trained(sym.Dropout(mlp(), p=0.5, mode="always")), validate=True)
    assert (rules(report), report.verdict) == (["random-at-inference"], "verified")
    assert "dropout" in report.validation.reference_edits[0]
