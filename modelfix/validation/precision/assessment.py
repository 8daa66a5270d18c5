"""Sum up how close an export in reduced precision is over all samples, and word the result."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from modelfix.core import faults
from modelfix.core.findings import Finding, counted, listed
from modelfix.core.results import LayerNoise, OutputPrecision, Precision, Validation
from modelfix.validation.comparison.compare import Difference, finite
from modelfix.validation.evidence import Evidence
from modelfix.validation.precision.measures import Closeness, top_classes
from modelfix.validation.runner import Sample

# Below this, the noise has a third of the signal's size, and no limit is offered.
LOWEST_SOUND_SNR = 10
_Pair = tuple[NDArray[Any], NDArray[Any]]


@dataclass(frozen=True)
class _Output:
    """One output over all samples. `closeness` has each measure at its worst."""

    name: str
    closeness: Closeness | None
    top1: float | None
    class_count: int


class Assessment:
    """The measures of each output. `worst` has its difference, judged by all the limits."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence, self._limits = evidence, evidence.reduction.limits
        worst = evidence.worst_differences()
        self._outputs = {place: self._measured(place) for place in worst}
        # The outputs that differ in more than their values.
        self._broken = {n for n, d in worst.items() if d.cause and d.is_within_limits is None}
        self.worst = {place: self._judged(place, each) for place, each in worst.items()}

    def report(self, layers: tuple[LayerNoise, ...]) -> Precision:
        """Return the measures, the limits and the ranked `layers`, for the report."""
        outputs = tuple(
            OutputPrecision(
                each.name,
                finite(each.closeness.snr) if each.closeness else None,
                each.closeness.cosine if each.closeness else None,
                each.top1,
            )
            for each in self._outputs.values()
        )
        limits = self._limits
        reason = self._evidence.reduction.reason(self._evidence.source)
        return Precision(reason, limits.snr, limits.cosine, limits.top1, outputs, layers)

    def telling_sample(self) -> Sample | None:
        """Return the sample on which to compare the layers: a basic one, unless others fail."""
        samples = [each for each in self._evidence.samples if each.want]
        return min(samples, key=lambda x: (x.passed, not x.is_basic, x.ranges_left), default=None)

    def mismatch(self, report: Validation) -> Finding:
        """Return the finding for the outputs that are not close enough."""
        assert report.precision
        failed = {place: each for place, each in self.worst.items() if not each.passed}
        names = [self._outputs[place].name for place in failed]
        reference = self._evidence.references()
        lines = [
            f"the export differs from {reference} in {counted(len(failed), 'output')}",
            listed([self._how(place, each) for place, each in failed.items()], "\n"),
        ]
        if report.witness:
            lines.append(f"It differs {report.witness.trigger}")
        if layers := report.precision.layers:
            lines.append(f"The layer that adds the most error is {layers[0].node} ({layers[0].op})")
        lines += self._advice(report, failed)
        return faults.MISMATCH.unfixed("\n".join(lines), [layers[0].node] if layers else names)

    def warnings(self) -> Iterator[Finding]:
        """Yield a warning for outputs on which the limits could not have shown a fault."""
        limits, outputs = self._limits, self._outputs
        if self._evidence.recording or not limits.are_stated:
            return
        if limits.snr is None and limits.cosine is None:
            if names := [each.name for each in outputs.values() if each.class_count == 1]:
                message = (
                    f"the top class of {listed(names)} was the same on every sample\n"
                    "Agreement on that proves nothing. Add --min-snr, or real inputs with --data"
                )
                yield faults.UNEXERCISED_OUTPUT.unfixed(message, names)
        elif names := [each.name for place, each in outputs.items() if self._is_too_loose(place)]:
            message = (
                f"{listed(names)} changed less with the inputs than the limits allow\n"
                "So a constant would pass too. Raise the limits, or pass real inputs with --data"
            )
            yield faults.INSENSITIVE_OUTPUT.unfixed(message, names)

    def _pairs(self, place: int) -> list[_Pair]:
        """Return an output's values, each with the source's or the recorded ones of that shape."""
        fetch, pairs = self._evidence.trial.fetches[place], []
        for sample in () if fetch.is_random else self._evidence.samples:
            got = sample.got[place]
            for want in (*sample.want[place : place + 1], sample.recorded.get(fetch.name)):
                if want is not None and (got.shape, got.dtype.kind) == (
                    want.shape,
                    want.dtype.kind,
                ):
                    pairs.append((got, want))
        return [pair for pair in pairs if pair[0].size]

    def _measured(self, place: int) -> _Output:
        pairs, reduction = self._pairs(place), self._evidence.reduction
        each = [reduction.closeness(place, *pair) for pair in pairs if pair[1].dtype.kind == "f"]
        closeness = None
        if each:
            lowest = min(x.snr for x in each), min(x.cosine for x in each)
            closeness = Closeness(*lowest, max(x.size_error for x in each))
        name = self._evidence.trial.fetches[place].name
        if not (tops := [*filter(None, (top_classes(*pair, not place) for pair in pairs))]):
            return _Output(name, closeness, None, 0)
        agrees, classes = map(np.concatenate, zip(*tops, strict=True))
        return _Output(name, closeness, float(agrees.mean()), len(np.unique(classes)))

    def _has_limit(self, place: int) -> bool:
        output, limits = self._outputs[place], self._limits
        if output.top1 is not None and limits.top1 is not None:
            return True
        return output.closeness is not None and (limits.snr, limits.cosine) != (None, None)

    def _shortfall(self, place: int) -> str:
        output, least = self._outputs[place], self._limits.top1
        if output.top1 is not None and least is not None and output.top1 < least:
            return (
                f"has the source's top class in {output.top1:.1%} of its rows, "
                f"where --min-top1 asks for {least:.1%}"
            )
        return self._limits.shortfall(output.closeness) if output.closeness else ""

    def _judged(self, place: int, difference: Difference) -> Difference:
        """Return the difference under all limits. If none applies, the usual tolerance holds."""
        if difference.is_within_limits is None:
            return difference
        is_within = not self._shortfall(place) if self._has_limit(place) else None
        return replace(difference, is_within_limits=is_within)

    def _how(self, place: int, difference: Difference) -> str:
        output = self._outputs[place]
        if difference.is_within_limits is not None:
            return f"{output.name} {self._shortfall(place)}"
        return f"{output.name}{difference.words}"

    def _advice(self, report: Validation, failed: dict[int, Difference]) -> Iterator[str]:
        assert report.precision
        reason = report.precision.reason
        yield f"{reason[0].upper()}{reason[1:]}"
        outputs = [self._outputs[place] for place in failed]
        close = [each.closeness for each in outputs if each.closeness]
        snr = min((each.snr for each in close), default=math.inf)
        if self._broken:
            yield "No limit would let that pass"
            return
        if snr < LOWEST_SOUND_SNR:
            yield f"An SNR of {snr:.1f} dB is worse than a sound conversion gives"
            yield "Look for a wrong scale before you accept it with --min-snr or --min-cosine"
        elif all(map(self._has_limit, failed)):
            yield "Keep the layers that add the most error in float, or lower the limit"
        else:
            yield "Say what error is acceptable with --min-snr, --min-cosine or --min-top1"
            flags = [f"--min-snr {math.floor(snr)}"] if math.isfinite(snr) else []
            if tops := [x.top1 for x in outputs if x.top1 is not None and not x.closeness]:
                flags.append(f"--min-top1 {math.floor(100 * min(tops)) / 100:g}")
            if flags:
                yield f"{' '.join(flags)} would pass on these samples"

    def _is_too_loose(self, place: int) -> bool:
        """Return whether the source's answer to one sample would pass for each of the others."""
        wanted = [want for _, want in self._pairs(place) if want.dtype.kind == "f"]
        firsts = {want.shape: want for want in reversed(wanted)}
        others = [want for want in wanted if want is not firsts[want.shape]]
        reduction = self._evidence.reduction
        return bool(others) and not any(
            self._limits.shortfall(reduction.closeness(place, firsts[want.shape], want))
            for want in others
        )
