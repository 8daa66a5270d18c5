"""Questions about a recurrent layer, which may be wrapped in Bidirectional."""

from modelfix.formats.keras.graph.keras3 import RECURRENT
from modelfix.formats.keras.graph.records import Layer
from modelfix.formats.keras.graph.release import Release


def steering(layer: Layer) -> Layer:
    """Return the layer whose config says how a layer runs: that inside Bidirectional, or itself."""
    return layer.inner["layer"] if layer.op == "Bidirectional" else layer


def is_recurrent(layer: Layer) -> bool:
    return bool(RECURRENT.fullmatch(steering(layer).op))


def is_stateful(layer: Layer) -> bool:
    return bool(steering(layer).config.get("stateful"))


def state_count(layer: Layer) -> int:
    if layer.inner:
        return sum(map(state_count, layer.inner.values()))
    return 2 if "LSTM" in layer.class_name else 1


def output_count(layer: Layer) -> tuple[int, int]:
    """Return how many results a layer gives, and how many states follow them."""
    is_pair = layer.op == "Bidirectional" and not layer.config.get("merge_mode", "concat")
    has_states = bool(steering(layer).config.get("return_state"))
    return 1 + is_pair, state_count(layer) * has_states


def repeats_masked_output(layer: Layer, release: Release) -> bool:
    """Return whether a masked step of a Bidirectional gave the last output again, and not zeros."""
    config = steering(layer).config
    if layer.op != "Bidirectional" or not config.get("return_sequences") or release.major > 2:
        return False
    if not release.is_tf_keras or release.version < (2, 2):
        return True
    return ignores_zeroing(steering(layer), release)


def ignores_zeroing(rnn: Layer, release: Release) -> bool:
    """In TensorFlow 2.0 and 2.1, a layer that cuDNN could run ignored `zero_output_for_mask`."""
    config = rnn.config
    fits_cudnn = (
        rnn.op in ("LSTM", "GRU")
        and (config.get("activation"), config.get("recurrent_activation")) == ("tanh", "sigmoid")
        and not (config.get("recurrent_dropout") or config.get("unroll"))
        and all(config.get(key, True) for key in ("use_bias", "reset_after"))
    )
    return fits_cudnn and not release.zeroes_masked_bidirectional


def starts_with_state(layer: Layer, release: Release) -> bool:
    """Return whether masked first steps gave the initial state, and not zeros."""
    is_early = release.version < ((2, 2) if release.is_tf_keras else (2, 2, 5))
    return is_early and release.backend == "tensorflow" and not steering(layer).config.get("unroll")
