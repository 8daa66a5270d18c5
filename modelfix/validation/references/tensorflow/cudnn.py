"""Stand-ins for cuDNN's recurrent operators, which TensorFlow runs on a GPU alone.

They follow the equations in cuDNN's manual, one time step after another, in TensorFlow's plain
operators. The opaque parameters are one vector: every layer's matrices, and then all the biases.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import tensorflow as tf

from modelfix.validation.child import ChildError, Facts
from modelfix.validation.references.tensorflow.scopes import Scope, data_inputs

_GATE_COUNTS = {"rnn_relu": 1, "rnn_tanh": 1, "gru": 3, "lstm": 4}
_LAYERS = ("CudnnRNN", "CudnnRNNV2", "CudnnRNNV3")
_PACKERS = ("CudnnRNNCanonicalToParams", "CudnnRNNCanonicalToParamsV2")


def replace_cudnn(scope: Scope) -> bool:
    """Turn each cuDNN node of a scope into a call of its stand-in. Return whether there was one."""
    nodes = [node for node in scope.nodes.values() if node.op in (*_LAYERS, *_PACKERS)]
    for node in nodes:
        inputs, dtype = data_inputs(node), node.attr["T"].type
        integer = tf.int32.as_datatype_enum
        if node.op in _PACKERS:
            scope.call(node, inputs[3:], [dtype] * len(inputs[3:]), _pack)
        else:
            dtypes = [dtype] * 4 + [integer] * len(inputs[4:])
            scope.call(node, inputs, dtypes, partial(_network, _settings(node)))
    return bool(nodes)


def _pack(*parts: Any) -> Any:
    return tf.concat([tf.reshape(part, [-1]) for part in parts], 0)


def _settings(node: Any) -> Facts:
    stated = {
        key: getattr(x, x.WhichOneof("value")) for key, x in node.attr.items() if x.ByteSize()
    }
    if stated.get("input_mode", b"linear_input") != b"linear_input":
        raise ChildError(f"it has no stand-in for the input_mode of {node.name}")
    return {
        "mode": stated.get("rnn_mode", b"lstm").decode(),
        "directions": 2 if stated.get("direction") == b"bidirectional" else 1,
        "is_projected": stated.get("num_proj", 0) > 0,
        "is_time_major": stated.get("time_major", True),
    }


def _network(settings: Facts, x: Any, h: Any, c: Any, packed: Any, lengths: Any = None) -> Any:
    """Return the outputs of a CudnnRNN node. The number of layers is known only at run time."""
    mode, directions = settings["mode"], settings["directions"]
    c = c if mode == "lstm" else h
    given_shapes = tf.shape(h), tf.shape(c)
    if not settings["is_time_major"]:
        x = tf.transpose(x, [1, 0, 2])
    x = tf.ensure_shape(x, [None] * 3)
    steps, batch, _ = tf.unstack(tf.shape(x))
    # The kernel hands the states' memory to cuDNN as (cell, batch, unit), whatever their shape.
    h, c = (tf.reshape(state, [-1, batch, tf.shape(state)[2]]) for state in (h, c))
    cell_count, _, width = tf.unstack(tf.shape(h))
    units = tf.shape(c)[2]
    rows = _GATE_COUNTS[mode] * units
    lengths = tf.fill([batch], steps) if lengths is None else tf.reshape(lengths, [-1])
    packed = tf.reshape(packed, [-1])
    bias_start = tf.size(packed) - 2 * rows * cell_count
    biases = tf.reshape(packed[bias_start:], [cell_count, 2, rows])

    def layer(first: Any, x: Any, rest: Any, last_h: Any, last_c: Any) -> Any:
        shapes = [(rows, tf.shape(x)[2]), (rows, width)]
        shapes += [(width, units)] if settings["is_projected"] else []
        sequences = []
        for direction in range(directions):
            cell = first + direction
            *parts, rest = tf.split(rest, [*(a * b for a, b in shapes), -1])
            matrices = map(tf.reshape, parts, shapes)
            step = partial(_step, mode, biases[cell], *matrices)
            sequence, end_h, end_c = _run(step, x, h[cell], c[cell], lengths, direction == 1)
            sequences.append(sequence)
            last_h, last_c = tf.concat([last_h, [end_h]], 0), tf.concat([last_c, [end_c]], 0)
        return first + directions, tf.concat(sequences, 2), rest, last_h, last_c

    start = (tf.constant(0), x, packed[:bias_start], h[:0], c[:0])
    _, y, rest, h, c = _loop(lambda first, *_: first < cell_count, layer, start)
    with tf.control_dependencies([tf.reshape(rest, [0])]):  # This fails if parameters are left.
        y = tf.identity(y) if settings["is_time_major"] else tf.transpose(y, [1, 0, 2])
    h, c = map(tf.reshape, (h, c), given_shapes)
    nothing = tf.zeros([0], y.dtype)
    return y, h, c if mode == "lstm" else nothing, nothing, tf.zeros([0], tf.int8)


def _run(step: Callable[..., Any], x: Any, h: Any, c: Any, lengths: Any, is_backward: bool) -> Any:
    """Return one cell's outputs and last states. Past an example's length, it gives zeros."""
    count = tf.shape(x)[0]

    def advance(done: Any, h: Any, c: Any, outputs: Any) -> Any:
        time = count - 1 - done if is_backward else done
        is_valid = (time < lengths)[:, None]
        new_h, new_c = step(x[time], h, c)
        output = tf.where(is_valid, new_h, tf.zeros_like(new_h))[None]
        outputs = tf.concat([output, outputs] if is_backward else [outputs, output], 0)
        return done + 1, tf.where(is_valid, new_h, h), tf.where(is_valid, new_c, c), outputs

    start = (tf.constant(0), h, c, h[None][:0])
    _, h, c, outputs = _loop(lambda done, *_: done < count, advance, start)
    return outputs, h, c


def _loop(goes_on: Callable[..., Any], body: Callable[..., Any], start: Any) -> Any:
    shapes = tuple(tf.TensorShape([None] * each.shape.rank) for each in start)
    return tf.while_loop(goes_on, body, start, shape_invariants=shapes)


def _step(mode: str, biases: Any, *operands: Any) -> tuple[Any, Any]:
    """Return the new h and c. `operands` are the cell's matrices, then x, h and c."""
    on_input, on_state, *projection, x, h, c = operands
    driven = tf.matmul(x, on_input, transpose_b=True) + biases[0]
    recalled = tf.matmul(h, on_state, transpose_b=True) + biases[1]
    if mode == "lstm":
        enter, keep, new, show = tf.split(driven + recalled, 4, 1)
        c = tf.sigmoid(keep) * c + tf.sigmoid(enter) * tf.tanh(new)
        h = tf.sigmoid(show) * tf.tanh(c)
        return tf.matmul(h, projection[0], transpose_b=True) if projection else h, c
    if mode == "gru":
        reset, keep, _ = map(tf.sigmoid, tf.split(driven + recalled, 3, 1))
        (*_, new_driven), (*_, new_recalled) = tf.split(driven, 3, 1), tf.split(recalled, 3, 1)
        return (1 - keep) * tf.tanh(new_driven + reset * new_recalled) + keep * h, c
    return (tf.nn.relu if mode == "rnn_relu" else tf.tanh)(driven + recalled), c
