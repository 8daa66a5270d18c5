"""The sizes and types to try an export at: from its own file, the flags, and its source."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from modelfix.core.faults import FIXED_SIZE, WRONG_OPTION
from modelfix.core.findings import Finding, Refusal, counted, listed, shape_text
from modelfix.core.input_request import InputRequest
from modelfix.core.interface import Feed, Inference, Lowered, SampleInput
from modelfix.core.results import TensorInfo
from modelfix.validation.gate.matching import plain


def as_asked(samples: Iterable[SampleInput], requests: Sequence[InputRequest]) -> list[SampleInput]:
    """Return the samples at the sizes of `--input`. Raise `Refusal` if the export has others."""
    asked = {plain(request.name): request.sizes for request in requests}
    return [_with_sizes(sample, asked.get(plain(sample.feed.name))) for sample in samples]


def request_for(feed: Feed, sample: SampleInput) -> dict[str, Any]:
    """Return the sizes and the type that the export fixes for a feed. A stated type stays."""
    is_open = not feed.node.dtype and not sample.dtype.startswith("float")
    sizes = tuple(None if name is not None else n for n, name in _axes(sample))
    return {"sizes": sizes, "dtype": feed.dtype or (sample.dtype if is_open else None)}


def shared_sizes(
    lowered: Lowered | None, feeds: list[Feed], samples: list[SampleInput]
) -> list[list[SampleInput]]:
    """Return inputs that suit both sides, in the order of `feeds`. `samples` are the export's."""
    own = {feed.node: sample for feed, sample in zip(feeds, samples, strict=False)}
    if not lowered:
        return [[_unlowered(feed, own.get(feed.node)) for feed in feeds]]
    sizes = []
    for inputs in lowered.samples:
        known = {each.feed.node: each for each in inputs}
        sizes.append([_merged(feed, known[feed.node], own.get(feed.node)) for feed in feeds])
    return sizes


def fixed_sizes(
    inputs: Sequence[TensorInfo],
    feeds: Sequence[Feed],
    source: Inference,
    requests: Sequence[InputRequest],
) -> Iterator[Finding]:
    """Yield a warning if the export's `inputs` fix sizes that the source declares free."""
    names = {feed.node: feed.name for feed in source.feeds}
    stated = {plain(request.name) for request in requests if request.sizes}
    fixed = {
        f"axis {axis} of {info.name} is {size}": info.name
        for info, feed in zip(inputs, feeds, strict=False)
        if feed.constant is None and stated.isdisjoint(map(plain, (info.name, names[feed.node])))
        for axis, (size, own) in enumerate(
            zip(info.shape or (), feed.node.shape or (), strict=False)
        )
        if isinstance(size, int) and own is None
    }
    if fixed:
        message = (
            f"the export fixes {counted(len(fixed), 'size')} that the source leaves free\n"
            f"{listed([*fixed])}\n"
            "It takes no other. Export with dynamic axes, or state the sizes with --input"
        )
        yield FIXED_SIZE.unfixed(message, dict.fromkeys(fixed.values()))


def _axes(sample: SampleInput) -> Iterable[tuple[int, str | None]]:
    return zip(sample.shape, sample.free or [None] * len(sample.shape), strict=True)


def _with_sizes(sample: SampleInput, sizes: Sequence[int | str | None] | None) -> SampleInput:
    if sizes is None or sample.feed.constant is not None:
        return sample
    if len(sizes) != len(sample.shape) or any(
        name is None and isinstance(asked, int) and asked != size
        for asked, (size, name) in zip(sizes, _axes(sample), strict=True)
    ):
        declared = shape_text(
            size if name is None else name or None for size, name in _axes(sample)
        )
        message = f"--input {sample.feed.name}: the export takes the shape {declared}"
        raise Refusal(WRONG_OPTION.unfixed(message))
    axes = [
        (asked, None) if isinstance(asked, int) else (size, name if name is None else asked or name)
        for asked, (size, name) in zip(sizes, _axes(sample), strict=True)
    ]
    return replace(sample, shape=tuple(size for size, _ in axes), free=tuple(n for _, n in axes))


def _unlowered(feed: Feed, own: SampleInput | None) -> SampleInput:
    """Return the sample for a feed of a source that could not be lowered."""
    if own:
        return replace(own, feed=feed, dtype=feed.dtype or feed.node.dtype or own.dtype)
    declared = [
        size if isinstance(size, int) else 1 for size in feed.sizes or feed.node.shape or ()
    ]
    shape = np.shape(feed.constant) or tuple(declared)
    return SampleInput(feed, shape, feed.dtype or feed.node.dtype or "float32")


def _merged(feed: Feed, source: SampleInput, own: SampleInput | None) -> SampleInput:
    """Return the source's sample for a feed, with the export's uses and names where it has none."""
    # A size that the source leaves unnamed takes the export's name, which may tie it to others.
    names = own.free if own and len(own.free) == len(source.free) else source.free
    free = tuple(
        ours or "" if name == "" else name for name, ours in zip(source.free, names, strict=True)
    )
    return replace(source, feed=feed, uses=source.uses or (own.uses if own else ()), free=free)
