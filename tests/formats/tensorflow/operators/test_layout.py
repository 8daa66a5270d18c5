"""Random graphs in which transposes meet every operator that the layout pass moves them through."""

import random

import numpy as np
import pytest

from tests.formats.tensorflow.operators.harness import check
from tests.tensorflow_support import tf


class Walk:
    """Builds a graph step by step. Sizes are 1 to 3, so a wrong axis often gives a valid shape."""

    def __init__(self, seed, x):
        self.random, self.values = random.Random(seed), np.random.default_rng(seed)
        self.made = [x]

    def grown(self, count):
        moves = [getattr(self, name) for name in dir(self) if name.startswith("by_")]
        for _ in range(count):
            x = self.random.choice(self.made[-3:])
            move = self.random.choice([*moves, *[self.by_transposing] * 5])
            if (y := move(x, self.random.randrange(-x.shape.rank, x.shape.rank))) is not None:
                self.made += [y] if 1 <= y.shape.rank <= 5 else []
        return [self.made[-1], self.by_transposing(self.made[-1], 0), self.random.choice(self.made)]

    def constant(self, *shape):
        return np.float32(self.values.uniform(-1, 1, shape))

    def axes(self, x):
        return self.random.sample(range(x.shape.rank), self.random.randint(1, x.shape.rank))

    def by_transposing(self, x, axis):
        return tf.transpose(x, self.random.sample(range(x.shape.rank), x.shape.rank))

    def by_a_constant(self, x, axis):
        return x * self.constant(*(self.random.choice([1, n or 1]) for n in x.shape[axis:]))

    def by_a_larger_constant(self, x, axis):
        return self.constant(2, *[1] * x.shape.rank) - x

    def by_a_part_of_itself(self, x, axis):
        return x - 0.3 * tf.reduce_max(x, [*range(axis % x.shape.rank)])

    def by_another_layout(self, x, axis):
        order = self.random.sample(range(x.shape.rank), x.shape.rank)
        return tf.where(x > 0, tf.transpose(tf.sin(tf.transpose(x, order)), np.argsort(order)), x)

    def by_reducing(self, x, axis):
        reduce = self.random.choice([tf.reduce_sum, tf.reduce_mean, tf.reduce_min])
        return reduce(x, self.axes(x)[:2], keepdims=self.random.random() < 0.5)

    def by_joining(self, x, axis):
        return tf.concat([x, tf.cos(x)], axis)

    def by_splitting(self, x, axis):
        left, right = tf.split(tf.concat([x, x * x], axis), 2, axis)
        return left - 0.3 * right

    def by_stacking(self, x, axis):
        return tf.stack([x, -x], axis)

    def by_a_softmax(self, x, axis):
        return tf.nn.softmax(x, axis)

    def by_padding(self, x, axis):
        return tf.pad(x, self.values.integers(0, 2, (x.shape.rank, 2)), constant_values=0.5)

    def by_reversing(self, x, axis):
        return tf.reverse(x, self.axes(x))

    def by_slicing(self, x, axis):
        keys = [slice(None), slice(None, None, 2), slice(-1, None), 0, None]
        return x[tuple(self.random.choice(keys) for _ in range(x.shape.rank))]

    def by_a_new_axis(self, x, axis):
        return tf.expand_dims(x, axis)

    def by_squeezing(self, x, axis):
        return tf.squeeze(tf.reduce_sum(x, axis, keepdims=True), axis)

    def by_flattening(self, x, axis):
        return tf.reshape(x, [tf.shape(x)[axis], -1])

    def by_a_convolution(self, x, axis):
        if x.shape.rank == 4 and x.shape[3]:
            return tf.nn.conv2d(x, self.constant(2, 3, x.shape[3], 3), 1, "SAME")
        return None

    def by_a_branch(self, x, axis):
        return tf.cond(tf.size(x) % 2 > 0, lambda: self.by_another_layout(x, 0), lambda: x + 1)

    def by_a_loop(self, x, axis):
        def step(i, y):
            return i + 1, tf.ensure_shape(self.by_another_layout(y, 0) * x, x.shape)

        return tf.while_loop(lambda i, _: i < 2, step, (0, x))[1]


@pytest.mark.parametrize(
    "seed", [*range(12), *(pytest.param(n, marks=pytest.mark.slow) for n in range(12, 100))]
)
def test_a_random_graph(seed):
    values = np.random.default_rng(seed)
    x = np.float32(values.uniform(-1, 1, values.integers(1, 4, 4)))
    longer = np.float32(values.uniform(-1, 1, np.add(x.shape, [1, 2, 0, 0])))
    check(lambda x: Walk(seed, x).grown(14), x, free=[[0, 1]], also=[[longer]], share=1e-4)
