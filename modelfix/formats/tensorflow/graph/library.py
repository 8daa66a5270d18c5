"""TensorFlow itself, imported on first use, and only the parts that are needed.

`import tensorflow` loads Keras, TensorFlow Lite and thousands of other modules. That takes three
times as long as the protobufs and the kernels alone, and 150 MiB more.
"""

import os
import sys
from functools import cache
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from types import SimpleNamespace
from typing import Any

import numpy as np

from modelfix.core.faults import NOT_A_MODEL
from modelfix.core.findings import Refusal
from modelfix.core.imports import import_quickly

# The module that defines each of the names that `tensorflow` returns.
_NAMES = {
    "core.framework.attr_value_pb2": "AttrValue",
    "core.framework.graph_pb2": "GraphDef",
    "python.framework.dtypes": "DType as_dtype float32 resource string variant",
    "python.framework.errors_impl": "OpError",
    "python.framework.ops": "Graph",
    "python.framework.tensor_shape": "TensorShape",
    "python.framework.tensor_util": "make_tensor_proto",
    "python.training.py_checkpoint_reader": "NewCheckpointReader",
}


@cache
def tensorflow() -> Any:
    """Return TensorFlow's basic names. Refuse if it is missing, or would crash with this numpy."""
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
    version = _alone("python.framework.versions").VERSION
    if tuple(map(int, version.split(".")[:2])) >= (2, 22) and np.__version__ < "2":
        message = (
            f"TensorFlow {version} crashes with numpy {np.__version__}\n"
            "Run: pip install 'numpy>=2', or else: pip install 'tensorflow<2.22'"
        )
        raise Refusal(NOT_A_MODEL.unfixed(message))
    # Only small constants are computed here, and TensorFlow would claim all of a GPU's memory.
    _alone("python.framework.config").set_visible_devices([], "GPU")
    return SimpleNamespace(
        make_ndarray=_alone("python.framework.tensor_util").MakeNdarray,
        **{key: getattr(_alone(home), key) for home in _NAMES for key in _NAMES[home].split()},
    )


def whole_tensorflow() -> Any:
    """Return the package `tensorflow`, for what needs all its modules to have registered."""
    tensorflow()
    return import_quickly("tensorflow")


@cache
def module(name: str) -> Any:
    """Return one of TensorFlow's inner modules, such as `core.protobuf.saver_pb2`."""
    tensorflow()
    return _alone(name)


@cache
def definition(op: str) -> Any:
    """Return an operator's `OpDef`, or None if stock TensorFlow has no such operator."""
    return module("python.framework.op_def_registry").get(op)


def run_kernel(op: str, output_count: int, /, *inputs: Any, **attributes: Any) -> list[Any]:
    """Run one operator on arrays or eager tensors, and return its outputs as eager tensors.

    Types are given as numbers. The functions in `tf.raw_ops` would import all of TensorFlow.
    """
    context = module("python.eager.context")
    convert = module("python.framework.constant_op").convert_to_eager_tensor
    pairs = tuple(each for pair in attributes.items() for each in pair)
    with context.eager_mode():
        tensors = [convert(each, context.context()) for each in inputs]
        execute = module("python.eager.execute").execute
        return execute(op.encode(), output_count, tensors, pairs, context.context()) or []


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
