"""Horovod's modules, and the dotted paths into them."""

from collections.abc import Sequence
from dataclasses import dataclass

RELEASE = "0.28.1"
# Before init(), Horovod raises ValueError for these.
PLACE = frozenset({"rank", "size", "local_rank", "local_size"})
_SUBMODULES = frozenset(
    {"mpi_ops", "functions", "compression", "optimizer", "sync_batch_norm", "callbacks"}
    | {"compute_service", "compute_worker"}
)


@dataclass(frozen=True)
class FrontEnd:
    """A Horovod module, such as `horovod.torch`, and what takes its place in one target.

    `name` is the part after `horovod.`, `library` the target's own module, and `helper` the name
    of the helper module. That is built from the source in `imports` and from `templates`, where a
    later definition overrides an earlier one. `title` and `launcher` are for its docstrings.

    `whole` is set where the target has no such module. The helper is then one template, copied.
    """

    name: str
    library: str
    helper: str
    templates: tuple[str, ...]
    imports: str = ""
    title: str = ""
    launcher: str = ""
    whole: bool = False


@dataclass(frozen=True)
class Meaning:
    """The front end and the member that a dotted path into Horovod refers to.

    `length` counts the parts of the path up to and including `name`.
    """

    front: FrontEnd | None
    name: str | None
    length: int
    in_submodule: bool = False


def meaning(path: tuple[str, ...], modules: Sequence[FrontEnd]) -> Meaning:
    """Return the front end and the member that a dotted path refers to.

    `horovod.torch.mpi_ops.Sum.real` is `Sum` of the torch front end, with a length of 4.
    """
    for front in modules:
        module = ("horovod", *front.name.split("."))
        if path[: len(module)] == module:
            rest = path[len(module) :]
            nested = bool(rest) and rest[0] in _SUBMODULES
            length = len(module) + 1 if nested else len(module)
            name = path[length] if len(path) > length else None
            return Meaning(front, name, length + 1 if name else length, nested)
    return Meaning(None, path[1] if len(path) > 1 else None, min(len(path), 2))
