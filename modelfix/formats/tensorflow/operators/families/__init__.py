"""The lowerings of TensorFlow's operators, one module for each family.

Importing a family registers its operators. `registry` says how a lowering is written.
"""

from importlib import import_module
from pkgutil import walk_packages

from modelfix.formats.tensorflow.operators.registry import LOWERINGS

FAMILIES = [import_module(each.name) for each in walk_packages(__path__, f"{__name__}.")]

__all__ = ["FAMILIES", "LOWERINGS"]
