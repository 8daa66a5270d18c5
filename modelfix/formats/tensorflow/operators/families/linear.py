"""Matrix products."""

from modelfix.export import functions
from modelfix.export.builder import Builder
from modelfix.export.einsum import einsum
from modelfix.export.tensor import Tensor
from modelfix.formats.tensorflow.operators.registry import lowers


@lowers("MatMul", ignores=("grad_a", "grad_b"))
@lowers("SparseMatMul", ignores=("a_is_sparse", "b_is_sparse"))
def matmul(onnx: Builder, a: Tensor, b: Tensor, *, transpose_a: bool, transpose_b: bool) -> Tensor:
    a.sizes(2)
    b.sizes(2)
    return batch_matmul(onnx, a, b, adj_x=transpose_a, adj_y=transpose_b)


@lowers("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3", ignores=("grad_x", "grad_y"))
def batch_matmul(
    onnx: Builder, x: Tensor, y: Tensor, *, adj_x: bool, adj_y: bool, Tout: str = ""
) -> Tensor:
    x, y = (each.cast(Tout or each.dtype) for each in (x, y))
    return functions.matmul(
        x.move_axis(-1, -2) if adj_x else x, y.move_axis(-1, -2) if adj_y else y
    )


@lowers("Einsum")
def einstein_sum(onnx: Builder, inputs: list[Tensor], *, equation: str) -> Tensor:
    """The result may not name an axis twice."""
    return einsum(equation, inputs)
