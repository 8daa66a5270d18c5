"""Whole models with recurrent layers, and above all those that were saved on a GPU.

TensorFlow cannot run cuDNN's operators here. The answers come from the same Keras layer on the CPU,
and from MXNet, which has cuDNN's layout of the parameters.
"""

import keras
import numpy as np
import onnx
import pytest
import tf_keras
from keras.src.backend.tensorflow import rnn as keras_on_gpu

from tests.formats.tensorflow.operators.harness import floats, operators
from tests.real_mxnet import mx
from tests.support import refusal, run_onnx
from tests.tensorflow_support import data, frozen, tf, verified

pytestmark = pytest.mark.usefixtures("in_one_process")
X = floats(3, 5, 4)
GATES = {"lstm": 4, "gru": 3, "rnn_tanh": 1, "rnn_relu": 1}


def save(function, *kept):
    module = tf.Module()
    module.kept = kept
    specs = [tf.TensorSpec((None, None, 4), name="x")]
    module.serve = tf.function(function, input_signature=specs, autograph=False)
    tf.saved_model.save(module, "saved", signatures=module.serve)


def layers_of(report):
    model = onnx.load(next(file for file in report.files if str(file).endswith(".onnx")))
    return [op for op in operators(model) if op in ("LSTM", "GRU", "RNN", "Loop", "Scan")]


def assert_close(got, want):
    for ours, theirs in zip(got, want, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


def randomised(layer):
    layer.build((None, None, 4))
    layer.set_weights([floats(*each.shape, low=-0.7, high=0.7) for each in layer.get_weights()])
    return layer


@pytest.mark.slow
@pytest.mark.parametrize("library", [keras, tf_keras], ids=["keras3", "keras2"])
@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_a_layer_with_dropout_and_a_mask(library, kind):
    layer = randomised(getattr(library.layers, kind)(3, dropout=0.3, recurrent_dropout=0.3))
    variables = [getattr(each, "_value", each) for each in layer.variables]
    save(lambda x: layer(x, mask=x[:, :, 0] > 0, training=False), *variables)
    assert layers_of(verified("saved")) == [kind]


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_a_keras_layer_that_was_traced_on_a_gpu(kind):
    layer = randomised(getattr(keras.layers, kind)(3, return_sequences=True, return_state=True))
    weights = [tf.Variable(each) for each in layer.get_weights()]

    def serve(x):
        states = [tf.zeros([tf.shape(x)[0], 3])] * (2 if kind == "LSTM" else 1)
        on_gpu = getattr(keras_on_gpu, f"_cudnn_{kind.lower()}")
        _, y, ends = on_gpu(x, *states, *weights, None, False, False, True)
        return {f"y{number}": each for number, each in enumerate([y, *ends])}

    save(serve, *weights)
    report = verified("saved")
    assert layers_of(report) == [kind]
    assert_close(run_onnx(report, x=X), layer(X))


@pytest.mark.parametrize(
    ("op", "mode", "directions", "projection"),
    [
        ("CudnnRNN", "lstm", 2, 0),
        pytest.param("CudnnRNNV2", "gru", 2, 0, marks=pytest.mark.slow),
        pytest.param("CudnnRNNV2", "rnn_relu", 1, 0, marks=pytest.mark.slow),
        pytest.param("CudnnRNNV3", "rnn_tanh", 2, 0, marks=pytest.mark.slow),
        pytest.param("CudnnRNNV3", "gru", 1, 0, marks=pytest.mark.slow),
        ("CudnnRNNV3", "lstm", 2, 2),
    ],
)
def test_stacked_layers_with_opaque_weights(op, mode, directions, projection):
    width, rows = projection or 3, GATES[mode] * 3
    count = sum(rows * (n + width + 2) + 3 * projection for n in (4, width * directions))
    packed = floats(count * directions, low=-0.7, high=0.7)
    h, c = floats(2 * directions, 5, width), floats(2 * directions, 5, 3)
    lengths = [3, 1, 2, 3, 2] if op == "CudnnRNNV3" else [3] * 5
    with frozen():
        options = {
            "rnn_mode": mode,
            "direction": ["unidirectional", "bidirectional"][directions - 1],
        }
        options |= {"sequence_lengths": lengths, "num_proj": projection} if "V3" in op else {}
        given = {"input": data(3, 5, 4), "input_h": h, "input_c": c, "params": packed}
        results = getattr(tf.raw_ops, op)(**given, **options)[: 3 if mode == "lstm" else 2]
        names = [tf.identity(y, name=f"y{number}").op.name for number, y in enumerate(results)]
    y, *ends = run_onnx(verified("model.pb", outputs=names), x=X)
    for example, length in enumerate(lengths):
        own = slice(example, example + 1)
        inputs = [X[:length, own], packed, *(state[:, own] for state in (h, c)[: len(ends)])]
        want = mx.nd.RNN(
            *map(mx.nd.array, inputs),
            state_size=3,
            num_layers=2,
            mode=mode,
            bidirectional=directions == 2,
            projection_size=projection or None,
            state_outputs=True,
        )
        assert_close([y[:length, own], *(end[:, own] for end in ends)], [x.asnumpy() for x in want])
        assert not y[length:, own].any()


@pytest.mark.parametrize("op", ["CudnnRNNCanonicalToParams", "CudnnRNNCanonicalToParamsV2"])
def test_weights_that_the_graph_packs(op):
    w, r, b, c, h = floats(3, 4), floats(3, 3), floats(3), floats(3), floats(1, 5, 3)
    with frozen():
        parts = {"weights": [data(3, 4, name="w"), r], "biases": [b, c], "rnn_mode": "rnn_tanh"}
        parts |= {"num_layers": 1, "num_units": 3, "input_size": 4}
        given = {"input": data(1, 5, 4), "input_h": h, "input_c": h, "rnn_mode": "rnn_tanh"}
        results = tf.raw_ops.CudnnRNNV2(params=getattr(tf.raw_ops, op)(**parts), **given)
        tf.identity(results.output, name="y")
    got = run_onnx(verified("model.pb", outputs=["y"]), x=X[:1], w=w)
    assert_close(got, [np.tanh(X[:1] @ w.T + h @ r.T + b + c)])


def test_an_input_mode_that_skips_the_weights_is_refused():
    with frozen():
        state = tf.zeros([1, 5, 4])
        given = {"input": data(3, 5, 4), "input_h": state, "input_c": state, "params": floats(96)}
        tf.identity(tf.raw_ops.CudnnRNN(**given, input_mode="skip_input").output, name="y")
    assert "input_mode=skip_input" in refusal("model.pb", "unsupported-attribute", outputs=["y"])
