"""The arrays of a Keras 1 layer, in the layout and under the names that Keras 3 has."""

from collections.abc import Sequence
from typing import NamedTuple

from modelfix.formats.keras.graph.records import Layer
from modelfix.formats.keras.graph.release import Release
from modelfix.formats.keras.graph.weights import KerasWeight

_ROLES = {
    "W": "kernel",
    "U": "recurrent_kernel",
    "b": "bias",
    "running_mean": "moving_mean",
    "running_std": "moving_variance",
}


def modern_weights(layer: Layer, release: Release) -> dict[str, KerasWeight]:
    """Return a layer's arrays. Its class and config are translated already, and may gain keys."""
    kind, config, weights = layer.class_name, layer.config, dict(layer.weights)
    if kind == "Embedding":
        return {"embeddings": weights["W"]}
    if kind == "PReLU":
        # The config lacks the shared axes. The array has the size 1 on them.
        shared = [axis for axis, size in enumerate(weights["alphas"].shape, 1) if size == 1]
        config["shared_axes"] = shared or None
        return {"alpha": weights["alphas"]}
    is_th = config.get("data_format") == "channels_first"
    for role, weight in weights.items():
        if kind == "Conv1D" and role == "W":
            weights[role] = _kernel_1d(weight, config["kernel_size"][0], config["filters"])
        elif "Conv" in kind and len(weight.shape) > 2:
            axes = [*range(2, len(weight.shape)), 1, 0] if is_th else [*range(len(weight.shape))]
            if kind == "Conv2DTranspose":
                axes[-2:] = axes[-1], axes[-2]
            weights[role] = transposed(weight, axes)
    if "W_i" in weights or "W_z" in weights:
        gates = "zrh" if kind == "GRU" else "ifco"
        weights = {part: _joined([weights[f"{part}_{gate}"] for gate in gates]) for part in "WUb"}
    if kind == "BatchNormalization" and not config.get("mode"):
        weights["running_std"] = _variance(weights["running_std"], config["epsilon"], release)
    return {_ROLES.get(role, role): weight for role, weight in weights.items()}


def transposed(weight: KerasWeight, axes: Sequence[int]) -> KerasWeight:
    return weight.derived([weight.shape[axis] for axis in axes], lambda x: x.transpose(axes))


def _kernel_1d(weight: KerasWeight, length: int, filters: int) -> KerasWeight:
    """It is (length, 1, in, out) in later releases, and (out, in, length, 1) in the first ones."""
    if len(weight.shape) != 4:
        return weight
    if (*weight.shape[:2], weight.shape[3]) != (length, 1, filters):
        weight = transposed(weight, (2, 3, 1, 0))
    return weight.derived((weight.shape[0], *weight.shape[2:]), lambda x: x[:, 0])


def _joined(parts: list[KerasWeight]) -> KerasWeight:
    import numpy as np

    first, *rest = parts
    shape = (*first.shape[:-1], sum(part.shape[-1] for part in parts))
    return first.derived(shape, lambda x: np.concatenate([x, *(p.array() for p in rest)], -1))


class Epsilons(NamedTuple):
    """What BatchNormalization added epsilon to: the variance, its square root, or both."""

    is_to_variance: bool
    is_to_deviation: bool


def epsilons_of(release: Release) -> Epsilons:
    is_theano = release.backend == "theano"
    if release.version < ((1, 0, 7) if is_theano else (1, 0, 6)):
        return Epsilons(is_to_variance=True, is_to_deviation=True)
    is_outside = is_theano and release.version == (1, 0, 7)
    return Epsilons(is_to_variance=not is_outside, is_to_deviation=is_outside)


def _variance(stored: KerasWeight, epsilon: float, release: Release) -> KerasWeight:
    """Return the variance `v` for which `sqrt(v + epsilon)` is what the release divided by."""
    if all(epsilons_of(release)):  # These releases stored the square root.
        return stored.derived(stored.shape, lambda std: (std + epsilon) ** 2 - epsilon)
    if epsilons_of(release).is_to_deviation:
        return stored.derived(stored.shape, lambda var: (var**0.5 + epsilon) ** 2 - epsilon)
    return stored
