"""Decide which samples to try: the basic ones, the planned ones, and those that a search finds."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from modelfix.core.results import Unreached
from modelfix.validation.child import REJECTED
from modelfix.validation.evidence import Evidence
from modelfix.validation.graphs.cost import Cost
from modelfix.validation.recording import Named
from modelfix.validation.runner import Sample
from modelfix.validation.samples import kinds
from modelfix.validation.samples.coverage import Meter, Reach
from modelfix.validation.samples.exercise import SENSITIVITY, still_outputs
from modelfix.validation.samples.kinds import Kind
from modelfix.validation.samples.plans import BUDGET, FIRST_RANK_FACTOR, Budget, Planner
from modelfix.validation.samples.sampler import Inputs, Recipe
from modelfix.validation.samples.search import RUN_SHARE, Search
from modelfix.validation.samples.sizes import free_sizes, resized, roles_of

# Above this cost a run takes many seconds, so there are two basic samples. Above the second, which
# grows with the effort, the source runs only one.
HEAVY, HEAVIEST = 2e11, 3e11
SMALLEST_SIDE = 32
# These may move an output that ordinary values leave still.
_STRONG_KINDS = (
    kinds.PIXELS,
    kinds.PATCHES,
    kinds.SMALL,
    kinds.HUGE,
    Kind("near", (0, 1e4)),
    Kind("near", (0, -1e4)),
)


class Exploration:
    """Runs samples on the export and its source, and adds the results to the `evidence`.

    `sizes` has the inputs at one set of sizes, and at a second if any size is free.
    """

    def __init__(self, evidence: Evidence, sizes: Sequence[Inputs]) -> None:
        self._evidence, self._sizes = evidence, sizes
        self._effort = evidence.options.effort
        self._meters: list[Meter] = []

    @cached_property
    def cost(self) -> Cost:
        """The estimated cost of one run on the first sample."""
        evidence = self._evidence
        first = evidence.tried[0].recipe if evidence.recording else Recipe(self._sizes[0])
        cost = evidence.reading.cost(first.shapes)
        # The lowering knows shapes that ONNX's inference does not.
        return replace(cost, growing=max(cost.growing, evidence.trial.multiplications))

    def run(self) -> None:
        """Run the samples. Raise `ChildError` if the export runs on none of them."""
        evidence = self._evidence
        self._begin()
        if not evidence.recording and self._effort and self._source_is_loaded():
            base = self._small_inputs()
            self._try_planned(base)
            if other := self._in_place_of(base):
                self._try_planned(base := other)
            self._excite(base)
        if (evidence.source or evidence.worst_differences()) and not evidence.failed:
            self._cover()

    def unreached(self) -> list[Unreached]:
        """Return what no sample reached. What both graphs have under one name is said once."""
        found: dict[Unreached, Unreached] = {}
        for each in (each for meter in self._meters for each in meter.unreached()):
            found.setdefault(replace(each, graph="") if each.node else each, each)
        return [*found.values()]

    def _begin(self) -> None:
        evidence, (first, *second) = self._evidence, self._sizes
        if recording := evidence.recording:
            pairs = zip(recording.inputs, recording.outputs, strict=True)
            evidence.begin([self._recorded(first, *pair) for pair in pairs])
            return
        is_heavy = self.cost.growing > HEAVY
        if is_heavy:
            recipes = [Recipe(first), Recipe((second or self._sizes)[0])]
        else:
            recipes = [Recipe(first), Recipe(first, kinds.NORMAL), *map(Recipe, second)]
        switches = [n for n, role in enumerate(evidence.sampler.roles) if role == "switch"]
        for number, recipe in enumerate(recipes[:2]):
            setting = dict.fromkeys(switches, Kind("equal", (1 - number,)))
            recipes[number] = replace(recipe, own=setting)
        samples = [evidence.drawn(each, is_basic=True) for each in recipes]
        if self.cost.growing > HEAVIEST * max(self._effort, 1):
            evidence.begin(samples[:1], in_stages=True)
            evidence.run_export_alone(samples[1])
        else:
            evidence.begin(samples, in_stages=is_heavy)

    def _recorded(self, inputs: Inputs, given: Named, answers: Named) -> Sample:
        shapes = [
            replace(x, shape=given[x.feed.name].shape) if x.feed.name in given else x
            for x in inputs
        ]
        sampler = self._evidence.sampler
        values = [
            given[x.feed.name].astype(x.dtype) if x.feed.name in given else sampler.constant(x)
            for x in inputs
        ]
        return Sample(Recipe(shapes), values, is_basic=True, recorded=answers)

    def _source_is_loaded(self) -> bool:
        """Return whether the source ran, or failed only because of what it was given."""
        evidence = self._evidence
        errors = [each.source_error for each in evidence.tried if each.source_error]
        if evidence.source:
            return True
        if all(error.kind == REJECTED for error in errors):
            evidence.reject_all()
            return True
        return False

    def _try_planned(self, base: Inputs) -> None:
        evidence = self._evidence
        spread = kinds.NORMAL if self._works(kinds.NORMAL) else kinds.UNIT
        planner = Planner(evidence.reading, evidence.sampler, base, spread)
        evidence.add([*map(evidence.drawn, planner.recipes(self.cost, self._effort))])

    def _in_place_of(self, base: Inputs) -> Inputs | None:
        """Return inputs at sizes that the source took, if it rejected every sample at `base`.

        All the kinds of values are tried at one set of sizes, so none of them has counted then.
        """
        evidence, shapes = self._evidence, Recipe(base).shapes
        at_base = [each for each in evidence.tried if each.recipe.shapes == shapes]
        if evidence.failed or not at_base or not all(each.source_error for each in at_base):
            return None
        return next((each.recipe.inputs for each in evidence.samples if each.want), None)

    def _works(self, spread: Kind) -> bool:
        tried = (each for each in self._evidence.samples if each.recipe.spread == spread)
        return any(each.want and not each.makes_nan for each in tried)

    def _small_inputs(self) -> Inputs:
        """Return the inputs at sizes that are cheap and that the source takes, with two rows."""
        evidence, first = self._evidence, self._sizes[0]
        sizes, roles = free_sizes(first), roles_of(first)
        rows = {name: 2 for name in sizes if roles[name] == "batch" and sizes[name] == 1}
        side = max(SMALLEST_SIDE, 2 * evidence.reading.stride)
        small = {name: side for name in sizes if roles[name] == "side" and sizes[name] > side}
        budget = Budget(self.cost, self._effort * BUDGET * FIRST_RANK_FACTOR)
        known = [sample.recipe.shapes for sample in evidence.samples if sample.want]
        for change in filter(None, [small and small | rows, rows]):
            if not (inputs := resized(first, change)):
                continue
            # Where the lowering knows the sizes that work, no run is needed to find out.
            if all(each.uses_at for each in inputs) or Recipe(inputs).shapes in known:
                return inputs
            if budget.take(inputs):
                evidence.add([sample := evidence.drawn(Recipe(inputs))])
                if sample.want and all(x.size for x in sample.want) and not sample.makes_nan:
                    return inputs
        return first

    def _excite(self, base: Inputs) -> None:
        """Try stronger values for as long as an output hardly changes."""
        evidence = self._evidence
        budget = Budget(self.cost, self._effort * BUDGET * 2 * FIRST_RANK_FACTOR)
        known = {sample.recipe.spread for sample in evidence.tried}
        is_free = not any(evidence.sampler.domains[n].sets_a_size for n in evidence.sampler.floats)
        if not evidence.sampler.floats or not evidence.source:
            return
        for kind in _STRONG_KINDS:
            is_extreme = max(map(abs, kind.numbers), default=0) > 255
            if evidence.failed or not still_outputs(evidence, 1 if is_extreme else SENSITIVITY):
                return
            if kind not in known and (is_free or not is_extreme) and budget.take(base):
                evidence.add([evidence.drawn(Recipe(base, kind))])

    def _cover(self) -> None:
        """Measure what the samples reach in each graph, and search for samples that reach more."""
        evidence = self._evidence
        self._meters = [*map(Meter, evidence.reading.graphs)]
        for meter in (each for each in self._meters if each.has_goals):
            budget = Budget(self.cost, max(self._effort, 1) * BUDGET * FIRST_RANK_FACTOR)
            # Without decisions, only the nodes that make the indices run.
            share = RUN_SHARE if meter.decisions else 0
            samples = [each for each in evidence.samples if budget.take(each.recipe.inputs, share)]
            measured = self._measure(meter, samples)
            if not evidence.recording and not evidence.failed:
                budget = Budget(self.cost, self._effort * BUDGET)
                found = Search(meter, evidence.sampler, budget).run(measured)
                evidence.add([*map(evidence.calibrated, found)])
                for other in (each for each in self._meters if each.is_measured):
                    self._measure(other, [each for each in found if not each.dropped])

    def _measure(self, meter: Meter, samples: list[Sample]) -> list[tuple[Sample, Reach]]:
        with self._evidence.patiently():
            reaches = meter.measure([sample.values for sample in samples])
        measured = [(s, reach) for s, reach in zip(samples, reaches, strict=True) if reach]
        for _, reach in measured:
            meter.count(reach)
        return measured
