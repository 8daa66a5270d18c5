"""Keep the samples that were tried, drop those that prove nothing, and allow for rounding."""

import time
from collections import Counter
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from modelfix.core.options import Options
from modelfix.validation.child import ChildError, patience
from modelfix.validation.comparison import diagnosis
from modelfix.validation.comparison.compare import Difference
from modelfix.validation.comparison.rounding import Noise, measure_noise
from modelfix.validation.recording import Recording
from modelfix.validation.references import IsCode
from modelfix.validation.runner import LARGEST_NOISE, Runner, Sample
from modelfix.validation.samples.calibration import Calibration
from modelfix.validation.samples.reading import Reading
from modelfix.validation.samples.sampler import Recipe, Sampler
from modelfix.validation.trial import Trial, side_by_side

# The source is run with its last bits changed up to this many times.
JITTERS = 3
# This many runs show whether an output, or its shape, is random.
RANDOM_RUNS = 6
# With a loop, a sample gets this many seconds, and so many times what the first ones took.
LEAST_PATIENCE, PATIENCE_FACTOR = 10, 5

# Why a sample is dropped. Each follows "a sample" in a sentence.
REJECTED_BY_SOURCE = "that the source rejects"
SOURCE_GIVES_NAN = "on which the source itself gives NaN"
SOURCE_IS_UNSTABLE = "on which the source itself is unstable"
OUT_OF_RANGE = "beyond the ranges that the export was calibrated for"


class Evidence(Runner):
    """The samples that a validation `tried`. `source_error` is set if the source ran on none."""

    def __init__(
        self,
        trial: Trial,
        reading: Reading,
        sampler: Sampler,
        options: Options,
        recording: Recording | None = None,
    ) -> None:
        super().__init__(trial, reading, options, recording)
        self.sampler = sampler
        is_calibrated = self.reduction.is_calibrated and not recording
        self.calibration = Calibration(trial, sampler.floats) if is_calibrated else None
        self.tried: list[Sample] = []
        self.source_error: ChildError | None = None
        # The outputs that were judged as rounding noise around zero, by their places.
        self.near_zero: set[int] = set()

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
        """Return a new sample with values drawn from a recipe. It has not been run."""
        return self.calibrated(Sample(recipe, self.sampler.draw(recipe), is_basic))

    def calibrated(self, sample: Sample) -> Sample:
        """Return the sample, moved into the export's calibrated ranges if it has any."""
        if self.calibration:
            sample.values, sample.ranges_left = self.calibration.fitted(
                sample.recipe, sample.values
            )
        return sample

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
        """Run a sample on the export alone, to see whether the outputs change, and keep it.

        If the export rejects it, the source is asked too.
        """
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

    def reject_all(self) -> None:
        """Drop the samples so far, none of which the source took."""
        for sample in self.tried:
            sample.dropped = REJECTED_BY_SOURCE

    def settle(self, samples: list[Sample]) -> None:
        """Drop the samples that prove nothing, and pass the differences that rounding explains."""
        for sample in samples:
            sample.dropped = sample.dropped or self._reason_to_drop(sample)
        samples = [each for each in samples if not each.dropped and not each.export_error]
        self._find_random_outputs(samples)
        self._allow_for_random_sizes(samples)
        if self.is_judged_by_limits:
            return
        for sample in samples:
            self._allow_for_scale(sample, sample.from_record, self._answers(sample))
        for sample in (each for each in samples if not each.passed):
            self._allow_for_rounding(sample)
            if not sample.passed and not sample.dropped:
                return  # The verdict is settled.

    def _reason_to_drop(self, sample: Sample) -> str:
        """Return why a sample is no evidence, or an empty string if it counts."""
        if self.recording:
            return ""  # The user chose these inputs.
        if sample.source_error:
            is_rejected = self.source or not sample.is_basic
            return REJECTED_BY_SOURCE if is_rejected else ""
        # Two basic samples always stay, so that a wrong scale cannot rule all samples out.
        fewest = sorted(each.ranges_left for each in self.tried if each.is_basic)[:2]
        if sample.ranges_left > max(fewest, default=0) and not sample.export_error:
            return OUT_OF_RANGE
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
        return REJECTED_BY_SOURCE if self._is_too_small(sample, basic[0]) else ""

    def _is_too_small(self, sample: Sample, usual: Sample) -> bool:
        """Return whether a sample is smaller than a kernel, which some operators let pass."""
        shapes = zip(sample.recipe.shapes, usual.recipe.shapes, strict=True)
        smaller = [a for new, old in shapes for a, b in zip(new[1:], old[1:], strict=True) if a < b]
        if sample.export_error and any(0 < size < self.reading.stride for size in smaller):
            return True
        is_emptied = any(0 in x.shape for x in sample.want) and all(x.size for x in usual.want)
        return bool(smaller) and is_emptied and not self.reading.decides

    def _find_random_outputs(self, samples: list[Sample]) -> None:
        """If the source is code, ask it again. An output that changes is no longer compared."""
        # Without a limit, samples in reduced precision all pass for now.
        odd = [each for each in samples if each.want and (not each.passed or each.is_basic)]
        if not odd or not isinstance(self.trial.reference, IsCode):
            return
        sample = min(odd, key=lambda each: each.passed)
        again = self._source([sample.values] * (1 if sample.passed else RANDOM_RUNS))
        fetches = [*self.trial.fetches]
        for answers in (each for each in again if isinstance(each, list)):
            for place, (new, old) in enumerate(zip(answers, sample.want, strict=True)):
                if not self.tolerance.compare(new, old).passed:
                    fetches[place] = replace(fetches[place], is_random=True)
        if fetches != self.trial.fetches:
            self.trial = replace(self.trial, fetches=fetches)
            for each in dict.fromkeys([*self.samples, *samples]):
                fresh = self._differences(each.got, each.want)
                each.differences |= {n: d for n, d in fresh.items() if fetches[n].is_random}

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
        """Pass or drop a sample that differs, if rounding explains the difference."""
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
        """Return each output's rounding noise in one graph, or None if it cannot be measured."""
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
        """Widen the tolerance, or drop the sample, if tiny changes move the source as much."""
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
