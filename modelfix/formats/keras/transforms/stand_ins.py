"""For each layer that Keras 3 lacks, the layers and operations that compute the same."""

from collections.abc import Callable
from string import ascii_lowercase
from typing import Any

from modelfix.core.graph import Value
from modelfix.formats.keras.graph.editing import Draft, changed_copy
from modelfix.formats.keras.graph.records import Layer
from modelfix.formats.keras.graph.weights import KerasWeight
from modelfix.formats.keras.transforms import locally_connected
from modelfix.formats.keras.transforms.keras1_weights import transposed


def has_stand_in(layer: Layer) -> bool:
    if layer.op == "BatchNormalization":
        return "mode" in layer.config
    if layer.op in locally_connected.CLASSES:
        return locally_connected.INPUT_SHAPE in layer.config
    return layer.op in STAND_INS


def _dense(
    draft: Draft, label: str, kernel: KerasWeight, bias: KerasWeight | None, activation: Any = None
) -> Value:
    weights = {"kernel": kernel} | ({"bias": bias} if bias else {})
    config = {"units": kernel.shape[1], "use_bias": bool(bias), "activation": activation}
    return draft.layer("Dense", label, draft.args[0], weights, **config, **draft.penalties())


def _highway(draft: Draft) -> Value:
    weights, (x,) = draft.old.weights, draft.args
    new = _dense(
        draft, "new", weights["kernel"], weights.get("bias"), draft.old.config["activation"]
    )
    gate = _dense(draft, "gate", weights["W_carry"], weights.get("b_carry"), "sigmoid")
    carried = draft.op("Multiply", draft.op("Subtract", 1.0, gate), x)
    return draft.op("Add", draft.op("Multiply", gate, new), carried)


def _maxout(draft: Draft) -> Value:
    kernel, bias = draft.old.weights["kernel"], draft.old.weights.get("bias")
    pieces, inputs, units = kernel.shape
    kernel = transposed(kernel, (1, 0, 2)).reshaped((inputs, pieces * units))
    y = _dense(draft, "pieces", kernel, bias and bias.reshaped((pieces * units,)))
    y = draft.layer("Reshape", "reshape", y, target_shape=[pieces, units])
    return draft.op("Max", y, axis=1)


def _times(draft: Draft, x: Value, role: str, **config: Any) -> Value:
    """Return `x` times one of the old layer's weights. An axis of size 1 in it is shared."""
    weight = draft.old.weights[role]
    letters = ascii_lowercase[: 1 + len(weight.shape)]
    own = {letter: size for letter, size in zip(letters[1:], weight.shape, strict=True) if size > 1}
    config |= {"equation": f"{letters},{''.join(own)}->{letters}"}
    config |= {"output_shape": [own.get(letter) for letter in letters[1:]]}
    return draft.layer(
        "EinsumDense", role, x, {"kernel": weight.reshaped([*own.values()])}, **config
    )


def _parametric_softplus(draft: Draft) -> Value:
    return _times(draft, _times(draft, draft.args[0], "betas", activation="softplus"), "alphas")


def _s_shaped_relu(draft: Draft) -> Value:
    """It is `x` between two thresholds, and has a slope of its own beyond each."""
    (x,) = draft.args
    ones = draft.op("OnesLike", x)
    left = _times(draft, ones, "t_left")
    right = draft.op("Add", left, draft.op("Abs", _times(draft, ones, "t_right")))
    middle = draft.op("Minimum", draft.op("Maximum", x, left), right)
    below = _times(draft, draft.op("Minimum", draft.op("Subtract", x, left), 0.0), "a_left")
    above = _times(draft, draft.op("Maximum", draft.op("Subtract", x, right), 0.0), "a_right")
    y = draft.op("Add", middle, below)
    return draft.op(
        "Add", draft.op("Minimum", y, right) if draft.old.config["caps_left"] else y, above
    )


def _thresholded_relu(draft: Draft) -> Value:
    (x,), theta = draft.args, draft.old.config.get("theta", 1.0)
    return draft.layer("ReLU", "relu", x, threshold=theta)


def _batch_normalization(draft: Draft) -> Value:
    """Mode 2 always takes the batch's statistics, and mode 1 those of the last axis."""
    (x,), old = draft.args, draft.old
    epsilon = old.config["epsilon"]
    if old.config["mode"] == 1:
        mean, variance = (draft.op(kind, x, axis=-1, keepdims=True) for kind in ("Mean", "Var"))
        return _normalized(draft, x, mean, draft.op("Add", variance, epsilon))
    if not old.config["adds_epsilon"].is_to_deviation:
        layer = draft.shared("batch", changed_copy(old, trainable=True))
        for key in ("mode", "adds_epsilon"):
            layer.config.pop(key, None)
        return draft.call(layer, "batch", x, training=True)
    # The first releases divided by another term than any BatchNormalization of today does.
    axis, channels = old.config["axis"], old.weights["gamma"].shape[0]
    x = draft.op("Moveaxis", x, source=axis, destination=-1)
    rows = draft.op("Reshape", x, newshape=[-1, channels])
    mean, variance = (draft.op(kind, rows, axis=0) for kind in ("Mean", "Var"))
    if old.config["adds_epsilon"].is_to_variance:
        variance = draft.op("Add", variance, epsilon)
    return draft.op("Moveaxis", _normalized(draft, x, mean, variance), source=-1, destination=axis)


def _normalized(draft: Draft, x: Value, mean: Value, variance: Value) -> Value:
    """Return `gamma * (x - mean) / (sqrt(variance) + epsilon) + beta`, along the last axis."""
    old = draft.old
    divisor = draft.op("Add", draft.op("Sqrt", variance), old.config["epsilon"])
    y = draft.op("Divide", draft.op("Subtract", x, mean), divisor)
    weights = {"kernel": old.weights["gamma"], "bias": old.weights["beta"]}
    config = {"equation": "...a,a->...a", "output_shape": weights["kernel"].shape, "bias_axes": "a"}
    return draft.layer("EinsumDense", "affine", y, weights, **config)


def _unchanged(draft: Draft) -> Value:
    return draft.layer("Identity", "identity", draft.args[0])


STAND_INS: dict[str, Callable[[Draft], Value]] = {
    "BatchNormalization": _batch_normalization,
    "Highway": _highway,
    **dict.fromkeys(locally_connected.CLASSES, locally_connected.locally_connected),
    "MaxoutDense": _maxout,
    "ParametricSoftplus": _parametric_softplus,
    "RandomHeight": _unchanged,
    "RandomWidth": _unchanged,
    "SReLU": _s_shaped_relu,
    "ThresholdedReLU": _thresholded_relu,
}
