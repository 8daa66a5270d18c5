"""The operations of `keras.ops` and of TensorFlow that a functional model lists as layers."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from keras import ops

from modelfix.formats.keras.operators.families import LOWERINGS
from tests.formats.keras.harness import check, floats

SLOW = pytest.mark.slow


def _of_one(x, y):
    x = x - y
    names = """
        abs absolute negative sign exp expm1 sin cos tan sinh cosh tanh arctan arcsinh erf
        square floor ceil round isnan copy stop_gradient relu relu6 selu silu sigmoid
        log_sigmoid softplus softsign hard_sigmoid hard_silu hard_tanh tanh_shrink sparse_plus
        sparse_sigmoid leaky_relu elu celu gelu glu squareplus soft_shrink hard_shrink softmax
        log_softmax
    """
    for name in names.split():
        yield getattr(ops, name)(x)
    for name in ("log", "log2", "log10", "log1p", "sqrt", "rsqrt", "reciprocal", "arccosh"):
        yield getattr(ops, name)(ops.abs(x) + 1.5)
    for name in ("arcsin", "arccos", "arctanh"):
        yield getattr(ops, name)(ops.tanh(x) * 0.9)
    yield from (ops.round(x, 1), ops.celu(x, 0.5), ops.elu(x, 0.5), ops.gelu(x, False))
    yield from (ops.softmax(x, 1), ops.clip(x, -0.5, 1.0), ops.cast(x * 3, "int32"))
    yield from (ops.logical_not(x > 0), ops.convert_to_tensor(x, "float64"))


def _of_two(x, y):
    names = """
        add subtract multiply divide true_divide floor_divide mod maximum minimum less
        less_equal greater greater_equal
    """
    for name in names.split():
        yield from (getattr(ops, name)(x, y), getattr(ops, name)(x, 0.7))
    whole, other = ops.cast(x * 4, "int32"), ops.cast(y * 2, "int32")
    yield from (ops.equal(whole, other), ops.not_equal(whole, 0), whole // -3, whole % 3, whole / 2)
    for name in ("logical_and", "logical_or", "logical_xor"):
        yield getattr(ops, name)(x > 0, y > 0)
    yield from (ops.power(ops.abs(x), y), x**2, 2 - x, x * np.arange(4, dtype="float32"))
    yield from (ops.divide_no_nan(x, ops.relu(y)), ops.where(x > y, x, 0.5))


def _reductions(x, y):
    for name in ("sum", "prod", "max", "amax", "min", "amin", "mean", "var", "std", "logsumexp"):
        yield from (getattr(ops, name)(x, axis=1), getattr(ops, name)(x, (1, -1), keepdims=True))
    yield from (ops.any(x > 1, axis=-1), ops.all(x > -1, axis=1, keepdims=True), ops.sum(x))
    yield from (ops.argmax(x, axis=-1), ops.argmin(x, axis=1, keepdims=True), *ops.top_k(x, 2))
    yield from (ops.norm(x, axis=1), ops.norm(x, 1, axis=-1), ops.cumsum(x, axis=1))
    yield from (
        ops.normalize(x),
        ops.normalize(x, 1, order=1),
        ops.matmul(x, ops.swapaxes(y, 1, 2)),
    )
    table = floats(4, 2)
    yield from (ops.dot(x, table), ops.tensordot(x, table, 1), ops.einsum("abc,adc->abd", x, y))


def _arrays(x, y):
    yield from (x[:, -1], x[..., ::-1], x[:, None, 1:, :-1:2], ops.reshape(x, (-1, 2, 6)))
    yield from (ops.squeeze(ops.expand_dims(x, 2), 2), ops.transpose(x, (0, 2, 1)))
    yield from (ops.moveaxis(x, 2, 1), ops.concatenate([x, y], 1), ops.stack([x, y], -1))
    yield from (*ops.split(x, 2, -1), *ops.split(x, [1], 1), *ops.unstack(x, axis=1))
    yield from (ops.tile(x, (1, 2, 1)), ops.repeat(x, 2, 1), ops.flip(x, 1), ops.roll(x, -1, 2))
    yield ops.broadcast_to(x[:1, :1], (2, 5, 4))
    for mode in ("constant", "reflect", "symmetric"):
        yield ops.pad(x, ((0, 0), (1, 2), (2, 0)), mode)
    ids = ops.argmax(y, axis=-1)
    yield from (ops.take(x, np.array([2, 0]), 1), ops.one_hot(ids, 4))
    yield ops.take_along_axis(x, ids[..., None], -1)
    yield from (ops.tril(x), ops.triu(x, 1), ops.zeros_like(x), ops.ones_like(x, "int32"))
    yield ops.full_like(x, 2.5)


def _images(x, y):
    image = ops.reshape(ops.tile(x - y, (1, 4, 1)), (-1, 4, 4, 3))
    yield from (ops.max_pool(image, 2), ops.average_pool(image, 3, 2, "same"))
    yield from (ops.image.resize(image, (3, 7)), ops.image.rgb_to_grayscale(image))
    yield from (blocks := ops.space_to_depth(image, 2), ops.depth_to_space(blocks, 2))


FAMILIES = [_of_one, _of_two, _reductions, _arrays, _images]


@pytest.mark.parametrize("family", FAMILIES)
def test_the_operations_of_keras_3(family):
    check(keras, lambda _, *given: [*family(*given)], floats(2, 3, 4), floats(2, 3, 4, seed=1))


def test_each_operation_that_has_a_lowering_is_tested():
    x, y = keras.Input((3, 4)), keras.Input((3, 4))
    model = keras.Model([x, y], [z for family in FAMILIES for z in family(x, y)])
    tested = {f"ops.{type(each).__name__}" for each in model.operations}
    # No functional model holds these, as they give or take no tensor. The Lambdas' tests have them.
    of_sizes = {"ops.Shape", "ops.Rank", "ops.Arange", "ops.Full"}
    other_names = {"ops.Abs", "ops.Amax", "ops.Amin"}
    assert {op for op in LOWERINGS if op.startswith("ops.")} - tested <= of_sizes | other_names


@SLOW
def test_operations_without_a_lowering_are_traced():
    def build(_, x):
        return [ops.sort(x, axis=1), ops.logaddexp(x, x * 2), ops.average(x, axis=-1)]

    check(keras, build, floats(2, 3, 4))


def _arithmetic(x, y):
    names = """
        abs negative sign exp expm1 sin cos tan sinh cosh tanh atan asinh erf square floor ceil
        round sigmoid log_sigmoid softplus is_nan
    """
    for name in names.split():
        yield getattr(tf.math, name)(x)
    for name in ("relu", "relu6", "elu", "selu", "softsign", "silu", "gelu", "leaky_relu"):
        yield getattr(tf.nn, name)(x)
    for name in ("log", "log1p", "sqrt", "rsqrt", "reciprocal", "acosh"):
        yield getattr(tf.math, name)(abs(x) + 1.5)
    yield from (x + y, 2 - x, x * [1.0, 2, 3, 4], 1 / x, x // y, x % y, abs(x) ** y, -x, x >= y)
    yield from ((x > 0) & (y > 0), (x > 0) | ~(y <= 0), tf.equal(x, y))
    yield from (tf.maximum(x, 0.5), tf.math.squared_difference(x, y), tf.add_n([x, y, x]))
    yield from (tf.clip_by_value(x, -1, 0.5), tf.where(x < y, x, 0.0), tf.cast(x * 3, tf.int32))
    yield from (tf.nn.softmax(x, 1), tf.nn.log_softmax(x), tf.nn.bias_add(x, [1.0, 2, 3, 4]))
    yield from (tf.math.divide_no_nan(x, tf.nn.relu(y)), tf.math.l2_normalize(x, -1))


def _summing(x, y):
    for name in ("sum", "mean", "max", "min", "prod", "std", "variance", "logsumexp"):
        yield getattr(tf.math, f"reduce_{name}")(x, [1], keepdims=name == "max")
    yield from (tf.reduce_any(x > 1, -1), tf.norm(x, axis=-1), tf.argmax(x, 1), tf.cumsum(x, 2))
    yield tf.matmul(x, y, transpose_b=True)
    yield from (x @ floats(4, 2), tf.tensordot(x, floats(4, 2), 1), tf.linalg.matrix_transpose(x))


def _rearranging(x, y):
    batch, steps = tf.shape(x)[0], tf.shape(x)[1]
    yield from (
        x[:, -1, :],
        x[:, :, tf.newaxis, ::2],
        x[:, : steps - 1],
        tf.transpose(x, [0, 2, 1]),
    )
    yield from (tf.reshape(x, [batch, steps * 2, 2]), tf.squeeze(tf.expand_dims(x, 1), [1]))
    yield from (tf.concat([x, y], 1), tf.stack([x, y], 1), *tf.split(x, [1, -1], 2))
    yield from (*tf.unstack(x, axis=2), tf.slice(x, [0, 1, 0], [-1, 1, -1]), tf.tile(x, [1, 2, 1]))
    yield from (tf.reverse(x, [1]), tf.roll(x, 1, 2), tf.repeat(x, 2, 1), tf.zeros_like(x))
    yield tf.pad(x, [[0, 0], [1, 1], [0, 2]], "REFLECT")
    yield tf.pad(x, [[0, 0], [1, 1], [0, 2]], constant_values=2)
    yield from (tf.gather(x, [2, 0], axis=2), tf.one_hot(tf.argmax(x, 2), 4))
    yield from (tf.nn.depth_to_space(x[:, None], 2), tf.image.resize(x[:, :, :, None], (5, 3)))


@pytest.mark.parametrize("file", ["model.h5", pytest.param("model.keras", marks=SLOW)])
@pytest.mark.parametrize("family", [pytest.param(_arithmetic, marks=SLOW), _summing, _rearranging])
def test_the_operation_layers_of_tf_keras(family, file):
    arrays = [floats(2, 3, 4, seed=seed) for seed in range(2)]
    longer = [floats(1, 5, 4, seed=seed) for seed in range(2)]
    check(tf_keras, lambda _, *xs: [*family(*xs)], *arrays, free=[1], also=[longer], file=file)


@SLOW
def test_functions_of_tensorflow_without_a_translation_are_traced():
    def build(_, x):
        yield from (tf.sort(x, 1), tf.image.flip_left_right(x), tf.math.top_k(x, 2)[0])
        yield from (tf.nn.local_response_normalization(x, 1), tf.cumsum(x, 1, exclusive=True))
        yield from (tf.nn.max_pool2d(x, 2, 2, "SAME"), x + tf.zeros([tf.shape(x)[0], 1, 1, 3]))
        yield x + tf.cast(tf.range(tf.shape(x)[1]), tf.float32)[:, None, None]

    check(tf_keras, lambda *given: [*build(*given)], floats(2, 4, 5, 3), free=[1])
