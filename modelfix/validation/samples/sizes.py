"""Change the free sizes of a sample's inputs, by their names."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Literal

from modelfix.core.interface import SampleInput
from modelfix.validation.samples.sampler import Inputs

Sizes = Mapping[str, int]
AxisRole = Literal["batch", "channels", "side", "length"]

# Long enough to pass most windows and blocks that a graph does not state.
_LONG = {"batch": (5, 17), "side": (), "length": (70, 261), "channels": ()}


def with_names(inputs: Inputs) -> Inputs:
    """Return the inputs with a name for each free size that has none."""

    def names(sample: SampleInput) -> Iterator[str | None]:
        for axis, name in enumerate(sample.free):
            yield f"axis {axis} of {sample.feed.name}" if name == "" else name

    return [replace(each, free=tuple(names(each))) for each in inputs]


def free_sizes(inputs: Inputs) -> dict[str, int]:
    """Return the current value of each named free size."""
    sizes = {name: x.shape[axis] for x in inputs for axis, name in enumerate(x.free) if name}
    return {name: size for name, size in sizes.items() if not terms_of(name, sizes)}


def terms_of(name: str, names: Collection[str]) -> list[str]:
    """Return the terms of a size such as `past + 1`, if each is a number or one of the `names`."""
    terms = [each.strip() for each in name.split("+")]
    is_sum = len(terms) > 1 and all(each in names or each.isdecimal() for each in terms)
    return terms if is_sum else []


def with_sums(inputs: Inputs) -> Inputs:
    """Return the inputs with each size that is a sum of others brought up to date."""
    sizes = free_sizes(inputs)

    def shape(sample: SampleInput) -> Iterator[int]:
        for size, name in zip_longest(sample.shape, sample.free):
            terms = terms_of(name or "", sizes)
            yield sum(sizes[x] if x in sizes else int(x) for x in terms) if terms else size

    return [replace(each, shape=tuple(shape(each))) for each in inputs]


def role_of(sample: SampleInput, axis: int) -> AxisRole:
    """Return what an axis of an input probably is, judging by its position and the shape."""
    if axis == 0:
        return "batch"
    # Four free sizes may as well be an attention cache, whose head count is stated.
    if len(sample.shape) != 4 or (sample.free[3] is None and sample.shape[3] > 4):
        return "length"
    return "channels" if axis == 1 and sample.free[3] is not None else "side"


def roles_of(inputs: Inputs) -> dict[str, AxisRole]:
    """Return the role of each named free size, from the first axis that has it."""
    roles: dict[str, AxisRole] = {}
    sizes = free_sizes(inputs)
    for sample in inputs:
        for axis, name in enumerate(sample.free):
            if name and name in sizes:
                roles.setdefault(name, role_of(sample, axis))
    return roles


def resized(inputs: Inputs, changes: Sizes) -> Inputs | None:
    """Return the inputs at other sizes, or None if the graph is known not to take those."""
    sizes, result = free_sizes(inputs) | dict(changes), []
    for each in inputs:
        uses = each.uses_at(sizes) if each.uses_at else each.uses
        if uses is None:
            return None
        axes = zip(each.shape, each.free or [None] * len(each.shape), strict=True)
        shape = tuple(sizes.get(name or "", size) for size, name in axes)
        result.append(replace(each, shape=shape, uses=uses))
    return with_sums(result)


def groups_of(inputs: Inputs) -> list[list[str]]:
    """Return the names that may have to change together: those of one role and one size."""
    sizes, groups = free_sizes(inputs), defaultdict(list)
    for name, role in roles_of(inputs).items():
        groups[role, sizes[name]].append(name)
    return [*groups.values()]


def variations(
    inputs: Inputs, stride: int, constants: Sequence[int]
) -> Iterator[tuple[int, Sizes]]:
    """Yield pairs of a rank and a change of the free sizes. A lower rank matters more."""
    sizes, roles = free_sizes(inputs), roles_of(inputs)
    inner = [name for name in sizes if roles[name] in ("side", "length")]
    step = max(stride, 2)
    aligned = {name: max(sizes[name] // step, 1) * step for name in inner}
    # A remainder of all ones is odd after every stride that rounds down, and 1 after every other.
    for rank, remainders in enumerate([(step - 1, 1), (step // 2, step - 1), (step, 0), (1, 0)]):
        axes = {name: n for x in inputs for n, name in enumerate(x.free)}
        yield rank, {name: aligned[name] + remainders[axes[name] % 2] for name in inner}
    for group in groups_of(inputs):
        size, role = sizes[group[0]], roles[group[0]]
        is_tied = role != "side" and len(group) > 1
        for names in [group, *([name] for name in group if len(group) > 1)]:
            ranked = [(1, 1), (2, size + 1), (2, 2), (3, 3), (3, size + 2), (4, size - 1)]
            ranked += [(3, each) for each in _LONG[role]]
            if role in ("side", "length"):
                start = aligned[group[0]]
                powers = [2**n for n in range(step.bit_length())]
                ranked += [(4, start + each) for each in (*powers, 2 * size + 1)]
            if role != "channels":
                ranked += _at_constants(constants, role, stride)
            for rank, value in ranked:
                # Alone at 1, a size that should match another broadcasts by accident.
                if value > (1 if is_tied and len(names) == 1 else 0):
                    # One row makes a long sample cheaper.
                    rows = {n: 1 for n in sizes if roles[n] == "batch" and value > 4 * size}
                    penalty = 0 if names is group else 1
                    if role == "side" and len(names) > 1 and value > 4 * size:
                        penalty += 2  # An image that grows on several sides is costly.
                    yield rank + penalty, rows | dict.fromkeys(names, value)


def _at_constants(
    constants: Sequence[int], role: AxisRole, stride: int
) -> Iterator[tuple[int, int]]:
    """Yield ranks and sizes at and beyond the constants, of which the first matter most."""
    for number, constant in enumerate(constants):
        rank = min(number + {"length": 0, "side": 1}.get(role, 3), 3)
        yield from ((rank, constant), (rank, constant + 1), (4, 2 * constant + 1))
        if stride > 1:
            yield 4, (constant + 1) * stride
