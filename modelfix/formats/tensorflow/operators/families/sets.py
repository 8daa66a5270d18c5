"""Operations on sets, which are the rows along a tensor's last axis."""

from typing import Literal

from modelfix.export.builder import Builder
from modelfix.export.functions import arange, concat, gather, stack
from modelfix.export.sizes import larger, product
from modelfix.export.tensor import Misfit, Tensor, Unsupported
from modelfix.formats.tensorflow.operators import rows
from modelfix.formats.tensorflow.operators.families.ranking import distinct
from modelfix.formats.tensorflow.operators.registry import lowers
from modelfix.formats.tensorflow.operators.values import from_dims


@lowers("DenseToDenseSetOperation", ignores=("validate_indices",))
def set_operation(
    onnx: Builder,
    a: Tensor,
    b: Tensor,
    *,
    set_operation: Literal["a-b", "b-a", "intersection", "union"],
) -> list[Tensor]:
    """Integers only."""
    if a.dtype == "str":
        raise Unsupported("it is not lowered for text")
    if a.rank < 2:
        raise Misfit("it needs 2 axes or more")
    groups = onnx.same_shape(a.shape[:-1], b.shape[:-1])
    count, width = product(groups), a.shape[-1] + b.shape[-1]
    values, places, _ = distinct(concat([a, b], -1).flatten(), is_sorted=True)
    # One number stands for a set and a member, and sorts as the result must be.
    span = larger(values.count, 1)
    keys = places.reshape((count, width)) + arange(onnx, count).unsqueeze(1) * span
    members, places, _ = distinct(keys.flatten(), is_sorted=True)
    in_a, in_b = (
        rows.counts(places.reshape((count, width)).narrow(1, *part).flatten(), members.count) > 0
        for part in ((0, a.shape[-1]), (a.shape[-1], width))
    )
    tests = {"a-b": ~in_b, "b-a": ~in_a, "intersection": in_a & in_b, "union": in_a | in_b}
    (kept,) = rows.compress(tests[set_operation], members)
    owners = kept / span
    positions = rows.positions_of(owners, count)
    return [
        stack([*rows.unravel(owners, groups), positions], 1),
        gather(values, kept.combine("Mod", span)),
        from_dims(onnx, [*groups, rows.extent(positions)]),
    ]
