"""What the port must know of the library that takes Horovod's place."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from modelfix.migration.horovod import FrontEnd, Meaning, meaning
from modelfix.migration.launchers import PLACES, Place


@dataclass(frozen=True)
class Launcher:
    """The program that starts the ranks, and its environment variables."""

    name: str
    # Each place, as a formula in the variables that a rank gets.
    formulas: Mapping[Place, str]
    # The places whose variables can simply be renamed.
    renames: tuple[Place, ...]
    # The variables in which the user gives what a launch line does not say.
    hosts: str
    first_host: str
    per_host: str
    # The variable that holds the number of hosts in a ported Slurm script.
    slurm_hosts: str
    # The variables that stand for horovodrun's "interface" and "log-level", and "mpi interface".
    options: Mapping[str, tuple[str, ...]]
    # Whether the number of ranks must be worked out by a shell.
    needs_shell: bool
    other_names: tuple[str, ...] = ()

    def is_in(self, text: str) -> bool:
        """Return whether the text calls this launcher."""
        return any(each in text for each in (self.name, *self.other_names))

    @property
    def mark(self) -> str:
        """A variable that is set in every rank that this launcher starts."""
        return self.formulas["local size"]

    @property
    def renamed(self) -> dict[str, str]:
        """The new names of other launchers' variables. Slurm's stay set, and are not renamed."""
        return {
            name: self.formulas[place]
            for name, place in PLACES.items()
            if place in self.renames and not name.startswith("SLURM_")
        }


@dataclass(frozen=True, eq=False)
class Target:
    """A library to port to. `name` is its value of `--to`, and `title` its name in messages."""

    name: str
    title: str
    launcher: Launcher
    # The entry for a list of packages, and whether a Horovod project has that package already.
    requirement: str
    is_installed: bool
    # The oldest Python on which the helper modules run.
    oldest_python: tuple[int, int]
    # Horovod's modules that it can replace, the longest name first.
    modules: tuple[FrontEnd, ...]
    # The library's package, and its short name. The helper's short name is that and "_compat".
    package: str
    alias: str
    # The library's own names for those of Horovod's that mean the same however they are called.
    plain: Mapping[str, str]
    # Horovod's names that the helper has only to raise an error, so an option must choose them.
    options: tuple[str, ...]
    # Horovod's arguments and functions that change no number, and that the helper ignores.
    idle: frozenset[str]
    # Attributes of Horovod's optimizers that the helper's lack, and that other objects may have.
    lost_attributes: frozenset[str]
    # What to do about each thing that the library lacks. A key holds several names.
    advice: Mapping[str, str]
    # Calls that mean the same in the library only without arguments, or only once in a process.
    plain_if_bare: frozenset[str] = frozenset()
    plain_if_once: frozenset[str] = frozenset()
    # Whether `rank` and the sizes answer before `init`, where Horovod raises ValueError.
    answers_before_init: bool = False
    # Horovod's build variables that the library's build has too, after this prefix.
    build_prefix: str | None = None
    # Lightning's name for its strategy on this library.
    lightning: str | None = None
    # The warning for each sign that the port cannot run, or runs differently, by its name.
    cautions: Mapping[str, str] = field(default_factory=dict)

    @property
    def front_ends(self) -> tuple[FrontEnd, ...]:
        """The modules that belong to a framework."""
        return tuple(each for each in self.modules if not each.whole)

    @property
    def project(self) -> str:
        """The name of the requirement, without a version."""
        return self.requirement.partition("==")[0]

    @property
    def lacking(self) -> frozenset[str]:
        """The members of Horovod's front ends for which there is advice."""
        return frozenset(" ".join(self.advice).split()) - {"comm", "tensorflow", "keras", "mxnet"}

    def meaning(self, path: tuple[str, ...]) -> Meaning:
        """Return the front end and the member that a dotted path into Horovod refers to."""
        return meaning(path, self.modules)

    def advice_for(self, name: str) -> str | None:
        return next((text for names, text in self.advice.items() if name in names.split()), None)

    def lack(self, spelling: str, name: str) -> str:
        """Return the message that the library lacks `spelling`, with the advice for `name`."""
        advice = self.advice_for(name) or "Replace it, and run migrate again."
        return f"{self.title} has nothing like {spelling}\n{advice}"
