"""The layers that merge several tensors into one, and their masks."""

import operator
from collections.abc import Sequence
from functools import reduce as fold
from typing import Any

from modelfix.export.functions import concat, matmul, reduce, where
from modelfix.export.sizes import product
from modelfix.export.tensor import Misfit, Tensor
from modelfix.formats.keras.operators.families.arithmetic import promoted
from modelfix.formats.keras.operators.families.core import any_along
from modelfix.formats.keras.operators.families.reductions import unit_length
from modelfix.formats.keras.operators.registry import Ints, Masked, lowers
from modelfix.formats.keras.operators.site import Site

_ONNX_NAMES = {"Subtract": "Sub", "Multiply": "Mul", "Maximum": "Max", "Minimum": "Min"}


@lowers("Add", "Subtract", "Multiply", "Average", "Maximum", "Minimum")
def elementwise(site: Site, inputs: Any, *, mask: Any = None) -> Masked:
    kind, parts = site.layer.class_name, promoted(site, *_listed(inputs))
    rank = max(x.rank for x in parts)
    parts = [x.reshape((*x.shape[:1], *[1] * (rank - x.rank), *x.shape[1:])) for x in parts]
    masks = _listed(mask) if mask else [None] * len(parts)
    op = _ONNX_NAMES.get(kind, "Add")
    if any(masks) and op in ("Mul", "Max", "Min"):
        y = _skipping_masked(op, parts, masks)
    else:
        y = fold(lambda one, other: one.combine(op, other), parts)
    if kind == "Average":
        y = site.floats(y) / len(parts)
    return Masked(y, fold(operator.or_, masks) if all(masks) else None)


def _listed(inputs: Any) -> list[Any]:
    return [*inputs] if isinstance(inputs, list | tuple) else [inputs]


def _skipping_masked(op: str, parts: list[Tensor], masks: Sequence[Tensor | None]) -> Tensor:
    """Merge as Keras 3 does, where an operand does not count at its masked steps."""
    flags = [mask and mask.unsqueeze(-1) for mask in masks]
    if op == "Mul":
        factors = [where(f, x, 1) if f else x for x, f in zip(parts, flags, strict=True)]
        y: Tensor = fold(operator.mul, factors)
        return where(fold(operator.or_, filter(None, flags)), y, 0) if all(flags) else y
    y, seen = parts[0], flags[0]
    for x, flag in zip(parts[1:], flags[1:], strict=True):
        x = where(flag, x, y) if flag else x
        y = (where(seen, y, x) if seen else y).combine(op, x)
        seen = seen | flag if seen and flag else None
    return y


@lowers("Concatenate")
def concatenate(site: Site, inputs: Any, *, axis: int = -1, mask: Any = None) -> Masked:
    parts = promoted(site, *_listed(inputs))
    y = concat(parts, axis)
    if not mask or not any(masks := _listed(mask)):
        return Masked(y)
    flags = []
    for x, own in zip(parts, masks, strict=True):
        if own and own.rank == x.rank:
            flags.append(own)
        else:
            each = own.unsqueeze(-1) if own else site.onnx.constant(True, "bool")
            flags.append(each.expand(x.with_size(-1, 1)))
    return Masked(y, any_along(concat(flags, axis), -1))


@lowers("Dot")
def dot(site: Site, inputs: Any, *, axes: int | Ints, normalize: bool = False) -> Tensor:
    left, right = promoted(site, *inputs)
    first, second = (axes, axes) if isinstance(axes, int) else axes
    first, second = left.axis(first), right.axis(second)
    if 0 in (first, second):
        raise Misfit("it cannot sum over the batch")
    if normalize:
        left, right = unit_length(left, [first], 1e-14), unit_length(right, [second], 1e-14)
    if left.rank == right.rank == 2:
        site.onnx.same_shape(left.shape, right.shape)
        return reduce("Sum", left * right, [1], keep=True)
    left, right = left.move_axis(first, -1), right.move_axis(second, 1)
    batch, *rows, inner = left.shape
    columns = right.shape[2:]
    y = matmul(
        left.reshape((batch, product(rows), inner)),
        right.reshape((*right.shape[:2], product(columns))),
    )
    return y.reshape((batch, *rows, *columns))
