"""Models of Keras 2.2.4, of tf.keras 1.15, and of `tf-keras`."""

import inspect
from importlib import import_module
from unittest.mock import patch

from tests.formats.keras.releases.cases import (
    ALL,
    FROM_KERAS2,
    IMAGES,
    KERAS2,
    ON_TENSORFLOW,
    ROWS,
    STANDALONE,
    STEPS,
    TF1,
    TF2,
    TF_KERAS,
    VOLUMES,
    case,
    cases,
    chain,
    floats,
    side_by_side,
)

FIRST = {"data_format": "channels_first"}
SAME = {"padding": "same"}

cases(
    FROM_KERAS2,
    IMAGES,
    convolutions=lambda k, nn, x: side_by_side(
        x,
        nn.Conv2D(2, (3, 2), activation="hard_sigmoid"),
        nn.Conv2D(2, (2, 4), **SAME),
        nn.Conv2D(2, 3, strides=2, **SAME),
        nn.Conv2D(2, 2, dilation_rate=2, **SAME),
    ),
    separable=lambda k, nn, x: side_by_side(
        x,
        nn.SeparableConv2D(2, (3, 2), depth_multiplier=2, activation="hard_sigmoid"),
        nn.DepthwiseConv2D((3, 2), depth_multiplier=2, activation="hard_sigmoid"),
        nn.SeparableConv2D(2, 3, strides=2, **SAME),
        nn.DepthwiseConv2D(2, **SAME),
    ),
    transposed=lambda k, nn, x: side_by_side(
        x,
        nn.Conv2DTranspose(3, (3, 2), activation="hard_sigmoid"),
        nn.Conv2DTranspose(2, 3, strides=2),
        nn.Conv2DTranspose(2, 3, strides=2, **SAME),
        nn.Conv2DTranspose(2, 1, strides=2),
    ),
    transposed_with_output_padding=lambda k, nn, x: side_by_side(
        x,
        nn.Conv2DTranspose(2, 3, strides=2, output_padding=1),
        nn.Conv2DTranspose(2, 3, strides=2, output_padding=(0, 1), **SAME),
    ),
    poolings=lambda k, nn, x: [
        kind(size, stride, "same")(x)
        for kind in (nn.MaxPooling2D, nn.AveragePooling2D)
        for size, stride in ((2, 2), (3, 2), (3, 1), (4, 3), (5, 1))
    ],
    bilinear=lambda k, nn, x: nn.UpSampling2D(2, interpolation="bilinear")(x),
    locally_connected=lambda k, nn, x: side_by_side(
        x,
        nn.LocallyConnected2D(2, (3, 2), strides=2, activation="hard_sigmoid"),
        nn.LocallyConnected2D(2, (3, 2), **FIRST),
    ),
    locally_connected_without_bias=lambda k, nn, x: chain(
        x, *(nn.LocallyConnected2D(2, (3, 2), use_bias=False) for _ in range(2))
    ),
    channels_first=lambda k, nn, x: side_by_side(
        x,
        nn.Flatten(**FIRST),
        nn.ZeroPadding2D(((1, 0), (0, 2)), **FIRST),
        nn.UpSampling2D((2, 3), **FIRST),
        nn.SpatialDropout2D(0.3, **FIRST),
        nn.GlobalAveragePooling2D(**FIRST),
    ),
)
cases(
    ON_TENSORFLOW,
    IMAGES,
    bilinear_channels_first=lambda k, nn, x: nn.UpSampling2D(
        (3, 2), interpolation="bilinear", **FIRST
    )(x),
    transposed_with_even_window=lambda k, nn, x: side_by_side(
        x,
        nn.Conv2DTranspose(2, 4, strides=2, **SAME),
        nn.Conv2DTranspose(2, 2, strides=3, **SAME),
        nn.Conv2DTranspose(2, 4, strides=2, output_padding=1, **SAME),
    ),
)
cases(
    KERAS2,
    IMAGES,
    convolution_channels_first=lambda k, nn, x: nn.Conv2D(2, 2, **FIRST)(x),
    other_convolutions_channels_first=lambda k, nn, x: side_by_side(
        x,
        nn.Conv2DTranspose(2, 2, activation="softmax", **FIRST),
        nn.SeparableConv2D(2, 2, **FIRST),
        nn.DepthwiseConv2D(2, **FIRST),
    ),
)
cases(
    FROM_KERAS2,
    VOLUMES,
    volumes=lambda k, nn, x: side_by_side(
        x, nn.Conv3D(2, (2, 3, 2)), nn.Conv3DTranspose(2, 2), nn.AveragePooling3D()
    ),
    convolutional_lstm=lambda k, nn, x: nn.ConvLSTM2D(2, 3, return_sequences=True, **SAME)(x),
    distributed_model=lambda k, nn, x: nn.TimeDistributed(
        k.models.Sequential(
            [nn.Conv2D(2, 2, input_shape=(5, 4, 3)), nn.BatchNormalization(), nn.Flatten()]
        )
    )(x),
)
cases(
    FROM_KERAS2,
    STEPS,
    convolutions_1d=lambda k, nn, x: side_by_side(
        x,
        nn.Conv1D(4, 4),
        nn.Conv1D(2, 2, padding="causal", dilation_rate=2),
        nn.Conv1D(2, 2, strides=2, **SAME),
        nn.SeparableConv1D(2, 3),
        nn.MaxPooling1D(3, 2, **SAME),
        nn.LocallyConnected1D(2, 3, strides=2),
    ),
    recurrent=lambda k, nn, x: side_by_side(
        x,
        nn.LSTM(4, recurrent_activation="hard_sigmoid", dropout=0.1),
        nn.GRU(4, recurrent_activation="hard_sigmoid", go_backwards=True, return_sequences=True),
        nn.GRU(2, activation="hard_sigmoid", reset_after=True),
        nn.GRU(2, use_bias=False, unroll=True),
        nn.SimpleRNN(2, activation="hard_sigmoid"),
        nn.Bidirectional(nn.LSTM(2, return_sequences=True), merge_mode="mul"),
    ),
    lstm_with_hard_activation=lambda k, nn, x: nn.LSTM(2, activation="hard_sigmoid")(x),
    stateful=lambda k, nn, x: k.models.Sequential(
        [nn.LSTM(2, stateful=True, batch_input_shape=STEPS.shape), nn.Dense(2)]
    ),
    sequential_of_rnns=lambda k, nn, x: k.models.Sequential(
        [
            nn.Bidirectional(nn.GRU(2, return_sequences=True), input_shape=(None, 4)),
            nn.SpatialDropout1D(0.2),
            nn.TimeDistributed(nn.Dense(2)),
        ]
    ),
    distributed_activation=lambda k, nn, x: nn.TimeDistributed(nn.Activation("hard_sigmoid"))(x),
)
cases(
    FROM_KERAS2,
    ROWS * 3,
    activations=lambda k, nn, x: side_by_side(
        nn.Dense(4)(x),
        *map(nn.Activation, ("hard_sigmoid", "selu", "softsign", "exponential")),
        nn.LeakyReLU(0.2),
        nn.ELU(0.7),
        nn.PReLU(),
        nn.ReLU(1.5, 0.1, 0.5),
        nn.Softmax(),
        nn.ThresholdedReLU(0.3),
        nn.AlphaDropout(0.2),
    ),
    penalties=lambda k, nn, x: nn.Dense(
        3,
        kernel_initializer="he_normal",
        bias_initializer=k.initializers.Constant(0.5),
        kernel_regularizer=k.regularizers.l2(0.1),
        activity_regularizer=k.regularizers.l1(0.1),
        kernel_constraint=k.constraints.max_norm(2),
    )(x),
    slashes=lambda k, nn, x: chain(
        x, nn.Dense(4, name="a/b"), nn.Dense(4, name="a_b"), nn.Dense(4, name="a/b/c")
    ),
    lambdas=lambda k, nn, x: chain(
        x, nn.Lambda(lambda t: t / 127.5 - 1), nn.Dense(4), nn.Lambda(lambda t: t[:, ::-1] ** 2)
    ),
)


@case(STANDALONE + TF2, STEPS)
def cells(k, nn, x):
    """tf.keras 1.15 fails to save this on some runs, with "name already exists"."""
    stack = nn.RNN([nn.LSTMCell(3), nn.GRUCell(2)], return_state=True)
    return [*stack(x), nn.RNN(nn.GRUCell(2), return_sequences=True)(x)]


@case(TF2, ROWS)
def buckets(k, nn, x):
    found = nn.Discretization([-0.5, 0.0, 0.5])(x)
    return [found, nn.Embedding(4, 2)(found)]


@case(ALL, ROWS)
def compiled(k, nn, x):
    model = k.models.Model(x, nn.Dense(3, activation="softmax")(x))
    model.compile(k.optimizers.RMSprop(0.03, rho=0.8), "categorical_crossentropy")
    model.train_on_batch(ROWS, abs(ROWS[:, :3]))
    return model


@case(FROM_KERAS2, floats(3, 4, 4), floats(3, 4, 4, seed=1))
def dots(k, nn, a, b):
    return side_by_side([a, b], nn.Dot(1), nn.Dot((2, 1)), nn.Dot(-1, normalize=True))


@case(ON_TENSORFLOW, floats(2, 3, 3, 3), floats(2, 3, 3, 3, seed=1))
def dot_of_rank_four(k, nn, a, b):
    first = nn.Dot((3, 2))([a, nn.Dense(3)(b)])
    return [nn.Dot(-1, normalize=True)([first, b]), nn.Dot(2)([a, b])]


@case(KERAS2 + TF1, floats(2, 3, 4), floats(2, 3, 5, 4))
def routing_of_capsules(k, nn, a, b):
    return nn.Dot((2, 3))([a, nn.Dense(4)(b)])


@case(FROM_KERAS2, STEPS, floats(3, 5, 4))
def encoder_and_decoder(k, nn, a, b):
    _, *states = nn.LSTM(3, return_state=True)(a)
    return nn.LSTM(3, return_sequences=True, return_state=True)(b, initial_state=states)


@case(FROM_KERAS2, ROWS, floats(3, 4, seed=1))
def shared_layers(k, nn, a, b):
    first, second = nn.Dense(4, activation="hard_sigmoid", name="one"), nn.Dense(4, name="other")
    return [nn.Subtract()([first(second(first(a))), second(b)]), first(b)]


def tower(k, nn):
    x = nn.Input((4,))
    layers = nn.Dense(4, trainable=False), nn.BatchNormalization(), nn.Dense(4, name="top")
    return k.models.Model(x, chain(x, *layers, nn.BatchNormalization()))


@case(FROM_KERAS2, ROWS, floats(3, 4, seed=1))
def nested_twice(k, nn, a, b):
    inner = k.models.Sequential([tower(k, nn), nn.Dense(4)])
    return [inner(a), nn.Dense(4, name="top")(inner(b)), tower(k, nn)(a)]


@case(FROM_KERAS2, ROWS)
def nested_and_frozen(k, nn, x):
    inner = tower(k, nn)
    inner.trainable = False
    return nn.Dense(2)(inner(x))


@case(STANDALONE + TF_KERAS, STEPS)
def frozen_within_a_nested_model(k, nn, x):
    """All the arrays have one shape, and Keras 2.2.4 records no model as frozen."""
    models = [k.models.Sequential([nn.Dense(4, input_shape=(7, 4))]) for _ in range(3)]
    models[0].trainable = models[2].trainable = False
    start = nn.Input((7, 4))
    return k.models.Model(start, chain(start, *models, nn.TimeDistributed(nn.Dense(4))))(x)


@case(FROM_KERAS2, ROWS)
def batch_statistics_in_predict(k, nn, x):
    return nn.BatchNormalization()(x, training=True)


@case(STANDALONE, floats(5, 4))
def multi_gpu(k, nn, x):
    """The wrapper asks for two GPUs, and TensorFlow then places it on the CPU."""
    utilities = import_module("keras.utils.multi_gpu_utils")
    # The Lambdas' bytecode would hold the folder that Keras is installed in.
    exec(compile(inspect.getsource(utilities), "multi_gpu_utils.py", "exec"), vars(utilities))
    with patch.object(utilities, "_get_available_devices", lambda: ["/cpu:0", "/gpu:0", "/gpu:1"]):
        return utilities.multi_gpu_model(tower(k, nn), 2)


@case(STANDALONE, STEPS)
def cudnn(k, nn, x):
    """No CPU runs these. The answers are those of plain layers, after Keras's own conversion."""
    tf = import_module("tensorflow")
    config = tf.ConfigProto(graph_options=tf.GraphOptions(place_pruned_graph=True))
    k.backend.set_session(tf.Session(config=config))

    def built(lstm, gru):
        return k.models.Model(x, chain(x, nn.Bidirectional(lstm), gru))

    def twin(path):
        lstm = nn.LSTM(3, recurrent_activation="sigmoid", return_sequences=True)
        plain = built(lstm, nn.GRU(2, recurrent_activation="sigmoid", reset_after=True))
        plain.load_weights(path)
        return plain

    model = built(nn.CuDNNLSTM(3, return_sequences=True), nn.CuDNNGRU(2))
    model.twin = twin
    return model


@case(TF_KERAS, floats(4, 4, 3))
def time_major(k, nn, x):
    return nn.LSTM(2, time_major=True, return_sequences=True, return_state=True)(x)


@case(TF2, floats(4, 4, 3))
def time_major_in_two_directions(k, nn, x):
    return nn.Bidirectional(nn.GRU(2, time_major=True, return_sequences=True))(x)


@case(TF1, STEPS)
def causal_attention(k, nn, x):
    return nn.Attention(causal=True)([nn.Dense(4)(x), x])


@case(TF_KERAS, STEPS)
def operations(k, nn, x):
    tf = import_module("tensorflow")
    y = nn.Dense(4)(x)
    return [tf.reduce_mean(tf.transpose(y, [0, 2, 1]) * 2, -1) - x[:, 1], tf.reshape(y, [-1, 28])]


@case(TF_KERAS, STEPS, floats(3, 7, 4, seed=1))
def attention(k, nn, a, b):
    layers = nn.Attention(use_scale=True), nn.AdditiveAttention()
    return [*side_by_side([a, b], *layers), nn.LayerNormalization(axis=[1, 2])(a)]


cases(
    TF_KERAS,
    IMAGES,
    normalization_over_two_axes=lambda k, nn, x: nn.BatchNormalization(axis=[1, 3])(x),
)
