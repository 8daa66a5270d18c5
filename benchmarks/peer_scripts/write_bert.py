"""Usage: write_bert.py FOLDER. Saves BERT-base as a SavedModel, with seeded weights.

The layers use the operators that Keras's do, and the batch size and the length are free.
"""

import sys
from typing import Any

import tensorflow as tf

WORDS, POSITIONS, WIDTH, HEADS, LAYERS = 30522, 512, 768, 12, 12
DEPTH = WIDTH // HEADS

model = tf.Module()
model.weights = {}


def variable(name: str, *shape: int, mean: float = 0) -> Any:
    if name not in model.weights:
        with tf.init_scope():
            model.weights[name] = tf.Variable(tf.random.normal(shape, mean, 0.02), name=name)
    return model.weights[name]


def dense(x: Any, name: str, units: int) -> Any:
    kernel = variable(f"{name}/kernel", x.shape[-1], units)
    return tf.nn.bias_add(tf.tensordot(x, kernel, 1), variable(f"{name}/bias", units))


def normalized(x: Any, name: str) -> Any:
    mean, variance = tf.nn.moments(x, [-1], keepdims=True)
    beta, gamma = variable(f"{name}/beta", WIDTH), variable(f"{name}/gamma", WIDTH, mean=1)
    return tf.nn.batch_normalization(x, mean, variance, beta, gamma, 1e-12)


def layer(x: Any, mask: Any, name: str) -> Any:
    batch = tf.shape(x)[0]
    query, key, value = (
        tf.transpose(
            tf.reshape(dense(x, f"{name}/{part}", WIDTH), (batch, -1, HEADS, DEPTH)), (0, 2, 1, 3)
        )
        for part in ("query", "key", "value")
    )
    scores = tf.matmul(query, key, transpose_b=True) / DEPTH**0.5 + mask
    mixed = tf.transpose(tf.matmul(tf.nn.softmax(scores), value), (0, 2, 1, 3))
    attended = dense(tf.reshape(mixed, (batch, -1, WIDTH)), f"{name}/attended", WIDTH)
    x = normalized(attended + x, f"{name}/first_norm")
    inner = dense(x, f"{name}/inner", 4 * WIDTH)
    # tf.nn.gelu uses Erfc, for which tf2onnx writes a file that onnxruntime cannot load.
    inner *= 0.5 * (1 + tf.math.erf(inner / 2**0.5))
    return normalized(dense(inner, f"{name}/outer", WIDTH) + x, f"{name}/second_norm")


def bert(input_ids: Any, attention_mask: Any, token_type_ids: Any) -> dict[str, Any]:
    places = tf.range(tf.shape(input_ids)[1])[None]
    x = tf.gather(variable("words", WORDS, WIDTH), input_ids)
    x += tf.gather(variable("positions", POSITIONS, WIDTH), places)
    x += tf.gather(variable("types", 2, WIDTH), token_type_ids)
    x = normalized(x, "embedded")
    mask = (1 - tf.cast(attention_mask, x.dtype))[:, None, None] * -1e4
    for number in range(LAYERS):
        x = layer(x, mask, f"layer_{number}")
    return {"last_hidden_state": x, "pooler_output": tf.tanh(dense(x[:, 0], "pooler", WIDTH))}


def main(folder: str) -> None:
    tf.random.set_seed(0)
    serve = tf.function(bert, [tf.TensorSpec((None, None), tf.int32)] * 3)
    tf.saved_model.save(model, folder, signatures=serve.get_concrete_function())


if __name__ == "__main__":
    main(*sys.argv[1:])
