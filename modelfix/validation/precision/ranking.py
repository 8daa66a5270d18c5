"""Rank an export's layers by the error that each adds itself.

Errors pile up from the first layer on, so a layer's distance from the source says little. Here each
layer of the export is given the source's exact inputs, and only then compared.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from statistics import median
from typing import Any

import numpy as np
from numpy.typing import NDArray

from modelfix.core.graph import Value
from modelfix.core.onnx_protos import all_nodes
from modelfix.core.results import LayerNoise
from modelfix.validation.child import Arrays, ChildError
from modelfix.validation.comparison import pairing
from modelfix.validation.comparison.compare import MASK_FACTOR
from modelfix.validation.comparison.divergence import divergence_at, fused_start
from modelfix.validation.graphs.isolation import layer_results
from modelfix.validation.graphs.outline import Outline
from modelfix.validation.graphs.quantizers import to_qdq
from modelfix.validation.precision.likeness import (
    Excerpts,
    Pairs,
    View,
    candidates,
    excerpt,
    joined,
    near,
    tables,
)
from modelfix.validation.precision.measures import closeness_of
from modelfix.validation.runtime import run_isolated
from modelfix.validation.trial import Trial

# Two tensors are one if they are this near, as a share of the source's length.
_NEAR = 0.5
# A layer may be far off, or paired with the wrong tensor, if it is this many dB below the median.
# That bound is kept within the range.
_ODD_SNR, _SURE_RANGE = 12, (14, 22)
# How often the tensors are paired anew, how many gaps are bridged, and from how many tensors.
_ROUNDS, _BRIDGES, _BRIDGE_TRIES = 6, 2, 3
# A layer that is closer than this, in dB, adds only what float32 does. One that overflows gets the
# second figure.
_EXACT_SNR, _LOWEST_SNR = 100, -99.0


@dataclass
class _Run:
    """What the export gave, with exact values for the `pairs`."""

    pairs: Pairs
    excerpts: Excerpts
    snrs: dict[Value, float]


def ranked_layers(trial: Trial, sample: Arrays) -> tuple[LayerNoise, ...]:
    """Return the layers that add an error on this sample, the worst first.

    The result is empty if the source has no layers to compare with.
    """
    try:
        trial = trial.traced(sample)
        return _Ranking(trial, sample).layers() if trial.graph else ()
    except ChildError:
        return ()


class _Ranking:
    def __init__(self, trial: Trial, sample: Arrays) -> None:
        assert trial.graph
        self._trial, self._graph, self._sample = trial, trial.graph, sample
        self._outline = Outline(trial.path, to_qdq)
        names = layer_results(self._outline)
        sizes = run_isolated(trial.path, trial.open_inputs(sample), {}, names, sizes=True)
        self._sizes = dict(zip(names, map(int, sizes), strict=True))
        self._forms: dict[str, tuple[tuple[int, ...], Any]] = {}
        self._sources: Excerpts = defaultdict(dict)
        self._values = values = pairing.computed_values(trial, trial.graph)
        for value, array in pairing.source_tensors(trial, sample, values, self._sizes):
            # A mask hides all else in a tensor, and is clipped in reduced precision.
            if pairing.is_telling(array) and np.abs(array).max() < MASK_FACTOR:
                self._sources[array.size][value] = excerpt(array)

    def layers(self) -> tuple[LayerNoise, ...]:
        """Pair the tensors, and return the layers in the order of their own errors."""
        run = self._run({})
        known = self._output_pairs()
        run = self._settled(run, known)
        for _ in range(_BRIDGES):
            if not (bridge := self._bridge(run, known)):
                break
            known = {**known, **bridge[0]}
            run = self._settled(bridge[1], known)
        seen = {value.node for value in run.snrs}
        order = {node: position for position, node in enumerate(self._graph.nodes)}
        worst: dict[tuple[str, str], float] = {}
        for value in sorted(run.snrs, key=lambda value: order[value.node]):
            layer = divergence_at(fused_start(self._trial, self._graph, value.node, seen), None)
            if run.snrs[value] < worst.get((layer.node, layer.op), _EXACT_SNR):
                worst[layer.node, layer.op] = max(run.snrs[value], _LOWEST_SNR)
        layers = (LayerNoise(*key, snr, n) for n, (key, snr) in enumerate(worst.items()))
        return tuple(sorted(layers, key=lambda layer: layer.snr))

    def _settled(self, run: _Run, known: Pairs) -> _Run:
        """Pair the tensors again and again, as the exact inputs bring them nearer."""
        for number in range(_ROUNDS):
            pairs = joined(near(self._sources, run.excerpts, _NEAR), known)
            if pairs == run.pairs or (number > 2 and len(pairs) <= len(run.pairs)):
                break
            run = self._run(pairs)
        return run

    def _bridge(self, run: _Run, known: Pairs) -> tuple[Pairs, _Run] | None:
        """Return the pair, with its run, that mends most of what follows a layer that is far off.

        With a wrong scale, a layer's result is near nothing in the source, and neither are those
        after it. Their error would be put on the next layer that happens to have a pair.
        """
        if not run.snrs:
            return None
        bound = float(np.clip(median(run.snrs.values()) - _ODD_SNR, *_SURE_RANGE))
        if min(run.snrs.values()) >= bound:
            return None

        def agreement(each: _Run) -> int:
            return len(near(self._sources, each.excerpts, 10 ** (-bound / 20)))

        base, doubted = run, {x for x, snr in run.snrs.items() if snr < bound}
        # A layer without an error may only have repeated what a wrong pair fed it.
        exact = {x for x, snr in run.snrs.items() if snr >= _EXACT_SNR} - known.keys()
        while doubted:
            kept = {x: view for x, view in base.pairs.items() if x not in doubted}
            base = self._run(joined(kept, known))
            doubted = {x for x, snr in base.snrs.items() if x in exact and snr < bound}
        tries = ((pair, self._run({**base.pairs, **pair})) for pair in self._guesses(base, bound))
        best = max(tries, key=lambda each: agreement(each[1]), default=None)
        return best if best and agreement(best[1]) > agreement(run) else None

    def _guesses(self, run: _Run, bound: float) -> Iterator[Pairs]:
        """Yield pairs for the first tensors in the gap before the worst pair that has one."""
        by_name = {view.name: value for value, view in run.pairs.items()}
        bad = sorted((x for x, snr in run.snrs.items() if snr < bound), key=run.snrs.__getitem__)
        for end in bad:
            names = self._read_by([run.pairs[end].name], by_name) - by_name.keys()
            found: dict[Value, list[View]] = {}
            gap = self._gap_before(end, run.pairs)
            for values, views, _, cosines in tables(self._sources, run.excerpts):
                for value, row in zip(values, cosines, strict=True):
                    if value in gap and (some := candidates(views, row, names)):
                        found[value] = some
            for value in [each for each in self._values if each in found][:_BRIDGE_TRIES]:
                yield from ({value: view} for view in found[value])
            if found:
                return

    def _gap_before(self, end: Value, pairs: Pairs) -> set[Value]:
        """Return the source's tensors that `end` is computed from, back to those with a pair."""
        gap: set[Value] = set()
        pending = [end]
        while pending:
            fresh = {*pending.pop().node.inputs} - gap - pairs.keys()
            gap |= fresh
            pending += fresh
        return gap

    def _output_pairs(self) -> Pairs:
        return {
            fetch.value: View(fetch.name, None)
            for fetch in self._trial.fetches
            if fetch.value in self._sources.get(self._sizes.get(fetch.name, 0), ())
        }

    def _run(self, pairs: Pairs) -> _Run:
        """Run the export in batches, each with the source's values for the pairs that it reads."""
        trial, run = self._trial, _Run(pairs, defaultdict(dict), {})
        by_name = {view.name: value for value, view in pairs.items()}
        for names in pairing.batches(self._sizes, self._sizes.values()):
            read = self._read_by(names, by_name)
            needed = [name for name in by_name if name in read or name in names]
            exact = {}
            if needed:
                places = [pairing.place_of(by_name[name]) for name in needed]
                (arrays,) = trial.source_at([self._sample], places)[1]
                for name, array in zip(needed, arrays[len(trial.fetches) :], strict=True):
                    exact[name] = self._as_exported(array, pairs[by_name[name]])
            with np.errstate(over="ignore"):
                fed = {x: exact[x].astype(self._forms[x][1]) for x in needed if x in read}
            results = run_isolated(trial.path, trial.open_inputs(self._sample), fed, names)
            for name, array in zip(names, results, strict=True):
                self._forms[name] = array.shape, array.dtype
                if name in exact and array.shape == exact[name].shape:
                    run.snrs[by_name[name]] = closeness_of(array, exact[name]).snr
                for axes in pairing.layouts(array.ndim) if array.size in self._sources else ():
                    moved = array.transpose(axes) if axes else array
                    run.excerpts[array.size][View(name, axes)] = excerpt(moved)
        return run

    def _read_by(self, names: list[str], fed: Mapping[str, Value]) -> set[str]:
        """Return all that these tensors are computed from, as far back as the `fed` ones."""
        read, pending = set[str](), [*names]
        while pending:
            maker = self._outline.makers.get(pending.pop())
            fresh = {x for node in all_nodes([maker] if maker else []) for x in node.input} - read
            read |= fresh
            pending += fresh - fed.keys()
        return read

    def _as_exported(self, array: NDArray[Any], view: View) -> NDArray[Any]:
        shape = self._forms[view.name][0]
        axes = view.axes or range(len(shape))
        return array.reshape([shape[axis] for axis in axes]).transpose(np.argsort(axes))
