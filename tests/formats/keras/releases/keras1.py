"""Models of Keras 1.2.2."""

from tests.formats.keras.releases.cases import (
    IMAGES,
    KERAS1,
    ROWS,
    STEPS,
    VOLUMES,
    case,
    cases,
    chain,
    floats,
    side_by_side,
)

ON_TENSORFLOW, ON_THEANO = KERAS1[:1], KERAS1[1:]


def convolutions(order):
    def build(k, nn, x):
        return side_by_side(
            x,
            nn.Convolution2D(2, 3, 2, dim_ordering=order, activation="tanh"),
            nn.Convolution2D(2, 3, 3, dim_ordering=order, border_mode="same", bias=False),
            nn.Convolution2D(2, 2, 4, dim_ordering=order, border_mode="same"),
            nn.Convolution2D(2, 3, 3, dim_ordering=order, border_mode="same", subsample=(2, 2)),
            nn.AtrousConvolution2D(2, 2, 2, dim_ordering=order, atrous_rate=(2, 2)),
        )

    return build


def poolings(order):
    def build(k, nn, x):
        forms = [((2, 2), None, "valid"), ((3, 3), (2, 2), "same"), ((2, 2), (2, 2), "same")]
        forms += [((3, 3), (1, 1), "same"), ((2, 3), (1, 2), "same")]
        kinds = nn.MaxPooling2D, nn.AveragePooling2D
        pools = [kind(*form, dim_ordering=order) for kind in kinds for form in forms]
        return side_by_side(x, *pools, nn.GlobalMaxPooling2D(dim_ordering=order))

    return build


def deconvolutions(order):
    def build(k, nn, x):
        def layer(window, stride, mode, *sizes):
            shape = (2, 2, *sizes) if order == "th" else (2, *sizes, 2)
            how = {"border_mode": mode, "subsample": (stride, stride), "dim_ordering": order}
            return nn.Deconvolution2D(2, window, window, shape, **how)

        return side_by_side(
            x,
            layer(3, 1, "valid", 6, 6),
            layer(3, 2, "valid", 9, 9),
            layer(3, 2, "valid", 10, 10),
            layer(3, 2, "same", 8, 8),
            layer(3, 2, "same", 7, 7),
        )

    return build


# With as many channels as filters and rows, a wrong transpose keeps every shape.
for order, images in (("tf", IMAGES), ("th", IMAGES.transpose(0, 3, 1, 2))):
    cases(KERAS1, images, **{f"convolutions_{order}": convolutions(order)})
    cases(KERAS1, images, **{f"poolings_{order}": poolings(order)})
    cases(KERAS1, floats(2, 4, 4, 4), **{f"deconvolutions_{order}": deconvolutions(order)})

cases(
    KERAS1,
    floats(2, 3, 3, 3),
    cubic_kernel_th=lambda k, nn, x: nn.Convolution2D(3, 3, 3, dim_ordering="th")(x),
    upsampled_th=lambda k, nn, x: chain(
        x, nn.Convolution2D(3, 1, 1, dim_ordering="th"), nn.UpSampling2D(dim_ordering="th")
    ),
    layers_with_no_ordering=lambda k, nn, x: chain(
        x,
        nn.ZeroPadding2D((1, 0, 2, 1), dim_ordering="th"),
        nn.Convolution2D(3, 2, 2, dim_ordering="th"),
        nn.UpSampling2D((2, 3), dim_ordering="th"),
        nn.Cropping2D(((1, 1), (2, 1)), dim_ordering="th"),
        nn.BatchNormalization(axis=1),
        nn.Flatten(),
        nn.Dense(2),
    ),
)
cases(
    ON_THEANO,
    IMAGES,
    full_padding=lambda k, nn, x: nn.Convolution2D(2, 3, 2, border_mode="full", subsample=(2, 1))(
        x
    ),
)
cases(
    ON_TENSORFLOW,
    floats(2, 5, 5, 5),
    separable=lambda k, nn, x: nn.SeparableConvolution2D(10, 3, 2, depth_multiplier=2)(x),
)
cases(
    KERAS1,
    VOLUMES,
    volumes=lambda k, nn, x: side_by_side(
        x, nn.Convolution3D(2, 2, 3, 2), nn.MaxPooling3D(), nn.UpSampling3D(), nn.ZeroPadding3D()
    ),
    volumes_th=lambda k, nn, x: nn.Convolution3D(2, 2, 3, 2, dim_ordering="th")(x),
    convolutional_lstm=lambda k, nn, x: nn.ConvLSTM2D(
        2, 3, 3, border_mode="same", return_sequences=True
    )(x),
    convolutional_lstm_th=lambda k, nn, x: nn.ConvLSTM2D(
        2, 3, 3, border_mode="same", dim_ordering="th"
    )(x),
    distributed_convolution=lambda k, nn, x: nn.TimeDistributed(
        nn.Convolution2D(2, 2, 2, border_mode="same")
    )(x),
)
cases(
    KERAS1,
    IMAGES,
    locally_connected_2d=lambda k, nn, x: nn.LocallyConnected2D(2, 3, 2, subsample=(2, 2))(x),
    locally_connected_th=lambda k, nn, x: nn.LocallyConnected2D(2, 3, 2, dim_ordering="th")(x),
    shared_slopes=lambda k, nn, x: side_by_side(
        x,
        nn.PReLU(shared_axes=[1, 2]),
        nn.SReLU(shared_axes=[1, 2]),
        nn.ParametricSoftplus(shared_axes=[2]),
    ),
)
cases(
    KERAS1,
    STEPS,
    convolutions_1d=lambda k, nn, x: side_by_side(
        x,
        nn.Convolution1D(4, 4),
        nn.Convolution1D(2, 2, border_mode="same"),
        nn.Convolution1D(2, 3, border_mode="same", subsample_length=2),
        nn.AtrousConvolution1D(2, 2, atrous_rate=2),
        nn.Convolution1D(1, 1),
    ),
    poolings_1d=lambda k, nn, x: side_by_side(
        x,
        nn.MaxPooling1D(3, 2, "same"),
        nn.AveragePooling1D(2, None, "same"),
        nn.GlobalAveragePooling1D(),
        nn.UpSampling1D(3),
        nn.ZeroPadding1D((1, 2)),
        nn.Cropping1D((1, 2)),
    ),
    locally_connected_1d=lambda k, nn, x: nn.LocallyConnected1D(2, 3, subsample_length=2)(x),
    recurrent=lambda k, nn, x: side_by_side(
        x,
        nn.SimpleRNN(4, go_backwards=True, return_sequences=True),
        *(kind(4, consume_less=how) for kind in (nn.LSTM, nn.GRU) for how in ("cpu", "mem", "gpu")),
    ),
    bidirectional=lambda k, nn, x: side_by_side(
        x,
        nn.Bidirectional(nn.LSTM(2, return_sequences=True, dropout_W=0.2, dropout_U=0.2)),
        nn.Bidirectional(nn.GRU(2), merge_mode="ave"),
    ),
    distributed=lambda k, nn, x: side_by_side(
        x,
        nn.TimeDistributedDense(3, activation="softmax"),
        nn.TimeDistributed(nn.Dense(2, activation="hard_sigmoid")),
        nn.TimeDistributed(nn.Highway()),
        nn.Activation("softmax"),
    ),
)
cases(
    KERAS1,
    ROWS,
    removed=lambda k, nn, x: side_by_side(
        x,
        nn.Highway(activation="relu"),
        nn.Highway(bias=False, activation="hard_sigmoid"),
        nn.MaxoutDense(4, nb_feature=4),
        nn.MaxoutDense(2, bias=False),
        nn.SReLU(),
        nn.ParametricSoftplus(),
        nn.ThresholdedReLU(0.3),
    ),
    activations=lambda k, nn, x: side_by_side(
        x, nn.PReLU(), nn.LeakyReLU(0.2), nn.ELU(0.7), nn.Activation("hard_sigmoid")
    ),
    noise=lambda k, nn, x: chain(
        x, nn.Dense(3), nn.Dropout(0.3), nn.GaussianNoise(0.4), nn.GaussianDropout(0.2)
    ),
    normalization=lambda k, nn, x: nn.BatchNormalization(epsilon=0.1)(x),
    normalization_by_sample=lambda k, nn, x: nn.BatchNormalization(mode=1, epsilon=0.1)(x),
    normalization_by_batch=lambda k, nn, x: nn.BatchNormalization(mode=2, epsilon=0.1)(x),
    penalties=lambda k, nn, x: nn.Dense(
        3,
        W_regularizer=k.regularizers.l1l2(),
        activity_regularizer=k.regularizers.activity_l2(),
        W_constraint=k.constraints.maxnorm(2),
        b_constraint=k.constraints.nonneg(),
    )(x),
)


@case(KERAS1, ROWS, floats(3, 4, seed=1))
def merges(k, nn, a, b):
    a = nn.Dense(4)(a)
    return [nn.merge([a, b], mode) for mode in ("sum", "mul", "ave", "concat", "dot", "cos")]


@case(KERAS1, floats(3, 4, 4), floats(3, 4, 4, seed=1))
def merges_of_sequences(k, nn, a, b):
    dots = [nn.merge([a, b], "dot", dot_axes=axes) for axes in (1, (2, 1), -1)]
    return [*dots, nn.merge([a, b], "concat", concat_axis=1)]


@case(KERAS1, floats(3, 1, 4), floats(3, 1, 4, seed=1))
def cosine_of_embeddings(k, nn, a, b):
    return nn.merge([a, b], "cos", dot_axes=2)


@case(KERAS1, ROWS, floats(3, 4, seed=1))
def merge_by_lambda(k, nn, a, b):
    return nn.merge([a, b], lambda pair: pair[0] - 2 * pair[1], output_shape=(4,))


@case(KERAS1, ROWS, floats(3, 4, seed=1))
def merged_sequentials(k, nn, *_):
    left, right = (k.models.Sequential([nn.Dense(4, input_dim=4)]) for _ in "lr")
    right.add(nn.BatchNormalization())
    return k.models.Sequential([nn.Merge([left, right], "concat"), nn.Dense(2)])


@case(KERAS1, ROWS, floats(3, 4, seed=1))
def siamese(k, nn, a, b):
    layers = [nn.Dense(4, input_dim=4, trainable=False), nn.Highway(), nn.Dense(4)]
    tower = k.models.Sequential(layers)
    return nn.merge([tower(a), tower(b)], "concat")
