"""Dense layers and matrix products."""

from modelfix.export.builder import Builder
from modelfix.export.einsum import einsum as einstein_sum
from modelfix.export.functions import matmul, reduce
from modelfix.export.sizes import product
from modelfix.export.tensor import Misfit, Tensor
from modelfix.formats.mxnet.operators.families.convolution import checked_bias
from modelfix.formats.mxnet.operators.registry import Ints, lowers


@lowers("FullyConnected")
def fully_connected(
    onnx: Builder,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    num_hidden: int,
    no_bias: bool = False,
    flatten: bool = True,
) -> Tensor:
    x = x.flatten(1) if flatten else x
    *outer, features = x.shape
    weight = x.like(onnx.parameter(weight, (num_hidden, features)))
    biases = checked_bias(bias.flatten() if bias and bias.rank == 2 else bias, no_bias, num_hidden)
    rows = x.reshape((product(outer), features))
    y = onnx.op("Gemm", rows, weight, *biases, shape=(rows.shape[0], num_hidden), transB=1)
    return y.reshape((*outer, num_hidden))


@lowers("dot", ignores=("forward_stype",))
def dot(
    onnx: Builder, a: Tensor, b: Tensor, *, transpose_a: bool = False, transpose_b: bool = False
) -> Tensor:
    a_axis = 0 if transpose_a else -1
    b_axis = -1 if transpose_b else 0
    y = tensordot(onnx, a, b, a_axes_summed=(a_axis,), b_axes_summed=(b_axis,))
    return y.reshape(y.shape or (1,))


@lowers("batch_dot", ignores=("forward_stype",))
def batch_dot(
    onnx: Builder, a: Tensor, b: Tensor, *, transpose_a: bool = False, transpose_b: bool = False
) -> Tensor:
    if a.rank < 3:
        raise Misfit("it needs 3 axes or more")
    return gemm2(onnx, a, b, transpose_a=transpose_a, transpose_b=transpose_b)


@lowers("_linalg_gemm2")
def gemm2(
    onnx: Builder,
    a: Tensor,
    b: Tensor,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    alpha: float = 1,
    axis: int = -2,
) -> Tensor:
    a, b = a.move_axis(axis, -2), b.move_axis(axis, -2)
    onnx.same_shape(a.shape[:-2], b.shape[:-2])
    y = matmul(a.move_axis(-1, -2) if transpose_a else a, b.move_axis(-1, -2) if transpose_b else b)
    return (y if alpha == 1 else y * alpha).move_axis(-2, axis)


@lowers("_linalg_gemm")
def gemm(
    onnx: Builder,
    a: Tensor,
    b: Tensor,
    c: Tensor,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    alpha: float = 1,
    beta: float = 1,
    axis: int = -2,
) -> Tensor:
    y = gemm2(onnx, a, b, transpose_a=transpose_a, transpose_b=transpose_b, alpha=alpha, axis=axis)
    onnx.same_shape(y.shape, c.shape)
    return y + c * beta


@lowers("_npi_tensordot")
def tensordot(
    onnx: Builder, a: Tensor, b: Tensor, *, a_axes_summed: Ints, b_axes_summed: Ints
) -> Tensor:
    a_summed, b_summed = [*map(a.axis, a_axes_summed)], [*map(b.axis, b_axes_summed)]
    a_kept = [axis for axis in range(a.rank) if axis not in a_summed]
    b_kept = [axis for axis in range(b.rank) if axis not in b_summed]
    a, b = a.transpose(*a_kept, *a_summed), b.transpose(*b_summed, *b_kept)
    rows, columns = a.shape[: len(a_kept)], b.shape[len(b_summed) :]
    inner = product(onnx.same_shape(a.shape[len(a_kept) :], b.shape[: len(b_summed)]))
    y = matmul(a.reshape((product(rows), inner)), b.reshape((inner, product(columns))))
    return y.reshape((*rows, *columns))


@lowers("_npi_tensordot_int_axes")
def tensordot_by_count(onnx: Builder, a: Tensor, b: Tensor, *, axes: int) -> Tensor:
    if not 0 <= axes <= min(a.rank, b.rank):
        raise Misfit(f"it cannot sum over {axes} axes")
    return tensordot(onnx, a, b, a_axes_summed=(*range(-axes, 0),), b_axes_summed=(*range(axes),))


@lowers("_np_dot")
def numpy_dot(onnx: Builder, a: Tensor, b: Tensor) -> Tensor:
    if not a.rank or not b.rank:
        return a * b
    return tensordot(onnx, a, b, a_axes_summed=(-1,), b_axes_summed=(max(b.rank - 2, 0),))


@lowers("_npi_matmul")
def numpy_matmul(onnx: Builder, a: Tensor, b: Tensor) -> Tensor:
    if b.rank == 1:
        return reduce("Sum", a * b, [-1])
    return matmul(a.unsqueeze(0), b).squeeze(-2) if a.rank == 1 else matmul(a, b)


@lowers("_npi_einsum", ignores=("optimize",))
def einsum(onnx: Builder, *operands: Tensor, subscripts: str) -> Tensor:
    equation = subscripts.replace(" ", "")
    if "->" not in equation:  # The result has the letters that occur once, in their own order.
        once = sorted(each for each in equation if each.isalpha() and equation.count(each) == 1)
        equation += "->" + "..." * ("..." in equation) + "".join(once)
    return einstein_sum(equation, operands)
