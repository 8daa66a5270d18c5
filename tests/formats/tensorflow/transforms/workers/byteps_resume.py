"""A fresh process restores its rank's graph from run0 or run1, and runs the broadcast."""

import runpy
from pathlib import Path

import byteps.tensorflow as bps
import tensorflow as tf

bps.init()
folder = f"run{bps.rank()}"
runpy.run_path(folder + "/byteps_declarations.py")["declare"]()
with tf.Session() as session:
    tf.train.import_meta_graph(folder + "/model.ckpt.meta").restore(session, folder + "/model.ckpt")
    (weight,) = session.run(tf.get_collection("broadcast"))
Path(folder, "weight.txt").write_text(str(weight[0]))
