"""Import a large library without the garbage collector's pauses."""

import gc
from functools import cache
from importlib import import_module
from typing import Any


@cache
def import_quickly(name: str) -> Any:
    """Return the module. TensorFlow makes a million objects, which each collection would walk."""
    gc.disable()
    try:
        return import_module(name)
    finally:
        gc.freeze()
        gc.enable()
