"""What the pipeline needs of a format."""

from __future__ import annotations

from abc import ABC, abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from modelfix.core.findings import Finding, Rule
from modelfix.core.graph import Model
from modelfix.core.interface import Inference, Lowered
from modelfix.core.options import Options
from modelfix.core.results import Inspection
from modelfix.transforms.steps import Step, run_steps, steps_in

if TYPE_CHECKING:
    from modelfix.validation.references import Reference


class Format(ABC):
    name: ClassVar[str]
    # The rules for its faults that no transform mends, beyond those of all formats.
    faults: ClassVar[tuple[Rule, ...]] = ()
    # Whether its library can abort or write to the terminal, so that even one model runs apart.
    needs_own_process: ClassVar[bool] = False
    # Whether the repaired model and the export are one file.
    is_own_export: ClassVar[bool] = False

    @abstractmethod
    def claims(self, path: Path) -> bool:
        """Whether a path that a user gave names one model of this format. It may be a folder."""

    @abstractmethod
    def source_for(self, path: Path) -> Path:
        """The one path that stands for the model, whichever of its files was named."""

    @abstractmethod
    def sources_in(self, folder: Path, names: list[str]) -> list[Path]:
        """The models among these files of a folder."""

    @abstractmethod
    def model_name(self, source: Path) -> str:
        """What the export and the output folder are called after."""

    def is_weights(self, path: Path) -> bool:
        """Whether naming this path also chooses the weights."""
        return False

    def has_signature(self, model: Model) -> bool:
        """Whether the model states its outputs by key, in no order."""
        return False

    @abstractmethod
    def load(self, source: Path, options: Options) -> Model: ...

    def steps(self) -> list[Step]:
        """Return the repairs in the format's package `transforms` and the shared ones, in order."""
        return steps_in(f"{type(self).__module__.rpartition('.')[0]}.transforms")

    def transform(self, model: Model, options: Options) -> list[Finding]:
        """Repair a model in place, and return the findings."""
        return run_steps(self.steps(), model, options)

    @abstractmethod
    def prepare(self, model: Model, options: Options) -> Inference: ...

    @abstractmethod
    def lower(
        self, model: Model, inference: Inference, options: Options
    ) -> tuple[Lowered | None, list[Finding]]:
        """The result is None if a fault, or a missing weight, keeps an output from ONNX."""

    @abstractmethod
    def reference(self, model: Model, inference: Inference, options: Options) -> Reference: ...

    @abstractmethod
    def inspect(
        self, model: Model, inference: Inference | None, lowered: Lowered | None
    ) -> Inspection:
        """The model's description, as far as the stages got."""
