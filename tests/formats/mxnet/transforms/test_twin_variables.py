from pathlib import Path

import pytest

from tests.real_mxnet import mx
from tests.support import SAMPLES, refusal, repair, rules, save


def gradients_at_3(path):
    symbol = mx.sym.load(str(path))
    values = [mx.nd.array([3]) for _ in symbol.list_arguments()]
    gradients = [mx.nd.zeros(1) for _ in values]
    executor = symbol.bind(mx.cpu(), values, gradients)
    executor.forward(is_train=True)
    executor.backward(mx.nd.ones(1))
    return [gradient.asscalar() for gradient in gradients]


def test_twins_become_one_argument_whose_gradient_adds_up():
    report = repair(SAMPLES / "twins-symbol.json", validate=True)
    assert (rules(report), report.verdict) == (["twin-variables"], "verified")
    assert gradients_at_3(SAMPLES / "twins-symbol.json") == [3, 3]
    assert gradients_at_3(report.files[0]) == [6]
    assert [each.name for each in report.export.inputs] == ["a"]


def test_what_one_twin_declares_is_kept():
    path = save(mx.sym.var("a") + mx.sym.var("a", shape=(2, 7), lr_mult=3))
    merged = mx.sym.load(repair(path).files[0])
    assert merged.infer_shape()[0] == [(2, 7)]
    assert merged.attr_dict()["a"]["__lr_mult__"] == "3"


@pytest.mark.parametrize(
    ("one", "other", "cause"),
    [
        ({"shape": (2, 3)}, {"shape": (1, 3)}, "shapes (2, 3) and (1, 3)"),
        ({"dtype": "float32"}, {"dtype": "int32"}, "dtypes float32 and int32"),
    ],
)
def test_twins_that_disagree_are_refused(one, other, cause):
    path = save(mx.sym.broadcast_mul(mx.sym.var("a", **one), mx.sym.var("a", **other)))
    assert cause in refusal(path, "twin-variables")
    assert not Path("model-fixed").exists()


def test_twins_whose_layers_need_different_shapes_are_refused():
    symbol = mx.sym.var("data")
    for units in (4, 5):
        symbol = mx.sym.FullyConnected(symbol, mx.sym.var("w"), num_hidden=units, no_bias=True)
    assert "(4, ?) and (5, ?)" in refusal(save(symbol), "twin-variables")
