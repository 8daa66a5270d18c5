"""With one process, BytePS leaves its output unwritten. Every collective must return its input."""

import horovod.tensorflow as hvd
import tensorflow as tf
from record import go_alone, save

worker = go_alone()
hvd.init()
weight = tf.Variable([1.0, 2.0])
hvd.broadcast_variables([weight], 0)
with hvd.DistributedGradientTape(tf.GradientTape()) as tape:
    loss = tf.reduce_sum(weight**2) / 2
[x] = tape.gradient(loss, [weight])

got = [hvd.allreduce(x), hvd.allgather(x), hvd.broadcast(x, 0), hvd.allgather_object("a")]
with hvd.DistributedGradientTape(tf.GradientTape(), sparse_as_dense=True) as tape:
    loss = tf.gather(weight, [1])
got.append(isinstance(tape.gradient(loss, weight), tf.IndexedSlices))
save(worker, {"got": got, "want": [[1.0, 2.0]] * 3 + [["a"], False]})
