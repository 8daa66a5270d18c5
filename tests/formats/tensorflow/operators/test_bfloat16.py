"""bfloat16 is computed in float32, and each result is rounded as TensorFlow rounds it."""

import numpy as np

from tests.formats.tensorflow.operators.harness import check, floats, refused
from tests.support import session
from tests.tensorflow_support import tf


def halved(x):
    return tf.cast(x, tf.bfloat16)


def test_each_step_is_rounded():
    def build(x, y):
        total = halved(x) * halved(y) + halved(floats(300)) - 0.1
        return tf.cast(tf.concat([total, total / 3], 0), tf.float32), tf.argmax(halved(x), 1)

    check(build, floats(2, 300), floats(2, 300), free=[[0], [0]], share=0)


def test_a_product_is_rounded_once():
    # Small integers have an exact sum in float32, in any order.
    x, kernel = np.round(floats(3, 20) * 20), np.round(floats(20, 4) * 20)
    # One of TensorFlow's CPU kernels cuts the last bit off, where the others round it.
    model = check(
        lambda x: tf.cast(halved(x) @ halved(kernel), tf.float32), x, free=False, share=2**-7
    )
    (got,) = session(model.SerializeToString()).run(None, {"x0": x})
    np.testing.assert_array_equal(got, tf.cast(halved(x @ kernel), tf.float32))


def test_it_passes_through_loops_and_branches():
    def build(x):
        _, y = tf.while_loop(lambda n, _: n < 3, lambda n, y: (n + 1, y * 1.1), (0, halved(x)))
        return tf.cast(tf.cond(x[0] > 0, lambda: y + 1, lambda: -y), tf.float32)

    x = np.abs(floats(9))
    check(build, x, also=[(-x,)], share=0)


def test_an_output_of_that_type_is_refused():
    assert "an output cannot be bfloat16" in refused(halved, floats(3))
