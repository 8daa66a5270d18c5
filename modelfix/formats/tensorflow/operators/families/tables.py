"""Lookup tables. `prepare` has given each of these nodes its table's keys and values."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from modelfix.core.graph import Node, Value, upstream
from modelfix.export.arrays import Array
from modelfix.export.builder import Builder
from modelfix.export.functions import gather, where
from modelfix.export.tensor import Tensor, Unsupported
from modelfix.formats.tensorflow.graph.library import tensorflow
from modelfix.formats.tensorflow.graph.nodes import attribute, outputs
from modelfix.formats.tensorflow.operators.registry import Readers, lowers
from modelfix.formats.tensorflow.operators.values import Composite, entries, stored

_MOST_SAMPLES = 300


class Table(Composite):
    """A table's handle, which only passes through the graph."""

    kind = "a lookup table"

    def parts(self) -> list[Tensor]:
        return []

    def with_parts(self, parts: Sequence[Tensor]) -> Self:
        return self


@lowers(
    "HashTable",
    "HashTableV2",
    ignores=("container", "shared_name", "use_node_name_sharing", "key_dtype", "value_dtype"),
)
def hash_table(onnx: Builder) -> Table:
    return Table()


def _entries(node: Node) -> tuple[Array, Array]:
    """Return a table's keys and values. A key that was given twice is one entry."""
    if "_keys" not in node.attributes:
        raise Unsupported("its table is no constant")
    keys, values = (tensorflow().make_ndarray(attribute(node, key)) for key in ("_keys", "_values"))
    firsts = np.sort(np.unique(keys, return_index=True)[1])
    return keys[firsts], values[firsts]


def places_among(x: Tensor, keys: Sequence[bytes | int]) -> Tensor:
    """Return the place of each string or integer among the keys, or -1 if it is none of them."""
    stated = {"keys_strings" if x.dtype == "str" else "keys_int64s": keys}
    return (x if x.dtype == "str" else x.cast("int64")).apply(
        "LabelEncoder", dtype="int64", values_int64s=[*range(len(keys))], default_int64=-1, **stated
    )


def _samples(node: Node, keys: list[Any], takes_others: bool) -> list[Any]:
    """Return inputs that exercise a lookup, and what is done to the text on its way there."""
    before = {each.op for each in upstream([node.inputs[1].node])}
    if not isinstance(keys[0], bytes):
        return [*keys, *([max(keys) + 1] if takes_others else [])]
    words = [*keys, *([b"unknown word"] if takes_others else [])]
    if "StringLower" in before:
        words += [word.upper() for word in words[::2]]
    if "StaticRegexReplace" in before:
        words += [word + b"!," for word in words[::3]]
    if before.isdisjoint(("StringSplit", "StringSplitV2")):
        return words
    gaps = b" ", b"  ", b"\t", b" \n"
    return [gaps[n % 4].join(words[n :: len(words) // (n % 5 + 1) + 1]) for n in range(len(words))]


def _leads_to_gather(node: Node, readers: Readers) -> bool:
    seen, pending = {node}, [node]
    for each in pending:
        if each.op.startswith(("Gather", "SparseSegment")):
            return True
        fresh = {
            r for port, _ in enumerate(outputs(each)) for r in readers(Value(each, port))
        } - seen
        seen |= fresh
        pending += fresh
    return False


@lowers("LookupTableFind", "LookupTableFindV2")
def find(
    onnx: Builder, table: Table, x: Tensor, default: Tensor, *, node: Node, readers: Readers
) -> Tensor:
    """The table is filled from constants, or from a file in the model's folder."""
    keys, values = _entries(node)
    if not keys.size:
        return default.expand(x.shape)
    # A negative default that is then used as an index would make TensorFlow reject a sample.
    is_negative = (
        default.dtype.startswith("int") and isinstance(n := entries(default)[0], int) and n < 0
    )
    takes_others = not (is_negative and _leads_to_gather(node, readers))
    onnx.looked_up(x, _samples(node, keys[:_MOST_SAMPLES].tolist(), takes_others))
    places, known = places_among(x, keys.tolist()), stored(onnx, values)
    assert isinstance(known, Tensor)
    return where(places >= 0, gather(known, places), default.reshape(()))


@lowers("LookupTableSize", "LookupTableSizeV2")
def table_size(onnx: Builder, table: Table, *, node: Node) -> Tensor:
    return onnx.constant(_entries(node)[0].size, "int64")
