"""Which input and output of another tool's export is which of its source's."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from modelfix.core.faults import INTERFACE_MISMATCH
from modelfix.core.findings import Finding, counted, listed
from modelfix.core.interface import Feed, Fetch, Inference, SampleInput
from modelfix.core.results import Export, TensorInfo


@dataclass(frozen=True)
class Mismatch:
    """A difference between the export's inputs or outputs and the source's.

    `fetch` is the source's first output that is not in its place, if there is one.
    """

    finding: Finding
    fetch: Fetch | None = None


def plain(name: str) -> str:
    """Return a name without the suffix that TensorFlow or MXNet gives a first output."""
    return re.sub(r"(:0|_output)$", "", name)


def _folded(name: str) -> str:
    """Return the plain name in lower case, since tf2onnx lower-cases a signature's keys."""
    return plain(name).lower()


def match_inputs(inputs: Sequence[TensorInfo], feeds: Sequence[Feed]) -> list[Feed] | Mismatch:
    """Return the source's feeds in the export's order and under its names, or a `Mismatch`.

    Constant feeds that the export has no input for come last.
    """
    left = list(feeds)
    found: dict[str, Feed] = {}
    for spelling in (str, plain, _folded):
        for name in (each.name for each in inputs if each.name not in found):
            if feed := next((f for f in left if spelling(f.name) == spelling(name)), None):
                found[name] = feed
                left = [each for each in left if each is not feed]
    spare = [each.name for each in inputs if each.name not in found]
    lacking = [feed for feed in left if feed.constant is None]
    # Renamed inputs go by position, as outputs do. A wrong guess fails the comparison.
    if len(spare) == len(lacking):
        found |= dict(zip(spare, lacking, strict=True))
        ordered = [replace(found[each.name], name=each.name) for each in inputs]
        return [*ordered, *(feed for feed in left if feed.constant is not None)]
    names = [feed.name for feed in lacking]
    lines = ["the export's inputs are not the source's"]
    if spare:
        lines.append(f"Only the export has: {listed(spare)}")
    if names:
        lines.append(f"Only the source has: {listed(names)}")
    lines.append("If that is meant, name the source's tensors with --input, or fix them with --set")
    return Mismatch(INTERFACE_MISMATCH.unfixed("\n".join(lines), [*spare, *names]))


def input_notes(export: Export, source: Inference, feeds: Sequence[Feed]) -> Iterator[str]:
    """Yield a note for each input that was matched by position, or fed only a constant.

    `feeds` are the result of `match_inputs`.
    """
    names = {feed.node: feed.name for feed in source.feeds}
    for feed in feeds[: len(export.inputs)]:
        if _folded(feed.name) != _folded(names[feed.node]):
            yield f"Took {feed.name} for the source's {names[feed.node]}, by its position"
        if feed.constant is not None:
            yield f"{feed.name} was fed {feed.constant} alone, and is not proved at other values"


def match_outputs(
    outputs: Sequence[TensorInfo], fetches: Sequence[Fetch], is_keyed: bool
) -> list[Fetch] | Mismatch:
    """Return the source's fetches under the names of the export's outputs, or a `Mismatch`.

    Outputs are matched by position, which is how callers take them. If the source `is_keyed`, its
    outputs have no order, so they are first put in the export's order by name.
    """
    ours = [plain(each.name) for each in outputs]
    if is_keyed:
        fetches = _in_order_of(ours, fetches)
    # A head that a repair renamed is known to other tools by its old name.
    spellings = ((plain(fetch.name), plain(fetch.place.origin.name)) for fetch in fetches)
    theirs = [old if old in ours and new not in ours else new for new, old in spellings]
    is_shuffled = ours != theirs and sorted(ours) == sorted(theirs)
    if len(ours) == len(theirs) and not is_shuffled:
        return [
            replace(fetch, name=each.name) for fetch, each in zip(fetches, outputs, strict=True)
        ]
    differing = (n for n, name in enumerate(theirs) if ours[n : n + 1] != [name])
    place = next(differing, None)
    first = None if place is None else fetches[place]
    message = (
        "the export's outputs are in another order than the source's"
        if is_shuffled
        else f"the export has {counted(len(ours), 'output')}, and the source has {len(theirs)}"
    )
    lines = [
        message,
        f"The export: {listed([each.name for each in outputs])}",
        f"The source: {listed(theirs)}",
        "If that is meant, name the source's tensors with --output, in the export's order",
    ]
    if place is not None:
        lines.insert(
            3, f"The first that is not in its place is number {place + 1}, {theirs[place]}"
        )
    nodes = [first.value.node.name] if first else ours[len(theirs) :]
    return Mismatch(INTERFACE_MISMATCH.unfixed("\n".join(lines), nodes), first)


def _in_order_of(names: list[str], fetches: Sequence[Fetch]) -> list[Fetch]:
    """Return the fetches in the order of `names`. Those with other names fill the gaps."""
    named = {plain(fetch.name): fetch for fetch in fetches if plain(fetch.name) in names}
    others = iter([fetch for fetch in fetches if plain(fetch.name) not in named])
    placed = [named.pop(name, None) or next(others, None) for name in names]
    return [*filter(None, placed), *others]


def type_mismatch(
    inputs: Sequence[TensorInfo], samples: Sequence[SampleInput], allows_half: bool
) -> Mismatch | None:
    """Return a `Mismatch` if an input of the export has another type than its sample, or None."""
    halves = (("float16", "float32"), ("bfloat16", "float32")) if allows_half else ()
    wrong = {
        info.name: f"{info.name} is {info.dtype}, not {sample.dtype}"
        for info, sample in zip(inputs, samples, strict=False)
        if info.dtype and info.dtype != sample.dtype and (info.dtype, sample.dtype) not in halves
    }
    lines = ["the export takes other types than the source", listed([*wrong.values()], "\n")]
    if not allows_half:
        lines.append("Say what error is acceptable with --min-snr, --min-cosine or --rtol")
    return Mismatch(INTERFACE_MISMATCH.unfixed("\n".join(lines), wrong)) if wrong else None
