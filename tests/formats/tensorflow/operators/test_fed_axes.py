import numpy as np
import pytest

from tests.formats.tensorflow.operators.harness import check, floats, ints
from tests.tensorflow_support import tf


@pytest.mark.parametrize("keep", [False, True])
@pytest.mark.parametrize("axes", [[[1], [-1], [0]], [[2, 0], [-2, 2]], [[]]])
def test_reductions(keep, axes):
    def build(x, n, axes):
        numeric = tf.reduce_sum, tf.reduce_max, tf.reduce_min, tf.reduce_prod, tf.reduce_mean
        logical = [each(x > -2, axes, keep) for each in (tf.reduce_all, tf.reduce_any)]
        return [each(y, axes, keep) for each in numeric for y in (x, n)], logical

    first, *others = ((floats(2, 3, 4), ints(2, 3, 4, low=-3, high=4), np.int32(a)) for a in axes)
    check(build, *first, also=others)


def test_a_new_axis():
    x = floats(2, 3)
    check(tf.expand_dims, x, np.int32(0), also=[(x, np.int32(axis)) for axis in range(-3, 3)])
