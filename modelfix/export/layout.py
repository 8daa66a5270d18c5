"""Move transposes through the graph until they cancel, and apply those of weights to the weights.

A lowering for channels-last data puts a Transpose before and after each ONNX operator that wants
channels first. `settle_layout` then moves each Transpose forward, through the operators that work
in any layout, to the next Transpose. The two become one, which is most often none.
"""

from collections import ChainMap
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from modelfix.export.arrays import LazyWeight, array_of
from modelfix.export.builder import Body, Builder, Step
from modelfix.export.program import bodies
from modelfix.export.tensor import Tensor

Order = tuple[int, ...]

_ELEMENTWISE = frozenset(
    """
    Abs Acos Acosh Add And Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor
    Cast Ceil Celu Clip Cos Cosh Div Elu Equal Erf Exp Floor Gelu Greater GreaterOrEqual HardSigmoid
    HardSwish Identity IsInf IsNaN LeakyRelu Less LessOrEqual Log Max Mean Min Mish Mod Mul Neg Not
    Or Pow PRelu Reciprocal Relu Round Selu Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Sub Sum Tan
    Tanh ThresholdedRelu Where Xor
    """.split()  # noqa: SIM905
)
_ALONG_AN_AXIS = frozenset(("Concat", "Split", "Softmax", "LogSoftmax"))
_REDUCTIONS = frozenset(
    f"Reduce{kind}" for kind in ("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare")
)
_ANY_LAYOUT = _ELEMENTWISE | _ALONG_AN_AXIS | _REDUCTIONS | {"Pad", "Slice", "Squeeze", "Unsqueeze"}
_RESHAPES = frozenset(("Reshape", "Squeeze", "Unsqueeze"))


class View(NamedTuple):
    """Says that a tensor is `base` with its axes in this `order`."""

    base: Tensor
    order: Order


def settle_layout(onnx: Builder) -> dict[Tensor, View]:
    """Rewrite the builder's graph with as few transposes as this finds. Call it before `finish`.

    Every tensor is still computed afterwards, and `finish` drops those that nothing needs. The
    result maps the tensors of the main graph to the ones that stand in for them in another layout.
    """
    mover = _Mover(onnx)
    mover.rewrite(onnx.main)
    return mover.views


class _Mover:
    def __init__(self, onnx: Builder) -> None:
        self._onnx = onnx
        self.views: dict[Tensor, View] = {}
        # The tensors that hold a view's values, in the graphs that are being rewritten.
        self._made = ChainMap[View, Tensor]()
        # The results of the transposes and reshapes that need no node.
        self._replaced: dict[Tensor, Tensor] = {}

    def rewrite(self, body: Body) -> None:
        steps, worthwhile = [*body.steps], _before_transposes(body.steps)
        body.steps.clear()
        self._made = self._made.new_child()
        with self._onnx.writing_to(body.steps):
            for step in steps:
                step.inputs = [x and self._replaced.get(x, x) for x in step.inputs]
                for inner in bodies(step):
                    self.rewrite(inner)
                self._onnx.scope = step.scope
                if not self._moved(step, step in worthwhile):
                    body.steps.append(step)
        self._made = self._made.parents

    def _moved(self, step: Step, is_worthwhile: bool) -> bool:
        """Write a step in another way if that helps, and return whether it was."""
        first, output = step.inputs[0] if step.inputs else None, step.outputs[0]
        if first is None:
            return False
        if step.op == "Transpose":
            self._define(output, View(first, tuple(step.attributes["perm"])))
            return True
        if step.op in _RESHAPES and first.is_stored and _numbers(output) is not None:
            self._replace(output, self._reshaped(first, _numbers(output) or ()))
            return True
        if step.op == "Shape" and (view := self.views.get(first)):
            sizes = self._onnx.op("Shape", view.base, shape=output.shape, dtype="int64")
            self._add("Gather", [sizes, self._onnx.sizes(view.order)], output)
            return True
        data = step.inputs if step.op in _ELEMENTWISE or step.op == "Concat" else [first]
        rank = max(x.rank for x in data if x)
        view = next((self.views[x] for x in data if x in self.views and x.rank == rank), None)
        return bool(view and is_worthwhile and self._in_layout(step, len(data), view.order))

    def _in_layout(self, step: Step, data_count: int, order: Order) -> bool:
        """Write a step for its first `data_count` inputs as they were before a transpose.

        Return False, and write nothing, if the step's axes are not known.
        """
        inputs, attributes, back = [*step.inputs], {**step.attributes}, _inverse(order)
        result_order = order
        if step.op in _ALONG_AN_AXIS:
            attributes["axis"] = order[attributes.get("axis", -1 if "max" in step.op else 0)]
        elif step.op == "Unsqueeze":
            if len(axes := _constant(inputs, 1) or []) != 1:
                return False
            # The new axis goes before the same neighbour as in the other layout.
            place = (*order, len(order))[axes[0]]
            inputs[1] = self._onnx.sizes([place])
            shifted = [axis + (axis >= place) for axis in order]
            result_order = (*shifted[: axes[0]], place, *shifted[axes[0] :])
        elif step.op in _REDUCTIONS or step.op == "Squeeze":
            reduced = _constant(inputs, 1) if inputs[1:] else attributes.get("axes")
            if not reduced:
                return False
            gone = sorted(order[axis] for axis in reduced)
            if inputs[1:]:
                inputs[1] = self._onnx.sizes(gone)
            else:
                attributes["axes"] = gone
            if not attributes.get("keepdims", step.op != "Squeeze"):
                kept = [axis for axis in order if axis not in gone]
                result_order = tuple(map(sorted(kept).index, kept))
        elif step.op == "Slice":
            if (sliced := _constant(inputs, 3)) is None:
                return False
            inputs[3] = self._onnx.sizes([order[axis] for axis in sliced])
        elif step.op == "Pad":
            if not (pads := inputs[1]) or inputs[3:]:
                return False
            places = [*back, *(axis + len(back) for axis in back)]
            inputs[1] = (
                self._onnx.op("Gather", pads, self._onnx.sizes(places))
                if pads.values is None
                else self._onnx.constant(pads.values[places], "int64")
            )
        inputs[:data_count] = [x and self._operand(x, back) for x in inputs[:data_count]]
        axes_back = _inverse(result_order)
        kinds = [([y.shape[axis] for axis in axes_back], y.dtype) for y in step.outputs]
        bases = self._onnx.multi(step.op, inputs, kinds, **attributes)
        for output, base in zip(step.outputs, bases, strict=True):
            self._define(output, View(base, result_order))
        return True

    def _operand(self, x: Tensor, order: Order) -> Tensor:
        """Return an operand with its axes in this order, after those that broadcasting adds."""
        if x.rank < len(order):
            if all(size == 1 for size in x.shape):
                return x
            x = self._unsqueezed(x, range(len(order) - x.rank))
        return self._tensor(self._composed(View(x, order)))

    def _composed(self, view: View) -> View:
        """Return the same view, of a tensor that is no transpose itself."""
        if inner := self.views.get(view.base):
            return View(inner.base, tuple(inner.order[axis] for axis in view.order))
        return view

    def _define(self, output: Tensor, view: View) -> None:
        """Record that `output` is a view, and compute it for the readers that need it as it is."""
        view = self._composed(view)
        if view in self._made or view.base.is_stored or _keeps_order(view):
            self._replace(output, self._tensor(view))
        else:
            self._add("Transpose", [view.base], output, perm=view.order)
            self._made[view] = output
            self.views[output] = view

    def _replace(self, output: Tensor, other: Tensor) -> None:
        """Make later steps read `other`. An Identity keeps `output` for the graph's outputs."""
        self._replaced[output] = other
        self.views[output] = self.views.get(other) or View(other, tuple(range(other.rank)))
        self._add("Identity", [other], output)

    def _tensor(self, view: View) -> Tensor:
        """Return a tensor that holds a view's values."""
        base, order = view
        if order == tuple(range(base.rank)):
            return base
        if view not in self._made:
            if base.values is not None:
                made = self._onnx.constant(base.values.transpose(order), base.dtype)
            elif weight := base.weight:
                shape = tuple(weight.shape[axis] for axis in order)
                made = _stored(base, shape, lambda: array_of(weight).transpose(order))
            elif _keeps_order(view):
                made = base.squeeze(*(axis for axis, n in enumerate(base.shape) if n == 1))
                made = self._unsqueezed(
                    made, [a for a, b in enumerate(order) if base.shape[b] == 1]
                )
            else:
                made = base.transpose(*order)
            self._made[view] = made
            if not base.is_stored:
                self.views[made] = view
        return self._made[view]

    def _unsqueezed(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        sizes = iter(x.shape)
        shape = [1 if axis in axes else next(sizes) for axis in range(x.rank + len(axes))]
        if x.is_stored:
            return self._reshaped(x, tuple(size for size in shape if isinstance(size, int)))
        return self._onnx.op("Unsqueeze", x, self._onnx.sizes(axes), shape=shape)

    def _reshaped(self, x: Tensor, shape: tuple[int, ...]) -> Tensor:
        """Return a weight or a constant in another shape."""
        if x.values is not None:
            return self._onnx.constant(x.values.reshape(shape), x.dtype)
        # Negative numbers cannot be an order of axes, so both fit in one table.
        key, weight = View(x, tuple(~size for size in shape)), x.weight
        assert weight
        if key not in self._made:
            self._made[key] = _stored(x, shape, lambda: array_of(weight).reshape(shape))
        return self._made[key]

    def _add(self, op: str, inputs: list[Tensor], output: Tensor, **attributes: Any) -> None:
        self._onnx.steps.append(Step(op, inputs, [output], attributes, self._onnx.scope))


def _before_transposes(steps: Sequence[Step]) -> set[Step]:
    """Return the steps that work in any layout and that lead, through such steps, to a Transpose.

    A reduction counts too, since it leaves less to transpose. Elsewhere, moving a Transpose gains
    nothing, and may make several of it.
    """
    found, wanted = set(), set[Tensor | None]()
    for step in reversed(steps):
        if step.op == "Transpose" or (
            step.op in _ANY_LAYOUT and (step.op in _REDUCTIONS or wanted.intersection(step.outputs))
        ):
            found.add(step)
            wanted.update(step.inputs)
    return found


def _stored(source: Tensor, shape: tuple[int, ...], read: Any) -> Tensor:
    return replace(source, shape=shape, weight=LazyWeight.of(shape, source.dtype, read))


def _keeps_order(view: View) -> bool:
    """Return whether a view moves only axes of size 1, so that no value changes its place."""
    moved = [axis for axis in view.order if view.base.shape[axis] != 1]
    return moved == sorted(moved)


def _inverse(order: Order) -> Order:
    return tuple(np.argsort(order).tolist())


def _numbers(x: Tensor) -> tuple[int, ...] | None:
    numbers = tuple(size for size in x.shape if isinstance(size, int))
    return numbers if len(numbers) == x.rank else None


def _constant(inputs: Sequence[Tensor | None], place: int) -> list[int] | None:
    x = inputs[place] if place < len(inputs) else None
    return None if x is None or x.values is None else [*x.values.tolist()]
