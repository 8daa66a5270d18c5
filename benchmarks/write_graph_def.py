"""Usage: write_graph_def.py NODES FOLDER. Saves a frozen graph with so many nodes.

It is a script, so that TensorFlow stays out of the process that measures memory.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow

tf = tensorflow.compat.v1

CHANNELS = 4


def one_block() -> Any:
    kernel = np.random.default_rng(0).normal(0, 0.1, (3, 3, CHANNELS, CHANNELS)).astype(np.float32)
    with tf.Graph().as_default() as graph:
        x = tf.placeholder(tf.float32, (None, None, None, CHANNELS), name="input")
        y = tf.nn.relu(tf.nn.conv2d(x, kernel, 1, "SAME"))
        rows = tf.matmul(tf.reshape(y, (-1, CHANNELS)), kernel[0, 0])
        tf.tanh(x + tf.reshape(rows, tf.shape(y)))
    return graph.as_graph_def()


def main(node_count: str, folder: str) -> None:
    # One block is copied, because TensorFlow takes minutes to build 100,000 nodes.
    block = one_block()
    placeholder, *nodes = block.node
    graph = tf.GraphDef(node=[placeholder], versions=block.versions)
    while (start := len(graph.node)) < int(node_count):
        names = {node.name: f"block_{start}/{node.name}" for node in nodes}
        names[placeholder.name] = graph.node[-1].name
        for node in nodes:
            inputs = [names[each] for each in node.input]
            graph.node.add(name=names[node.name], op=node.op, input=inputs, attr=node.attr)
    Path(folder, "model.pb").write_bytes(graph.SerializeToString())


if __name__ == "__main__":
    main(*sys.argv[1:])
