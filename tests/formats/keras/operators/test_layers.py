"""The layers without state or masks, against the Keras that saved them."""

import keras
import numpy as np
import pytest
import tf_keras

from modelfix.formats.keras.operators.families import LOWERINGS
from modelfix.formats.keras.operators.traced.layers import BUILT_IN
from modelfix.formats.keras.transforms.stand_ins import STAND_INS
from tests.formats.keras.harness import BOTH, BOTH_WHEN_SLOW, check, each_on, floats, operators

SLOW = pytest.mark.slow
RANKS = pytest.mark.parametrize(
    "rank", [pytest.param(1, marks=SLOW), 2, pytest.param(3, marks=SLOW)]
)


def image(rank, seed=0):
    return floats(2, *(7, 6, 5)[:rank], 4, seed=seed)


@BOTH
def test_every_activation(k):
    names = [name for name in dir(k.activations) if name[0] != "_"]
    names = sorted({*names} - {"get", "serialize", "deserialize", "threshold"})
    assert len(names) > 13
    each_on(k, lambda layers: map(layers.Activation, names), floats(3, 4, 6) * 3)


@BOTH_WHEN_SLOW
def test_activation_layers(k):
    each_on(
        k,
        lambda layers: [
            layers.ReLU(max_value=1.5, negative_slope=0.1, threshold=0.4),
            layers.ReLU(6.0),
            layers.ReLU(negative_slope=0.2),
            layers.LeakyReLU(0.25),
            layers.ELU(0.7),
            layers.PReLU(),
            layers.PReLU(shared_axes=[1, 2]),
            layers.Softmax(axis=1),
            layers.Softmax(axis=[1, 2]),
            layers.Dense(3, activation=layers.LeakyReLU(0.1)),
        ],
        image(2) * 2,
    )


@BOTH_WHEN_SLOW
@RANKS
def test_convolutions(k, rank):
    def makers(layers):
        plain, transposed = (getattr(layers, f"Conv{rank}D{end}") for end in ("", "Transpose"))
        yield plain(3, 2, strides=2, padding="same", activation="tanh")
        yield plain(3, 2, dilation_rate=2, padding="same", use_bias=False)
        yield plain(6, 3, groups=2) if rank < 3 else plain(2, 3)
        yield transposed(2, 3, strides=2, padding="same")
        yield transposed(2, 2, strides=3)
        yield transposed(2, 4, strides=2, padding="same", use_bias=False)
        yield transposed(2, 3, strides=2, output_padding=1)
        if rank == 1:
            yield plain(2, 3, dilation_rate=2, padding="causal")
        if rank < 3:
            yield getattr(layers, f"DepthwiseConv{rank}D")(3, 2, "same", depth_multiplier=2)
            yield getattr(layers, f"SeparableConv{rank}D")(3, 2, depth_multiplier=2)

    other = floats(1, *(8, 9, 4)[:rank], 4)
    each_on(k, makers, image(rank), free=range(1, rank + 1), also=[[other]])


@SLOW
@RANKS
def test_channels_first(rank):
    def makers(layers):
        for name, arguments in {
            "Conv{}D": (3, 2),
            "MaxPooling{}D": (2,),
            "AveragePooling{}D": (2,),
            "GlobalAveragePooling{}D": (),
            "GlobalMaxPooling{}D": (),
            "ZeroPadding{}D": (1,),
        }.items():
            yield getattr(layers, name.format(rank))(*arguments, data_format="channels_first")
        yield layers.Flatten(data_format="channels_first")
        yield layers.BatchNormalization(axis=1)

    each_on(keras, makers, image(rank))


@BOTH_WHEN_SLOW
@RANKS
def test_pooling_padding_and_cropping(k, rank):
    def makers(layers):
        def of(name):
            return getattr(layers, f"{name}{rank}D")

        for kind in ("Max", "Average"):
            yield of(f"{kind}Pooling")(3, strides=2, padding="same")
            yield of(f"{kind}Pooling")(2)
            yield of(f"Global{kind}Pooling")(keepdims=kind == "Max")
        margins = ((1, 2), (0, 1), (2, 0))[:rank] if rank > 1 else (1, 2)
        yield from (of("ZeroPadding")(margins), of("Cropping")(margins), of("UpSampling")(3))

    other = floats(1, *(8, 9, 4)[:rank], 4)
    each_on(k, makers, image(rank), free=range(1, rank + 1), also=[[other]])


@BOTH_WHEN_SLOW
def test_normalisation(k):
    each_on(
        k,
        lambda layers: [
            layers.BatchNormalization(),
            layers.BatchNormalization(axis=2, center=False, epsilon=0.1),
            layers.BatchNormalization(scale=False),
            layers.LayerNormalization(),
            layers.LayerNormalization(axis=[1, 3], center=False),
            layers.GroupNormalization(2),
            layers.GroupNormalization(-1, axis=2, scale=False),
            layers.UnitNormalization(axis=[1, 2]),
            layers.Normalization(),
            layers.Normalization(axis=None, mean=1.0, variance=4.0),
            layers.Normalization(mean=[1, 2, 3, 4], variance=[4, 3, 2, 1], invert=True),
            layers.Rescaling(0.5, offset=-1),
        ],
        image(2),
    )


@BOTH_WHEN_SLOW
def test_dense_and_reshaping(k):
    each_on(
        k,
        lambda layers: [
            layers.Dense(3, activation="softmax"),
            layers.EinsumDense("abcd,de->abce", (7, 6, 3), bias_axes="e"),
            layers.EinsumDense("...d,de->...e", 3, bias_axes="e", activation="relu"),
            layers.EinsumDense("abcd,cdef->abef", (None, 2, 3), bias_axes="ef"),
            layers.Flatten(),
            layers.Reshape((-1, 8)),
            layers.Permute((3, 1, 2)),
            layers.TimeDistributed(layers.Conv1D(2, 3)),
            layers.Dropout(0.5),
            layers.SpatialDropout2D(0.5),
            layers.GaussianNoise(1.0),
            layers.ActivityRegularization(0.1),
        ],
        image(2),
    )
    each_on(k, lambda layers: [layers.RepeatVector(3)], floats(2, 4))


@BOTH_WHEN_SLOW
def test_merging(k):
    kinds = "Add", "Subtract", "Multiply", "Average", "Maximum", "Minimum", "Concatenate"
    each_on(
        k,
        lambda layers: [
            *(getattr(layers, kind)() for kind in kinds),
            layers.Concatenate(axis=1),
            layers.Dot(axes=2),
            layers.Dot(axes=(1, 1), normalize=True),
        ],
        image(1),
        image(1, seed=1),
    )


@BOTH_WHEN_SLOW
def test_resizing(k):
    methods = "nearest", "bilinear", "bicubic", "lanczos3"
    each_on(
        k,
        lambda layers: [
            *(layers.UpSampling2D((2, 3), interpolation=method) for method in methods),
            *(layers.Resizing(5, 9, interpolation=method) for method in methods),
            layers.Resizing(4, 8, crop_to_aspect_ratio=True),
            layers.CenterCrop(4, 3),
            layers.CenterCrop(9, 4),
        ],
        image(2),
        share=1e-4,
    )


@SLOW
@BOTH
def test_augmentation_does_at_inference_what_it_does_in_keras(k):
    arguments = {"RandomTranslation": (0.2, 0.2), "RandomFlip": (), "RandomCrop": (4, 3)}
    arguments |= dict.fromkeys(("RandomHue", "RandomSaturation", "RandomSharpness"), (0.5,))
    arguments |= {"RandomPosterization": (4,), "RandomColorDegeneration": (0.5,)}
    old = "Brightness", "Contrast", "Rotation", "Zoom", "Height", "Width"
    arguments |= {f"Random{kind}": (0.2,) for kind in old}
    others = "AugMix", "CutMix", "MixUp", "RandAugment", "Solarization", "AutoContrast"
    names = [name for name in dir(k.layers) if name.startswith("Random") or name in others]
    x = np.abs(floats(2, 8, 8, 3)) * 60
    each_on(k, lambda layers: [getattr(layers, n)(*arguments.get(n, ())) for n in names], x)


def test_layers_that_only_keras_3_has():
    each_on(
        keras,
        lambda layers: [
            layers.RMSNormalization(),
            layers.SpectralNormalization(layers.Dense(3)),
            layers.AdaptiveAveragePooling2D((3, 4)),
            layers.AdaptiveMaxPooling2D(2),
            layers.Resizing(9, 4, pad_to_aspect_ratio=True),
            layers.Resizing(3, 4, antialias=True),
            layers.Pipeline([layers.Rescaling(2.0), layers.Dense(2)]),
            layers.Identity(),
        ],
        image(2),
    )


def test_the_layers_of_keras_applications():
    from keras.src.applications import convnext, inception_resnet_v2

    def build(layers, x):
        y = convnext.StochasticDepth(0.5)(convnext.LayerScale(0.1, 4)(x))
        return inception_resnet_v2.CustomScaleLayer(0.3)([x, y])

    check(keras, build, image(2))


@BOTH_WHEN_SLOW
def test_categories(k):
    ids = np.array([[0, 3, 3], [4, 1, 2]], "int64")
    each_on(
        k,
        lambda layers: [
            layers.Embedding(5, 2),
            *(layers.CategoryEncoding(5, mode) for mode in ("multi_hot", "count")),
            layers.IntegerLookup(vocabulary=[4, 3]),
            layers.IntegerLookup(vocabulary=[4, 3], num_oov_indices=2, mask_token=0),
            layers.IntegerLookup(vocabulary=[7, 9, 8], invert=True),
            layers.IntegerLookup(vocabulary=[4, 3], output_mode="count"),
        ],
        ids,
        file="model.keras",
    )
    each_on(k, lambda layers: [layers.Discretization([-1, 0, 0.5])], floats(4, 3))


@BOTH_WHEN_SLOW
@pytest.mark.parametrize("mode", ["int", pytest.param("tf_idf", marks=SLOW)])
def test_an_adapted_vocabulary_is_read_from_the_zip(k, mode):
    def build(layers, x):
        lookup = layers.StringLookup(output_mode=mode)
        lookup.adapt(np.array([["a", "été"], ["été", "b c"]], object))
        return lookup(x)

    check(k, build, np.array([["été", "zz"], ["b c", "a"]], object), file="model.keras")


@BOTH_WHEN_SLOW
def test_attention(k):
    def build(layers, query, value):
        yield layers.Attention(use_scale=True)([query, value])
        yield layers.Attention(score_mode="concat")([query, value, value])
        yield layers.Attention()([query, query], use_causal_mask=True)
        yield layers.AdditiveAttention()([query, value], return_attention_scores=True)
        yield layers.MultiHeadAttention(2, 3)(query, value)
        yield layers.MultiHeadAttention(2, 3, value_dim=5, output_shape=(2, 3), use_bias=False)(
            query, query, use_causal_mask=True, return_attention_scores=True
        )
        if k is keras:
            yield layers.GroupQueryAttention(3, 4, 2)(query, value)

    check(k, lambda *given: [*build(*given)], floats(2, 3, 4), floats(2, 5, 4))


@SLOW
@BOTH
@pytest.mark.parametrize("axes", [None, (2,), (1, 2)])
def test_attention_over_images(k, axes):
    check(k, lambda layers, x: layers.MultiHeadAttention(2, 3, attention_axes=axes)(x, x), image(2))


def test_a_chain_of_convolutions_is_transposed_only_at_its_ends():
    def build(layers, x):
        y = layers.ReLU()(layers.BatchNormalization()(layers.Conv2D(4, 3, padding="same")(x)))
        y = layers.ZeroPadding2D()(layers.Concatenate()([layers.Add()([x, y]), y]))
        return layers.Conv2D(2, 1)(layers.MaxPooling2D()(y))

    assert operators(check(tf_keras, build, image(2))).count("Transpose") == 2


@SLOW
@BOTH
def test_float64_stays_float64(k):
    def makers(layers):
        return [layers.Dense(2, "tanh", dtype="float64"), layers.GRU(2, dtype="float64")]

    each_on(k, makers, image(1).astype("float64"), share=1e-10)


@SLOW
@BOTH
def test_text_vectorization(k):
    def build(layers, text):
        vectorizer = layers.TextVectorization(output_sequence_length=3)
        vectorizer.adapt(["a b", "b c"])
        return vectorizer(text)

    check(k, build, np.array([["B a!"], ["zz c a b"]], object), file="model.keras")


@SLOW
@BOTH
@pytest.mark.parametrize("dtype", ["int64", object])
def test_hashing(k, dtype):
    def makers(layers):
        yield layers.Hashing(7)
        yield layers.Hashing(5, mask_value=0 if dtype == "int64" else "")
        yield layers.Hashing(4, output_mode="count")

    words = [["", "été", "a" * 40], ["b", "b", "0"]]
    values = np.array([[0, -3, 10**12], [4, 4, 17]] if dtype == "int64" else words, dtype)
    each_on(k, makers, values, file="model.keras")


@SLOW
@BOTH
def test_hashed_crossing(k):
    ids, words = np.array([[0], [7], [-12]], "int64"), np.array([["a"], [""], ["été"]], object)
    each_on(k, lambda layers: [layers.HashedCrossing(11)], ids, words, file="model.keras")


@SLOW
@pytest.mark.parametrize(
    ("kind", "arguments"),
    [
        ("ContrastLimitedAdaptiveHistogramEqualization", {"tile_grid_size": (2, 2)}),
        ("RandomCrop", {"height": 4, "width": 6}),
        ("MaxNumBoundingBoxes", {"max_number": 2}),
        ("TernaryDense", {"units": 2}),
    ],
)
def test_a_rare_layer_of_keras_3_on_images(kind, arguments):
    pixels = np.random.default_rng(0).integers(0, 256, (2, 8, 8, 3)).astype("float32")
    check(keras, lambda layers, x: getattr(layers, kind)(**arguments)(x), pixels)


@SLOW
def test_the_rarer_layers_of_keras_3_are_traced():
    def makers(layers):
        yield layers.MelSpectrogram(fft_length=16, sequence_stride=8, num_mel_bins=4)
        yield keras.Sequential(
            [layers.Reshape((64, 1)), layers.STFTSpectrogram("real", 16, 8, window=None)]
        )

    each_on(keras, makers, floats(2, 64), share=1e-4)


@SLOW
def test_the_layers_that_keras_3_lacks():
    each_on(
        tf_keras,
        lambda layers: [
            layers.ThresholdedReLU(0.3),
            layers.LocallyConnected2D(2, 3, strides=2, activation="tanh"),
            layers.LocallyConnected2D(2, (3, 2), data_format="channels_first"),
            layers.TimeDistributed(layers.LocallyConnected1D(2, 3)),
            layers.BatchNormalization(axis=[1, 3]),
        ],
        image(2),
    )


def test_tied_embeddings():
    def build(layers, ids):
        for is_tied in (True, False):
            layer = layers.ReversibleEmbedding(5, 3, tie_weights=is_tied, logit_soft_cap=2.0)
            yield layer(layer(ids), reverse=True)

    check(keras, lambda *given: [*build(*given)], np.array([[0, 3, 4]], "int32"))


@BOTH
def test_every_built_in_layer_is_known(k):
    classes = {each for each in vars(k.layers).values() if isinstance(each, type)}
    names = {each.__name__ for each in classes if issubclass(each, k.layers.Layer)}
    bases = {"Layer", "Wrapper", "AbstractRNNCell", "InputLayer"}
    code = {"Lambda", "TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer", "DenseFeatures"}
    assert names - {*LOWERINGS, *BUILT_IN, *STAND_INS, *bases, *code} == set()
