"""Shapes of which only some sizes are known."""

from modelfix.core.graph import PartialShape


def compatible(one: PartialShape | None, other: PartialShape | None) -> bool:
    """Return whether two shapes can be the same. An unknown shape or size fits any other."""
    if one is None or other is None:
        return True
    if len(one) != len(other):
        return False
    return all(a is None or b is None or a == b for a, b in zip(one, other, strict=True))


def combined(one: PartialShape | None, other: PartialShape | None) -> PartialShape | None:
    """Return `one` with its unknown sizes filled in from `other`. In a conflict, `one` wins."""
    if one is None:
        return other
    if other is None or len(one) != len(other):
        return one
    return tuple(b if a is None else a for a, b in zip(one, other, strict=True))
