"""Each rank saves its own weight, and a broadcast with the fault that fault.txt names."""

from pathlib import Path

import byteps.tensorflow as bps
import tensorflow as tf

bps.init()
fault = Path("fault.txt").read_text()
weight = tf.get_variable("weight", initializer=[3.0 + bps.rank()])
with tf.name_scope("test"):
    if fault == "built twice":
        bps.broadcast(weight, 0)
    shared = bps.broadcast(weight, 0, scope="test" if fault == "no slash" else "")
    tf.add_to_collection("broadcast", tf.assign(weight, shared))

folder = f"saved{bps.rank()}"
Path(folder).mkdir()
with tf.Session() as session:
    session.run(tf.global_variables_initializer())
    tf.train.Saver(save_relative_paths=True).save(session, folder + "/model.ckpt")
