"""Random graphs of layers, in which masks, sharing, nesting and freezing meet in unplanned ways."""

from functools import partial
from random import Random

import numpy as np

from tests.formats.keras.releases.cases import IMAGES, STANDALONE, Case, ids, padded, write

COUNT = 150
ACTIVATIONS = (None, "tanh", "relu", "hard_sigmoid", "softmax", "elu", "softsign")
INPUTS = (ids(), padded(), ids().reshape(5, 2, 3), IMAGES)


def random_case(release, seed):
    first = INPUTS[seed % len(INPUTS)]
    arrays = (first, np.roll(first, 1, 0))[: 1 + (seed % 3 == 0)]
    return Case(release, f"random{seed}", arrays, partial(_build, release, seed))


def write_all(keras, release, folder):
    """Write the models that Keras can build and run. Many draws do not fit together."""
    for seed in range(COUNT):
        keras.backend.clear_session()
        try:
            write(keras, random_case(release, seed), f"{folder}/random{seed}")
        except Exception:
            continue


def _build(release, seed, k, nn, *inputs):
    grower = Grower(k, Random(f"{release} {seed}"), has_attention=release not in STANDALONE)
    starts = [*map(grower.start, inputs)]
    tensors = grower.grow([*starts], grower.pick(3, 4, 6, 8))
    return [tensors[-1], *(starts if len(starts) > 1 else ())]


class Grower:
    def __init__(self, k, random, has_attention):
        self.k, self.nn, self.random, self.has_attention = k, k.layers, random, has_attention

    def pick(self, *choices):
        return self.random.choice(choices)

    def chance(self, share):
        return self.random.random() < share

    def shape(self, x):
        return self.k.backend.int_shape(x)[1:]

    def start(self, x):
        nn, rank = self.nn, len(self.shape(x))
        if "int" in self.k.backend.dtype(x):
            embedding = nn.Embedding(7, 4, mask_zero=True)
            return (embedding if rank == 1 else nn.TimeDistributed(embedding))(x)
        return (nn.Masking() if rank == 2 else nn.Dense(3))(x)

    def grow(self, tensors, count, depth=0):
        used = []
        for _ in range(count):
            x = tensors[-1] if self.chance(0.7) else self.pick(*tensors)
            shape = self.shape(x)
            mates = [y for y in tensors if y is not x and self.shape(y) == shape]
            shared = [layer for layer, taken in used if taken == shape]
            if mates and self.chance(0.2):
                tensors.append(self.merge(shape)([x, self.pick(*mates)]))
            elif len(shape) == 2 and self.chance(0.1):
                state = self.nn.Dense(3)(self.nn.GRU(2)(x))
                tensors.append(self.nn.GRU(3, return_sequences=True)(x, initial_state=state))
            elif shared and self.chance(0.15):
                tensors.append(self.pick(*shared)(x))
            else:
                is_nested = depth < 2 and self.chance(0.15)
                used.append((self.nested(shape, depth) if is_nested else self.layer(shape), shape))
                tensors.append(used[-1][0](x))
            if not 0 < np.prod(self.shape(tensors[-1])) < 3000:
                raise ValueError("the tensor is empty or large")
        return tensors

    def nested(self, shape, depth):
        if self.chance(0.5):
            x = self.nn.Input(shape)
            model = self.k.Model(x, self.grow([x], self.pick(1, 2, 3), depth + 1)[-1])
        else:
            model = self.k.Sequential([self.nn.InputLayer(shape), self.layer(shape), self.plain()])
        if self.chance(0.2):
            model.trainable = False
        return model

    def merge(self, shape):
        names = ["Add", "Multiply", "Average", "Maximum", "Subtract", "Concatenate"]
        if len(shape) == 2 and self.has_attention:
            names += ["Attention", "AdditiveAttention"]
        return getattr(self.nn, self.pick(*names))()

    def layer(self, shape):
        if len(shape) == 1:
            return self.plain() if self.chance(0.8) else self.nn.RepeatVector(6)
        if self.chance(0.3):
            return self.plain()
        return self.on_steps() if len(shape) == 2 else self.on_images()

    def plain(self):
        nn, pick = self.nn, self.pick
        return pick(
            nn.Dense(pick(3, 4), activation=pick(*ACTIVATIONS), trainable=self.chance(0.8)),
            nn.BatchNormalization(center=self.chance(0.8), trainable=self.chance(0.8)),
            nn.ReLU(pick(None, 1.0), pick(0.0, 0.1), pick(0.0, 0.2)),
            nn.Activation(pick(*ACTIVATIONS[1:])),
            nn.Softmax(pick(-1, 1)),
            *(nn.Dropout(0.3), nn.PReLU(), nn.LeakyReLU(0.2), nn.ThresholdedReLU(0.2)),
        )

    def rnn(self):
        nn, kind = self.nn, self.pick("LSTM", "GRU", "SimpleRNN", "stack")
        shares = {"return_sequences": 0.7, "go_backwards": 0.25, "unroll": 0.15}
        how = {key: self.chance(share) for key, share in shares.items()}
        if kind == "stack":
            return nn.RNN([nn.GRUCell(3), nn.LSTMCell(3)], **how)
        if kind != "SimpleRNN":
            how["recurrent_activation"] = self.pick("sigmoid", "hard_sigmoid")
        if kind == "GRU":
            how["reset_after"] = self.chance(0.5)
        return getattr(nn, kind)(self.pick(3, 4), use_bias=self.chance(0.8), **how)

    def on_steps(self):
        nn, pick = self.nn, self.pick
        return pick(
            *(self.rnn() for _ in range(4)),
            *(nn.Bidirectional(self.rnn(), mode) for mode in ("concat", "ave", "mul")),
            nn.TimeDistributed(self.plain()),
            nn.Conv1D(4, pick(1, 2, 3), padding=pick("same", "causal", "valid")),
            nn.AveragePooling1D(pick(2, 3), pick(1, 2), pick("same", "valid")),
            *(nn.GlobalAveragePooling1D(), nn.Masking(), nn.Permute((2, 1)), nn.Flatten()),
        )

    def on_images(self):
        nn, pick, padding = self.nn, self.pick, self.pick("same", "valid")
        window, strides = ((pick(1, 2, 3), pick(1, 2, 3)) for _ in range(2))
        return pick(
            nn.Conv2D(4, window, strides=strides, padding=padding, activation=pick(*ACTIVATIONS)),
            nn.Conv2DTranspose(3, window, strides=strides, padding=padding),
            nn.SeparableConv2D(3, window, padding=padding, depth_multiplier=pick(1, 2)),
            pick(nn.MaxPooling2D, nn.AveragePooling2D)(window, strides, padding),
            nn.UpSampling2D(strides, interpolation=pick("nearest", "bilinear")),
            nn.TimeDistributed(self.rnn()),
            nn.TimeDistributed(nn.Bidirectional(self.rnn())),
            nn.GlobalAveragePooling2D(),
        )
