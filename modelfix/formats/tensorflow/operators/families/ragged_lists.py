"""Ragged tensors that are encoded as variants, which is how `tf.map_fn` goes through their rows.

An encoded row is held as the row itself, and a vector of them as a list.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from modelfix.export.builder import Builder
from modelfix.export.tensor import Tensor, Unsupported
from modelfix.formats.tensorflow.operators import rows
from modelfix.formats.tensorflow.operators.lists import TensorList
from modelfix.formats.tensorflow.operators.registry import lowers
from modelfix.formats.tensorflow.operators.values import Composite, Operand, from_dims


@dataclass(frozen=True)
class EncodedRows(Composite):
    """A vector of variants, each of which holds one row of a ragged tensor."""

    kind = "an encoded ragged tensor"

    elements: TensorList

    def parts(self) -> list[Tensor]:
        return self.elements.parts()

    def with_parts(self, parts: Sequence[Tensor]) -> EncodedRows:
        return EncodedRows(self.elements.with_parts(parts))


@lowers("RaggedTensorToVariant")
def encode(
    onnx: Builder, nested_splits: list[Tensor], values: Tensor, *, batched_input: bool
) -> Operand:
    """The rows themselves are not ragged."""
    if len(nested_splits) != int(batched_input):
        raise Unsupported("its rows are ragged too")
    if not batched_input:
        return values
    lengths = rows.lengths_of(nested_splits[0])
    return EncodedRows(TensorList(onnx, values.dtype, 0).split(values, lengths))


@lowers("RaggedTensorFromVariant", ignores=("Tvalues",))
def decode(
    onnx: Builder,
    encoded: Tensor | EncodedRows,
    *,
    input_ragged_rank: Literal[-1, 0],
    output_ragged_rank: Literal[0, 1],
    Tsplits: str,
) -> list[Tensor]:
    """The rows themselves are not ragged."""
    if output_ragged_rank != isinstance(encoded, EncodedRows):
        raise Unsupported("its rows are ragged too")
    if isinstance(encoded, Tensor):
        return [encoded]
    values, lengths = encoded.elements.concatenated()
    return [rows.splits_of(lengths).cast(Tsplits), values]


@lowers("Shape")
def row_count(onnx: Builder, encoded: EncodedRows, *, out_type: str) -> Tensor:
    return from_dims(onnx, [encoded.elements.length], out_type)


@lowers("TensorListFromTensor")
def unstack(onnx: Builder, encoded: EncodedRows, shape: Tensor) -> TensorList:
    return encoded.elements


@lowers("TensorListStack", ignores=("num_elements",), first=True)
def stack(
    onnx: Builder, elements: TensorList, shape: Tensor, *, element_dtype: str
) -> EncodedRows | None:
    return EncodedRows(elements) if element_dtype == "variant" else None
