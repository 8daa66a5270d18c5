"""Usage: write_graph_def.py NODES FOLDER. Saves a frozen graph with so many nodes.

It is a script, so that TensorFlow stays out of the process that measures memory.
"""

import sys
from pathlib import Path

import numpy as np
import tensorflow

tf = tensorflow.compat.v1

CHANNELS = 4


def main(node_count: str, folder: str) -> None:
    random = np.random.default_rng(0)
    with tf.Graph().as_default() as graph:
        x = tf.placeholder(tf.float32, (None, None, None, CHANNELS), name="input")
        while graph.version < int(node_count):
            kernel = random.normal(0, 0.1, (3, 3, CHANNELS, CHANNELS)).astype(np.float32)
            y = tf.nn.relu(tf.nn.conv2d(x, kernel, 1, "SAME"))
            rows = tf.matmul(tf.reshape(y, (-1, CHANNELS)), kernel[0, 0])
            x = tf.tanh(x + tf.reshape(rows, tf.shape(y)))
    Path(folder, "model.pb").write_bytes(graph.as_graph_def().SerializeToString())


if __name__ == "__main__":
    main(*sys.argv[1:])
