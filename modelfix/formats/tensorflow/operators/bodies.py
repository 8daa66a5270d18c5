"""Write ONNX's If and Loop for values of any kind, and work out the shapes that they give.

A size that differs between the branches, or from step to step, is measured at run time.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from modelfix.export.builder import Body, Builder
from modelfix.export.sizes import Dim, Shape, atoms_of
from modelfix.export.tensor import Tensor, Unsupported
from modelfix.formats.tensorflow.operators.values import Operand

Visible = Callable[[Dim], bool]


def branch(
    condition: Tensor, if_true: Callable[[], list[Operand]], if_false: Callable[[], list[Operand]]
) -> list[Operand]:
    """Return the results of one of two functions, as a boolean scalar chooses at run time."""
    onnx = condition.onnx
    if condition.values is not None:
        return if_true() if condition.values else if_false()
    is_visible, bodies = _visible_from_here(onnx), (Body(), Body())
    with _without_conditions(onnx):
        with onnx.inside(bodies[0]):
            ones = if_true()
        with onnx.inside(bodies[1]):
            others = if_false()
    ports = [port for port, one in enumerate(ones) if one is not others[port]]
    sides = []
    for body, own, opposite in zip(bodies, (ones, others), (others, ones), strict=True):
        with onnx.inside(body):
            sides.append([_joined(own[port], opposite[port], is_visible) for port in ports])
            body.outputs = [part.apply("Identity") for part in _parts(sides[-1])]
    kinds = [
        (tuple(a if a == b and is_visible(a) else onnx.measured() for a, b in _axes(x, y)), x.dtype)
        for x, y in zip(bodies[0].outputs, bodies[1].outputs, strict=True)
    ]
    parts = kinds and onnx.multi(
        "If", [condition], kinds, then_branch=bodies[0], else_branch=bodies[1]
    )
    chosen = dict(zip(ports, _rebuilt(sides[0], parts or []), strict=True))
    return [chosen.get(port, one) for port, one in enumerate(ones)]


@dataclass(frozen=True)
class Stepped:
    """What one step of a loop gives: whether another follows, the states, and `rows` to stack."""

    goes_on: Tensor
    states: list[Operand]
    rows: list[Tensor]


def loop(
    starts: Tensor, states: Sequence[Operand], step: Callable[[list[Operand], Visible], Stepped]
) -> tuple[list[Operand], list[Tensor]]:
    """Return the last states of a loop, and each of its steps' rows stacked.

    `step` is called until the shapes of the states are the same before and after it. It is told
    which sizes do not depend on the step. `starts` says whether there is a first step.
    """
    onnx, states = starts.onnx, [*states]
    varying: set[tuple[int, int]] = set()

    def shapes() -> Iterator[tuple[Shape, str]]:
        for number, x in enumerate(_parts(states)):
            sizes = enumerate(x.shape)
            yield tuple(onnx.measured() if (number, a) in varying else n for a, n in sizes), x.dtype

    while True:
        is_visible = _visible_from_here(onnx)
        with onnx.body([((), "int64"), ((), "bool"), *shapes()]) as body:
            before = _rebuilt(states, body.inputs[2:])
            stepped = step(before, is_visible)
            after = [
                _joined(*pair, is_visible) for pair in zip(stepped.states, before, strict=True)
            ]
            body.outputs = [stepped.goes_on, *_parts(after), *stepped.rows]
        if len(_parts(after)) > len(_parts(before)):
            states = [_joined(*pair, is_visible) for pair in zip(states, after, strict=True)]
            varying = set()
            continue
        changed = {
            (number, axis)
            for number, pair in enumerate(zip(_parts(before), _parts(after), strict=True))
            for axis, (old, new) in enumerate(_axes(*pair))
            if old != new
        }
        if changed <= varying:
            break
        varying |= changed
    count, carried = onnx.measured(), _parts(states)
    stacked = [
        ((count, *(n if is_visible(n) else onnx.measured() for n in row.shape)), row.dtype)
        for row in stepped.rows
    ]
    results = onnx.multi("Loop", [None, starts, *carried], [*shapes(), *stacked], body=body)
    # After no step at all, a runtime gives 0 for every size that it does not know ahead.
    rows = [
        x if all(isinstance(n, int) for n in x.shape[1:]) else _reshaped(x)
        for x in results[len(carried) :]
    ]
    return _rebuilt(states, results[: len(carried)]), rows


def _reshaped(x: Tensor) -> Tensor:
    x.onnx.needs_opset(14, "a loop that stacks tensors of a free size")
    return x.onnx.op("Reshape", x, x.onnx.sizes(x.shape), allowzero=1)


def _visible_from_here(onnx: Builder) -> Visible:
    """Return a test of whether a size needs nothing that is measured from now on."""
    space, known = onnx.space, len(onnx.space.atoms)
    return lambda size: all(n < known or n not in space.measured for n in atoms_of(size))


@contextmanager
def _without_conditions(onnx: Builder) -> Iterator[None]:
    """Forget what the block requires of the inputs' sizes. It may not run at all sizes."""
    count = len(onnx.conditions)
    try:
        yield
    finally:
        while len(onnx.conditions) > count:
            onnx.conditions.popitem()


def _joined(value: Operand, other: Operand, is_visible: Visible) -> Operand:
    if type(value) is not type(other):
        raise Unsupported("one of its values is of two kinds")
    if isinstance(value, Tensor) or isinstance(other, Tensor) or value is other:
        return value
    return value.joined(other, is_visible)


def _axes(one: Tensor, other: Tensor) -> Iterator[tuple[Dim, Dim]]:
    if one.rank != other.rank:
        raise Unsupported(f"one of its values has {one.rank} axes or {other.rank}, as the run goes")
    return zip(one.shape, one.like(other).shape, strict=True)


def _parts(values: Sequence[Operand]) -> list[Tensor]:
    return [part for x in values for part in ([x] if isinstance(x, Tensor) else x.parts())]


def _rebuilt(models: Sequence[Operand], parts: Sequence[Tensor]) -> list[Operand]:
    """Return values like the `models`, which are made of these parts."""
    rest = iter(parts)
    return [
        next(rest) if isinstance(x, Tensor) else x.with_parts([next(rest) for _ in x.parts()])
        for x in models
    ]
