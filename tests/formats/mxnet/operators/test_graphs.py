"""Operators that need a graph around them: control flow, inferred sizes and random draws."""

import numpy as np
import pytest

from tests.formats.mxnet.operators.harness import case, in_mxnet, lowered, runnable
from tests.real_mxnet import mx
from tests.support import (
    assert_agree,
    mlp,
    normal,
    repair,
    rules,
    run_mxnet,
    run_onnx,
    save,
    stored,
)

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


@pytest.mark.parametrize(
    "draw",
    [
        case("_npi_normal", loc=3, scale=2, size=(200, 100)),
        case("_npi_normal", (200, 100), loc=None, scale=0.5, size=None),
        case("_npi_uniform", low=-1, high=5, size=(200, 100)),
        case("_npi_uniform", (200, 100), low=-9, high=None, size=None),
    ],
    ids=str,
)
def test_numpys_random_draws_have_mxnets_distribution(draw):
    values, run = {name: normal(200, 100) + 2 for name in draw.names}, lowered(draw)
    (got,), (want,) = runnable(run).run(None, values), in_mxnet(draw, values)
    assert [finding.rule for finding in run.findings] == ["random-at-inference"]
    np.testing.assert_allclose(
        [got.mean(), got.std()], [want.mean(), want.std()], atol=0.07 * want.std()
    )


def test_count_sketch_adds_each_signed_feature_to_its_bin():
    sketch = case("_contrib_count_sketch", (1, 3), (1, 3), (1, 3), out_dim=4)
    values = np.float32([[[1, 2, 4]], [[2, 0, 2]], [[1, 1, -1]]])
    (got,) = runnable(lowered(sketch)).run(None, dict(zip(sketch.names, values, strict=True)))
    assert got.tolist() == [[2, 0, -3, 0]]


@pytest.mark.parametrize(("kind", "function"), [("max", np.max), ("avg", np.mean), ("sum", np.sum)])
def test_pooling_of_the_convention_same_cuts_its_last_windows_off(kind, function):
    pooled = sym.Pooling(DATA, kernel=3, stride=2, pool_type=kind, pooling_convention="same")
    report = repair(save(pooled), validate=kind == "avg", effort=0)
    assert report.verdict == ("verified" if kind == "avg" else "skipped"), report.findings
    for length in (7, 8):
        data = normal(2, 3, length)
        windows = [function(data[..., at : at + 3], -1) for at in range(0, length, 2)]
        assert_agree(run_onnx(report, data=data), [np.stack(windows, -1)])


@pytest.mark.parametrize(
    "settings",
    [{"mode": "gru"}, {"mode": "lstm"}, {"mode": "lstm", "projection_size": 2}],
    ids=str,
)
def test_an_rnn_with_lengths_gives_what_mxnet_does_for_each_sequence_alone(settings):
    widths = {"state": settings.get("projection_size", 4)}
    widths |= {"state_cell": 4} if settings["mode"] == "lstm" else {}
    settings = settings | {name: sym.var(name) for name in widths}
    settings |= {"state_size": 4, "num_layers": 2, "bidirectional": True, "state_outputs": True}
    states = {name: normal(4, 3, width, seed=len(name)) for name, width in widths.items()}
    data, lengths = normal(5, 3, 2), [5, 1, 3]
    plain = save(sym.RNN(DATA, name="rnn", **settings), "plain", data=data.shape)
    weights = {"rnn_parameters": stored("plain-0000.params")["arg:rnn_parameters"]}
    cut = {"use_sequence_length": True, "sequence_length": sym.var("lengths")}
    path = save(sym.RNN(DATA, name="rnn", **settings, **cut), weights=weights)
    output, *ends = run_onnx(repair(path), data=data, lengths=np.float32(lengths), **states)
    for row, length in enumerate(lengths):
        own = {name: x[:, [row]] for name, x in (states | {"data": data[:length]}).items()}
        got = [output[:length, [row]], *(end[:, [row]] for end in ends)]
        assert_agree(got, run_mxnet(plain, **own, **weights))
        assert not output[length:, row].any()


def test_rows_that_a_mask_keeps_are_verified_in_numpy_mode():
    x = DATA.as_np_ndarray()
    with mx.np_shape():
        kept = sym.np._internal.boolean_mask(x, x.sum(axis=1) > 0)
        path = save(sym.np.linalg.norm(kept, axis=1).as_nd_ndarray())
    report = repair(path, validate=True, inputs=["data=6,3"], effort=0)
    assert report.verdict == "verified", report.findings
