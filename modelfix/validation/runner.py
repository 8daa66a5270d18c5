"""Run an export and its source on samples, and compare their outputs without any allowance."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from modelfix.core.options import Options
from modelfix.validation.child import CRASHED, REJECTED, Arrays, ChildError, Facts, patience
from modelfix.validation.comparison.compare import (
    DEFAULT_RTOL,
    FLOAT16_RTOL,
    Difference,
    Tolerance,
    layout_difference,
)
from modelfix.validation.comparison.parts import compare_parts
from modelfix.validation.comparison.rounding import Noise
from modelfix.validation.precision.reduction import Reduction
from modelfix.validation.recording import Named, Recording
from modelfix.validation.runtime import NO_DEVICE
from modelfix.validation.samples.kinds import UNIT
from modelfix.validation.samples.reading import Reading
from modelfix.validation.samples.sampler import Recipe
from modelfix.validation.trial import Result, Trial

# Noise widens the tolerance up to this share of an output's largest value.
LARGEST_NOISE = 1e-2

Outcome = Arrays | ChildError


@dataclass(eq=False)
class Sample:
    """One set of inputs, with the export's outputs (`got`) and the source's (`want`).

    A sample that `is_basic` is one of the first few, which every validation tries.
    """

    recipe: Recipe
    values: Arrays
    is_basic: bool = False
    recorded: Named = field(default_factory=dict)
    got: Arrays = field(default_factory=list)
    want: Arrays = field(default_factory=list)
    # By the place of each output: from the source, and from the recorded answers.
    differences: dict[int, Difference] = field(default_factory=dict)
    from_record: dict[int, Difference] = field(default_factory=dict)
    export_error: ChildError | None = None
    source_error: ChildError | None = None
    dropped: str = ""
    # The number of a quantized export's calibrated ranges that it leaves.
    ranges_left: int = 0
    notes: list[str] = field(default_factory=list)
    # By the place of each graph in the reading.
    noise: dict[int, list[Noise] | None] = field(default_factory=dict)

    @property
    def passed(self) -> bool:
        """Whether the export ran, and agrees with the source."""
        return not self.export_error and all(each.passed for each in self.differences.values())

    @property
    def must_pass(self) -> bool:
        """Whether a difference on this sample can never be put down to an unstable source.

        A network can be chaotic far from its training data, but not on values from 0 to 1.
        """
        return self.is_basic and self.recipe.spread == UNIT

    @property
    def makes_nan(self) -> bool:
        return any(x.dtype.kind == "f" and np.isnan(x).any() for x in self.want)

    @property
    def makes_infinity(self) -> bool:
        return any(x.dtype.kind == "f" and np.isinf(x).any() for x in self.want)


class Runner:
    """Runs an export and its source on samples, and compares their outputs.

    `runtime` and `source` hold the facts that each side reported, once it has run.
    """

    def __init__(
        self,
        trial: Trial,
        reading: Reading,
        options: Options,
        recording: Recording | None = None,
    ) -> None:
        self.trial, self.reading = trial, reading
        self.reduction = Reduction(trial, reading, options, recording)
        self.options, self.recording = options, recording
        self.runtime: Facts = {}
        self.source: Facts = {}
        self._patience = float("inf")

    @property
    def tolerance(self) -> Tolerance:
        rtol = FLOAT16_RTOL if self.source.get("float16") else DEFAULT_RTOL
        options = self.options
        return Tolerance(rtol if options.rtol is None else options.rtol, options.atol)

    @property
    def is_judged_by_limits(self) -> bool:
        """Whether the limits for reduced precision take the place of the tolerance."""
        return self.reduction.replaces_tolerance(self.source)

    def run(self, samples: list[Sample]) -> None:
        """Run both sides on samples, and compare the outputs without any allowance."""
        with self.patiently():
            ours = self._export([sample.values for sample in samples])
            # What the export rejects, the source mostly does too, and one rejection fails a batch.
            usual = [s for s, got in zip(samples, ours, strict=True) if isinstance(got, list)]
            answers = dict(zip(usual, self._source([s.values for s in usual]), strict=True))
            theirs = [answers.get(s) or self._source([s.values])[0] for s in samples]
        self._note(samples, ours, theirs)

    def patiently(self) -> AbstractContextManager[None]:
        """Return a context in which a run that a loop keeps going counts as rejected."""
        return patience(self._patience)

    def _export(self, samples: list[Arrays]) -> list[Outcome]:
        def run(some: list[Arrays]) -> Result:
            # Once a sample has left the GPU, the rest stay on the CPU, and the report says why.
            if self.runtime.get("no_cuda"):
                return replace(self.trial, device="cpu").export(some)
            self.runtime, results = self.trial.export(some)
            return self.runtime, results

        return self._each(run, samples, is_loaded=bool(self.runtime))

    def _source(self, samples: list[Arrays]) -> list[Outcome]:
        def run(some: list[Arrays]) -> Result:
            self.source, results = self.trial.source(some)
            return self.source, results

        # A framework's error does not say whether the model or the sample is the cause.
        return self._each(run, samples, is_loaded=True)

    def _each(
        self, run: Callable[[list[Arrays]], Result], samples: list[Arrays], is_loaded: bool
    ) -> list[Outcome]:
        """Return each sample's outputs or error. If they fail together, each is run alone."""
        if not samples:
            return []
        # A job that never ends must not cost the time limit twice.
        if len(samples) == 1 or self._patience == float("inf"):
            try:
                return [*run(samples)[1]]
            except ChildError as error:
                if error.kind == NO_DEVICE:
                    raise
                is_about_a_sample = error.kind == REJECTED or (
                    is_loaded and error.kind in ("", CRASHED)
                )
                if len(samples) == 1 or not is_about_a_sample:
                    return [error] * len(samples)
        return [self._each(run, [sample], is_loaded)[0] for sample in samples]

    def _note(self, samples: list[Sample], ours: list[Outcome], theirs: list[Outcome]) -> None:
        """Store the outcomes of the export (`ours`) and the source, and their differences."""
        if self.reduction.reason(self.source):
            wanted = [dict(enumerate(each)) for each in theirs if isinstance(each, list)]
            self.reduction.note_usual([*wanted, *map(self._answers, samples)])
        for sample, got, want in zip(samples, ours, theirs, strict=True):
            if isinstance(want, ChildError):
                sample.source_error = want
            else:
                sample.want = want
            if isinstance(got, ChildError):
                sample.export_error = got
                continue
            sample.got = got
            sample.differences = self._differences(got, sample.want)
            for place, answer in self._answers(sample).items():
                tolerance = self._recorded_tolerance(sample, place)
                sample.from_record[place] = self._compare(got, place, answer, tolerance)

    def _answers(self, sample: Sample) -> dict[int, NDArray[Any]]:
        """Return a sample's recorded answers, by the index of their output."""
        names = enumerate(fetch.name for fetch in self.trial.fetches)
        return {place: sample.recorded[name] for place, name in names if name in sample.recorded}

    def _recorded_tolerance(self, sample: Sample, place: int) -> Tolerance:
        assert self.recording
        name, tolerance = self.trial.fetches[place].name, self.tolerance
        is_half = sample.recorded[name].dtype == "float16"
        rtol = FLOAT16_RTOL if is_half else self.recording.rtol.get(name)
        if self.options.rtol is None and rtol and tolerance.rtol < rtol:
            tolerance = replace(tolerance, rtol=min(rtol, LARGEST_NOISE))
            sample.notes.append(
                f"The tolerance of {name} is {tolerance.rtol:.2g} of its largest "
                "value, for float16 or for noise in the source when it was recorded"
            )
        return tolerance

    def _compare(
        self, got: Arrays, place: int, want: NDArray[Any], tolerance: Tolerance
    ) -> Difference:
        if self.is_judged_by_limits:
            return self.reduction.judged(place, got[place], want, tolerance)
        whole = tolerance.compare(got[place], want)
        # A wider tolerance is stated as a share of the largest value, and means just that.
        if tolerance.rtol > DEFAULT_RTOL:
            return whole
        return compare_parts(got[place], want, whole, tolerance)

    def _differences(self, got: Arrays, want: Arrays) -> dict[int, Difference]:
        """Compare each output. Of a random one, only the shape and the type count."""
        return {
            place: Difference(0, 0, 1)
            if self.trial.fetches[place].is_random and not layout_difference(got[place], theirs)
            else self._compare(got, place, theirs, self.tolerance)
            for place, theirs in enumerate(want)
        }
