"""Einstein sums, as matrix products where they are one. A runtime does those much faster."""

import re
from collections.abc import Sequence
from string import ascii_lowercase

from modelfix.export import functions
from modelfix.export.sizes import Dim, product
from modelfix.export.tensor import Misfit, Tensor, Unsupported

# The name of each axis: a letter, or for an axis of the ellipsis its place from the end.
Labels = list[str]


def einsum(equation: str, operands: Sequence[Tensor]) -> Tensor:
    """Return what numpy's `einsum` would, for an equation that has its `->`."""
    if not re.fullmatch(r"[A-Za-z.,]*->[A-Za-z.]*", equation := equation.replace(" ", "")):
        raise Unsupported(f"the equation {equation} is not understood")
    terms, result = equation.split("->")
    pairs = [(_labels(t, x.rank), x) for t, x in zip(terms.split(","), operands, strict=True)]
    sizes = _sizes(pairs)
    skipped = sum(label.isdigit() for label in sizes)
    wanted = _labels(result, len(result.replace("...", "")) + skipped * ("..." in result))
    if not sizes.keys() >= set(wanted):
        raise Misfit("the result has an axis that no operand has")
    repeats = any(len(set(labels)) < len(labels) for labels, _ in pairs)
    if len(set(wanted)) < len(wanted) or (repeats and len(sizes) > len(ascii_lowercase)):
        raise Unsupported(f"the equation {equation} is not supported")
    if repeats:
        letters = dict(zip(sizes, ascii_lowercase, strict=False))
        *left, right = ("".join(map(letters.__getitem__, each)) for each in (*_of(pairs), wanted))
        shape = [sizes[label] for label in wanted]
        text = f"{','.join(left)}->{right}"
        return operands[0].onnx.op("Einsum", *operands, shape=shape, equation=text)
    labels, x = pairs[0]
    for number, other in enumerate(pairs[1:], start=2):
        later = {*wanted, *(label for each in _of(pairs[number:]) for label in each)}
        labels, x = _product((labels, x), other, later)
    labels, x = _summed(labels, x, set(wanted))
    return x.transpose(*map(labels.index, wanted))


def _of(pairs: Sequence[tuple[Labels, Tensor]]) -> list[Labels]:
    return [labels for labels, _ in pairs]


def _labels(term: str, rank: int) -> Labels:
    before, dots, after = term.partition("...")
    skipped = rank - len(before) - len(after)
    if skipped < 0 or (skipped and not dots):
        raise Misfit(f"{term} does not name {rank} axes")
    return [*before, *map(str, range(skipped, 0, -1)), *after]


def _sizes(pairs: Sequence[tuple[Labels, Tensor]]) -> dict[str, Dim]:
    """Return the size of each label. Only the axes of the ellipsis broadcast."""
    sizes: dict[str, Dim] = {}
    for labels, x in pairs:
        for label, size in zip(labels, x.shape, strict=True):
            known = sizes.get(label, size)
            if label.isdigit():
                (sizes[label],) = x.onnx.broadcast((known,), (size,))
            else:
                sizes[label] = x.onnx.equal(known, size, f"the sizes of {label} differ")
    return sizes


def _summed(labels: Labels, x: Tensor, kept: set[str]) -> tuple[Labels, Tensor]:
    gone = [axis for axis, label in enumerate(labels) if label not in kept]
    return [label for label in labels if label in kept], functions.reduce("Sum", x, gone)


def _product(
    one: tuple[Labels, Tensor], other: tuple[Labels, Tensor], later: set[str]
) -> tuple[Labels, Tensor]:
    """Multiply two operands, and sum over the labels that are not needed `later`."""
    ours, x = _summed(*one, later | set(other[0]))
    theirs, y = _summed(*other, later | set(ours))
    batch = [label for label in ours if label in theirs and label in later]
    inner = [label for label in ours if label in theirs and label not in later]
    rows, columns = ([a for a in s if a not in batch + inner] for s in (ours, theirs))
    x = x.transpose(*map(ours.index, batch + rows + inner))
    y = y.transpose(*map(theirs.index, batch + inner + columns))
    start, split, middle = len(batch), len(batch + rows), len(batch + inner)
    heights, widths = x.shape[start:split], y.shape[middle:]
    # Without a batch, a matrix on the right serves any number of leading axes on the left.
    lead = heights if heights and not batch else (*x.shape[:start], product(heights))
    result = functions.matmul(
        x.reshape((*lead, product(x.shape[split:]))),
        y.reshape((*y.shape[:start], product(y.shape[start:middle]), product(widths))),
    )
    return batch + rows + columns, result.reshape((*result.shape[:start], *heights, *widths))
