"""Keep Keras from running code, or reading files, that a model's config names."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from tensorflow.python.framework import op_def_registry

from modelfix.validation.child import ChildError, Facts
from modelfix.validation.references.keras.functions import is_pure_tensorflow
from modelfix.validation.references.tensorflow.forbidden import is_forbidden

# These load other files, unpickle, or call any method that the file names.
REFUSED = re.compile(
    r"TFSMLayer|TorchModuleWrapper|(Jax|Flax)Layer|Instance\w+|ClassMethod|__\w+__"
)
ENCODED_VALUES = re.compile(r"__(tuple|slice|ellipsis|numpy|tensor|keras_tensor|bytes)__")


def dicts_in(value: Any) -> Iterator[Facts]:
    if isinstance(value, dict):
        yield value
    for item in [*value.values()] if isinstance(value, dict) else value:
        if isinstance(item, dict | list):
            yield from dicts_in(item)


def make_safe(model: Facts, custom: Mapping[str, Any]) -> None:
    """Raise `ChildError` if loading or running the model could do more than compute."""
    for item in dicts_in(model):
        kind, config, module = item.get("class_name"), item.get("config"), item.get("module")
        if not isinstance(kind, str) or ENCODED_VALUES.fullmatch(kind):
            continue
        if REFUSED.fullmatch(kind):
            raise ChildError(f"the model holds a {kind}, which could run code from the file")
        name = config if kind == "function" else kind
        if name in custom:
            item |= {"module": None, "registered_name": name}
        elif module and not _is_known_module(module, kind == "function"):
            raise ChildError(f"{name} is no part of Keras: pass it with --custom-objects")
        if kind in ("TFOpLambda", "SlicingOpLambda"):
            assert config
            if not is_pure_tensorflow(config["function"]):
                raise ChildError(f"the reference does not run tf.{config['function']}")
        elif kind == "TensorFlowOpLayer":
            assert config
            op = op_def_registry.get(config["node_def"]["op"])
            if not op or is_forbidden(op.name, op.is_stateful):
                raise ChildError(f"the reference does not run {config['node_def']['op']}")
        elif isinstance(config, dict) and isinstance(config.get("vocabulary"), str):
            raise ChildError(f"{config.get('name')} reads its vocabulary from another file")


def _is_known_module(module: str, is_function: bool) -> bool:
    """Keras imports the module that a file names, and takes any function or class from it."""
    parts = "activations|activations.activations" if is_function else r"\w+(\.\w+)*"
    is_keras = re.fullmatch(rf"(tf_)?keras(\.src)?(\.({parts}))?", module)
    return bool(is_keras) or (is_function and module == "builtins")
