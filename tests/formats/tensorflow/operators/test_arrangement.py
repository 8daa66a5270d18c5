import itertools

import numpy as np
import pytest

from tests.formats.tensorflow.operators.harness import check, floats, ints, operators, refused
from tests.tensorflow_support import tf

raw = tf.raw_ops
TYPES = ("float32", "float64", "float16", "int8", "int16", "int32", "int64", "uint8", "bool", "str")


def any_type(dtype, *shape):
    values = ints(*shape, low=0, high=2 if dtype == "bool" else 99)
    return values.astype(dtype).astype(object) if dtype == "str" else values.astype(dtype)


@pytest.mark.parametrize("dtype", TYPES)
def test_values_of_any_type_are_moved(dtype):
    def build(x, rows):
        return [
            *(
                tf.reshape(x, [-1, 2]),
                tf.transpose(x, [2, 0, 1]),
                x[1:, ::-1, 0],
                tf.gather(x, rows),
            ),
            *(tf.concat([x, x], 1), tf.stack([x, x], -1), tf.split(x, 2, 2), tf.tile(x, [1, 2, 1])),
            *(tf.broadcast_to(x, [2, *tf.unstack(tf.shape(x))]), tf.fill([2], x[0, 0, 0])),
            *(tf.zeros_like(x), tf.one_hot(rows, 3, x[0, 0, 0], x[1, 1, 1]), tf.roll(x, 1, 1)),
        ]

    check(build, any_type(dtype, 3, 5, 4), ints(2, 2, low=0, high=3))


def test_tensors_are_handed_on():
    def build(x):
        same = [tf.stop_gradient(x), raw.PreventGradient(input=x), raw.Snapshot(input=x)]
        same += [raw.DeepCopy(x=x), tf.guarantee_const(x), raw.DebugGradientIdentity(input=x)]
        return [*same, *tf.identity_n([x, -x]), tf.ensure_shape(x, [None, 3])]

    check(build, floats(2, 3))


def test_shapes_are_told():
    def build(x, y):
        sizes = [raw.Shape(input=x, out_type=tf.int64), raw.Size(input=x), raw.Rank(input=x)]
        return [*sizes, raw.ShapeN(input=[x, y]), raw.BroadcastArgs(s0=tf.shape(x), s1=tf.shape(y))]

    check(build, floats(2, 1, 4), floats(3, 1), free=[[0, 2], [0]])


def test_arithmetic_on_shapes_is_done_ahead():
    def build(x):
        batch, length, width = tf.unstack(tf.shape(x))
        heads = tf.reshape(x, [batch, length, 2, width // 2])
        return tf.reshape(heads, tf.concat([[tf.reduce_prod(tf.shape(heads)[:2])], [-1]], 0))

    assert operators(check(build, floats(2, 3, 8), free=[[0, 1]])) == ["Reshape", "Reshape"]


def test_arithmetic_on_shapes_rounds_as_tensorflow_does():
    def build(x):
        n, m = tf.unstack(tf.shape(x))
        quotients = [(n - 7) // 2, (n - 7) % 3, -n // m, (n - 9) % m, n // -2, n % m]
        return [*quotients, tf.minimum(n - 7, m) // 2, tf.maximum(n, m), n == n, n != m]

    check(build, floats(2, 3), also=[[floats(11, 4)], [floats(1, 5)]])


def test_reshapes():
    x = floats(2, 3, 4)
    check(lambda x: [tf.reshape(x, [-1]), tf.reshape(x[:, :0], [0, 7]), x[None], x[..., None]], x)
    check(
        tf.reshape, x, np.int32([4, -1]), also=[[x, np.int32([-1, 3])], [x[:0], np.int32([5, 0])]]
    )
    check(lambda x: [tf.squeeze(x), tf.squeeze(x, [-1])], floats(2, 1, 3, 1), free=[[0, 2]])
    assert "its input perm is known only at run time" in refused(tf.transpose, x, [2, 0, 1])


BOUNDS = (None, 0, 2, 7, -1, -3, -7)


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_every_slice_of_a_vector(step):
    def build(x):
        return [x[start:stop:step] for start, stop in itertools.product(BOUNDS, BOUNDS)]

    check(build, floats(5), also=[[floats(size)] for size in (1, 2, 9)])


def test_slices_with_bounds_that_only_the_run_knows():
    def build(x, b):
        return [x[b[0] : b[1] : b[2]], x[b[0] :: b[2]], x[: b[1] : b[2]], x[b[0] : b[1] : -1]]

    cases = itertools.product((0, 3, -2, -8), (0, 4, -1, 9), (1, -2))
    check(build, floats(5), np.int32([1, 4, 2]), also=[[floats(5), np.int32(b)] for b in cases])


def test_slices_with_bounds_from_shapes():
    def build(x, y):
        n = tf.shape(y)[0]
        return [x[:n], x[n:], x[n - 3 :], x[n::-1], x[-n:], x[n - 1]]

    check(build, floats(6), floats(4), also=[[floats(3), floats(2)], [floats(7), floats(7)]])


def test_masks_of_a_strided_slice():
    def build(x, i):
        return [x[1, ..., None, -1], x[None, :, 0, None, 1:], x[..., i, ::2], x[i][None], x[...]]

    check(build, floats(2, 3, 4), np.int32(-2))


def test_plain_slices():
    x = floats(4, 5)
    check(lambda x: [tf.slice(x, [1, 0], [2, -1]), tf.slice(x, [0, 2], [-1, 0])], x)
    check(tf.slice, x, np.int32([1, 2]), np.int32([-1, 2]), also=[[x, [0, 0], [0, -1]]])


def test_reversals():
    x = floats(3, 4, 5)
    check(lambda x: [tf.reverse(x, [0, -1]), raw.Reverse(tensor=x, dims=[False, True, False])], x)
    check(lambda x, n: tf.reverse_sequence(x, n, 2, 0), x, np.int64([0, 5, 3]))
    check(lambda x, n: tf.reverse_sequence(x, n, 0, 1), x, np.int32([0, 1, 3, 2]))
    check(lambda x, n: [tf.roll(x, n, [0, -1]), tf.roll(x, [-7, 4], [2, 1])], x, np.int32([-1, 7]))


def test_joining_and_splitting():
    def build(x):
        joined = [raw.Concat(concat_dim=1, values=[x, x[:, :0], -x]), tf.stack([x])]
        return [*joined, tf.unstack(x, 3, 1), tf.split(x, [1, -1, 2], 2), tf.split(x, [1, 2], 1)]

    x = floats(2, 3, 6)
    check(build, x)
    check(lambda x, n: tf.split(x, n, 2, num=2), x, np.int32([2, 4]), also=[[x, np.int32([-1, 1])]])
    check(tf.tile, x, np.int32([2, 1, 3]))


@pytest.mark.parametrize("dtype", ["float32", "float16", "int16", "int64", "uint8", "bool"])
def test_padding(dtype):
    def build(x, pads):
        modes = [tf.pad(x, pads, mode) for mode in ("CONSTANT", "REFLECT", "SYMMETRIC")]
        modes += [tf.pad(x, [[0, 2], [3, 0]], mode) for mode in ("REFLECT", "SYMMETRIC")]
        return [*modes, tf.pad(x, [[1, 0], [0, 2]], constant_values=x[0, 1])]

    if dtype == "bool":
        check(lambda x: tf.pad(x, [[1, 0], [0, 2]]), any_type(dtype, 3, 4))
    else:
        check(build, any_type(dtype, 3, 4), np.int32([[1, 0], [2, 3]]), free=[[0, 1], []])


@pytest.mark.parametrize(("axis", "batch_dims"), [(0, 0), (-1, 0), (1, 1), (2, 1), (3, 2), (2, -1)])
def test_gathering(axis, batch_dims):
    def build(x, indices):
        return raw.GatherV2(params=x, indices=indices, axis=axis, batch_dims=batch_dims)

    check(build, floats(2, 3, 4, 5), ints(2, 3, 6, low=0, high=2))


def test_other_indexing():
    x, places = floats(3, 4, 5), ints(6, 2, low=0, high=3, dtype="int64")
    check(
        lambda x, i: [tf.gather_nd(x, i), raw.Gather(params=x, indices=i)],
        x,
        places,
        free=[[0], [0]],
    )
    check(lambda i: [tf.one_hot(i, 4, axis=axis) for axis in (-1, 0, 1)], ints(3, 5))
    check(lambda i, n: tf.one_hot(i, n, 7, -1), ints(3, 5), np.int32(3))
    check(lambda x: [tf.where(x > 0), tf.where(x > 9), tf.where(x)], x)


def test_what_follows_a_selection_may_be_empty():
    def build(x):
        kept = tf.boolean_mask(x, x[:, 0] > 0)
        turned = tf.reshape(tf.transpose(kept), [2, 2, -1])
        return [turned, tf.reduce_mean(kept, 0), tf.reduce_any(kept > 0), tf.shape(kept * kept[:1])]

    check(build, floats(6, 4), free=[[0]], also=[[floats(3, 4, high=-1)]])


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64"])
def test_ranges(dtype):
    def build(x, bounds):
        count = tf.cast(tf.shape(x)[0], dtype)
        return [tf.range(*tf.unstack(bounds, 3)), tf.range(count), tf.range(count, -1, -2)]

    bounds = np.array([1, 700, 3] if "int" in dtype else [0.1, 700, 0.03], dtype)
    check(build, floats(5), bounds, free=[[0], []], also=[[floats(2), -bounds]], share=1e-6)


def test_other_creation():
    def build(x, shape):
        line = raw.LinSpace(start=x[0], stop=x[1], num=shape[0])
        return [line, tf.fill(shape, x[0]), raw.Empty(shape=shape, dtype=tf.int32, init=True)]

    check(build, floats(2), np.int32([5, 2]), also=[[floats(2), np.int32([1, 0])]])


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_blocks(dtype):
    def build(x):
        deep = tf.nn.space_to_depth(x, 2)
        spread = tf.space_to_batch(x, [2, 3], [[1, 1], [0, 3]])
        square = raw.SpaceToBatch(input=x, paddings=[[0, 2], [1, 1]], block_size=2)
        back = raw.BatchToSpace(input=square, crops=[[1, 0], [0, 2]], block_size=2)
        cropped = tf.batch_to_space(spread, [2], [[1, 0]])
        return [deep, tf.nn.depth_to_space(deep * 2, 2), spread, cropped, back]

    check(build, any_type(dtype, 2, 4, 6, 3))


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int16", "int32", "int64"])
def test_reductions(dtype):
    def build(x):
        kinds = (tf.reduce_sum, tf.reduce_mean, tf.reduce_max, tf.reduce_min)
        results = [
            f(x, axes, keep) for f in kinds for axes, keep in ((None, False), ([0, -1], True))
        ]
        results += [tf.reduce_prod(x, 0), tf.reduce_sum(x, []), tf.math.reduce_euclidean_norm(x, 1)]
        return [*results, tf.argmax(x, 1), tf.argmin(x, -1, tf.int32)]

    check(build, ints(2, 3, 4).astype(dtype))


@pytest.mark.parametrize("opset", [13, 18, 21])
def test_reductions_in_each_opset(opset):
    def build(x):
        logical = [tf.reduce_all(x > -2, 1), tf.reduce_any(x > 2, keepdims=True)]
        return [*logical, tf.nn.l2_loss(x), tf.reduce_max(x, 0), tf.split(x, 2, 1)]

    assert check(build, floats(3, 4), opset=opset).opset_import[0].version == opset


def test_large_integers_are_reduced_exactly():
    x = np.int64([[2**31 + 5, 3] * 9, [3, 2**40 + 2**31] * 9])
    check(lambda x: [f(x, a) for f in (tf.reduce_max, tf.reduce_min, tf.argmax) for a in (0, 1)], x)
