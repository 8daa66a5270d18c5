"""The fused attention of GluonNLP and Sockeye. Projections are interleaved head by head."""

from modelfix.export.builder import Builder
from modelfix.export.functions import matmul
from modelfix.export.tensor import Tensor
from modelfix.formats.mxnet.operators.registry import lowers


@lowers("_contrib_interleaved_matmul_selfatt_qk")
def self_scores(onnx: Builder, projections: Tensor, *, heads: int) -> Tensor:
    queries, keys, _ = _unpacked(projections, heads, 3)
    return _scores(queries, keys)


@lowers("_contrib_interleaved_matmul_selfatt_valatt")
def self_values(onnx: Builder, projections: Tensor, attention: Tensor, *, heads: int) -> Tensor:
    onnx.equal(attention.sizes(3)[1], projections.sizes(3)[0], "their lengths differ")
    return _attended(attention, projections, heads, 3)


@lowers("_contrib_interleaved_matmul_encdec_qk")
def cross_scores(onnx: Builder, queries: Tensor, projections: Tensor, *, heads: int) -> Tensor:
    onnx.same_shape(queries.sizes(3)[1:2], projections.sizes(3)[1:2])
    return _scores(_unpacked(queries, heads, 1)[0], _unpacked(projections, heads, 2)[0])


@lowers("_contrib_interleaved_matmul_encdec_valatt")
def cross_values(onnx: Builder, projections: Tensor, attention: Tensor, *, heads: int) -> Tensor:
    return _attended(attention, projections, heads, 2)


def _unpacked(projections: Tensor, heads: int, count: int) -> list[Tensor]:
    """Return the `count` interleaved projections, each as (batch * heads, time, size).

    `projections` has the shape (time, batch, heads * count * size).
    """
    time, batch, width = projections.sizes(3)
    size = projections.onnx.divided(width, heads * count, "it does not divide into the heads")
    packed = projections.reshape((time, batch * heads, count, size))
    return [packed.at(2, index).transpose(1, 0, 2) for index in range(count)]


def _scores(queries: Tensor, keys: Tensor) -> Tensor:
    """Return the dot products of queries and keys, divided by the square root of their size."""
    return matmul(queries / queries.like(queries.shape[2]).apply("Sqrt"), keys.transpose(0, 2, 1))


def _attended(attention: Tensor, projections: Tensor, heads: int, count: int) -> Tensor:
    """Return the values, which are the last projection, weighted by `attention`.

    The result has the shape (time, batch, heads * size).
    """
    values = _unpacked(projections, heads, count)[-1]
    attention.onnx.same_shape(attention.sizes(3)[:1], values.shape[:1])
    mixed = matmul(attention, values).transpose(1, 0, 2)
    return mixed.reshape((mixed.shape[0], projections.shape[1], values.shape[2] * heads))
