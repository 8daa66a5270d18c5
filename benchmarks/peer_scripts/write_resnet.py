"""Usage: write_resnet.py FOLDER. Saves ResNet-50 as TensorFlow 1 does, with seeded weights."""

import sys
from typing import Any

import numpy as np
import tensorflow

tf = tensorflow.compat.v1

STAGES = ((64, 3), (128, 4), (256, 6), (512, 3))


def variable(name: str, shape: tuple[int, ...], low: float, high: float) -> Any:
    return tf.get_variable(name, shape, initializer=tf.random_uniform_initializer(low, high))


def convolution(x: Any, name: str, filters: int, side: int, stride: int = 1) -> Any:
    with tf.variable_scope(name):
        shape = (side, side, int(x.shape[3]), filters)
        bound = float(np.sqrt(3 / np.prod(shape[:3])))
        x = tf.nn.conv2d(x, variable("weights", shape, -bound, bound), stride, "SAME")
        gamma, variance = (variable(n, (filters,), 0.5, 1.5) for n in ("gamma", "moving_variance"))
        beta, mean = (variable(n, (filters,), -0.1, 0.1) for n in ("beta", "moving_mean"))
        return tf.nn.fused_batch_norm(x, gamma, beta, mean, variance, is_training=False)[0]


def bottleneck(x: Any, width: int, stride: int) -> Any:
    y = tf.nn.relu(convolution(x, "conv1", width, 1, stride))
    y = tf.nn.relu(convolution(y, "conv2", width, 3))
    y = convolution(y, "conv3", 4 * width, 1)
    if x.shape[3] != y.shape[3]:
        x = convolution(x, "shortcut", 4 * width, 1, stride)
    return tf.nn.relu(x + y)


def resnet_50() -> None:
    x = tf.placeholder(tf.float32, (None, 224, 224, 3), name="input")
    x = tf.nn.max_pool(tf.nn.relu(convolution(x, "conv1", 64, 7, 2)), 3, 2, "SAME")
    for stage, (width, units) in enumerate(STAGES):
        for unit in range(units):
            with tf.variable_scope(f"block{stage + 1}/unit_{unit + 1}"):
                x = bottleneck(x, width, 2 if stage and not unit else 1)
    weights = variable("dense/weights", (2048, 1000), -0.04, 0.04)
    biases = variable("dense/biases", (1000,), -0.1, 0.1)
    tf.nn.bias_add(tf.matmul(tf.reduce_mean(x, (1, 2)), weights), biases, name="logits")


def main(folder: str) -> None:
    with tf.Graph().as_default(), tf.Session() as session:
        tf.set_random_seed(0)
        resnet_50()
        session.run(tf.global_variables_initializer())
        tf.train.Saver(save_relative_paths=True).save(session, f"{folder}/model.ckpt")


if __name__ == "__main__":
    main(*sys.argv[1:])
