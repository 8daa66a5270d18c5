"""First guesses at an input's rank and type, from the first layers that it reaches."""

from collections.abc import Container, Iterator, Mapping
from contextlib import suppress

from modelfix.core.graph import Node, PartialShape
from modelfix.formats.mxnet.graph.attributes import integer, items
from modelfix.formats.mxnet.graph.kinds import canonical

Readers = Mapping[Node, list[tuple[Node, int]]]

# The ranks to try for an input whose rank is unknown, the likeliest first.
RANKS = (2, 3, 4, 1, 5)
_RANK_CHANGERS = frozenset(
    (
        *("Reshape", "Flatten", "Embedding", "FullyConnected", "expand_dims", "squeeze", "stack"),
        *("_np_reshape", "_npx_reshape", "_np_squeeze", "reshape_like", "one_hot", "take"),
    )
)
_TYPE_CHANGERS = frozenset(("Cast", "amp_cast", "Embedding", "one_hot", "take", "_image_resize"))
_TYPED_LAYERS = frozenset(("Convolution", "Deconvolution", "FullyConnected", "RNN"))


def likely_shape(variable: Node, readers: Readers) -> PartialShape:
    """Return a first guess at an input's shape, with None for each size that is unknown.

    A declared shape is used without its batch size. Its other sizes are those of training, so they
    are a starting point and no limit.
    """
    if variable.shape:
        return (None, *variable.shape[1:])
    # The second input of SequenceMask and its like holds one length for each sequence.
    if any(slot > 0 and node.op.startswith("Sequence") for node, slot in readers.get(variable, ())):
        return (None,)
    for node, op in _following(variable, readers, stop_at=_RANK_CHANGERS):
        fused = (
            inner for graph in node.subgraphs if op.startswith("_sg_") for inner in graph.nodes
        )
        for layer in (node, *fused):
            if kernel := items(layer.attributes.get("kernel", "")):
                return (None,) * (len(kernel) + 2)
        if op == "RNN" or node.attributes.get("flatten") in ("False", "0"):
            return (None,) * 3
        codes = items(node.attributes.get("shape", "")) if op == "Reshape" else []
        if node.inputs[0].node is variable and len(codes) > 2 and "-1" not in codes[:1]:
            # Most often such a Reshape only puts in an axis of size 1.
            sizes = [code for place, code in enumerate(codes) if code != "1" or place == 0]
            with suppress(ValueError):  # A bad shape is reported when it is lowered.
                return tuple(size if size > 0 else None for size in map(integer, sizes))
    return (None,) * RANKS[0]


def takes_any_rank(variable: Node, readers: Readers) -> bool:
    """Return whether an input declares no shape, and all its readers flatten or reshape it."""
    ops = {canonical(node.op) for node, _ in readers.get(variable, ())}
    return not variable.shape and bool(ops) and ops <= {"Reshape", "Flatten", "FullyConnected"}


def likely_dtype(variable: Node, readers: Readers) -> str:
    """Return a guess at an input's type. MXNet gives it that of the first weights it meets."""
    for node, op in _following(variable, readers, stop_at=_TYPE_CHANGERS):
        if op == "_image_to_tensor":
            return variable.dtype or "uint8"
        if op in _TYPED_LAYERS and node.inputs[1:] and (weight := node.inputs[1].node.weight):
            return weight.dtype
    return variable.dtype or "float32"


def _following(
    start: Node, readers: Readers, stop_at: Container[str]
) -> Iterator[tuple[Node, str]]:
    """Yield each operator downstream of `start` with its canonical name, the nearest first.

    An operator in `stop_at` is yielded, but the walk does not go past it.
    """
    queue, seen = [start], {start}
    for source in queue:
        for node, _ in readers.get(source, ()):
            if node not in seen:
                seen.add(node)
                op = canonical(node.op)
                yield node, op
                if op not in stop_at:
                    queue.append(node)
