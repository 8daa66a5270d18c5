"""A source that is the user's Python: named as `file.py:name`, or passed to the API itself."""

import os
import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from modelfix.core.faults import PICKLED_MODEL, WRONG_OPTION
from modelfix.core.findings import Refusal

_DOTTED_NAME = re.compile(r"[^\W\d]\w*(\.[^\W\d]\w*)*")
# A zip's first header, and the name of its first member.
_TORCH_ZIP = re.compile(rb"PK\x03\x04.{26}[^/]+/data\.pkl", re.DOTALL)
# For each suffix of a pickle, the module that loads it and the call. {} is the file.
_LOADERS = {
    **dict.fromkeys((".pt", ".pth"), ("torch", "torch.load({}, weights_only=False)")),
    ".pt2": ("torch", "torch.export.load({}).module()"),
    **dict.fromkeys((".pkl", ".pickle"), ("pickle", "pickle.load(open({}, 'rb')).predict")),
    ".joblib": ("joblib", "joblib.load({}).predict"),
}


@dataclass(frozen=True, eq=False)
class PythonObject:
    """A module or a function that the API was given. It runs in the caller's process."""

    value: Any

    def __str__(self) -> str:
        return str(getattr(self.value, "__name__", type(self.value).__name__))


@dataclass(frozen=True)
class PythonName:
    """The `attribute` of a `module`, which is a file's name or a dotted one, found in `folder`."""

    folder: Path
    module: str
    attribute: str

    def __str__(self) -> str:
        return f"{self.folder / self.module}:{self.attribute}"


PythonSource = PythonObject | PythonName


def python_source(against: Path | PythonObject) -> PythonSource | None:
    """Return the Python that `--against` names, or None if it names a model's files.

    A setting's value comes joined to its file's folder, so a module is sought there.
    """
    if isinstance(against, PythonObject):
        return against
    if against.suffix == ".py":
        message = f"--against {against} needs the name of the model in it, as in {against}:model"
        raise Refusal(WRONG_OPTION.unfixed(message))
    module, _, attribute = against.name.rpartition(":")
    if (against.parent / module).is_file():
        refuse_pickle(against.parent / module)
    is_module = module.endswith(".py") or _DOTTED_NAME.fullmatch(module)
    # A checkpoint's prefix is no file, and may have a colon too.
    is_file = against.exists() or Path(f"{against}.index").exists()
    if is_file or not is_module or not _DOTTED_NAME.fullmatch(attribute):
        refuse_pickle(against)
        return None
    return PythonName(against.parent, module, attribute)


def refuse_pickle(path: Path) -> None:
    """Raise `Refusal` if a file is a pickle, by its name or as `torch.save` writes one."""
    suffix = ".pt" if _is_saved_by_torch(path) and path.suffix != ".pt2" else path.suffix.lower()
    if suffix not in _LOADERS or path.is_dir():
        return
    module, call = _LOADERS[suffix]
    lines = [
        f"{shlex.quote(str(path))} is never loaded, since loading it can run any code",
        "If you trust it, put these lines in source.py",
        f"    import {module}",
        "    def load():",
        f"        return {call.format(repr(str(path)))}",
        "and prove its export with `modelfix validate MODEL.onnx --against source.py:load`",
    ]
    if "torch.load" in call:
        lines.append("If the file holds a state_dict, build the module there and load it into that")
    raise Refusal(PICKLED_MODEL.unfixed("\n".join(lines)))


def _is_saved_by_torch(path: Path) -> bool:
    """Return whether a file is a zip that starts with data.pkl, as a .ckpt or a .bin may be."""
    if not os.access(path, os.R_OK) or not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(_TORCH_ZIP.match(file.read(512)))
