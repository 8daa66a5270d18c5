"""Find sizes that work for inputs whose graph says only that they are free."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

from modelfix.core.faults import ONE_SIZE_ONLY
from modelfix.core.findings import Finding, listed, shape_text
from modelfix.core.interface import SampleInput
from modelfix.validation.child import Arrays, ChildError
from modelfix.validation.samples.decoders import with_cache_sizes
from modelfix.validation.samples.sampler import Inputs, Recipe, Sampler
from modelfix.validation.samples.sizes import role_of, with_names, with_sums
from modelfix.validation.trial import Trial


class _Plan(NamedTuple):
    batch: int
    channels: int
    side: int
    length: int


_PLANS = (
    *(_Plan(1, 3, 224, 16), _Plan(1, 3, 256, 1), _Plan(1, 1, 28, 128), _Plan(2, 3, 32, 2)),
    *(_Plan(1, 3, 299, 3), _Plan(1, 3, 227, 4), _Plan(1, 3, 112, 64), _Plan(1, 3, 640, 512)),
)


def settle_sizes(
    trial: Trial, sampler: Sampler, sizes: Sequence[Inputs]
) -> tuple[Sequence[Inputs], list[Finding]]:
    """Return input sizes that run, and a warning if a free size ran at one value only.

    The sizes are tried on the source first, so that a faulty export cannot avoid those it fails at.
    """
    inputs = sizes[0]
    if all(name is None or each.is_settled for each in inputs for name in each.free):
        return sizes, []
    tied = with_cache_sizes(with_names(inputs), sampler.roles, sampler.domains)
    for run, each in product((trial.source, trial.export), filter(None, [tied, inputs])):
        if found := _search(each, sampler, run):
            break
    else:
        return [_sized(inputs, _PLANS[0])], []
    first, last = found[0], found[-1]
    stuck = [
        f"axis {axis} of {one.feed.name}"
        for one, other in zip(first, last, strict=True)
        for axis, name in enumerate(one.free)
        if name is not None and one.shape[axis] == other.shape[axis]
        if role_of(one, axis) != "channels"
    ]
    shapes = ", ".join(shape_text(each.shape) for each in first)
    message = (
        f"the model declares free sizes, but ran at no other than in {shapes}: {listed(stuck)}\n"
        "A size may be built into a Reshape. Say what it takes with --input NAME=DIMS"
    )
    return found, [ONE_SIZE_ONLY.unfixed(message)] if stuck else []


def refused_by_source(first: Inputs, second: Inputs) -> Finding:
    """Return the warning for a source that runs at the first sizes and not at the second."""
    good, bad = (", ".join(shape_text(each.shape) for each in side) for side in (first, second))
    message = (
        f"the model declares free sizes, but its source runs at {good} and not at {bad}\n"
        "Say what it takes with --input NAME=DIMS"
    )
    return ONE_SIZE_ONLY.unfixed(message)


def _search(
    inputs: Inputs, sampler: Sampler, run: Callable[[Sequence[Arrays]], object]
) -> list[Inputs]:
    """Return the inputs at up to two sets of sizes at which `run` succeeds."""
    errors: list[str] = []

    def works(*candidates: Inputs) -> bool:
        try:
            run([sampler.draw(Recipe(each)) for each in candidates])
        except ChildError as error:
            errors.append(str(error))
            return False
        return True

    usual = [_sized(inputs, _PLANS[0]), *_variations(inputs, _PLANS[0])][:2]
    if works(*usual):
        return usual
    plans = {tuple(each.shape for each in _sized(inputs, plan)): plan for plan in _PLANS[::-1]}
    for plan in sorted(plans.values(), key=_PLANS.index):
        if works(first := _sized(inputs, plan)):
            return [first, *next(([each] for each in _variations(inputs, plan) if works(each)), [])]
        if len(errors) > 2 and len(set(errors)) == 1:
            break  # The sizes are not the cause.
    return []


def _variations(inputs: Inputs, plan: _Plan) -> Iterator[Inputs]:
    """Yield the inputs with all sizes other than the plan's, and then with some."""
    larger = plan._replace(side=plan.side + 32, length=plan.length + 8)
    seen = [_sized(inputs, plan)]
    for each in (
        larger._replace(batch=plan.batch + 1),
        plan._replace(batch=plan.batch + 1),
        larger,
    ):
        sized = _sized(inputs, each)
        if all([x.shape for x in sized] != [x.shape for x in earlier] for earlier in seen):
            seen.append(sized)
            yield sized


def _sized(inputs: Inputs, plan: _Plan) -> Inputs:
    named: dict[str, int] = {}

    def size(sample: SampleInput, axis: int) -> int:
        name = sample.free[axis] if sample.free else None
        if name is None:
            return sample.shape[axis]
        planned: int = getattr(plan, role_of(sample, axis))
        return named.setdefault(name, planned) if name else planned

    shapes = (tuple(size(x, axis) for axis in range(len(x.shape))) for x in inputs)
    return with_sums([replace(x, shape=shape) for x, shape in zip(inputs, shapes, strict=True)])
