"""Initializers, regularizers and constraints of any release, as Keras 3 serialises them."""

import re
from typing import Any

# For each kind of setting, Keras's own classes and the keys that Keras 3 takes for them.
_CLASSES = {
    "initializer": {
        **dict.fromkeys(("Zeros", "Ones"), ""),
        **{
            f"{who}{how}": "seed"
            for who in ("Glorot", "He", "Lecun")
            for how in ("Normal", "Uniform")
        },
        **dict.fromkeys(("RandomNormal", "TruncatedNormal"), "mean stddev seed"),
        "RandomUniform": "minval maxval seed",
        "VarianceScaling": "scale mode distribution seed",
        "Orthogonal": "gain seed",
        "Identity": "gain",
        "Constant": "value",
    },
    "regularizer": {
        "L1": "l1",
        "L2": "l2",
        "L1L2": "l1 l2",
        "OrthogonalRegularizer": "factor mode",
    },
    "constraint": {
        "MaxNorm": "max_value axis",
        "MinMaxNorm": "min_value max_value rate axis",
        "UnitNorm": "axis",
        "NonNeg": "",
    },
}


def modern_setting(kind: str, stored: Any) -> Any:
    """Return an "initializer", "regularizer" or "constraint", or None if it is not Keras's own."""
    if not isinstance(stored, dict):
        known = {name.lower() for name in _CLASSES[kind]}
        return stored if str(stored).replace("_", "").lower() in known else None
    # Keras 1 has the class under `name`, beside its keys.
    name, config = stored.get("class_name", stored.get("name")), stored.get("config", stored)
    name = re.sub("(Weight|Activity|L1L2)Regularizer", "L1L2", str(name))
    if name not in _CLASSES[kind]:
        return None
    config = {"max_value" if key == "m" else key: value for key, value in config.items()}
    kept = {key: config[key] for key in _CLASSES[kind][name].split() if key in config}
    if isinstance(kept.get("value"), list):
        return "zeros"  # It held the weights themselves, which are stored anyway.
    return {"module": f"keras.{kind}s", "class_name": name, "config": kept, "registered_name": None}
