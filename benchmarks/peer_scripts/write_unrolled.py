"""Usage: write_unrolled.py FOLDER. Saves a seeded LSTM, as `static_rnn` unrolls it."""

import sys

import tensorflow

tf = tensorflow.compat.v1

STEPS, FEATURES, UNITS, CLASSES = 200, 64, 256, 10


def lstm() -> None:
    sequence = tf.placeholder(tf.float32, (None, STEPS, FEATURES), name="input")
    kernel = tf.get_variable("kernel", (FEATURES + UNITS, 4 * UNITS))
    bias = tf.get_variable("bias", (4 * UNITS,))
    cell = hidden = tf.zeros((tf.shape(sequence)[0], UNITS))
    for x in tf.unstack(sequence, axis=1):
        gates = tf.nn.bias_add(tf.matmul(tf.concat([x, hidden], 1), kernel), bias)
        admit, new, forget, emit = tf.split(gates, 4, 1)
        cell = cell * tf.sigmoid(forget + 1) + tf.sigmoid(admit) * tf.tanh(new)
        hidden = tf.tanh(cell) * tf.sigmoid(emit)
    tf.matmul(hidden, tf.get_variable("weights", (UNITS, CLASSES)), name="logits")


def main(folder: str) -> None:
    with tf.Graph().as_default(), tf.Session() as session:
        tf.set_random_seed(0)
        lstm()
        session.run(tf.global_variables_initializer())
        tf.train.Saver(save_relative_paths=True).save(session, f"{folder}/model.ckpt")


if __name__ == "__main__":
    main(*sys.argv[1:])
