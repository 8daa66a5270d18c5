"""Recurrent layers. They become ONNX's LSTM, GRU and RNN, or a Scan where those do not fit."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from modelfix.export.arrays import Array
from modelfix.export.functions import full, matmul, split
from modelfix.export.recurrent import Cell, fused_layer
from modelfix.export.tensor import Tensor
from modelfix.formats.keras.operators.families.activations import activate, activation_name
from modelfix.formats.keras.operators.families.convolution import channel_axis, convolved, window_of
from modelfix.formats.keras.operators.families.core import affine
from modelfix.formats.keras.operators.registry import (
    Activation,
    DataFormat,
    Ints,
    Masked,
    lowers,
    ranks,
)
from modelfix.formats.keras.operators.sequences import Recurrence, Step, over_time, stepwise
from modelfix.formats.keras.operators.site import Site

# Each activation that ONNX's recurrent operators have: its name there, and its alpha and beta.
_ONNX_ACTIVATIONS: dict[str | None, tuple[str, tuple[float, ...]]] = {
    "tanh": ("Tanh", ()),
    "sigmoid": ("Sigmoid", ()),
    "relu": ("Relu", ()),
    "hard_sigmoid": ("HardSigmoid", (1 / 6, 0.5)),
    "old_hard_sigmoid": ("HardSigmoid", (0.2, 0.5)),
    "linear": ("Affine", (1.0, 0.0)),
    "softsign": ("Softsign", ()),
}
# The place of each of ONNX's gates among Keras's.
_GATE_ORDERS = {"LSTM": (0, 3, 1, 2), "GRU": (0, 1, 2), "RNN": (0,)}


def _recurrence(
    site: Site,
    op: str,
    x: Tensor,
    units: int,
    activations: Sequence[Activation],
    step: Step,
    reset_after: bool = False,
) -> Recurrence:
    """Return a dense cell. `step` is for a Scan, and gets the input's share of the gates' sums."""
    order = _GATE_ORDERS[op]
    width = len(order) * units
    kernel = site.weight("kernel", (x.sizes(3)[2], width))
    bias = site.optional("bias", (2, width) if reset_after else (width,))
    known = [_ONNX_ACTIVATIONS.get(activation_name(each)) for each in activations]

    def scan(x: Tensor, starts: list[Tensor], lengths: Tensor | None) -> list[Tensor]:
        driven = affine(x, kernel, bias.at(0, 0) if bias and reset_after else bias)
        return stepwise(step, driven, starts, lengths)

    def regated(array: Array) -> Array:
        return np.concatenate([np.split(array.T, len(order))[gate] for gate in order])

    def fused(x: Tensor, starts: list[Tensor], lengths: Tensor | None) -> list[Tensor]:
        matrices = kernel, site.weight("recurrent_kernel", (units, width))
        weights = [site.rearranged(m, "gates", m.shape[::-1], regated) for m in matrices]
        biases = [full(site.onnx, (width,), 0, x.dtype)] * 2
        if bias and reset_after:
            biases = [bias.at(0, 0), bias.at(0, 1)]
        elif bias:
            biases[0] = site.rearranged(bias, "gates", bias.shape, regated)
        names, numbers = zip(*filter(None, known), strict=True)
        attributes: dict[str, Any] = {"activations": names}
        if pairs := [*filter(None, numbers)]:
            attributes["activation_alpha"], attributes["activation_beta"] = zip(*pairs, strict=True)
        if reset_after:
            attributes["linear_before_reset"] = 1
        states = [start.unsqueeze(0) for start in starts]
        y, *ends = fused_layer(op, x, [Cell(*weights, *biases)], states, lengths, **attributes)
        return [y, *(end.squeeze(0) for end in ends)]

    # onnxruntime has these operators for float32 alone.
    run = fused if all(known) and x.dtype == "float32" else scan
    return Recurrence([(units,)] * (2 if op == "LSTM" else 1), run)


@lowers("SimpleRNN", "SimpleRNNCell", passes_to=over_time, ignores=("use_bias",))
def simple_rnn(
    site: Site,
    sequences: Any,
    initial_state: Any = None,
    *,
    units: int,
    activation: Activation = "tanh",
    **keywords: Any,
) -> list[Masked]:
    def step(states: list[Tensor], sums: Tensor) -> list[Tensor]:
        recurrent = site.weight("recurrent_kernel", (units, units))
        return [activate(site, sums + matmul(states[0], recurrent), activation)]

    def recurrence(x: Tensor) -> Recurrence:
        return _recurrence(site, "RNN", x, units, [activation], step)

    return over_time(site, sequences, initial_state, recurrence, **keywords)


def _lstm_gates(
    site: Site, sums: Tensor, memory: Tensor, activation: Activation, gate: Activation, axis: int
) -> list[Tensor]:
    """Return an LSTM's new states, from the sums of its four gates along `axis`."""
    enter, forget, candidate, show = split(sums, axis, [memory.shape[axis]] * 4)
    enter, forget, show = (activate(site, each, gate) for each in (enter, forget, show))
    memory = forget * memory + enter * activate(site, candidate, activation)
    return [show * activate(site, memory, activation), memory]


@lowers("LSTM", "LSTMCell", passes_to=over_time, ignores=("use_bias",))
def lstm(
    site: Site,
    sequences: Any,
    initial_state: Any = None,
    *,
    units: int,
    activation: Activation = "tanh",
    recurrent_activation: Activation = "sigmoid",
    **keywords: Any,
) -> list[Masked]:
    def step(states: list[Tensor], sums: Tensor) -> list[Tensor]:
        sums = sums + matmul(states[0], site.weight("recurrent_kernel", (units, 4 * units)))
        return _lstm_gates(site, sums, states[1], activation, recurrent_activation, -1)

    def recurrence(x: Tensor) -> Recurrence:
        activations = [recurrent_activation, activation, activation]
        return _recurrence(site, "LSTM", x, units, activations, step)

    return over_time(site, sequences, initial_state, recurrence, **keywords)


@lowers("GRU", "GRUCell", passes_to=over_time, ignores=("use_bias",))
def gru(
    site: Site,
    sequences: Any,
    initial_state: Any = None,
    *,
    units: int,
    activation: Activation = "tanh",
    recurrent_activation: Activation = "sigmoid",
    reset_after: bool = True,
    **keywords: Any,
) -> list[Masked]:
    def step(states: list[Tensor], sums: Tensor) -> list[Tensor]:
        (state,), recurrent = states, site.weight("recurrent_kernel", (units, 3 * units))
        bias = site.optional("bias", (2, 3 * units)) if reset_after else None
        own = split(affine(state, recurrent, bias and bias.at(0, 1)), 1, [units] * 3)
        driven = split(sums, 1, [units] * 3)
        keep, reset = (activate(site, driven[i] + own[i], recurrent_activation) for i in (0, 1))
        if reset_after:
            recalled = reset * own[2]
        else:
            recalled = matmul(reset * state, recurrent.narrow(1, 2 * units, 3 * units))
        return [keep * state + (1 - keep) * activate(site, driven[2] + recalled, activation)]

    def recurrence(x: Tensor) -> Recurrence:
        activations = [recurrent_activation, activation]
        return _recurrence(site, "GRU", x, units, activations, step, reset_after)

    return over_time(site, sequences, initial_state, recurrence, **keywords)


@lowers(*ranks("ConvLSTM{}D"), passes_to=over_time, ignores=("use_bias",))
def conv_lstm(
    site: Site,
    sequences: Any,
    initial_state: Any = None,
    *,
    filters: int,
    kernel_size: int | Ints,
    strides: int | Ints = 1,
    padding: Literal["valid", "same"] = "valid",
    data_format: DataFormat = None,
    dilation_rate: int | Ints = 1,
    activation: Activation = "tanh",
    recurrent_activation: Activation = "sigmoid",
    **keywords: Any,
) -> list[Masked]:
    axis = channel_axis(data_format)

    def summed(x: Tensor, role: str, bias: Tensor | None, *how: Any) -> Tensor:
        window = window_of(site, kernel_size, *how)
        kernel = site.weight(role, (*window.kernel, x.shape[axis], 4 * filters))
        return convolved(x.move_axis(axis, 1), kernel, bias, window).move_axis(1, axis)

    def driven(x: Tensor) -> Tensor:
        """Convolve all the steps at once."""
        x.sizes(site.rank + 3)
        merged = x.reshape((x.shape[0] * x.shape[1], *x.shape[2:]))
        bias = site.optional("bias", (4 * filters,))
        y = summed(merged, "kernel", bias, padding, strides, dilation_rate)
        return y.reshape((*x.shape[:2], *y.shape[1:]))

    def step(states: list[Tensor], sums: Tensor) -> list[Tensor]:
        sums = sums + summed(states[0], "recurrent_kernel", None, "same", 1, 1)
        return _lstm_gates(site, sums, states[1], activation, recurrent_activation, axis)

    def recurrence(x: Tensor) -> Recurrence:
        state = driven(x).with_size(2 if axis == 1 else -1, filters)[2:]
        return Recurrence([state] * 2, lambda x, *rest: stepwise(step, driven(x), *rest))

    return over_time(site, sequences, initial_state, recurrence, **keywords)
