"""For each layer that Keras 3 lacks, the layers and operations that compute the same."""

from collections.abc import Callable, Sequence
from string import ascii_lowercase
from typing import Any

from modelfix.core.graph import Value
from modelfix.formats.keras.graph.editing import Draft, changed_copy
from modelfix.formats.keras.graph.records import Layer
from modelfix.formats.keras.graph.weights import KerasWeight
from modelfix.formats.keras.transforms.keras1_weights import transposed


def has_stand_in(layer: Layer) -> bool:
    if layer.op == "BatchNormalization":
        return "mode" in layer.config
    if layer.op.startswith("LocallyConnected"):
        # The other implementations store a sparse kernel.
        has_sizes = layer.op.endswith("1D") or "bias" in layer.weights or "rows" in layer.config
        return has_sizes and len(layer.weights["kernel"].shape) == 3
    return layer.op in STAND_INS


def _reshaped(weight: KerasWeight, shape: Sequence[int]) -> KerasWeight:
    return weight.derived(shape, lambda array: array.reshape(shape))


def _penalties(draft: Draft) -> dict[str, Any]:
    """Return the regularizers that mean the same for a reshaped weight."""
    keys = ("kernel_regularizer", "bias_regularizer")
    return {key: draft.old.config[key] for key in keys if draft.old.config.get(key)}


def _dense(
    draft: Draft, label: str, kernel: KerasWeight, bias: KerasWeight | None, activation: Any = None
) -> Value:
    weights = {"kernel": kernel} | ({"bias": bias} if bias else {})
    config = {"units": kernel.shape[1], "use_bias": bool(bias), "activation": activation}
    return draft.layer("Dense", label, draft.args[0], weights, **config, **_penalties(draft))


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
    kernel = _reshaped(transposed(kernel, (1, 0, 2)), (inputs, pieces * units))
    y = _dense(draft, "pieces", kernel, bias and _reshaped(bias, (pieces * units,)))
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
        "EinsumDense", role, x, {"kernel": _reshaped(weight, [*own.values()])}, **config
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
    if old.config["mode"] == 2:
        layer = draft.shared("batch", changed_copy(old, trainable=True))
        layer.config.pop("mode", None)
        return draft.call(layer, "batch", x, training=True)
    epsilon = old.config["epsilon"]
    centred = draft.op("Subtract", x, draft.op("Mean", x, axis=-1, keepdims=True))
    variance = draft.op("Add", draft.op("Var", x, axis=-1, keepdims=True), epsilon)
    y = draft.op("Divide", centred, draft.op("Add", draft.op("Sqrt", variance), epsilon))
    weights = {"kernel": old.weights["gamma"], "bias": old.weights["beta"]}
    config = {"equation": "...a,a->...a", "output_shape": weights["kernel"].shape, "bias_axes": "a"}
    return draft.layer("EinsumDense", "affine", y, weights, **config)


def _locally_connected(draft: Draft) -> Value:
    """Gather each position's patch, and give each position a kernel of its own."""
    import numpy as np

    (x,), config, weights = draft.args, draft.old.config, dict(draft.old.weights)
    windows, strides = config["kernel_size"], config["strides"]
    strides = [strides] if isinstance(strides, int) else strides
    positions, patch, filters = weights["kernel"].shape
    sizes: tuple[int, ...] = (positions,)
    if len(windows) == 2:
        rows = config.get("rows") or weights["bias"].shape[0]
        sizes = rows, positions // rows
    channels, is_first = (
        patch // np.prod(windows).item(),
        config.get("data_format") == "channels_first",
    )
    for index, (size, window, stride) in enumerate(zip(sizes, windows, strides, strict=True)):
        places = (np.arange(size)[:, None] * stride + np.arange(window)).astype("int32")
        x = draft.op("Take", x, places, axis=1 + is_first + 2 * index)
    at, within = "pq"[: len(sizes)], "uv"[: len(sizes)]
    patches = "".join(map(str.__add__, at, within))
    if is_first:
        equation = f"ac{patches},{at}c{within}f->af{at}"
        kernel_shape, output_shape = (*sizes, channels, *windows, filters), (filters, *sizes)
    else:
        equation = f"a{patches}c,{at}{within}cf->a{at}f"
        kernel_shape, output_shape = (*sizes, *windows, channels, filters), (*sizes, filters)
    weights["kernel"] = _reshaped(weights["kernel"], kernel_shape)
    settings = {
        "equation": equation,
        "output_shape": output_shape,
        "activation": config["activation"],
    }
    if "bias" in weights:
        weights["bias"], settings["bias_axes"] = _reshaped(weights["bias"], output_shape), f"{at}f"
    return draft.layer("EinsumDense", "local", x, weights, **settings, **_penalties(draft))


def _unchanged(draft: Draft) -> Value:
    return draft.layer("Identity", "identity", draft.args[0])


STAND_INS: dict[str, Callable[[Draft], Value]] = {
    "BatchNormalization": _batch_normalization,
    "Highway": _highway,
    "LocallyConnected1D": _locally_connected,
    "LocallyConnected2D": _locally_connected,
    "MaxoutDense": _maxout,
    "ParametricSoftplus": _parametric_softplus,
    "RandomHeight": _unchanged,
    "RandomWidth": _unchanged,
    "SReLU": _s_shaped_relu,
    "ThresholdedReLU": _thresholded_relu,
}
