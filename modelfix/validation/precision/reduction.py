"""Say whether an export computes in less precision than its source, and hold it to the limits."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from statistics import median
from typing import Any

from numpy.typing import NDArray

from modelfix.core.options import Options
from modelfix.validation.child import Facts
from modelfix.validation.comparison.compare import Difference, Tolerance
from modelfix.validation.graphs.outline import Outline
from modelfix.validation.precision.measures import Closeness, Limits, closeness_of, power
from modelfix.validation.recording import Recording
from modelfix.validation.samples.reading import Reading
from modelfix.validation.trial import Trial

QUANTIZED = "quantized"
_QUANTIZED_OPERATOR = re.compile("[Qq]uantize|^Q(Linear|Gemm|Attention|Embed)|Integer|NBits|Bnb4")
# Any finite difference is within this, so only the shapes, the types and the NaNs count.
_ANY_VALUES = Tolerance(1.0)


class Reduction:
    """The reduced precision of one export, and the user's `limits` for it.

    `kinds` are those of "float16", "bfloat16" and "quantized" that the export has.
    """

    def __init__(
        self, trial: Trial, reading: Reading, options: Options, recording: Recording | None
    ) -> None:
        self.limits = Limits.of(options)
        self.kinds = precisions(reading.graphs[-1].outline)
        self._trial, self._has_rtol = trial, options.rtol is not None
        answers = [x for each in (recording.outputs if recording else ()) for x in each.values()]
        self._has_answers = bool(answers)
        self._shared = {x.dtype.name for x in answers}
        self._shared.update(*(precisions(graph.outline) for graph in reading.graphs[:-1]))
        self._usual_powers: dict[int, float] = {}

    @property
    def is_calibrated(self) -> bool:
        """Whether samples must keep to the ranges that the export was quantized for."""
        if self._trial.imprecision:
            return QUANTIZED in self.kinds
        is_compared = self._trial.is_foreign and self._trial.reference is not None
        return is_compared and QUANTIZED in self.kinds - self._shared

    def reason(self, source: Facts) -> str:
        """Return a clause on why the numbers cannot agree closely, or "" if they must.

        `source` has the facts of the reference, once it has run.
        """
        if self._trial.imprecision:
            return self._trial.imprecision
        if not (self._trial.is_foreign and (source or self._has_answers)):
            return ""
        shared = self._shared | {*source.get("precisions", ())}
        if source.get("float16"):
            shared.add("float16")
        if own := " and ".join(sorted(self.kinds - shared)):
            return f"the export is {own}" + (", and its source is not" if source else "")
        # Two runtimes in bfloat16 never agree within a usual tolerance.
        if self.kinds and (self.limits.are_stated or "bfloat16" in self.kinds):
            return f"the export and its source are both {' and '.join(sorted(self.kinds))}"
        return ""

    def replaces_tolerance(self, source: Facts) -> bool:
        """Return whether each sample is judged by the limits, with no allowance for rounding.

        If no limit is stated either, every sample passes for now, and is measured for the report.
        """
        is_open = bool(source) and not self._has_rtol
        return (self.limits.are_stated or is_open) and bool(self.reason(source))

    def note_usual(self, answers: Iterable[Mapping[int, NDArray[Any]]]) -> None:
        """Learn each output's usual strength from the first samples that have answers for it."""
        powers = defaultdict(list)
        for place, array in (pair for each in answers for pair in each.items()):
            if place not in self._usual_powers and array.dtype.kind == "f" and array.size:
                powers[place].append(power(array))
        self._usual_powers |= {place: median(each) for place, each in powers.items()}

    def closeness(self, place: int, got: NDArray[Any], want: NDArray[Any]) -> Closeness:
        """Return how close the float output at this place is, on one sample."""
        return closeness_of(got, want, self._usual_powers.get(place, 0))

    def judged(
        self, place: int, got: NDArray[Any], want: NDArray[Any], tolerance: Tolerance
    ) -> Difference:
        """Return an output's difference on one sample, judged by the limits for single samples."""
        difference = _ANY_VALUES.compare(got, want)
        if difference.cause and not (want.dtype.kind == "U" and got.shape == want.shape):
            return difference
        if want.dtype.kind != "f":
            return replace(difference, is_within_limits=True)
        return replace(
            difference,
            tolerance=tolerance.atol + tolerance.rtol * difference.scale,
            is_within_limits=not self.limits.shortfall(self.closeness(place, got, want)),
        )


def precisions(outline: Outline) -> set[str]:
    """Return those of "float16", "bfloat16" and "quantized" that a graph has."""
    types = map(outline.dtype, (*outline.inputs, *outline.stored, *outline.makers))
    found = {"float16", "bfloat16"}.intersection(types)
    for node in outline.nodes:
        # Some tools store the weights as bytes, and scale them with plain operators.
        stored = outline.stored.get(node.input[0]) if node.op_type == "Cast" else None
        has_bytes = stored and len(stored.dims) > 1 and outline.dtype(stored.name) == "int8"
        if has_bytes or _QUANTIZED_OPERATOR.search(node.op_type):
            found.add(QUANTIZED)
    return found
