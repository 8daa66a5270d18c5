"""The source frameworks, running the original files. They share no code with the other stages.

Each format has a package here. It is told what the user stated, and decides the rest by itself.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol, runtime_checkable

from modelfix.core.graph import Graph, Node, Value
from modelfix.core.interface import Place
from modelfix.validation.child import Arrays, Facts

NOT_INSTALLED = "not installed"
NO_SOURCE = "no source"


class Reference(Protocol):
    def run(
        self,
        feeds: Sequence[Place],
        outputs: Sequence[Place],
        samples: Sequence[Arrays],
        inner: Sequence[Place] = (),
    ) -> tuple[Facts, list[Arrays]]:
        """Return facts about the run, and each sample's `outputs` followed by `inner`.

        An inner tensor is given as its node computes it, even if its readers are fed another value.
        The facts are the framework's `name`, the `edits` made to the graph, and `float16`.
        """


class Repaired(Protocol):
    """The repaired file in today's framework, for a format whose writer translates the model."""

    @property
    def path(self) -> Path: ...

    @property
    def needs_code(self) -> bool:
        """Whether it runs the user's code, which may be what fails."""

    def run(
        self, feeds: Sequence[Place], outputs: Sequence[Place], samples: Sequence[Arrays]
    ) -> tuple[Facts, list[Arrays]]:
        """Return facts about the run, and each sample's `outputs`."""


@runtime_checkable
class IsCode(Protocol):
    """A source that has no graph to read. Only a run shows its layers, and whether it is random."""

    def trace(self, inputs: Sequence[Node], sample: Arrays) -> tuple[Graph, list[Value | None]]:
        """Return the layers that a sample goes through, and each output's place among them."""


@runtime_checkable
class HasOtherKernels(Protocol):
    def with_other_kernels(self) -> Reference:
        """Return a reference in the same framework whose kernels round differently."""
