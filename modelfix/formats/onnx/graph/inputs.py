"""Find the inputs that an ONNX graph uses as indices or lengths, so that samples are valid."""

from collections.abc import Iterator, Mapping

from modelfix.core.graph import Node
from modelfix.core.interface import Meaning

Use = tuple[Meaning, tuple[int, ...]]

# After these operators, an index or a length in the first input is still one.
_MOVES_VALUES = {
    *("Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand"),
    *("Slice", "Split", "Tile", "Gather", "Clip", "Floor", "Round"),
}
# The operators that take sequence lengths, and at which input.
_SEQUENCE_LENGTHS = {("RNN", 4), ("GRU", 4), ("LSTM", 4), ("ReverseSequence", 1)}


def uses(node: Node, readers: Mapping[Node, list[tuple[Node, int]]]) -> Iterator[Use]:
    """Yield each use of an input as an index or a sequence length, with a limit for its values.

    Where the size of the indexed axis is unknown, the limit is 2.
    """
    carriers, seen = [node], {node}
    for carrier in carriers:
        for reader, slot in readers[carrier]:
            if (reader.op, slot) in _SEQUENCE_LENGTHS:
                yield "length", (1,)
            elif reader.op in ("Gather", "GatherElements") and slot == 1:
                shape, axis = reader.inputs[0].node.shape, reader.attributes.get("axis", 0)
                size = shape[axis] if shape and -len(shape) <= axis < len(shape) else None
                yield "index", (size or 2,)
            elif reader not in seen and (
                reader.op == "Concat" or (reader.op in _MOVES_VALUES and slot == 0)
            ):
                seen.add(reader)
                carriers.append(reader)
