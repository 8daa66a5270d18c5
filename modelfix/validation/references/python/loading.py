"""Import the object that the user named, and call it if it only builds the model."""

import importlib
import importlib.util
import inspect
import sys
from collections.abc import Collection
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

from modelfix.validation.child import ChildError
from modelfix.validation.references.python.arguments import signature_of
from modelfix.validation.references.python.errors import NOT_LOADED, raised
from modelfix.validation.references.python.modules import module_of


def imported(folder: Path, module: str, attribute: str) -> Any:
    """Return an attribute of a file or a module. This changes the process, so it is for a child."""
    if module.endswith(".py") and not (folder / module).is_file():
        raise ChildError(f"there is no file {folder / module}", NOT_LOADED)
    # As `python -m` would have them, for code that imports its neighbours or parses arguments.
    sys.path[:0] = [str(folder.absolute()), str(Path.cwd())]
    sys.argv = [module]
    try:
        is_file = module.endswith(".py")
        found = (
            _from_file(folder.absolute() / module) if is_file else importlib.import_module(module)
        )
        return attrgetter(attribute)(found)
    except (Exception, SystemExit) as error:
        raise raised(error, NOT_LOADED) from None


def built(source: Any, input_names: Collection[str]) -> Any:
    """Return the model: the `source` itself, or its result if it needs no arguments."""
    if callable(source) and _is_factory(source, input_names):
        try:
            source = source()
        except (Exception, SystemExit) as error:
            raise raised(error, NOT_LOADED) from None
    if not callable(source):
        advice = "Name a torch.nn.Module, a function of arrays, or a function that returns one"
        if isinstance(source, dict):
            advice += ". Load a state_dict into its module first"
        elif hasattr(source, "predict"):
            advice += ", such as its predict method"
        raise ChildError(f"a {type(source).__name__} cannot be called. {advice}", NOT_LOADED)
    return source


def _is_factory(source: Any, input_names: Collection[str]) -> bool:
    if inspect.isclass(source):
        return True
    parameters = signature_of(source).parameters.values()
    return module_of(source) is None and all(
        (each.default is not each.empty and each.name not in input_names) for each in parameters
    )


def _from_file(file: Path) -> ModuleType:
    """Import a file. Within a package it gets its dotted name, so relative imports work."""
    parts, root = [file.stem], file.parent
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        parts, root = [root.name, *parts], root.parent
    name = ".".join(parts)
    if len(parts) > 1:
        sys.path[0] = str(root)
        return importlib.import_module(name)
    # The file may have the name of a module that is loaded already, such as types.py.
    spec = importlib.util.spec_from_file_location(f"_{name}" if name in sys.modules else name, file)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
