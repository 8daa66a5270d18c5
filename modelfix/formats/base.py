"""What the pipeline needs of a format."""

from __future__ import annotations

from abc import ABC, abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from modelfix.core.findings import Finding, Rule
from modelfix.core.graph import Model
from modelfix.core.interface import Destination, Inference, Lowered
from modelfix.core.options import Options
from modelfix.core.results import Inspection, Validation
from modelfix.transforms.steps import Step, run_steps, steps_in

if TYPE_CHECKING:
    from modelfix.validation.references import Reference, Repaired


class Format(ABC):
    """One source format. The methods are in the order in which a run calls them."""

    name: ClassVar[str]
    # How its files' names end, in lower case. Where no content can be read, as in an archive's
    # listing or for a dangling link, these say that a file may be a model.
    suffixes: ClassVar[tuple[str, ...]] = ()
    # The rules for its faults that no transform mends, beyond those of all formats.
    faults: ClassVar[tuple[Rule, ...]] = ()
    # Whether its library can abort or write to the terminal, so that even one model runs apart.
    needs_own_process: ClassVar[bool] = False
    # Whether the repaired model and the export are one file.
    is_own_export: ClassVar[bool] = False

    @abstractmethod
    def claims(self, path: Path) -> bool:
        """Return whether a path names one model of this format. It may be a folder."""

    @abstractmethod
    def source_for(self, path: Path) -> Path:
        """Return the one path that stands for a model, whichever of its files was named."""

    @abstractmethod
    def sources_in(self, folder: Path, names: list[str]) -> list[Path]:
        """Return the models among the files of a folder."""

    @abstractmethod
    def model_name(self, source: Path) -> str:
        """Return the name for the export and the output folder."""

    def is_weights(self, path: Path) -> bool:
        """Return whether a path is a weights file, so that to name it is to choose it."""
        return False

    def has_signature(self, model: Model) -> bool:
        """Return whether the model states its outputs by key, in no order."""
        return False

    @abstractmethod
    def load(self, source: Path, options: Options) -> Model:
        """Return the model. Its weights stay on disk. Raise `Refusal` if it cannot be read."""

    def steps(self) -> list[Step]:
        """Return the repairs in the format's package `transforms` and the shared ones, in order."""
        return steps_in(f"{type(self).__module__.rpartition('.')[0]}.transforms")

    def transform(self, model: Model, options: Options) -> list[Finding]:
        """Repair a model in place, and return the findings."""
        return run_steps(self.steps(), model, options)

    @abstractmethod
    def prepare(self, model: Model, options: Options) -> Inference:
        """Return a copy of the repaired model that computes its outputs for inference."""

    @abstractmethod
    def lower(
        self, model: Model, inference: Inference, options: Options
    ) -> tuple[Lowered | None, list[Finding]]:
        """Return the export and the findings. The export is None if an error prevents it."""

    @abstractmethod
    def reference(self, model: Model, inference: Inference, options: Options) -> Reference:
        """Return the source framework on the original files, told only what the user stated."""

    def repaired(self, model: Model, folder: Destination, options: Options) -> Repaired | None:
        """Return the staged repair, if its writer translates it, so that it needs a proof too."""
        return None

    def damage(self, source: Path, options: Options) -> list[str]:
        """Return a line for each part of a model's files that its framework would not have written.

        This is asked only after an error that no stage foresaw. Many models work with such a part.
        """
        return []

    def with_measurements(self, finding: Finding, validation: Validation) -> Finding:
        """Return a repair's finding, with the figures that it needed a validation for."""
        return finding

    @abstractmethod
    def inspect(
        self, model: Model, inference: Inference | None, lowered: Lowered | None
    ) -> Inspection:
        """Return the model's description, from the stages that succeeded."""
