"""RNNs, masks and state, against the Keras that saved them."""

import keras
import numpy as np
import pytest

from tests.formats.keras.harness import (
    BOTH,
    BOTH_WHEN_SLOW,
    answers,
    check,
    each_on,
    exported,
    floats,
    operators,
    padded,
    run,
    saved,
    seeded,
)
from tests.support import assert_agree

SLOW = pytest.mark.slow
KINDS = pytest.mark.parametrize(
    "kind", ["LSTM", pytest.param("GRU", marks=SLOW), pytest.param("SimpleRNN", marks=SLOW)]
)
ALL = {"return_sequences": True, "return_state": True}


@BOTH_WHEN_SLOW
def test_rnns_become_onnxs_own_operators(k):
    export = each_on(
        k,
        lambda layers: [
            layers.LSTM(2, **ALL),
            layers.GRU(2, go_backwards=True, **ALL),
            layers.GRU(2, reset_after=False, recurrent_activation="hard_sigmoid"),
            layers.SimpleRNN(2, "relu", use_bias=False),
        ],
        floats(2, 4, 3),
        free=[1],
        also=[[floats(1, 2, 3)]],
    )
    assert {"LSTM", "GRU", "RNN"} <= {*operators(export)}
    assert "Scan" not in operators(export)


@BOTH_WHEN_SLOW
def test_an_unrolled_rnn_zeroes_its_backward_outputs_by_the_forward_mask(k):
    def build(layers, x):
        x, how = layers.Masking()(x), {"unroll": True, "return_sequences": True}
        backwards = {"go_backwards": True, "zero_output_for_mask": True}
        return [
            layers.Bidirectional(layers.SimpleRNN(2, **how))(x),
            layers.GRU(2, **how, **backwards)(x),
            layers.RNN([layers.GRUCell(2), layers.SimpleRNNCell(2)], **how, **backwards)(x),
        ]

    check(k, build, padded())


@BOTH_WHEN_SLOW
@KINDS
def test_masked_steps(k, kind):
    def build(layers, x):
        rnn, x = getattr(layers, kind), layers.Masking()(x)
        return [
            rnn(2, **ALL)(x),
            rnn(2, activation="selu", go_backwards=True, **ALL)(x),
            layers.Bidirectional(rnn(2, **ALL))(x),
        ]

    check(k, build, padded())


@SLOW
@BOTH
@KINDS
def test_variants(k, kind):
    def build(layers, x, state):
        rnn, cell = getattr(layers, kind), getattr(layers, f"{kind}Cell")
        x, states = layers.Masking()(x), [state] * (2 if kind == "LSTM" else 1)
        yield rnn(2, **ALL)(x, initial_state=states)
        yield rnn(2, return_sequences=True, zero_output_for_mask=True)(x)
        yield rnn(2, activation="linear", use_bias=False, unroll=True)(x)
        yield rnn(2)(rnn(3, return_sequences=True)(x))
        yield layers.RNN(cell(2), go_backwards=True, **ALL)(x)
        yield layers.RNN([cell(3), cell(2)], return_sequences=True)(x)
        yield layers.Bidirectional(rnn(2))(x, initial_state=states * 2)
        yield layers.Bidirectional(rnn(2), backward_layer=rnn(3, go_backwards=True))(x)
        for mode in ("sum", "mul", "ave", None):
            yield layers.Bidirectional(rnn(2, return_sequences=True), merge_mode=mode)(x)

    check(k, lambda *given: [*build(*given)], padded(), floats(5, 2))


@BOTH_WHEN_SLOW
def test_an_embeddings_mask_reaches_the_layers_that_read_it(k):
    def build(layers, ids):
        x = layers.Dense(4)(layers.Embedding(5, 4, mask_zero=True)(ids))
        attended = layers.LayerNormalization()(
            layers.Add()([x, layers.MultiHeadAttention(2, 2)(x, x)])
        )
        return [attended, layers.GlobalAveragePooling1D()(attended), layers.Attention()([x, x])]

    check(k, build, np.array([[1, 2, 3, 4], [2, 1, 0, 0], [0, 3, 0, 1]], "int32"))


@BOTH
def test_a_mask_beside_an_initial_state(k):
    """Keras 2 heeds it, and Keras 3 does not."""

    def build(layers, x, state):
        return layers.GRU(2, **ALL)(layers.Masking()(x), initial_state=state)

    check(k, build, padded(), floats(5, 2))


_BETWEEN = {
    "add": lambda layers, x, y: layers.Add()([x, y]),
    "multiply": lambda layers, x, y: layers.Multiply()([x, y]),
    "maximum": lambda layers, x, y: layers.Maximum()([x, y]),
    "with an unmasked": lambda layers, x, y: layers.Add()([x, layers.Conv1D(3, 1)(y)]),
    "concatenate": lambda layers, x, y: layers.Concatenate()([x, y]),
    "concatenate an unmasked": lambda layers, x, y: layers.Concatenate()(
        [x, layers.Conv1D(3, 1)(y)]
    ),
    "concatenate in time": lambda layers, x, y: layers.Concatenate(axis=1)([x, y]),
    "time distributed": lambda layers, x, y: layers.TimeDistributed(layers.Dense(2))(x),
    "bidirectional": lambda layers, x, y: layers.Bidirectional(
        layers.GRU(2, return_sequences=True)
    )(x),
    "batch norm": lambda layers, x, y: layers.BatchNormalization()(x),
    "unit norm": lambda layers, x, y: layers.UnitNormalization()(x),
    "softmax": lambda layers, x, y: layers.Softmax()(layers.Dense(6)(x[:, :5])),
    "dropout": lambda layers, x, y: layers.SpatialDropout1D(0.5)(layers.GaussianNoise(1)(x)),
    "prelu": lambda layers, x, y: layers.PReLU()(layers.ELU()(layers.LeakyReLU()(x))),
    "einsum": lambda layers, x, y: layers.EinsumDense("abc,cd->abd", (6, 2))(x),
    "reshape": lambda layers, x, y: layers.Reshape((6, 3))(x),
    "pooling": lambda layers, x, y: layers.MaxPooling1D(1)(x),
    "rescaling": lambda layers, x, y: layers.Rescaling(2.0, 1.0)(x),
    "identity": lambda layers, x, y: layers.Identity()(x),
    "operator": lambda layers, x, y: x * 2 + y,
    "attention": lambda layers, x, y: layers.AdditiveAttention()([x, y]),
    "multi-head": lambda layers, x, y: layers.MultiHeadAttention(2, 2)(x, y),
    "multi-head with dropout": lambda layers, x, y: layers.MultiHeadAttention(2, 2, dropout=0.1)(
        x, y
    ),
}


@SLOW
@BOTH
@pytest.mark.parametrize("between", _BETWEEN)
def test_a_mask_passes_a_layer_as_it_does_in_keras(k, between):
    def build(layers, x, y):
        passed = _BETWEEN[between](layers, layers.Masking()(x), layers.Masking()(y))
        return [passed, layers.SimpleRNN(2)(passed), y]

    check(k, build, padded(), padded()[[1, 2, 3, 0, 1]] * 2)


@BOTH_WHEN_SLOW
@pytest.mark.parametrize("rank", [pytest.param(1, marks=SLOW), 2, pytest.param(3, marks=SLOW)])
def test_conv_lstm(k, rank):
    def makers(layers):
        layer = getattr(layers, f"ConvLSTM{rank}D")
        return [layer(2, 2, strides=2, **ALL), layer(2, 3, padding="same", go_backwards=True)]

    each_on(k, makers, floats(2, 3, *(5, 4, 4)[:rank], 2))


@BOTH_WHEN_SLOW
@pytest.mark.parametrize(
    ("make", "states"),
    [
        (lambda layers: layers.LSTM(2, stateful=True, name="rnn"), ["rnn_h", "rnn_c"]),
        pytest.param(
            lambda layers: layers.Bidirectional(layers.GRU(2, stateful=True), name="rnn"),
            ["rnn_forward_h", "rnn_backward_h"],
            marks=SLOW,
        ),
    ],
)
def test_the_state_of_a_stateful_rnn_goes_out_and_in(k, make, states):
    start = k.Input((3, 4), batch_size=2, name="x")
    model = seeded(k.Sequential([start, make(k.layers), k.layers.Dense(2, name="y")]))
    export = exported(saved(model, "model.keras" if k is keras else "model.h5"))
    assert [each.name for each in export.graph.input] == ["x", *states]
    assert [each.name for each in export.graph.output] == ["y", *(f"{n}_next" for n in states)]
    state = [np.zeros((2, 2), "float32")] * 2
    for seed in range(3):
        x = floats(2, 3, 4, seed=seed)
        y, *state = run(export, x, *state)
        assert_agree([y], answers(model, x))
