"""What the commands return. Field names are the keys of the JSON report."""

from dataclasses import dataclass, field
from typing import Literal

from modelfix.core.findings import Finding

Verdict = Literal["verified", "ran", "skipped", "failed"]
# Marks the fields that serve other reports than the JSON one.
UNLISTED = {"unlisted": True}


@dataclass(frozen=True)
class TensorInfo:
    """A string in `shape` names a free size; None is a size that follows from the free ones."""

    name: str
    shape: tuple[int | str | None, ...] | None
    dtype: str | None


@dataclass(frozen=True)
class Export:
    """The ONNX model's interface, and how it was chosen."""

    opset: int
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Assumption:
    """A choice that changes the numbers, and that the files do not settle.

    `choice` is a clause that can follow "if". `flags` are the command-line words that state it.
    """

    choice: str
    flags: tuple[str, ...]
    nodes: tuple[str, ...] = ()


@dataclass(frozen=True)
class OutputComparison:
    """One output on the sample where it did worst. The error is None if it is no finite number."""

    name: str
    max_abs_error: float | None
    tolerance: float
    passed: bool
    passing_rtol: float | None = None


@dataclass(frozen=True)
class Divergence:
    node: str
    op: str
    error: float | None


@dataclass(frozen=True)
class Unreached:
    """Something in the `graph` of the source or of the export that no sample reached."""

    kind: Literal["output", "branch", "comparison", "table", "graph"]
    graph: str
    node: str
    detail: str


@dataclass(frozen=True)
class Coverage:
    """The number of `samples` that count, and of those that were `dropped` as proving nothing."""

    samples: int
    dropped: int
    unreached: tuple[Unreached, ...]


@dataclass(frozen=True)
class Trigger:
    """When a mismatch shows, in words, and the sizes of the smallest input found to show it."""

    trigger: str
    input_shapes: dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class OutputPrecision:
    """`snr`, in dB, and `cosine` are those of the worst sample. `top1` is a share of all rows.

    A measure is None if the output has none, or if it is no finite number.
    """

    name: str
    snr: float | None
    cosine: float | None
    top1: float | None


@dataclass(frozen=True)
class LayerNoise:
    """The signal-to-noise ratio, in dB, of a layer that is given the source's exact inputs.

    `position` is its number in the order in which the layers run.
    """

    node: str
    op: str
    snr: float
    position: int


@dataclass(frozen=True)
class Precision:
    """Why an export is judged in reduced precision, by which limits, and with what result.

    The `layers` that add the most error come first.
    """

    reason: str
    min_snr: float | None
    min_cosine: float | None
    min_top1: float | None
    outputs: tuple[OutputPrecision, ...]
    layers: tuple[LayerNoise, ...]


@dataclass(frozen=True)
class Validation:
    provider: str
    reference: str | None = None
    reference_edits: tuple[str, ...] = ()
    input_shapes: tuple[dict[str, tuple[int, ...]], ...] = ()
    outputs: tuple[OutputComparison, ...] = ()
    first_divergence: Divergence | None = None
    notes: tuple[str, ...] = ()
    cpu_nodes: tuple[str, ...] = ()
    coverage: Coverage | None = None
    witness: Trigger | None = None
    precision: Precision | None = None


@dataclass(frozen=True)
class LayerError:
    """`error` is a share of the layer's largest value, or None if it is no finite number."""

    node: str
    op: str
    error: float | None
    passed: bool


@dataclass(frozen=True)
class DrawnNode:
    """`inputs` are places in the drawing, all before its own."""

    name: str
    op: str
    inputs: tuple[int, ...]
    is_at_fault: bool


@dataclass(frozen=True)
class Details:
    """What the HTML page shows beyond the JSON report. There is a drawing for each finding."""

    renames: tuple[tuple[str, str], ...] = ()
    drawings: tuple[tuple[DrawnNode, ...], ...] = ()
    layers: tuple[LayerError, ...] = ()


@dataclass(frozen=True)
class ModelReport:
    path: str
    format: str | None
    weights: str | None
    verdict: Verdict
    exit_code: int
    files: tuple[str, ...]
    findings: tuple[Finding, ...]
    export: Export | None
    validation: Validation | None
    resumed: bool = False
    sources: tuple[str, ...] = field(default=(), metadata=UNLISTED)
    details: Details = field(default=Details(), metadata=UNLISTED)
    seconds: float = field(default=0.0, metadata=UNLISTED, compare=False)
    assumptions: tuple[Assumption, ...] = ()


@dataclass(frozen=True)
class Report:
    """The result of `repair`, `check` or `validate`: one entry for each model."""

    models: tuple[ModelReport, ...]

    @property
    def exit_code(self) -> int:
        return max((model.exit_code for model in self.models), default=0)


@dataclass(frozen=True)
class Inspection:
    """What a model holds. `outputs` are those that `repair` would export."""

    path: str
    format: str
    weights: str | None
    inputs: tuple[TensorInfo, ...]
    labels: tuple[str, ...]
    outputs: tuple[TensorInfo, ...]
    other_outputs: tuple[str, ...]
    operators: dict[str, int]
    unsupported_operators: tuple[str, ...]
    tensors: tuple[TensorInfo, ...]


@dataclass(frozen=True)
class FileMigration:
    """One file that `migrate` changes, creates, or has to leave to a person."""

    path: str
    status: Literal["migrated", "created", "left"]
    diff: str
    findings: tuple[Finding, ...]


@dataclass(frozen=True)
class Migration:
    """The result of `migrate`. Files that have nothing to do with Horovod are only counted."""

    files: tuple[FileMigration, ...]
    files_read: int
    written: bool
    exit_code: int


Result = Report | Inspection | Migration
