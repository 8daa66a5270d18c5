"""What the later stages hand on: the part of a model that is exported, and how to try it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

from modelfix.core.findings import Finding
from modelfix.core.graph import Graph, Node, Origin, Value
from modelfix.core.results import Assumption, Export

# Is called with a few words as each stage starts.
Progress = Callable[[str], None]


class Place(NamedTuple):
    """A tensor in the source file. One of the file's own outputs also has its `head` number."""

    origin: Origin
    port: int = 0
    head: int | None = None


@dataclass(frozen=True)
class Feed:
    """An input. With a `constant`, it is fed that value and is no input of the export."""

    name: str
    node: Node
    place: Place
    sizes: tuple[int | str | None, ...] | None = None
    dtype: str | None = None
    constant: Any = None


@dataclass(frozen=True)
class Fetch:
    """An output of the export. One that `is_random` depends on a draw, and is not compared."""

    name: str
    value: Value
    place: Place
    is_random: bool = False


@dataclass(frozen=True)
class Inference:
    """A copy of a graph that holds what its outputs need at inference, and nothing else."""

    graph: Graph
    feeds: list[Feed]
    fetches: list[Fetch]
    notes: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    assumptions: list[Assumption] = field(default_factory=list)


# index: below a limit. length: from 1 to a limit. boxes: the images, height and width that they
# lie in. image size: the height and width to state.
Meaning = Literal["index", "length", "boxes", "image size"]
Uses = tuple[tuple[Meaning, tuple[int, ...]], ...]


@dataclass(frozen=True)
class SampleInput:
    """One input at sizes that work. `uses` say what the graph takes its values for.

    `vocabulary` holds the values that the graph looks this input up among. In `free`, a name marks
    a size that may vary, and "" one without a name. Unless the input `is_settled`, the validation
    must find such sizes by trying. `uses_at` returns the uses at other sizes, given by their names,
    or None if the graph does not take those.
    """

    feed: Feed
    shape: tuple[int, ...]
    dtype: str
    uses: Uses = ()
    vocabulary: tuple[str | int, ...] = ()
    free: tuple[str | None, ...] = ()
    is_settled: bool = False
    uses_at: Callable[[Mapping[str, int]], Uses | None] | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Probe:
    """An inner tensor that can be compared, with its name in the export and place in the source.

    It is `decisive` if it is sorted, ranked or rounded next. If it holds sorted indices, `ranks`
    has the ONNX name of the sorted tensor, and the axis. `axes` transpose the export's tensor into
    the source's layout.
    """

    onnx_name: str
    place: Place
    op: str
    decisive: bool
    value_count: int
    ranks: tuple[str, int | None] | None = None
    axes: tuple[int, ...] | None = None


@dataclass(frozen=True)
class Lowered:
    """An export, not yet written. `files` gives its content, for the model's name.

    `samples` has the inputs at one set of sizes, and at a second if any size is free.
    `imprecision` is a clause on why the export cannot agree closely with its source, such as "the
    source is quantized". With one, the export is judged by the limits for reduced precision.
    """

    export: Export
    files: Callable[[str], Mapping[str, Iterable[bytes]]]
    samples: list[list[SampleInput]]
    probes: list[Probe]
    multiplications: int
    imprecision: str = ""


class Destination(Protocol):
    """Where a repair's files go. They are staged, and appear only when they are published."""

    path: Path

    def require_access(self) -> None:
        """Raise `Refusal` if this user may not write there."""

    def stage(self, files: Mapping[str, Iterable[bytes]], sources: Iterable[Path]) -> None:
        """Write files out of sight. Raise `Refusal` if one would replace one of the `sources`."""

    def staged(self, name: str) -> Path:
        """Return where a staged file is."""

    def leave_out(self, name: str) -> None:
        """Do not publish a staged file, and remove an earlier run's along with its export."""

    def publish(self, rejected: bool) -> list[Path]:
        """Put the files in place, and return them. A `rejected` export is not named `.onnx`."""

    def withdraw(self) -> None:
        """Remove the export of an earlier run, and publish nothing."""
