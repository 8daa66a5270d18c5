"""Save a graph with each of Horovod's operators, and what they gave rank 0."""

import horovod.tensorflow as hvd
import numpy as np
import tensorflow.compat.v1 as tf

tf.disable_v2_behavior()
hvd.init()
x = tf.placeholder(tf.float32, [None, 3], name="x")
weight = tf.get_variable("weight", initializer=[1.0, 2.0, 3.0])
y = x * weight
exchanged, received = hvd.alltoall(y, splits=[2, 3])
tensors = {
    "average": hvd.allreduce(y),
    "scaled_sum": hvd.allreduce(y, op=hvd.Sum, prescale_factor=0.5, postscale_factor=3.0),
    "integer_sum": hvd.allreduce(tf.cast(y * 9, tf.int32), op=hvd.Sum),
    "product": hvd.allreduce(y, op=hvd.Product),
    "least": hvd.allreduce(y, op=hvd.Min),
    "grouped": hvd.grouped_allreduce([y, x], op=hvd.Sum)[1],
    "gathered": hvd.allgather(y),
    "all_gathered": hvd.grouped_allgather([y, x])[1],
    "scattered": hvd.reducescatter(y, op=hvd.Sum),
    "all_scattered": hvd.grouped_reducescatter([y, x], op=hvd.Average)[1],
    "exchanged": exchanged,
    "received": received,
    "evenly_exchanged": hvd.alltoall(y[:4]),
    "broadcast": hvd.broadcast(y, 1),
    "numbers": y * tf.cast(hvd.size_op(), tf.float32) + tf.cast(hvd.rank_op(), tf.float32),
}
tensors = {name: tf.identity(tensor, name="out/" + name) for name, tensor in tensors.items()}
hvd.broadcast_([weight], 0)

values = np.random.RandomState(0).rand(5, 3).astype("float32")
with tf.Session() as session:
    session.run(tf.global_variables_initializer())
    answers = {name: session.run(tensor, {x: values}) for name, tensor in tensors.items()}
    if hvd.rank() == 0:
        tf.train.Saver(save_relative_paths=True).save(session, "./model.ckpt")
        np.savez("answers.npz", x=values, **answers)
