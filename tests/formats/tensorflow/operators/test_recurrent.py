"""Recurrent layers as Keras 2, Keras 3 and TensorFlow 1 write them, and loops that only look so."""

from functools import partial

import keras
import numpy as np
import pytest
import tf_keras
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2
from tf_keras.src.layers.rnn import legacy_cell_wrappers as wrappers
from tf_keras.src.layers.rnn import legacy_cells as cells

from tests.formats.tensorflow.operators.harness import check, floats, operators
from tests.tensorflow_support import tf, v1

raw = tf.raw_ops
LAYERS = "LSTM", "GRU", "RNN"
X, LENGTHS = floats(3, 5, 4), np.int32([4, 0, 2])
MASK = np.array([[0, 1, 0, 1, 1], [0, 0, 0, 0, 0], [1, 1, 1, 0, 0]], bool)


def weight(*shape):
    return tf.constant(floats(*shape, low=-0.7, high=0.7))


def layers_in(model):
    return sorted(op for op in operators(model) if op in (*LAYERS, "Loop", "Scan"))


def with_constant_weights(layer):
    """Make a layer of TensorFlow 1 create constants, which need no session."""
    layer.add_weight = layer.add_variable = lambda name=None, shape=(), **_: weight(*shape)
    return layer


def frozen(function, *arrays):
    """Return a function that calls `function`'s graph with its variables as random constants."""
    specs = [tf.TensorSpec((None, None, *x.shape[2:]), x.dtype) for x in arrays]
    traced = tf.function(function, autograph=False).get_concrete_function(*specs)
    for variable in traced.variables:
        variable.assign(floats(*variable.shape, low=-0.7, high=0.7, dtype=variable.dtype.name))
    graph_def = convert_variables_to_constants_v2(traced, lower_control_flow=False)
    inputs, outputs = ([x.name for x in ends] for ends in (graph_def.inputs, graph_def.outputs))
    graph_def = graph_def.graph.as_graph_def()
    return lambda *given: tf.import_graph_def(
        graph_def, dict(zip(inputs, given, strict=True)), outputs
    )


KERAS = [
    ("LSTM", {"return_sequences": True, "return_state": True}),
    ("LSTM", {"recurrent_activation": "hard_sigmoid", "activation": "relu", "implementation": 1}),
    ("LSTM", {"go_backwards": True, "use_bias": False}),
    ("GRU", {"return_sequences": True, "zero_output_for_mask": True, "go_backwards": True}),
    ("GRU", {"reset_after": False, "recurrent_activation": "hard_sigmoid"}),
    ("GRU", {"implementation": 1, "activation": "softsign", "return_state": True}),
    ("SimpleRNN", {"return_sequences": True}),
    ("SimpleRNN", {"activation": None}),
]


@pytest.mark.slow
@pytest.mark.parametrize("library", [keras, tf_keras], ids=["keras3", "keras2"])
@pytest.mark.parametrize("is_masked", [False, True])
@pytest.mark.parametrize(("kind", "options"), KERAS)
def test_keras_layers(library, is_masked, kind, options):
    layer = getattr(library.layers, kind)(3, **options)
    layer.build((None, None, 4))
    build = frozen(lambda x, mask: layer(x, mask=mask if is_masked else None), X, MASK)
    others = [(floats(2, 1, 4), np.array([[True], [False]]))]
    model = check(build, X, MASK, free=[[0, 1], [0, 1]], also=others)
    assert layers_in(model) == [kind.removeprefix("Simple")]


@pytest.mark.parametrize("library", [keras, tf_keras], ids=["keras3", "keras2"])
def test_bidirectional_and_stacked_keras_layers(library):
    layers = library.layers
    both = layers.Bidirectional(layers.GRU(2, return_sequences=True))
    stacked = layers.RNN([layers.LSTMCell(3), layers.SimpleRNNCell(2)], return_state=True)
    both.build((None, None, 4))
    stacked.build((None, None, 4))
    build = frozen(lambda x, mask: stacked(both(x, mask=mask), mask=mask), X, MASK)
    assert layers_in(check(build, X, MASK, free=[[0, 1], [0, 1]])) == ["GRU", "GRU", "LSTM", "RNN"]


class Cell(cells.RNNCell):
    """A cell that is given as a function from the input and the states to the new states."""

    def __init__(self, step, state_count=1):
        super().__init__()
        self._step, self._state_count = step, state_count

    state_size = property(lambda self: (3,) * self._state_count)
    output_size = 3

    def call(self, x, states):
        new = tuple(self._step(x, *states))
        return new[0], new


def mixed(x, h):
    return tf.concat([x, h], 1) @ weight(7, 3) + weight(3)


def cudnn_gru(x, h):
    reset, update = tf.sigmoid(mixed(x, h)), tf.sigmoid(mixed(x, h))
    new = tf.tanh(x @ weight(4, 3) + (h @ weight(3, 3) + weight(3)) * reset)
    return [h + update * (new - h)]


def block_lstm(x, h, c, **options):
    peepholes = {name: weight(3) for name in ("wci", "wcf", "wco")}
    given = {"x": x, "cs_prev": c, "h_prev": h, "w": weight(7, 12), "b": weight(12)}
    results = raw.LSTMBlockCell(**given, **peepholes, **options)
    return results.h, results.cs


def block_gru(x, h):
    weights = {"w_ru": weight(7, 6), "w_c": weight(7, 3), "b_ru": weight(6), "b_c": weight(3)}
    return raw.GRUBlockCell(x=x, h_prev=h, **weights)


def lstm(x, h, c, forget=tf.sigmoid, peephole=lambda c: 0.0, shown=lambda old, new: new):
    new = forget(mixed(x, h) + peephole(c)) * c + tf.tanh(mixed(x, h)) * tf.sigmoid(mixed(x, h))
    return tf.tanh(shown(c, new)) * tf.sigmoid(mixed(x, h)), new


def stock(kind, units=3, **options):
    return with_constant_weights(getattr(cells, kind)(units, **options))


CELLS = {
    "lstm": (lambda: stock("LSTMCell", forget_bias=0.5), ["LSTM"]),
    "peepholes": (lambda: stock("LSTMCell", use_peepholes=True), ["LSTM"]),
    "one_state": (lambda: stock("BasicLSTMCell", state_is_tuple=False), ["LSTM"]),
    "gru": (lambda: stock("GRUCell"), ["GRU"]),
    "rnn": (lambda: stock("BasicRNNCell", activation=tf.nn.relu), ["RNN"]),
    "stacked": (
        lambda: cells.MultiRNNCell([stock("LSTMCell"), wrappers.ResidualWrapper(stock("GRUCell"))]),
        ["GRU", "LSTM"],
    ),
    "cudnn_gru": (lambda: Cell(cudnn_gru), ["GRU"]),
    "own_lstm": (lambda: Cell(lstm, 2), ["LSTM"]),
    "block_gru": (lambda: Cell(lambda x, h: [block_gru(x, h).h]), ["GRU"]),
    "block_lstm": (lambda: Cell(partial(block_lstm, cell_clip=-1, use_peephole=True), 2), ["LSTM"]),
    # Each of these differs from ONNX's layer in one point.
    "clipped": (lambda: stock("LSTMCell", cell_clip=0.3), ["Loop"]),
    "block_clipped": (lambda: Cell(partial(block_lstm, cell_clip=0.3), 2), ["Loop"]),
    "projected": (lambda: stock("LSTMCell", num_proj=2), ["Loop"]),
    "other_gate": (lambda: Cell(partial(lstm, forget=tf.nn.softsign), 2), ["Loop"]),
    "full_peephole": (
        lambda: Cell(partial(lstm, peephole=lambda c: c @ weight(3, 3)), 2),
        ["Loop"],
    ),
    "old_c_shown": (lambda: Cell(partial(lstm, shown=lambda old, new: old), 2), ["Loop"]),
    "c_as_output": (lambda: Cell(lambda x, c, h: lstm(x, h, c)[::-1], 2), ["Loop"]),
    "leaky": (lambda: Cell(lambda x, h: [0.9 * h + tf.tanh(mixed(x, h))]), ["Loop"]),
    "across_batch": (lambda: Cell(lambda x, h: [tf.tanh(mixed(x, h[::-1]))]), ["Loop"]),
    "reversed": (lambda: Cell(lambda x, h: [tf.tanh(mixed(x, h[:, ::-1]))]), ["Loop"]),
}


@pytest.mark.parametrize("name", CELLS)
@pytest.mark.parametrize("old", [False, True], ids=["functional", "frames"])
def test_dynamic_rnn(name, old):
    make, expected = CELLS[name]

    def build(x, lengths):
        return v1.nn.dynamic_rnn(make(), x, lengths if old else None, dtype=tf.float32)

    others = [(floats(2, 3, 4), np.int32([3, 3])), (floats(1, 2, 4), np.int32([0]))]
    model = check(build, X, LENGTHS, free=[[0, 1], [0]], also=others, old=old)
    assert layers_in(model) == expected


def test_bidirectional_dynamic_rnn_with_a_fed_state():
    def build(x, lengths, h):
        pair = stock("GRUCell"), stock("GRUCell")
        return v1.nn.bidirectional_dynamic_rnn(*pair, x, lengths, h, -h, time_major=True)

    model = check(build, floats(5, 3, 4), LENGTHS, floats(3, 3), free=[[0, 1], [0], [0]])
    assert layers_in(model) == ["GRU", "GRU"]


@pytest.mark.parametrize(
    ("start", "stride", "index", "expected"),
    [(0, 1, 0, "RNN"), (1, 1, 0, "Loop"), (0, 2, 0, "Loop"), (0, 1, 1, "Loop")],
)
def test_only_a_loop_that_reads_step_after_step_is_a_layer(start, stride, index, expected):
    def build(x, count):
        steps, kernel = tf.TensorArray(tf.float32, 5).unstack(x), weight(7, 3)

        def step(time, h):
            return time + stride, tf.tanh(
                tf.concat([steps.read(time + index if index else time), h], 1) @ kernel
            )

        return tf.while_loop(lambda time, _: time < count, step, (start, tf.ones([2, 3])))

    x = floats(5, 2, 4)
    model = check(build, x, np.int32(4), free=False, also=[(x, np.int32(0)), (x, np.int32(-1))])
    assert layers_in(model) == [expected]


def test_a_mask_over_the_units_is_no_mask_over_the_examples():
    def build(x, lengths):
        steps, kernel = tf.TensorArray(tf.float32, 5).unstack(x), weight(7, 3)

        def step(time, h):
            new = tf.tanh(tf.concat([steps.read(time), h], 1) @ kernel)
            return time + 1, tf.where(time < lengths, new, h)

        return tf.while_loop(lambda time, _: time < 5, step, (0, tf.ones([3, 3])))

    assert layers_in(check(build, floats(5, 3, 4), LENGTHS)) == ["Loop"]


def test_an_empty_batch_that_the_data_decides():
    def build(x):
        chosen = tf.boolean_mask(x, x[:, 0, 0] > 0)
        return v1.nn.dynamic_rnn(stock("LSTMCell"), chosen, dtype=tf.float32)[1]

    assert layers_in(check(build, np.abs(X), free=False, also=[(-np.abs(X),)])) == ["LSTM"]


@pytest.mark.parametrize("op", ["BlockLSTM", "BlockLSTMV2"])
@pytest.mark.parametrize("options", [{"use_peephole": True, "cell_clip": -1}, {"cell_clip": 0.4}])
def test_block_lstm(op, options):
    def run(x, c, h, length):
        weights = {name: weight(3) for name in ("wci", "wcf", "wco")}
        weights |= {"w": weight(7, 12), "b": weight(12)}
        return getattr(raw, op)(seq_len_max=length, x=x, cs_prev=c, h_prev=h, **weights, **options)

    def streaming(x, c, h):
        results = run(x, c, h, tf.shape(x, tf.int64)[0])
        return results.h, results.cs[-1]

    def shortened(x, c, h):
        results = run(x, c, h, 3)
        return [each[:3] for each in results], results.h, results.cs[-1], results.cs[1]

    given, free = (floats(5, 2, 4), floats(2, 3), floats(2, 3)), [[0, 1], [0], [0]]
    expected = "Scan" if options["cell_clip"] > 0 else "LSTM"
    assert layers_in(check(streaming, *given, free=free)) == [expected]
    check(shortened, *given, free=free)


def test_block_cells_alone():
    def build(x, h, c):
        return block_gru(x, h), block_lstm(x, h, c), block_lstm(x, h, c, use_peephole=True)

    assert "GRU" in operators(
        check(build, floats(2, 4), floats(2, 3), floats(2, 3), free=[[0]] * 3)
    )
