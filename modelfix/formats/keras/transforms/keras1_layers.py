"""Give the layers of Keras 1 today's class names, keys and layouts of weights."""

import re
from collections.abc import Iterator
from typing import Any

from modelfix.core.findings import Finding, Rule, counted, listed
from modelfix.core.options import Options
from modelfix.formats.keras.graph.editing import reclass
from modelfix.formats.keras.graph.model import KerasModel
from modelfix.formats.keras.graph.records import Layer
from modelfix.formats.keras.graph.roles import is_custom
from modelfix.formats.keras.transforms.keras1_weights import modern_weights
from modelfix.transforms.steps import step

RULE = Rule(
    "MF140",
    "keras1-layers",
    """Keras 1 had other names for most layers and keys, and other layouts for their weights.

Keras 3 says "Unknown layer: 'Convolution2D'", or misses `units`. modelfix renames them, joins the
arrays of an RNN's gates in today's order, and transposes `th` kernels. A BatchNormalization of the
first releases stored a deviation where later ones store a variance, which is converted.""",
)

_CLASSES = [
    (r"(?:Atrous)?Convolution(\dD)", r"Conv\1"),
    ("Deconvolution2D", "Conv2DTranspose"),
    ("SeparableConvolution2D", "SeparableConv2D"),
    ("TimeDistributedDense", "Dense"),
]
_KEYS = {
    "units": ["output_dim"],
    "filters": ["nb_filter"],
    "use_bias": ["bias"],
    "padding": ["border_mode"],
    "strides": ["subsample", "subsample_length", "stride"],
    "dilation_rate": ["atrous_rate"],
    "pool_size": ["pool_length"],
    "size": ["length"],
    "rate": ["p"],
    "stddev": ["sigma"],
    "recurrent_activation": ["inner_activation"],
    "dropout": ["dropout_W"],
    "recurrent_dropout": ["dropout_U"],
    **{f"kernel_{kind}": [f"W_{kind}"] for kind in ("regularizer", "constraint")},
    **{f"bias_{kind}": [f"b_{kind}"] for kind in ("regularizer", "constraint")},
    "recurrent_regularizer": ["U_regularizer"],
}
_NEW_KEY = {old: new for new, olds in _KEYS.items() for old in olds}
_WINDOW = ("filter_length", "nb_row", "nb_col", "kernel_dim1", "kernel_dim2", "kernel_dim3")
_UNUSED = re.compile(r"(\w+_)?init|consume_less|cache_enabled|custom_name|transform_bias")
_TAKES_IMAGES = re.compile(r"(ZeroPadding|UpSampling|Cropping|SpatialDropout|\w*Pooling)[23]D")
_ORDERS = {"th": "channels_first", "tf": "channels_last"}


@step(RULE, order=110)
def translate_layers(model: KerasModel, options: Options) -> Iterator[Finding]:
    """Translate each built-in layer of a Keras 1 model, and yield a finding."""
    if model.release.major != 1:
        return
    layers = [x for x in model.layers() if not (x.is_model or x.is_operation or is_custom(x, 1))]
    renamed = {layer: new for layer in layers if (new := _class_for(layer)) != layer.class_name}
    changes = [*dict.fromkeys(f"{layer.class_name} -> {new}" for layer, new in renamed.items())]
    reclass(model, renamed)
    for layer in layers:
        layer.config = _config_for(layer, model.release.data_format)
        layer.weights = modern_weights(layer, model.release)
    message = f"gave {counted(len(layers), 'layer')} of Keras 1 today's keys and weights"
    yield RULE.fixed(f"{message}\n{listed(changes)}".strip())


def _class_for(layer: Layer) -> str:
    for pattern, new in _CLASSES:
        if match := re.fullmatch(pattern, layer.class_name):
            return match.expand(new)
    return layer.class_name


def _config_for(layer: Layer, data_format: str) -> dict[str, Any]:
    kind, old = layer.class_name, layer.config
    config = {_NEW_KEY.get(key, key): old[key] for key in old if not _UNUSED.fullmatch(key)}
    if window := [config.pop(key) for key in _WINDOW if key in config]:
        config["kernel_size"] = window
    if "dim_ordering" in config or _TAKES_IMAGES.fullmatch(kind):
        config["data_format"] = _ORDERS.get(config.pop("dim_ordering", ""), data_format)
    if "Conv" in kind and config.get("data_format") == "channels_first":
        config.pop("kernel_constraint", None)  # Its axes are those of the old layout.
    if kind == "Embedding":
        config["output_dim"] = config.pop("units")
        config.pop("dropout", None)
        for key in ("regularizer", "constraint"):
            config[f"embeddings_{key}"] = config.pop(f"kernel_{key}", None)
    elif kind.startswith("ZeroPadding"):
        config["padding"] = _padding(config["padding"], int(kind[-2]))
    elif kind == "BatchNormalization" and not config.get("mode"):
        config.pop("mode", None)
    return config


def _padding(padding: Any, rank: int) -> Any:
    """Keras 1 also took a dict of sides, and four numbers for an image."""
    if isinstance(padding, dict):
        sides = ["top_pad", "bottom_pad", "left_pad", "right_pad"][-2 * rank :]
        padding = [padding.get(side, 0) for side in sides]
    return [padding[:2], padding[2:]] if rank == 2 and len(padding) == 4 else padding
