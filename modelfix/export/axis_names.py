"""Name the dynamic axes of a graph's inputs."""

from collections.abc import Container, Sequence

from modelfix.export.sizes import Atom, Dim, Shape, SizeSpace

# An input's shape before solving. Each size is a number, a name from the user, or None if unknown.
Outline = tuple[int | str | None, ...]


def symbolic_shapes(
    space: SizeSpace, outlines: Sequence[Outline], channels_last: Container[int]
) -> list[Shape]:
    """Return the inputs' shapes, with a name such as N or H for each size that has none.

    Each input gets names of its own, until the graph shows that two sizes must be equal.
    `channels_last` has the numbers of the inputs that are laid out so.
    """
    taken = {size for outline in outlines for size in outline}

    def dim(number: int, axis: int, size: int | str | None) -> Dim:
        if size is None:
            rank, is_last = len(outlines[number]), number in channels_last
            sides = range(rank - 1 - is_last, 1 - is_last, -1) if rank > 3 else ()
            size = {0: "N", **dict(zip(sides, "WHD", strict=False))}.get(axis, f"D{axis}")
            size += f"_{number + 1}" if number else ""
            while size in taken:
                size += "_"
        return size if isinstance(size, int) else space.size(Atom("free", size))

    return [
        tuple(dim(number, axis, size) for axis, size in enumerate(outline))
        for number, outline in enumerate(outlines)
    ]
