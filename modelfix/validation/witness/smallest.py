"""After a mismatch, find what triggers it and the smallest input that shows it."""

from dataclasses import dataclass, replace

from modelfix.validation.evidence import Evidence
from modelfix.validation.graphs.cost import Cost
from modelfix.validation.runner import Sample
from modelfix.validation.samples.kinds import NORMAL, UNIT
from modelfix.validation.samples.plans import BUDGET, Budget
from modelfix.validation.samples.sizes import Sizes, free_sizes
from modelfix.validation.witness.experiments import Experiments, changed
from modelfix.validation.witness.size_triggers import SizeTrigger
from modelfix.validation.witness.value_triggers import ValueTrigger

# The experiments may cost this many times the budget of the samples.
BUDGET_FACTOR = 20
_DRAWS = 3


@dataclass(frozen=True)
class Witness:
    """A sample that fails. `trigger` says when, in words that can follow "it differs"."""

    sample: Sample
    trigger: str


def find_witness(evidence: Evidence, cost: Cost) -> Witness:
    """Return the first failed sample, shrunk as far as the budget allows, with its trigger."""
    original = evidence.failed[0]
    if evidence.recording:
        return Witness(original, f"on sample {evidence.tried.index(original)} of the data")
    budget = Budget(cost, max(evidence.options.effort, 1) * BUDGET * BUDGET_FACTOR)
    experiments = Experiments(evidence, original, budget)
    outcomes = {sample: experiments.outcome(sample) for sample in evidence.tried}
    passed = [sample for sample, fails in outcomes.items() if fails is False]
    # Zeros and the like pass for many wrong exports, so they show no contrast.
    ordinary = [each for each in passed if each.recipe.spread in (UNIT, NORMAL)]
    ordinary = [each for each in ordinary if _is_ordinary(each, evidence)]
    smallest = _confirmed(evidence, experiments.smallest(original), original)
    if not ordinary:
        count = sum(map(bool, outcomes.values()))
        share = f"on {count} of {count + len(passed)} samples" if passed else "on every sample"
        return Witness(smallest, share)
    sizes = free_sizes(smallest.recipe.inputs)
    passing = min(ordinary, key=lambda each: _smaller_sizes(each, sizes))
    by_size = SizeTrigger(experiments, passing)
    usual = free_sizes(passing.recipe.inputs)
    failing = [free_sizes(each.recipe.inputs) for each, fails in outcomes.items() if fails]
    if empty := [name for name in sizes if not any(each[name] for each in failing)]:
        return Witness(smallest, f"when {empty[0]} is 0")
    # The size is the cause if one kind of values keeps failing at it, and keeps passing at another.
    if (
        usual != sizes
        and all(by_size.fail([sizes] * _DRAWS))
        and not any(by_size.fail([usual] * _DRAWS))
    ):
        words = by_size.words(sizes)
    else:
        words = _by_values(experiments, smallest, passing)
    return Witness(smallest, f"{words}, as far as --effort went" if experiments.is_spent else words)


def _smaller_sizes(sample: Sample, sizes: Sizes) -> int:
    own = free_sizes(sample.recipe.inputs)
    return sum(own[name] < size for name, size in sizes.items())


def _is_ordinary(sample: Sample, evidence: Evidence) -> bool:
    roles = evidence.sampler.roles
    return all(roles[place] in ("mask", "switch", "length") for place in sample.recipe.own)


def _confirmed(evidence: Evidence, smaller: Sample, original: Sample) -> Sample:
    """Return the smaller sample, unless rounding explains how it differs."""
    if smaller is not original:
        evidence.settle([smaller])
    return original if smaller.dropped or smaller.passed else smaller


def _by_values(experiments: Experiments, sample: Sample, passing: Sample) -> str:
    """Return words for the inputs whose values cause the failure.

    An input is a cause if the failure goes away when it takes the passing sample's values.
    """
    evidence = experiments.evidence
    fresh = evidence.sampler.draw(replace(passing.recipe, inputs=sample.recipe.inputs))
    roles = {n: role for n, role in enumerate(evidence.sampler.roles) if role != "constant"}
    causes = []
    for place, role in roles.items():
        usual = passing.values[place]
        usual = usual if usual.shape == fresh[place].shape else fresh[place]
        calmer = changed(sample, place, ~sample.values[place] if role == "switch" else usual)
        if len(roles) == 1 or not experiments.fail([calmer])[0]:
            causes.append(place)
        elif role != "switch":
            sample = calmer
    # The usual values of an input that is drawn from few may fail too.
    causes = causes or [place for place, role in roles.items() if role != "float"]
    words = [ValueTrigger(experiments, sample, place).words() for place in causes]
    return " and ".join(words).replace(" and when ", " and ") or "on some samples"
