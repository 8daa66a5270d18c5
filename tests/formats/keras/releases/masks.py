"""Models with masks. Each is alone, since one mask that differs makes all of a model's explicit."""

from functools import partial

from tests.formats.keras.releases.cases import (
    ALL,
    FROM_KERAS2,
    KERAS1,
    KERAS2,
    STANDALONE,
    TF1,
    TF2,
    TF_KERAS,
    case,
    cases,
    chain,
    floats,
    ids,
    padded,
)

SEQUENCES = {"return_sequences": True}


def masked(make):
    """Return a case that runs the layers of `make(layers)` after a Masking."""
    return lambda k, nn, x: chain(x, nn.Masking(), *make(nn))


def embedded(nn, x):
    return nn.Embedding(7, 3, mask_zero=True)(x)


cases(
    ALL,
    padded(),
    masked_lstm=masked(lambda nn: [nn.LSTM(2, **SEQUENCES)]),
    masked_backwards=masked(lambda nn: [nn.GRU(2, go_backwards=True, **SEQUENCES)]),
    masked_stack=masked(lambda nn: [nn.LSTM(2, **SEQUENCES), nn.Dropout(0.1), nn.GRU(2)]),
    masked_bidirectional=masked(lambda nn: [nn.Bidirectional(nn.LSTM(2, **SEQUENCES))]),
    masked_bidirectional_stack=masked(
        lambda nn: [nn.Bidirectional(nn.GRU(2, **SEQUENCES), "sum"), nn.Bidirectional(nn.GRU(2))]
    ),
    masked_unrolled=masked(lambda nn: [nn.SimpleRNN(2, unroll=True, **SEQUENCES)]),
    masked_distributed=masked(lambda nn: [nn.TimeDistributed(nn.Dense(2)), nn.SimpleRNN(2)]),
    masked_hard_sigmoid=masked(lambda nn: [nn.Activation("hard_sigmoid"), nn.SimpleRNN(2)]),
    masked_normalization=masked(lambda nn: [nn.BatchNormalization(), nn.SimpleRNN(2)]),
    masked_threshold=masked(lambda nn: [nn.ThresholdedReLU(0.1), nn.SimpleRNN(2)]),
    masked_leaky=masked(lambda nn: [nn.LeakyReLU(), nn.PReLU(), nn.ELU(), nn.SimpleRNN(2)]),
)
cases(
    FROM_KERAS2,
    padded()[:4],
    masked_mean=masked(lambda nn: [nn.Dense(2), nn.GlobalAveragePooling1D()]),
    masked_mean_of_rnn=masked(lambda nn: [nn.GRU(2, **SEQUENCES), nn.GlobalAveragePooling1D()]),
    masked_dense=masked(lambda nn: [nn.Dense(2), nn.Activation("tanh"), nn.SimpleRNN(2)]),
    masked_lambda=masked(lambda nn: [nn.Lambda(lambda t: t + 1), nn.SimpleRNN(2)]),
    masked_relu=masked(lambda nn: [nn.Dense(2), nn.ReLU(), nn.SimpleRNN(2)]),
)
cases(
    TF_KERAS,
    padded(),
    masked_convolution=masked(lambda nn: [nn.Conv1D(2, 1), nn.SimpleRNN(2)]),
    masked_layer_normalization=masked(lambda nn: [nn.LayerNormalization(), nn.SimpleRNN(2)]),
)


@case(ALL, padded() - 1)
def other_mask_value(k, nn, x):
    return chain(x, nn.Masking(-1.0), nn.SimpleRNN(2, **SEQUENCES), nn.SimpleRNN(2))


def masked_ids(k, nn, x):
    layers = [nn.Embedding(7, 3, mask_zero=True, input_length=6), nn.LSTM(2, **SEQUENCES)]
    return k.models.Sequential([*layers, nn.LSTM(2)])


cases(KERAS1, ids(), masked_ids=masked_ids)
cases(FROM_KERAS2, ids().astype("float32"), masked_ids=masked_ids)


@case(ALL, ids())
def mask_from_nested_model(k, nn, x):
    inner = k.models.Sequential([nn.Embedding(7, 3, mask_zero=True, input_length=6)])
    return chain(x, inner, nn.SimpleRNN(2, **SEQUENCES), nn.SimpleRNN(2))


@case(FROM_KERAS2, ids())
def mask_into_nested_model(k, nn, x):
    layers = [nn.SimpleRNN(2, input_shape=(6, 3), **SEQUENCES), nn.SimpleRNN(2)]
    return k.models.Sequential(layers)(embedded(nn, x))


def merged(merge, second_has_mask=True):
    def build(k, nn, a, b):
        b = nn.Embedding(7, 3, mask_zero=second_has_mask)(b)
        return nn.SimpleRNN(2, **SEQUENCES)(merge(nn)([embedded(nn, a), b]))

    return build


cases(
    FROM_KERAS2,
    ids(),
    ids(1),
    masks_added=merged(lambda nn: nn.Add()),
    masks_multiplied=merged(lambda nn: nn.Multiply()),
    masks_concatenated=merged(lambda nn: nn.Concatenate()),
    masks_concatenated_in_time=merged(lambda nn: nn.Concatenate(1)),
    one_mask_added=merged(lambda nn: nn.Add(), False),
    one_mask_in_maximum=merged(lambda nn: nn.Maximum(), False),
    one_mask_concatenated=merged(lambda nn: nn.Concatenate(), False),
)
cases(
    KERAS1,
    ids(),
    ids(1),
    masks_added=merged(lambda nn: partial(nn.merge, mode="sum")),
    masks_multiplied=merged(lambda nn: partial(nn.merge, mode="mul")),
    masks_concatenated=merged(lambda nn: partial(nn.merge, mode="concat")),
)


@case(FROM_KERAS2, padded(), floats(5, 2))
def masked_with_initial_state(k, nn, x, state):
    x = nn.Masking()(x)
    layers = nn.GRU(2, **SEQUENCES), nn.GRU(2), nn.GRU(2, go_backwards=True, **SEQUENCES)
    return [layer(x, initial_state=state) for layer in layers]


@case(FROM_KERAS2, ids(), ids(1))
def masked_encoder_and_decoder(k, nn, a, b):
    _, *states = nn.Bidirectional(nn.GRU(2, return_state=True))(embedded(nn, a))
    return nn.Bidirectional(nn.GRU(2, **SEQUENCES))(embedded(nn, b), initial_state=states)


@case(FROM_KERAS2, ids().reshape(5, 2, 3))
def masked_words_of_sentences(k, nn, x):
    words = nn.TimeDistributed(nn.Embedding(7, 3, mask_zero=True))(x)
    return chain(words, nn.TimeDistributed(nn.SimpleRNN(2)), nn.SimpleRNN(2))


@case(KERAS2 + TF1, padded())
def softmax_that_ignores_masks(k, nn, x):
    return chain(x, nn.Masking(), nn.Dense(6), nn.Softmax(), nn.SimpleRNN(2))


@case(STANDALONE + TF1, padded())
def softmax_of_another_size_than_the_mask(k, nn, x):
    return chain(x, nn.Masking(), nn.Dense(4), nn.Softmax())


@case(STANDALONE + TF1, padded())
def distributed_softmax(k, nn, x):
    return chain(x, nn.Masking(), nn.TimeDistributed(nn.Softmax()))


@case(STANDALONE + TF_KERAS, ids().reshape(5, 2, 3))
def masked_letters_of_words(k, nn, x):
    both_ways = nn.Bidirectional(nn.GRU(2, return_sequences=True))
    return chain(x, *map(nn.TimeDistributed, (nn.Embedding(7, 3, mask_zero=True), both_ways)))


@case(TF_KERAS, padded())
def masked_and_unrolled(k, nn, x):
    rnn = nn.SimpleRNN(2, return_sequences=True, unroll=True)
    return chain(x, nn.Masking(), nn.Bidirectional(rnn))


@case(TF2, ids())
def masked_softmax(k, nn, x):
    return nn.Softmax()(nn.Dense(6)(nn.Flatten()(embedded(nn, x))), mask=x > 0)


@case(TF2, ids(), ids(1))
def masked_causal_attention(k, nn, a, b):
    pair = [embedded(nn, a), embedded(nn, b)]
    return [*nn.AdditiveAttention()(pair, use_causal_mask=True, return_attention_scores=True)]


@case(TF2, ids())
def mask_with_an_axis_for_heads(k, nn, x):
    words = nn.Embedding(7, 3)(x)
    return nn.MultiHeadAttention(2, 2)(words, words, attention_mask=(x > 0)[:, None, None, :])


@case(TF_KERAS, ids(), ids(1))
def masked_attention(k, nn, a, b):
    return nn.Attention()([embedded(nn, a), embedded(nn, b)])


@case(TF2, ids(), ids(1))
def masked_heads(k, nn, a, b):
    a, b = embedded(nn, a), embedded(nn, b)
    heads = [nn.MultiHeadAttention(2, 2) for _ in range(2)]
    return [heads[0](a, b), heads[1](a, a, use_causal_mask=True)]


@case(TF2, ids())
def masked_heads_with_scores(k, nn, x):
    x = embedded(nn, x)
    return [*nn.MultiHeadAttention(2, 2)(x, x, return_attention_scores=True)]
