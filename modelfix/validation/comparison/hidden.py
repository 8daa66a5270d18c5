"""Look for a wrong layer behind outputs that hardly change, and would agree with any export."""

from dataclasses import replace

import numpy as np

from modelfix.core import faults
from modelfix.core.graph import downstream
from modelfix.core.interface import Probe
from modelfix.validation.child import ChildError
from modelfix.validation.comparison.compare import Tolerance
from modelfix.validation.comparison.divergence import Location, hides_layers, locate, squashed_end
from modelfix.validation.evidence import Evidence
from modelfix.validation.runner import Sample
from modelfix.validation.trial import Trial

# With outputs that agree, a layer counts as wrong only at this many tolerances.
INNER_FACTOR = 10
# A layer's difference is magnified to this many times the layer's largest value.
_MAGNIFIED = 10
# It reaches an output if that then moves by this share.
_MOVED = Tolerance(0.1)


def hidden_location(evidence: Evidence, dull: list[int]) -> Location:
    """Return the first layer that differs in a way which can reach one of the `dull` outputs."""
    is_wanted = faults.INSENSITIVE_OUTPUT.code not in evidence.options.disabled_rules
    if not (is_wanted and dull and evidence.trial.is_foreign and evidence.source):
        return Location()
    tolerance = replace(evidence.tolerance, rtol=evidence.tolerance.rtol * INNER_FACTOR)
    for sample in evidence.samples[:2]:
        try:
            trial = evidence.trial.traced(sample.values)
            if not hides_layers(trial, [trial.fetches[place].name for place in dull]):
                break
            found = locate(trial, sample.values, tolerance, is_saturated=True)
            if any(_reaches_an_output(trial, sample, probe) for probe in _last(trial, found)):
                return found
        except ChildError:
            continue
    return Location()


def _last(trial: Trial, location: Location) -> list[Probe]:
    """Return the differing layers that no other follows, before the end that saturates."""
    assert trial.graph
    graph, end = trial.graph, squashed_end(trial.graph)
    by_origin = {node.origin: node for node in graph.nodes}
    nodes = {by_origin[probe.place.origin]: probe for probe in location.differing}
    inner = {node: probe for node, probe in nodes.items() if node not in end} or nodes
    return [p for node, p in inner.items() if len(downstream(graph, [node]) & inner.keys()) == 1]


def _reaches_an_output(trial: Trial, sample: Sample, probe: Probe) -> bool:
    """Feed the source a magnified copy of a layer's difference, and return whether that shows.

    A shift before a softmax never does.
    """
    count = len(trial.fetches)
    ours, theirs = (side.result()[1][0][count] for side in trial.both([sample.values], [probe]))
    ours = ours.transpose(probe.axes) if probe.axes else ours
    difference = ours.reshape(theirs.shape).astype("float64") - theirs
    if not np.isfinite(difference).all():
        return True
    factor = _MAGNIFIED * (np.abs(theirs).max() or 1) / (np.abs(difference).max() or 1)
    fed = [
        [*sample.values, (theirs + way * factor * difference).astype(theirs.dtype)]
        for way in (1, -1)
    ]
    results = trial.source(fed, [probe], fed=True)[1]
    return not all(
        _MOVED.compare(result[place], want).passed
        for result in results
        for place, want in enumerate(sample.want)
    )
