"""What the port of one module must know of the others."""

from dataclasses import dataclass

from modelfix.migration.horovod import PLACE, FrontEnd
from modelfix.migration.placement import Placement
from modelfix.migration.selection import Switches
from modelfix.migration.targets.base import Target


@dataclass(frozen=True)
class Context:
    """The facts about the rest of the project that porting one module needs.

    `is_library` says that another file imports it. `exported` and `shared_calls` come from the
    methods of `Project` with those names.
    """

    target: Target
    placement: Placement
    # The front end of this module or, if it has none, of those that imports connect it with.
    front: FrontEnd | None
    is_library: bool
    exported: frozenset[str]
    shared_calls: frozenset[str]
    project_classes: frozenset[str]
    lists_requirements: bool
    is_notebook: bool
    switches: Switches
    # The functions and classes of this module that only an option reaches.
    optional: frozenset[str]
    # Whether the program could catch the error of a call that comes before init().
    may_probe_init: bool
    # Whether the project has asynchronous calls or join(), which a plain barrier would hold up.
    pairs_by_name: bool
    # Whether a helper module must see each init() and shutdown().
    tracks_init: bool = False

    @property
    def plain(self) -> dict[str, str]:
        """The target's own names for those of Horovod's that need no helper in this module."""
        lost = PLACE if self.may_probe_init else frozenset()
        if self.tracks_init:
            lost |= {"shutdown"}
        return {name: own for name, own in self.target.plain.items() if name not in lost}


@dataclass(frozen=True)
class Loan:
    """The front ends that a file may get from other files, and the names that hold them.

    A name in `imported` certainly holds one, and a name in `holders` probably does. `optional` is
    as in `Context`.
    """

    target: Target
    fronts: tuple[FrontEnd, ...]
    imported: frozenset[str]
    holders: frozenset[str]
    optional: frozenset[str] = frozenset()
