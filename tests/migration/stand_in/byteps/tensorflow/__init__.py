import tensorflow as tf

from byteps.core import *

Compression = compression(lambda tensor, dtype: tf.cast(tensor, dtype or tf.float16))


def _push_pull(tensor, scope, name):
    declare(scope + name)
    total = tf.numpy_function(lambda array: push(scope + name, array)(), [tensor], tensor.dtype)
    return tf.reshape(total, tensor.shape)
