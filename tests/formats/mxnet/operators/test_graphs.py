"""Operators that need a graph around them: control flow, inferred sizes and random draws."""

import numpy as np
import pytest

from tests.real_mxnet import mx
from tests.support import assert_agree, mlp, normal, repair, rules, run_mxnet, run_onnx, save

sym = mx.sym
DATA, STATE = sym.var("data"), sym.var("state")


def foreach():
    def step(inputs, states):
        hidden = sym.tanh(mlp(inputs[0]) + states[0] + sym.slice_axis(inputs[1], 1, 0, 3))
        return [hidden * 2, sym.sum(hidden, 1)], [hidden]

    outputs, states = sym.contrib.foreach(step, [DATA, DATA * 3], [STATE])
    return sym.Group([*outputs, *states])


def nested():
    def outer(rows, states):
        sums, last = sym.contrib.foreach(
            lambda x, s: (x + s[0], [x * s[0]]), rows, states, name="inner"
        )
        return sums, last

    outputs, states = sym.contrib.foreach(outer, DATA, [sym.max(DATA, (0, 1))], name="outer")
    return sym.Group([outputs, *states])


def cond():
    return sym.contrib.cond(sym.mean(DATA) > 0, lambda: sym.exp(DATA), lambda: DATA * sym.sin(DATA))


def while_loop(limit):
    outputs, states = sym.contrib.while_loop(
        lambda count, x: count < limit,
        lambda count, x: ([x * 2], [count + 1, sym.sin(x) + DATA]),
        [sym.zeros((1,)), DATA * 1],
        max_iterations=5,
    )
    return sym.Group([*outputs, *states])


def inferred_range():
    return sym.flatten(DATA).max(0) + sym.arange(2, infer_range=True)


def padded_maximum():
    """onnxruntime must not fold these zeros into the pooling's own padding."""
    padded = sym.pad(-sym.abs(DATA.expand_dims(0)), "constant", (0, 0, 0, 0, 1, 1, 1, 1))
    return sym.Pooling(padded, kernel=(2, 2))


@pytest.mark.parametrize(
    "build", [foreach, nested, cond, lambda: while_loop(9), inferred_range, padded_maximum]
)
def test_matches_mxnet(build):
    symbol = build()
    shapes = {"data": (5, 2, 4), "state": (2, 3)} if build is foreach else {"data": (5, 2, 4)}
    path = save(symbol, **shapes) if build is foreach else save(symbol)
    report = repair(path, inputs=["data=A,B,C"], prefix="p", validate=True)
    assert report.verdict == "verified", report.findings
    for shift in (-1, 1):
        feeds = {name: normal(*shape) + shift for name, shape in shapes.items()}
        want = run_mxnet(path, report.weights, **feeds)
        assert_agree(run_onnx(report, **feeds), want)
        assert_agree(run_mxnet(report.files[0], report.weights and report.files[1], **feeds), want)


@pytest.mark.parametrize("steps", [1, 3])
def test_a_loop_that_ends_early(steps):
    path, data = save(while_loop(steps)), normal(2, 3)
    report = repair(path, validate=True)
    (rows, *states), (want_rows, *want_states) = (
        run_onnx(report, data=data),
        run_mxnet(path, data=data),
    )
    assert_agree([rows[:steps], *states], [want_rows[:steps], *want_states])
    assert rows.shape == want_rows.shape
    assert not rows[steps:].any()
    assert report.verdict == "verified", report.findings


@pytest.mark.parametrize(
    "draw",
    [
        sym.random.normal(3, 2, shape=(200, 100)),
        sym.random.uniform(-1, 5, shape=(200, 100)),
        sym.random.normal_like(data=sym.tile(DATA, (100, 50)), loc=3, scale=2),
        sym.random.uniform_like(data=sym.tile(DATA, (100, 50)), low=-1, high=5),
        sym.random.multinomial(sym.softmax(DATA), shape=10000),
        sym.random.multinomial(sym.softmax(DATA), shape=(100, 100), get_prob=True)[1],
    ],
    ids=["normal", "uniform", "normal_like", "uniform_like", "multinomial", "likelihood"],
)
def test_random_draws_have_mxnets_distribution(draw):
    mx.random.seed(0)
    path, data = save(sym.Group([draw, DATA * 2])), normal(2, 2)
    got, want = run_onnx(repair(path), data=data)[0], run_mxnet(path, data=data)[0]
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    # Seven standard errors of the difference of two means of 20,000.
    np.testing.assert_allclose(
        [got.mean(), got.std()], [want.mean(), want.std()], atol=0.07 * want.std()
    )


def test_a_random_output_is_not_called_verified_until_its_noise_is_fed():
    path = save(sym.Group([DATA + sym.random.normal(shape=(0, 3), name="noise"), DATA * 2]))
    report = repair(path, validate=True)
    assert (report.verdict, rules(report)) == ("ran", ["random-at-inference"])
    assert len(report.validation.outputs) == 1
    assert repair(path, inputs=["noise"], validate=True).verdict == "verified"


def test_copyto_which_takes_its_type_from_its_reader():
    path, data = save(sym._internal._copyto(DATA) + sym.sin(DATA)), normal(2, 3)
    assert_agree(run_onnx(repair(path), data=data), run_mxnet(path, data=data))
