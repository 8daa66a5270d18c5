"""Remove or rename the keys that Keras 3 no longer takes."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from modelfix.core.findings import Finding, Rule, counted, listed
from modelfix.core.graph import Node
from modelfix.core.options import Options
from modelfix.formats.keras.graph.editing import names_of
from modelfix.formats.keras.graph.encoding import plain
from modelfix.formats.keras.graph.keras3 import ACTIVATION_KEYS, RECURRENT
from modelfix.formats.keras.graph.model import KerasModel
from modelfix.formats.keras.graph.records import Layer, Slot, call_of, leaves, network_of
from modelfix.formats.keras.graph.roles import is_custom
from modelfix.formats.keras.transforms.training_settings import modern_setting
from modelfix.transforms.steps import step

RULE = Rule(
    "MF142",
    "obsolete-keys",
    """A layer's config has keys that Keras 3 refuses ("Unrecognized keyword arguments").

modelfix removes those that had no effect, such as `time_major=False` or the `groups` of a depthwise
convolution, and renames the others. Initializers, regularizers and constraints get today's form.
One that is not Keras's own is left out and named: it does not change what the model computes.""",
)

# For classes, the keys that had no effect at inference.
_WITHOUT_EFFECT = {
    r"(Separable|Depthwise)Conv\dD": r"groups|kernel_(initializer|regularizer|constraint)",
    r"Conv\dDTranspose": "groups",
    r"ConvLSTM\dD": "unroll",
    r"SpatialDropout\dD": "noise_shape|trainable",
    "Discretization": "trainable",
    "BatchNormalization": "fused|adjustment|virtual_batch_size",
    "Embedding": "sparse",
    "MultiHeadAttention": "(query|key|value)_shape|softmax_robust_masking",
    "AdditiveAttention": "seed|score_mode",
    # Each call gets use_causal_mask in its place.
    "(Additive)?Attention": "causal",
    r"Random\w+": "rng_type",
    "Softmax": "robust_masking",
    "StringLookup": "vocabulary_dtype",
    "(?!Embedding).*": "input_dim",
    ".*": "input_dtype|dynamic|enable_caching_device",
}
# Keras 3 puts up with these, so their removal is not reported.
_TOLERATED = ("batch_input_shape", "input_length", "implementation")
_FUNCTIONS = {"softmax_v2": "softmax", "log_softmax_v2": "log_softmax", "swish": "silu"}


@step(RULE, order=140)
def modernize_keys(model: KerasModel, options: Options) -> Iterator[Finding]:
    """Bring the configs and calls of a Keras 1 or 2 model to today's form, and yield a finding."""
    if model.release.major > 2:
        return
    by_key: dict[str, list[Layer]] = defaultdict(list)
    for node in (node for graph in model.graphs() for node in graph.nodes):
        _modernize_call(node)
    for network in map(network_of, model.graphs()):
        network.input_form = _unlisted(network.input_form)
        network.output_form = _unlisted(network.output_form)
    for layer in model.layers():
        for key in ("build_config", "shared_object_id", "keras_version", "backend"):
            layer.entry.pop(key, None)
        if layer.is_operation or layer.class_name == "InputLayer":
            continue
        for key in _TOLERATED[: 1 if is_custom(layer, 3) else None]:
            layer.config.pop(key, None)
        if not is_custom(layer, 3):
            for key in _modernize(layer.class_name, layer.config):
                by_key[key].append(layer)
    if by_key:
        lines = listed([f"{key}: {listed(names_of(each))}" for key, each in by_key.items()], "\n")
        names = names_of(layer for layers in by_key.values() for layer in layers)
        yield RULE.fixed(f"removed or renamed {counted(len(by_key), 'key')}\n{lines}", names)


def _unlisted(form: Any) -> Any:
    """Keras 1 and 2 store a lone input or output as a list. Keras 3 would return that list."""
    return form[0] if isinstance(form, list) and len(form) == 1 else form


def _modernize(kind: str, config: dict[str, Any]) -> Iterator[str]:
    """Edit one config, and yield each key that Keras 3 would have refused or lost."""
    config |= {key: plain(value) for key, value in config.items()}
    unused = "|".join(keys for kinds, keys in _WITHOUT_EFFECT.items() if re.fullmatch(kinds, kind))
    for key, value in [*config.items()]:
        is_off = not value and key in ("time_major", "num_constants")
        if is_off or re.fullmatch(unused, key):
            del config[key]
            yield key
        elif value and key.endswith(("_initializer", "_regularizer", "_constraint")):
            config[key] = modern_setting(key.rpartition("_")[2], value)
            if not config[key]:
                del config[key]
                yield f"{key} (not Keras's own)"
        elif key in ACTIVATION_KEYS:
            config[key] = _activation(value)
    dtype = config.pop("dtype", None)
    dtype = dtype["config"]["name"] if isinstance(dtype, dict) else dtype
    # In early releases, a first layer's dtype was that of its input.
    if "float" in str(dtype):
        config["dtype"] = dtype
    if kind == "LeakyReLU" and "alpha" in config:
        config["negative_slope"] = config.pop("alpha")
    if kind == "BatchNormalization" and isinstance(config.get("axis"), list | tuple):
        axes = [*config["axis"]]
        config["axis"] = axes[0] if len(axes) == 1 else axes
    if kind == "Flatten":
        # Without the key, Keras 3 takes the user's setting.
        config.setdefault("data_format", "channels_last")


def _activation(activation: Any) -> Any:
    match activation:
        case {"class_name": "function", "config": str(name)} | str(name):
            return _FUNCTIONS.get(name, name)
        case {"class_name": str(kind), "config": dict(config)} if not is_custom(Layer(kind, {}), 3):
            config = {key: value for key, value in config.items() if key not in _TOLERATED}
            list(_modernize(kind, config))
            return {"module": "keras.layers", "class_name": kind, "config": config}
    return activation


def _modernize_call(node: Node) -> None:
    call = call_of(node)
    kind, kwargs = call.layer.class_name, call.kwargs
    if call.layer.is_operation or (call.layer.body and not call.layer.is_model):
        return
    if not leaves(kwargs.get("mask"), Slot):
        kwargs.pop("mask", None)
    if kind in ("Attention", "AdditiveAttention") and call.layer.config.get("causal"):
        kwargs["use_causal_mask"] = True
    if RECURRENT.fullmatch(kind.removeprefix("CuDNN")) or kind == "Bidirectional":
        if isinstance(kwargs.get("mask"), list | tuple):
            kwargs["mask"] = kwargs["mask"][0]
        if call.args and isinstance(call.args[0], list | tuple):
            sequence, *states = leaves(call.args[0], Slot)
            call.args = [sequence]
            kwargs |= {"initial_state": states} if states else {}
        if kwargs.get("constants") is None:
            kwargs.pop("constants", None)
