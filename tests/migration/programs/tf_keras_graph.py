"""Keras on sessions. Two passes on two ranks are one step on all four batches, twice as long."""

import horovod.tensorflow.keras as hvd
import numpy as np
import tensorflow as tf
from record import normal, save

tf.compat.v1.disable_eager_execution()
hvd.init()
keras = tf.keras
SGD = getattr(keras.optimizers, "legacy", keras.optimizers).SGD


def network(rank):
    model = keras.Sequential([keras.layers.Dense(3, input_shape=[4]), keras.layers.Dense(2)])
    model.set_weights([normal(7 + rank, *each.shape) / 2 for each in model.get_weights()])
    return model


def fit(model, optimizer, x, batch_size):
    model.compile(optimizer, "mse")
    model.fit(x, x[:, :2], batch_size=batch_size, epochs=2, shuffle=False, verbose=0)
    return model.get_weights()


model = network(hvd.rank())
hvd.broadcast_global_variables(1)
optimizer = hvd.DistributedOptimizer(SGD(0.02), backward_passes_per_step=2)
got = fit(model, optimizer, normal(hvd.rank(), 16, 4), 4)

together = np.stack([normal(rank, 16, 4) for rank in range(2)], axis=1).reshape(32, 4)
want = fit(network(1), SGD(0.04), together, 16)
save(hvd.rank(), {"got": got, "want": want})
