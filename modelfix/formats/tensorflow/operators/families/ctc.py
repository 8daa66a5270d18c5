"""Greedy decoding for connectionist temporal classification."""

from modelfix.export.builder import Builder
from modelfix.export.functions import arange, pad, reduce, where
from modelfix.export.tensor import Tensor
from modelfix.formats.tensorflow.operators import rows
from modelfix.formats.tensorflow.operators.registry import lowers


@lowers("CTCGreedyDecoder", decisive=1)
def greedy_decoder(
    onnx: Builder, scores: Tensor, lengths: Tensor, *, merge_repeated: bool, blank_index: int
) -> list[Tensor]:
    time, batch, classes = scores.sizes(3)
    onnx.same_shape(lengths.shape, (batch,))
    onnx.used_as(lengths, "length", time)
    scores = scores.transpose(1, 0, 2)
    labels = scores.apply("ArgMax", shape=(batch, time), dtype="int64", axis=2, keepdims=0)
    is_frame = arange(onnx, time) < lengths.cast("int64").unsqueeze(1)
    is_kept = is_frame & ~labels.equals(classes + blank_index if blank_index < 0 else blank_index)
    if merge_repeated:
        is_kept = is_kept & ~labels.equals(pad(labels, [1], [0], -1).narrow(1, 0, time))
    owners, kept = rows.compress(is_kept, arange(onnx, batch).unsqueeze(1), labels)
    cost = -reduce("Sum", where(is_frame, reduce("Max", scores, [2]), 0), [1], keep=True)
    return [*rows.sparse_rows(owners, kept, batch), cost]
