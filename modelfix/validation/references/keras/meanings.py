"""Give built layers the behaviour that they had in the release that wrote them."""

import inspect
import re
from collections.abc import Callable
from functools import wraps
from typing import Any

import tensorflow as tf

from modelfix.validation.child import ChildError
from modelfix.validation.references.keras.files import Original
from modelfix.validation.references.keras.functions import (
    has_half_pixel_centres,
    has_old_batch_dot,
    old_batch_dot,
    old_resize_images,
)
from modelfix.validation.references.keras.parts import all_parts

CPU_NEEDS_CHANNELS_LAST = re.compile(r"(Separable|Depthwise)?Conv[123]D|(Max|Average)Pooling2D")
# Above this many steps, tracing an RNN once is faster than running each step from Python.
LONG_SEQUENCE = 48


def around_call(layer: Any, change: Callable[..., Any]) -> None:
    """Make a layer run `change(its own call, *arguments)`. Keras still handles masks and types."""
    call = layer.call
    layer.call = wraps(call)(lambda *args, **kwargs: change(call, *args, **kwargs))
    # TimeDistributed passes a mask only if it finds that parameter.
    layer.call.__signature__ = inspect.signature(call)


def restore_meanings(original: Original, model: Any, keras: Any) -> None:
    for entry, layer in all_parts(original.config, model):
        if isinstance(layer, keras.layers.RNN):
            _trace_if_long(layer)
            _forget_zeroing(original, layer)
        if original.version >= (3,):
            continue
        kind = entry["class_name"]
        if isinstance(layer, keras.layers.RNN) and len(getattr(layer.cell, "cells", ())) > 1:
            _refuse_early_stack(original, layer)
        if CPU_NEEDS_CHANNELS_LAST.fullmatch(kind) and layer.data_format == "channels_first":
            _run_channels_last(original, layer)
        elif kind == "UpSampling2D" and layer.interpolation == "bilinear":
            _resize_as_written(original, layer)
        elif kind == "Bidirectional" and layer.return_sequences:
            _mask_as_written(original, layer)
        elif kind == "TimeDistributed" and _may_lose_mask(original, layer):
            raise ChildError(f"{layer.name}: its release lost the mask if it knew the batch size")
        elif kind == "TimeDistributed" and original.version < (2, 2):
            _ignore_mask(original, layer)
            layer.compute_mask = lambda inputs, mask=None: mask
        elif kind == "Dot" and has_old_batch_dot(original):
            _dot_as_written(original, layer)
        elif kind == "ReLU" and original.is_tf_keras and original.version < (2, 5):
            _end_mask(original, layer)
        elif isinstance(layer, keras.layers.RNN) and _masks_with_state(original, layer):
            _start_with_state(original, layer)


def _forget_zeroing(original: Original, rnn: Any) -> None:
    """In TensorFlow 2.0 and 2.1, a layer that cuDNN could run always repeated the last output."""
    is_fast = getattr(rnn, "_could_use_gpu_kernel", False)
    if is_fast and original.tensorflow in ((2, 0), (2, 1)) and rnn.zero_output_for_mask:
        rnn.zero_output_for_mask = False
        original.note("ignored zero_output_for_mask where cuDNN could run, as its release did")


def _refuse_early_stack(original: Original, layer: Any) -> None:
    """Up to Keras 2.2.2, a stack of cells listed its states in reverse.

    A masked step gave the first state on that list up to 2.2.4.
    """
    is_reversed = original.version < (2, 2, 3) and not original.is_tf_keras

    def checked(call: Any, inputs: Any, mask: Any = None, **kwargs: Any) -> Any:
        is_started = kwargs.get("initial_state") is not None or len(tf.nest.flatten(inputs)) > 1
        is_masked = tf.nest.flatten(mask)[0] is not None
        if is_reversed and (is_started or layer.return_state):
            raise ChildError(f"{layer.name}: its release listed the last cell's states first")
        if is_masked and not is_reversed and _masks_with_state(original, layer):
            raise ChildError(f"{layer.name}: its release gave the first cell's state where masked")
        return call(inputs, mask=mask, **kwargs)

    around_call(layer, checked)


def _may_lose_mask(original: Original, layer: Any) -> bool:
    return original.tensorflow == (2, 1) and bool(getattr(layer.layer, "mask_zero", False))


def _end_mask(original: Original, layer: Any) -> None:
    """ReLU misspelt `supports_masking`, so it handed no mask on."""

    def no_mask(inputs: Any, mask: Any = None) -> None:
        if mask is not None:
            original.note("ended the mask at ReLU, as its release did")

    layer.compute_mask = no_mask


def _ignore_mask(original: Original, layer: Any) -> None:
    def unmasked(call: Any, x: Any, mask: Any = None, **kwargs: Any) -> Any:
        if mask is not None:
            original.note(f"gave {type(layer).__name__} no mask, as its release did")
        return call(x, **kwargs)

    around_call(layer, unmasked)


def _trace_if_long(layer: Any) -> None:
    traced = tf.function(layer.call, autograph=False, reduce_retracing=True)

    def choose(call: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        is_long = (tf.nest.flatten(inputs)[0].shape[1] or 0) > LONG_SEQUENCE and not layer.unroll
        return (traced if is_long else call)(inputs, *args, **kwargs)

    around_call(layer, choose)


def _run_channels_last(original: Original, layer: Any) -> None:
    """TensorFlow's own CPU kernels take no `channels_first`. A twin runs between two transposes."""
    activation = getattr(layer, "activation", None)
    changes = {"data_format": "channels_last"} | ({"activation": None} if activation else {})
    twin = type(layer).from_config(layer.get_config() | changes)

    def transposed(call: Any, x: Any) -> Any:
        rank = len(x.shape)
        x = tf.transpose(x, [0, *range(2, rank), 1])
        if not twin.built:
            with tf.init_scope():
                twin.build(x.shape)
                twin.set_weights(layer.get_weights())
                twin.built = True
        y = tf.transpose(twin(x), [0, rank - 1, *range(1, rank - 1)])
        return activation(y) if activation else y

    around_call(layer, transposed)
    original.note("ran channels_first layers between transposes")


def _resize_as_written(original: Original, layer: Any) -> None:
    if not has_half_pixel_centres(original):
        (rows, columns), order = layer.size, layer.data_format
        around_call(layer, lambda call, x: old_resize_images(x, rows, columns, order, "bilinear"))
        original.note("resized without half-pixel centres, as its release did")


def _mask_as_written(original: Original, layer: Any) -> None:
    """Under Bidirectional, a masked step repeated the last output until tf.keras made it zeros."""
    if layer.forward_layer.time_major and original.tensorflow < (2, 3):
        raise ChildError(f"{layer.name}: with time_major, its release reversed the batch")
    if not original.is_tf_keras or original.tensorflow < (1, 13):
        for rnn in (layer.forward_layer, layer.backward_layer):
            rnn.zero_output_for_mask = False

    def noting(call: Any, *args: Any, **kwargs: Any) -> Any:
        is_masked = any(each is not None for each in tf.nest.flatten(kwargs.get("mask")))
        if is_masked and not layer.forward_layer.zero_output_for_mask:
            original.note("repeated the last output at masked steps under Bidirectional")
        return call(*args, **kwargs)

    around_call(layer, noting)


def _masks_with_state(original: Original, layer: Any) -> bool:
    """Return whether a masked step gave the first state, which differs only at the start."""
    is_early = (
        original.tensorflow < (1, 13) if original.is_tf_keras else original.version < (2, 2, 5)
    )
    return is_early and original.backend == "tensorflow" and not layer.unroll


def _start_with_state(original: Original, layer: Any) -> None:
    def with_state(call: Any, inputs: Any, mask: Any = None, **kwargs: Any) -> Any:
        given = tf.nest.flatten(kwargs.get("initial_state") or tf.nest.flatten(inputs)[1:])
        given = [*map(tf.identity, layer.states)] if layer.stateful else given
        results = call(inputs, mask=mask, **kwargs)
        mask = tf.nest.flatten(mask)[0]
        if mask is None or not given:
            return results
        started = tf.cumsum(tf.cast(mask, "int32")[:, :: -1 if layer.go_backwards else 1], 1) > 0
        output, *states = tf.nest.flatten(results)
        if layer.return_sequences:
            output = tf.where(started[..., None], output, given[0][:, None])
        else:
            output = tf.where(started[:, -1:], output, given[0])
        original.note("gave the initial state at masked first steps, as its release did")
        return [output, *states] if layer.return_state else output

    around_call(layer, with_state)


def _dot_as_written(original: Original, layer: Any) -> None:
    def multiply(call: Any, pair: Any) -> Any:
        if max(len(x.shape) for x in pair) <= 3:
            return call(pair)
        axes = [layer.axes] * 2 if isinstance(layer.axes, int) else layer.axes
        axes = [axis % len(x.shape) for axis, x in zip(axes, pair, strict=True)]
        original.note("ran Dot with the batch axes of its release")
        x, y = map(tf.math.l2_normalize, pair, axes) if layer.normalize else pair
        return old_batch_dot(x, y, axes)

    around_call(layer, multiply)
