"""Layers that Keras 1 or Theano had and `tf-keras` lacks, built on its backend."""

from functools import reduce
from typing import Any

import tensorflow as tf
import tf_keras
from tf_keras import backend

from modelfix.validation.references.keras.functions import old_batch_dot

Layer: Any = tf_keras.layers.Layer


class Stored(Layer):  # type: ignore[misc]
    """A layer whose weights take the shapes of the stored arrays. `settings` is its config."""

    def __init__(self, name: str, trainable: bool = True, **settings: Any) -> None:
        super().__init__(name=name, trainable=trainable)
        self.settings = settings
        self.activation = tf_keras.activations.get(settings.get("activation"))
        self.supports_masking = True

    def add(self, *shape: int, trainable: bool = True) -> Any:
        return self.add_weight(shape=shape, initializer="zeros", trainable=trainable)


class Highway(Stored):
    def build(self, shape: Any) -> None:
        self.kernels = [self.add(shape[1], shape[1]) for _ in range(2)]
        has_bias = self.settings.get("use_bias", self.settings.get("bias", True))
        self.biases = [self.add(shape[1]) if has_bias else 0 for _ in range(2)]

    def call(self, x: Any) -> Any:
        new, gate = (x @ w + b for w, b in zip(self.kernels, self.biases, strict=True))
        return self.activation(new) * tf.sigmoid(gate) + (1 - tf.sigmoid(gate)) * x


class MaxoutDense(Stored):
    def build(self, shape: Any) -> None:
        settings = self.settings
        pieces, units = settings["nb_feature"], settings.get("units") or settings["output_dim"]
        self.kernel = self.add(pieces, shape[1], units)
        has_bias = settings.get("use_bias", settings.get("bias", True))
        self.bias = self.add(pieces, units) if has_bias else 0

    def call(self, x: Any) -> Any:
        return backend.max(backend.dot(x, self.kernel) + self.bias, axis=1)


class ParametricSoftplus(Stored):
    def build(self, shape: Any) -> None:
        self.alphas, self.betas = (self.add(*shape[1:]) for _ in range(2))

    def call(self, x: Any) -> Any:
        return backend.softplus(self.betas * x) * self.alphas


class SReLU(Stored):
    def build(self, shape: Any) -> None:
        self.parts = [self.add(*shape[1:]) for _ in range(4)]

    def call(self, x: Any) -> Any:
        left, left_slope, width, right_slope = self.parts
        middle = tf.minimum(tf.nn.relu(x - left), abs(width)) - left_slope * tf.nn.relu(left - x)
        if self.settings["caps_left"]:  # Theano applied the upper limit after the left slope.
            middle = tf.minimum(middle, abs(width))
        return left + middle + tf.nn.relu(x - left - abs(width)) * right_slope


class EarlyBatchNormalization(Stored):
    """Keras 1's modes 1 and 2, and its first releases. `divisor` says what the last array holds."""

    def build(self, shape: Any) -> None:
        size = shape[self.settings["axis"]]
        self.parts = [self.add(size, trainable=number < 2) for number in range(4)]

    def call(self, x: Any) -> Any:
        mode, epsilon, divisor = (self.settings[key] for key in ("mode", "epsilon", "divisor"))
        if mode == 1:
            mean, variance = tf.nn.moments(x, [-1], keepdims=True)
            normed = (x - mean) / (tf.sqrt(variance + epsilon) + epsilon)
            return self.parts[0] * normed + self.parts[1]
        others = [n for n in range(len(x.shape)) if n != self.settings["axis"] % len(x.shape)]
        shape = [1 if n in others else -1 for n in range(len(x.shape))]
        gamma, beta, mean, spread = (tf.reshape(part, shape) for part in self.parts)
        if mode == 2:
            mean, spread = tf.nn.moments(x, others, keepdims=True)
            spread = tf.sqrt(spread + epsilon) if divisor == "std + epsilon" else spread
        if divisor == "sqrt(variance + epsilon)":
            return gamma * (x - mean) / tf.sqrt(spread + epsilon) + beta
        std = spread if divisor == "std + epsilon" else tf.sqrt(spread)
        return gamma * (x - mean) / (std + epsilon) + beta


class Merge(Stored):
    def call(self, inputs: list[Any]) -> Any:
        mode, axes = self.settings["mode"], self.settings.get("dot_axes", -1)
        if callable(mode):
            return mode(inputs, **self.settings.get("arguments", {}))
        if mode == "concat":
            return backend.concatenate(inputs, self.settings["concat_axis"])
        if mode in ("dot", "cos"):
            a, b = inputs
            axes = [axes, axes] if isinstance(axes, int) else axes
            axes = [axis % len(x.shape) for axis, x in zip(axes, inputs, strict=True)]
            product = old_batch_dot(a, b, axes)
            if mode == "dot":
                return product
            norms = backend.sqrt(old_batch_dot(a, a, axes) * old_batch_dot(b, b, axes))
            return tf.expand_dims(product / tf.maximum(norms, backend.epsilon()), 1)
        combine = {"sum": tf.add, "ave": tf.add, "mul": tf.multiply, "max": tf.maximum}[mode]
        return reduce(combine, inputs) / (len(inputs) if mode == "ave" else 1)

    def compute_mask(self, inputs: list[Any], mask: Any = None) -> Any:
        masks = [each for each in mask or () if each is not None]
        if masks and self.settings["mode"] == "concat":
            return tf_keras.layers.Concatenate(self.settings["concat_axis"]).compute_mask(
                inputs, mask
            )
        is_kept = masks and self.settings["mode"] in ("sum", "mul", "ave", "max")
        return reduce(tf.logical_and, masks) if is_kept else None


class OwnBorders(tf_keras.layers.Wrapper):  # type: ignore[misc]
    """Runs a convolution or a pooling with `valid` padding, inside borders of another kind.

    `rule` is Theano's `same` or `full`, or TensorFlow's `tf-same` or `tf-valid`. A transposed
    convolution is cut to `sizes`, if Keras 1 recorded them. `added` is its `output_padding`.
    """

    def __init__(self, layer: Any, rule: str, sizes: Any, added: Any, **base: Any) -> None:
        super().__init__(layer, **base)
        self.rule, self.sizes, self.added = rule, sizes, added

    def build(self, shape: Any) -> None:
        self.built = True

    def call(self, x: Any) -> Any:
        layer, kind = self.layer, type(self.layer).__name__
        first = 2 if layer.data_format == "channels_first" else 1
        windows = getattr(layer, "kernel_size", None) or layer.pool_size
        rates = getattr(layer, "dilation_rate", [1] * len(windows))
        pads, kept = [[0, 0]] * len(x.shape), [slice(None)] * len(x.shape)
        for n, (window, rate, stride) in enumerate(zip(windows, rates, layer.strides, strict=True)):
            axis, span = first + n, (window - 1) * rate + 1
            size = x.shape[axis] or tf.shape(x)[axis]
            if "Transpose" in kind:
                pads[axis], kept[axis] = [0, 1], self._transposed_part(n, size, span, stride)
                continue
            pad = span - 1 if self.rule == "full" else span // 2
            if "Pooling" in kind:
                pad = window - 2 if window > 2 and window % 2 else window - 1
            pads[axis] = [pad, pad]
            if self.rule == "same":
                kept[axis] = slice((size + stride - 1) // stride)
        y = layer(tf.pad(x, pads, constant_values=x.dtype.min if "Max" in kind else 0))
        if "Average" in kind:
            y /= layer(tf.pad(tf.ones_like(x), pads))
        return y[tuple(kept)]

    def _transposed_part(self, n: int, size: Any, span: int, stride: int) -> slice:
        whole = (size - 1) * stride + span
        wanted = self.sizes[n] if self.sizes else size * stride
        if self.rule == "full" and not self.sizes:
            wanted = whole - 2 * (span - 1)
        if self.rule == "tf-same":
            front = max((-(-wanted // stride) - 1) * stride + span - wanted, 0) // 2
        else:
            front = {"same": span // 2, "full": span - 1}.get(self.rule, 0)
        if self.added:
            wanted = whole - 2 * front + self.added[n]
        return slice(front, front + wanted)


OLD_LAYERS = {each.__name__: each for each in (*Stored.__subclasses__(), OwnBorders)}
