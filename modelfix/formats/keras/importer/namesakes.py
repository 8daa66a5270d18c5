"""Tell the user's layers from the built-in ones of the same name.

An HDF5 file names only a layer's class. Many programs have their own `Attention` or
`LayerNormalization`, which compute something other than Keras's.
"""

from collections.abc import Container

from modelfix.formats.keras.graph.editing import reclass
from modelfix.formats.keras.graph.model import KerasModel
from modelfix.formats.keras.graph.records import Layer
from modelfix.formats.keras.graph.release import Release, Version
from modelfix.formats.keras.graph.roles import is_custom, roles_of

# For each class that came after standalone Keras 2: a version before which no tf.keras or Keras
# had it, and a key that its config always has.
_NEWER: dict[str, tuple[Version, str]] = {
    "Attention": ((2, 2), "use_scale"),
    "AdditiveAttention": ((2, 2), "use_scale"),
    "LayerNormalization": ((2, 2), "axis"),
    "Normalization": ((2, 2), "axis"),
    "Rescaling": ((2, 2), "scale"),
    "Resizing": ((2, 2), "height"),
    "CenterCrop": ((2, 2), "height"),
    "EinsumDense": ((2, 3), "equation"),
    "MultiHeadAttention": ((2, 4), "key_dim"),
    "DepthwiseConv1D": ((2, 7), "depth_multiplier"),
    "UnitNormalization": ((2, 9), "axis"),
    "GroupNormalization": ((2, 11), "groups"),
    "Identity": ((2, 11), "name"),
    "GroupedQueryAttention": ((3,), "head_dim"),
    "RMSNormalization": ((3,), "axis"),
    "ReversibleEmbedding": ((3,), "tie_weights"),
    "MelSpectrogram": ((3,), "num_mel_bins"),
    "TernaryDense": ((3,), "units"),
    **{
        f"Adaptive{kind}Pooling{rank}D": ((3,), "output_size")
        for kind in ("Average", "Max")
        for rank in "123"
    },
}


def set_namesakes_apart(model: KerasModel, defined: Container[str]) -> None:
    """Give each custom layer that is named like a built-in one the prefix `Custom>`.

    No repair or lowering then takes it for Keras's. `defined` are the names in the user's module.
    """
    namesakes = [layer for layer in model.layers() if _is_namesake(layer, model.release, defined)]
    for layer in namesakes:
        layer.entry["registered_name"] = layer.entry.get("registered_name") or layer.class_name
    reclass(model, {layer: f"Custom>{layer.class_name}" for layer in namesakes})


def _is_namesake(layer: Layer, release: Release, defined: Container[str]) -> bool:
    kind = layer.class_name
    if layer.inner or layer.is_model or layer.is_operation or layer.holds_code:
        return False
    if layer.module:
        return is_custom(layer, release.major) and roles_of(layer, release.major) is not None
    if kind in defined and roles_of(layer, release.major) is not None:
        return True
    if kind not in _NEWER:
        return False
    first, key = _NEWER[kind]
    is_standalone = release.major < 3 and not release.is_tf_keras
    return is_standalone or release.version < first or key not in layer.config
