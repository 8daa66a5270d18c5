"""TensorFlow itself, imported on first use: it takes seconds, and may not be installed."""

import os
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from modelfix.core.faults import NOT_A_MODEL
from modelfix.core.findings import Refusal
from modelfix.core.imports import import_quickly


@cache
def tensorflow() -> Any:
    """Import and return TensorFlow. Refuse if it is missing, or would crash with this numpy."""
    if not find_spec("tensorflow"):
        message = (
            "this is a TensorFlow model, and TensorFlow is not installed\n"
            "Install the extra `tensorflow`, or run: pip install tensorflow"
        )
        raise Refusal(NOT_A_MODEL.unfixed(message))
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    tf = import_quickly("tensorflow")
    if tuple(map(int, tf.__version__.split(".")[:2])) >= (2, 22) and np.__version__ < "2":
        message = (
            f"TensorFlow {tf.__version__} crashes with numpy {np.__version__}\n"
            "Run: pip install 'numpy>=2', or else: pip install 'tensorflow<2.22'"
        )
        raise Refusal(NOT_A_MODEL.unfixed(message))
    # Only small constants are computed here, and TensorFlow would claim all of a GPU's memory.
    tf.config.set_visible_devices([], "GPU")
    return tf


@cache
def module(name: str) -> Any:
    """Return one of TensorFlow's inner modules, such as `core.protobuf.saver_pb2`."""
    tensorflow()
    return import_module(f"tensorflow.{name}")


@cache
def definition(op: str) -> Any:
    """Return an operator's `OpDef`, or None if stock TensorFlow has no such operator."""
    return module("python.framework.op_def_registry").get(op)
