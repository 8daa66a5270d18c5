"""TensorFlow itself, imported on first use, and only the parts that are needed.

`import tensorflow` loads Keras, TensorFlow Lite and thousands of other modules. That takes three
times as long as the protobufs and the kernels alone, and 150 MiB more.
"""

import os
import sys
from functools import cache
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from typing import Any

import numpy as np

from modelfix.core.faults import NOT_A_MODEL
from modelfix.core.findings import Refusal
from modelfix.core.imports import import_quickly

# The module that defines each of TensorFlow's public names that is used here.
_NAMES = {
    "core.framework.attr_value_pb2": "AttrValue",
    "core.framework.graph_pb2": "GraphDef",
    "python.framework.constant_op": "constant",
    "python.framework.dtypes": "DType as_dtype float32 resource string variant",
    "python.framework.errors_impl": "OpError",
    "python.framework.importer": "import_graph_def",
    "python.framework.ops": "Graph init_scope",
    "python.framework.tensor_shape": "TensorShape",
    "python.framework.tensor_util": "make_ndarray make_tensor_proto",
    "python.training.py_checkpoint_reader": "NewCheckpointReader",
}
_HOMES = {name: home for home, names in _NAMES.items() for name in names.split()}
_INNER_NAMES = {"make_ndarray": "MakeNdarray"}


class _Parts:
    """Has the names in `_NAMES` as attributes. Any other name imports the whole of TensorFlow."""

    def __getattr__(self, name: str) -> Any:
        home = module(_HOMES[name]) if name in _HOMES else import_quickly("tensorflow")
        setattr(self, name, value := getattr(home, _INNER_NAMES.get(name, name)))
        return value


@cache
def tensorflow() -> Any:
    """Return TensorFlow's names. Refuse if it is missing, or would crash with this numpy."""
    if not find_spec("tensorflow"):
        message = (
            "this is a TensorFlow model, and TensorFlow is not installed\n"
            "Install the extra `tensorflow`, or run: pip install tensorflow"
        )
        raise Refusal(NOT_A_MODEL.unfixed(message))
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    if "tensorflow" not in sys.modules:  # What the package's own import does for the kernels.
        _alone("python.pywrap_tensorflow")
        _alone("python.tf2").enable()
        _alone("python.framework.constant_tensor_conversion")
    version = _alone("python.framework.versions").VERSION
    if tuple(map(int, version.split(".")[:2])) >= (2, 22) and np.__version__ < "2":
        message = (
            f"TensorFlow {version} crashes with numpy {np.__version__}\n"
            "Run: pip install 'numpy>=2', or else: pip install 'tensorflow<2.22'"
        )
        raise Refusal(NOT_A_MODEL.unfixed(message))
    # Only small constants are computed here, and TensorFlow would claim all of a GPU's memory.
    _alone("python.framework.config").set_visible_devices([], "GPU")
    return _Parts()


@cache
def module(name: str) -> Any:
    """Return one of TensorFlow's inner modules, such as `core.protobuf.saver_pb2`."""
    tensorflow()
    return _alone(name)


@cache
def definition(op: str) -> Any:
    """Return an operator's `OpDef`, or None if stock TensorFlow has no such operator."""
    return module("python.framework.op_def_registry").get(op)


def _alone(name: str) -> Any:
    """Import an inner module without running the package's `__init__`.

    An empty package stands in meanwhile. It is removed again, so `import tensorflow` still works.
    """
    if "tensorflow" in sys.modules:
        return import_module(f"tensorflow.{name}")
    package = find_spec("tensorflow")
    assert package
    sys.modules["tensorflow"] = module_from_spec(package)
    try:
        return import_quickly(f"tensorflow.{name}")
    finally:
        del sys.modules["tensorflow"]
