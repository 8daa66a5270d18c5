"""Give the layers of Keras 1 the class names and keys that Keras 2 has for them."""

import re
from typing import Any

from modelfix.validation.child import Facts

CLASSES = {
    "AtrousConvolution1D": "Conv1D",
    "AtrousConvolution2D": "Conv2D",
    "Convolution1D": "Conv1D",
    "Convolution2D": "Conv2D",
    "Convolution3D": "Conv3D",
    "Deconvolution2D": "Conv2DTranspose",
    "SeparableConvolution2D": "SeparableConv2D",
    "TimeDistributedDense": "Dense",
}
KEYS = {
    "atrous_rate": "dilation_rate",
    "bias": "use_bias",
    "border_mode": "padding",
    "filter_length": "kernel_size",
    "inner_activation": "recurrent_activation",
    "length": "size",
    "nb_filter": "filters",
    "p": "rate",
    "pool_length": "pool_size",
    "sigma": "stddev",
    "stride": "strides",
    "subsample": "strides",
    "subsample_length": "strides",
}
# These steer training or speed, or repeat what the input's shape says.
IGNORED = re.compile(
    r"(.*_)?init|.*_(regularizer|constraint)|dropout(_[WU])?|input_length|consume_less"
    r"|cache_enabled|custom_name|transform_bias"
)
DATA_FORMATS = {"th": "channels_first", "tf": "channels_last"}
# The layers that took `dim_ordering` from the user's settings, and did not always record it.
ORDERED = re.compile(r"(ZeroPadding|UpSampling|Cropping|Global.*Pooling)[23]D")


def translate_layer(entry: Facts, data_format: str) -> None:
    """Rewrite one layer. `data_format` is for a layer that records none."""
    kind = entry["class_name"] = str(CLASSES.get(entry["class_name"], entry["class_name"]))
    old = entry["config"]
    entry["is_fused"] = old.get("consume_less") == "gpu"
    new = {KEYS.get(key, key): value for key, value in old.items() if not IGNORED.fullmatch(key)}
    if kind != "Embedding":
        new.pop("input_dim", None)
        if "output_dim" in new:
            new["units"] = new.pop("output_dim")
    for keys in (("nb_row", "nb_col"), ("kernel_dim1", "kernel_dim2", "kernel_dim3")):
        if keys[0] in new:
            new["kernel_size"] = [new.pop(key) for key in keys]
    if "dim_ordering" in new or ORDERED.fullmatch(kind):
        new["data_format"] = DATA_FORMATS.get(new.pop("dim_ordering", None), data_format)
    if kind.startswith("ZeroPadding"):
        new["padding"] = _padding(kind, new["padding"])
    if kind.startswith("SpatialDropout"):
        entry["class_name"] = "Dropout"
        new.pop("data_format", None)
    entry["config"] = new


def _padding(kind: str, padding: Any) -> Any:
    if isinstance(padding, dict):
        sides = ("top", "bottom", "left", "right")[2 * (kind == "ZeroPadding1D") :]
        padding = [padding.get(f"{side}_pad", 0) for side in sides]
    if kind == "ZeroPadding2D" and len(padding) == 4:
        return [padding[:2], padding[2:]]
    return padding
