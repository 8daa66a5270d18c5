"""Run an export and its source on samples, and keep how they differ."""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from modelfix.options import Options
from modelfix.validation import diagnosis
from modelfix.validation.child import CRASHED, REJECTED, Arrays, ChildError, Facts, patience
from modelfix.validation.compare import (
    DEFAULT_RTOL,
    FLOAT16_RTOL,
    Difference,
    Tolerance,
    layout_difference,
)
from modelfix.validation.kinds import UNIT
from modelfix.validation.parts import compare_parts
from modelfix.validation.reading import Reading
from modelfix.validation.recording import Named, Recording
from modelfix.validation.rounding import Noise, measure_noise
from modelfix.validation.runtime import NO_DEVICE
from modelfix.validation.samples import Recipe, Sampler
from modelfix.validation.trial import Result, Trial, side_by_side

# Noise widens the tolerance up to this share of an output's largest value.
LARGEST_NOISE = 1e-2
JITTERS = 3
# This many runs show whether an output's shape is random.
RANDOM_RUNS = 6
# With a loop, a sample gets this many seconds, and so many times what the first ones took.
LEAST_PATIENCE, PATIENCE_FACTOR = 10, 5

# Why a sample is dropped. Each follows "a sample" in a sentence.
REJECTED_BY_SOURCE = "that the source rejects"
SOURCE_GIVES_NAN = "on which the source itself gives NaN"
SOURCE_IS_UNSTABLE = "on which the source itself is unstable"

Outcome = Arrays | ChildError


@dataclass(eq=False)
class Sample:
    """One input with both sides' outputs. A sample that `is_basic` is one of the first few."""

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
    notes: list[str] = field(default_factory=list)
    # By the place of each graph in the reading.
    noise: dict[int, list[Noise] | None] = field(default_factory=dict)

    @property
    def passed(self) -> bool:
        """Whether the export ran, and agrees with the source."""
        return not self.export_error and all(each.passed for each in self.differences.values())

    @property
    def must_pass(self) -> bool:
        """Far from its training data a network can be chaotic, but not on values from 0 to 1."""
        return self.is_basic and self.recipe.spread == UNIT

    @property
    def makes_nan(self) -> bool:
        return any(x.dtype.kind == "f" and np.isnan(x).any() for x in self.want)

    @property
    def makes_infinity(self) -> bool:
        return any(x.dtype.kind == "f" and np.isinf(x).any() for x in self.want)


class Evidence:
    """The samples that were `tried`. A source that ran on none has a `source_error`."""

    def __init__(
        self,
        trial: Trial,
        reading: Reading,
        sampler: Sampler,
        options: Options,
        recording: Recording | None = None,
    ) -> None:
        self.trial, self.reading, self.sampler = trial, reading, sampler
        self.options, self.recording = options, recording
        self.tried: list[Sample] = []
        self.runtime: Facts = {}
        self.source: Facts = {}
        self.source_error: ChildError | None = None
        # The outputs that were judged as rounding noise around zero, by their places.
        self.near_zero: set[int] = set()
        self._patience = float("inf")

    @property
    def samples(self) -> list[Sample]:
        """The samples that count, and on which the export ran."""
        return [each for each in self.tried if not each.dropped and not each.export_error]

    @property
    def failed(self) -> list[Sample]:
        return [each for each in self.tried if not each.dropped and not each.passed]

    @property
    def dropped(self) -> Counter[str]:
        return Counter(each.dropped for each in self.tried if each.dropped)

    @property
    def tolerance(self) -> Tolerance:
        rtol = FLOAT16_RTOL if self.source.get("float16") else DEFAULT_RTOL
        options = self.options
        return Tolerance(rtol if options.rtol is None else options.rtol, options.atol)

    def worst_differences(self) -> dict[int, Difference]:
        """Return, by its place, how each output that was compared did on its worst sample."""
        found: dict[int, list[Difference]] = {}
        for sample in self.samples:
            for place, difference in (*sample.differences.items(), *sample.from_record.items()):
                found.setdefault(place, []).append(difference)
        return {place: max(found[place], key=lambda d: d.badness) for place in sorted(found)}

    def references(self, differing: bool = False) -> str:
        """Return what the export was compared with, or only what it is `differing` from."""
        names = []
        if self.source and not (differing and not self.failed):
            names.append(self.source["name"])
        recorded = [d for sample in self.samples for d in sample.from_record.values()]
        if self.recording and any(not (differing and d.passed) for d in recorded):
            names.append(self.recording.reference)
        return " and ".join(names)

    def drawn(self, recipe: Recipe, is_basic: bool = False) -> Sample:
        return Sample(recipe, self.sampler.draw(recipe), is_basic)

    def begin(self, samples: list[Sample], in_stages: bool = False) -> None:
        """Try the first samples, which load both models. Raise `ChildError` if the export fails.

        A slow model is compared `in_stages` at once, so that a near-tie costs no second run.
        """
        started = time.monotonic()
        self.tried += samples
        if in_stages:
            self._pass_in_stages(samples)
        if rest := [sample for sample in samples if not sample.got]:
            values = [sample.values for sample in rest]
            ours, theirs = side_by_side(lambda: self._export(values), lambda: self._source(values))
            self._note(rest, ours.result(), theirs.result())
        if not self.source:
            self.source_error = samples[0].source_error
        errors = [sample.export_error for sample in samples if sample.export_error]
        if errors and (len(errors) == len(samples) or not self.source or self.recording):
            raise errors[0]
        if "Loop" in self.reading.operators:
            self._patience = LEAST_PATIENCE + PATIENCE_FACTOR * (time.monotonic() - started)
        self.settle(samples)

    def run_export_alone(self, sample: Sample) -> None:
        """Keep a sample that only shows whether the outputs change, if the export takes it."""
        (got,) = self._export([sample.values])
        if isinstance(got, ChildError):
            self.add([sample])
            return
        sample.got = got
        sample.notes.append("The model is slow, so one sample was compared: --effort adds more")
        self.tried.append(sample)

    def add(self, samples: list[Sample]) -> None:
        """Try further samples, and keep them."""
        self.run(samples)
        self.tried += samples
        if self.source:
            self.source_error = None
        self.settle(samples)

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

    def reject_all(self) -> None:
        """Drop the samples so far, none of which the source took."""
        for sample in self.tried:
            sample.dropped = REJECTED_BY_SOURCE

    def settle(self, samples: list[Sample]) -> None:
        """Drop the samples that prove nothing, and pass the differences that rounding explains."""
        for sample in samples:
            sample.dropped = sample.dropped or self._reason_to_drop(sample)
        samples = [each for each in samples if not each.dropped and not each.export_error]
        self._allow_for_random_sizes(samples)
        for sample in samples:
            self._allow_for_scale(sample, sample.from_record, self._answers(sample))
        for sample in (each for each in samples if not each.passed):
            self._allow_for_rounding(sample)
            if not sample.passed and not sample.dropped:
                return  # The verdict is settled.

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

        # Only onnxruntime's errors say whether the model or the sample is the cause.
        return self._each(run, samples, is_loaded=True)

    def _each(
        self, run: Callable[[list[Arrays]], Result], samples: list[Arrays], is_loaded: bool
    ) -> list[Outcome]:
        """Run all samples at once. If that fails, run each alone to learn which ones do."""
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

    def _reason_to_drop(self, sample: Sample) -> str:
        if self.recording:
            return ""  # The user chose these inputs.
        if sample.source_error:
            is_rejected = self.source or not sample.is_basic
            return REJECTED_BY_SOURCE if is_rejected else ""
        if sample.passed:
            return ""
        basic = [each for each in self.tried if each.is_basic and each.want]
        # Runtimes pass NaN on differently, so a sample that makes one is no evidence.
        if sample.makes_nan and (not sample.is_basic or not all(x.makes_nan for x in basic)):
            return SOURCE_GIVES_NAN
        if sample.is_basic or not basic:
            return ""
        if sample.makes_infinity and not basic[0].makes_infinity:
            return SOURCE_GIVES_NAN
        # Given an input smaller than its kernel, one runtime raises and another returns nothing.
        pairs = zip(sample.recipe.shapes, basic[0].recipe.shapes, strict=True)
        is_smaller = any(
            a < b for ours, usual in pairs for a, b in zip(ours[1:], usual[1:], strict=True)
        )
        is_emptied = any(0 in x.shape for x in sample.want) and all(x.size for x in basic[0].want)
        return REJECTED_BY_SOURCE if is_smaller and is_emptied and not self.reading.decides else ""

    def _allow_for_random_sizes(self, samples: list[Sample]) -> None:
        """Pass an output whose length is random too, such as that of synthesised speech."""
        for place, fetch in enumerate(self.trial.fetches):
            odd = [s for s in samples if s.differences and not s.differences[place].passed]
            if not fetch.is_random or not odd:
                continue
            again = self._source([odd[0].values] * RANDOM_RUNS)
            shapes = {each[place].shape for each in again if isinstance(each, list)}
            if shapes - {odd[0].want[place].shape}:
                for sample in odd:
                    got, want = sample.got[place], sample.want[place]
                    if (got.ndim, got.dtype) == (want.ndim, want.dtype):
                        sample.differences[place] = Difference(0, 0, 1)

    def _allow_for_rounding(self, sample: Sample) -> None:
        if not all(each.passed or each.part for each in sample.differences.values()):
            self._pass_in_stages([sample])
        self._allow_for_scale(sample, sample.differences, dict(enumerate(sample.want)))
        if sample.passed or any(each.part for each in sample.differences.values()):
            return
        if not sample.must_pass and self._is_unstable(sample):
            sample.dropped = SOURCE_IS_UNSTABLE
        elif not _makes_ties(sample) and not (sample.is_basic and self.options.rtol is not None):
            self._allow_for_noise(sample)

    def _pass_in_stages(self, samples: list[Sample]) -> None:
        """Compare stage by stage. Where every stage agrees, that result stands for the sample."""
        try:
            staged = diagnosis.in_stages(self.trial, [s.values for s in samples], self.tolerance)
        except ChildError:
            return
        if not staged:
            return
        (runtime, ours), (source, theirs) = staged
        for sample, got, want in zip(samples, ours, theirs, strict=True):
            differences = self._differences(got, want)
            if all(each.passed or each.part for each in differences.values()):
                self.runtime, self.source = self.runtime or runtime, self.source or source
                sample.got, sample.want, sample.differences = got, want, differences
                sample.notes.append(
                    "Compared in stages, since rounding can turn a near-tie: up to each sort, "
                    "threshold or suppression, and on from the same numbers"
                )

    def _noise(self, sample: Sample, graph: int) -> list[Noise] | None:
        if graph not in sample.noise:
            with patience(10 * self._patience):
                sample.noise[graph] = measure_noise(self.reading.graphs[graph].file, sample.values)
        return sample.noise[graph]

    def _allow_for_scale(
        self, sample: Sample, differences: dict[int, Difference], wanted: dict[int, NDArray[Any]]
    ) -> None:
        """Judge small values that differ by the size of the numbers that they were made from."""
        for place, difference in differences.items():
            got, want = sample.got[place], wanted[place]
            if difference.part:
                # This can only undo the stricter rule for parts, so the export's noise counts too.
                measured = (self._noise(sample, n) for n in range(len(self.reading.graphs)))
                noises = [each[place] for each in measured if each]
                differences[place] = diagnosis.parts_with_noise(got, want, self.tolerance, noises)
            elif diagnosis.may_be_near_zero(difference) and (own := self._noise(sample, 0)):
                differences[place] = diagnosis.near_zero(want, difference, own[place])
                if differences[place].passed:
                    self.near_zero.add(place)
                    sample.notes.append(
                        f"Where {self.trial.fetches[place].name} is rounding noise around zero, "
                        "it is judged by the size of the numbers that make it"
                    )

    def _is_unstable(self, sample: Sample) -> bool:
        """Return whether rounding within the source explains every difference."""
        noises = self._noise(sample, 0)
        by_value = _makes_ties(sample) and self.reading.decides
        return noises is not None and all(
            diagnosis.is_explained(sample.got[n], sample.want[n], each, noises[n], by_value)
            for n, each in sample.differences.items()
            if not each.passed
        )

    def _allow_for_noise(self, sample: Sample) -> None:
        old = [*sample.differences.values()]
        # One change of the last bits can happen to move little. A large error is worth no retry.
        is_small = all(each.error <= LARGEST_NOISE * each.scale for each in old)
        for _ in range(JITTERS if is_small else 1):
            shaken = self.sampler.jittered(sample.values)
            try:
                widened = diagnosis.with_noise(self.trial, shaken, sample.want, old, self.tolerance)
            except ChildError:
                return
            if all(difference.passed for difference in widened):
                break
        else:
            return
        changed = [new for new, before in zip(widened, old, strict=True) if new != before]
        if sample.is_basic and all(x.tolerance <= LARGEST_NOISE * x.scale for x in changed):
            sample.differences = dict(enumerate(widened))
            sample.notes.append(
                f"The tolerance is widened to {diagnosis.NOISE_FACTOR} times the change in the "
                "source's own result under another rounding"
            )
        elif not sample.must_pass:
            sample.dropped = SOURCE_IS_UNSTABLE


def _makes_ties(sample: Sample) -> bool:
    kinds = (sample.recipe.spread, *sample.recipe.own.values())
    return not sample.is_basic and any(kind.makes_ties for kind in kinds)
