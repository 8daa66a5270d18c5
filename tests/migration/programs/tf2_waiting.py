"""An empty tensor waits for every rank: eagerly, in a function, and in a session."""

import time
from pathlib import Path

import horovod.tensorflow as hvd
import horovod.tensorflow.keras as hvd_keras
import tensorflow as tf
from record import save

results = {}
try:
    hvd.rank()
except ValueError:
    hvd.init()
    results["before"] = "raised"
rank = hvd.rank()


def in_a_session():
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        return session.run(hvd.allreduce(tf.zeros([0])))


any_size = tf.function(lambda x: hvd.allreduce(x), input_signature=[tf.TensorSpec([None])])
fixed_size = tf.function(lambda x: hvd.allreduce(x))
for name, collective in {
    "eager": lambda: hvd.allreduce(tf.zeros([0, 2])),
    "keras": lambda: hvd_keras.allreduce([], name="wait"),
    "broadcast": lambda: hvd.broadcast(tf.zeros([0]), 1),
    "any size": lambda: any_size(tf.zeros([0])),
    "function": lambda: fixed_size(tf.zeros([0])),
    "session": in_a_session,
}.items():
    collective()  # The first call takes long enough to hide a rank that does not wait.
    if rank == 0:
        time.sleep(0.5)
        Path(name).touch()
    results[name] = [list(collective().shape), Path(name).exists()]

for step in range(400):  # Barriers in a row must not overwrite each other on BytePS's server.
    if step % 20 == rank:
        time.sleep(0.02)
    fixed_size(tf.zeros([0]))

save(rank, results)
