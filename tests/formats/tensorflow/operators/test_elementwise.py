import numpy as np
import pytest

from tests.formats.tensorflow.operators import harness
from tests.formats.tensorflow.operators.harness import check, floats, ints, refused
from tests.tensorflow_support import tf

raw = tf.raw_ops
FLOATS = ("float32", "float64", "float16")
SPECIAL = np.float32([0, -0.0, 1, -1, 0.5, -2.5, 3.5, 1e-9, 40, -40, np.inf, -np.inf, np.nan])


def call(op, *inputs):
    """Call a raw operator with its inputs by position."""
    function = getattr(raw, op)
    return function(**dict(zip(function.__signature__.parameters, inputs, strict=False)))


def each_of(names):
    """One graph with all of these operators, since a graph costs more than a node."""
    return lambda *inputs: [call(op, *inputs) for op in names.split()]


ANY_FLOAT = """
    Abs Cos Exp Neg Sin Ceil Floor Round Sign Square Inv Reciprocal Expm1 IsNan IsInf IsFinite
    ZerosLike OnesLike Sigmoid Tanh Relu Relu6 LeakyRelu Elu Selu Softplus Softsign Softmax
    LogSoftmax
"""
NO_FLOAT64 = "Asinh Atan Cosh Erf Erfc Sinh Tan"


@pytest.mark.parametrize("dtype", FLOATS)
def test_functions_of_floats(dtype):
    check(each_of(ANY_FLOAT), floats(4, 9, dtype=dtype, low=-8, high=8), share=None)
    check(each_of("Log Log1p Sqrt Rsqrt"), floats(30, dtype=dtype, low=0.1), free=False)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_functions_that_onnxruntime_lacks_for_float64(dtype):
    check(each_of(NO_FLOAT64), floats(30, dtype=dtype, low=-1.4, high=1.4), free=False)
    check(each_of("Acos Asin Atanh"), floats(30, dtype=dtype, low=-0.9, high=0.9), free=False)
    check(each_of("Acosh"), floats(30, dtype=dtype, low=1.1), free=False)
    assert "onnxruntime has no Erf for float64" in refused(tf.math.erf, floats(2, dtype="float64"))


def test_zeros_infinities_and_nan():
    unary = "Abs Sign Rint Round Expm1 Log1p IsNan IsInf IsFinite Relu Softplus Sqrt Rsqrt"
    check(each_of(unary), SPECIAL, free=False)
    binary = "Atan2 DivNoNan MulNoNan Xdivy Xlogy Xlog1py Maximum Minimum Less GreaterEqual Equal"
    check(each_of(binary), SPECIAL[:, None], SPECIAL, free=False)


def test_small_arguments_keep_their_digits():
    x = np.float32([1e-9, -1e-6, 1e-4, 0.3])
    check(lambda x: [tf.math.log1p(x) / x, tf.math.expm1(x) / x], x, free=False)


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "int64"])
def test_functions_of_integers(dtype):
    check(each_of("Abs Neg Sign Square ZerosLike OnesLike Relu Relu6"), ints(4, 5, dtype=dtype))


@pytest.mark.parametrize(
    "dtype", [*FLOATS, "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
)
def test_arithmetic_and_comparisons(dtype):
    x, y = ints(5, 1, 4, low=0 if dtype[0] == "u" else -9), ints(3, 4, low=1)
    y[::2] *= 1 if dtype[0] == "u" else -1
    ops = "AddV2 Sub Mul Div FloorDiv FloorMod TruncateDiv Maximum Minimum Equal NotEqual "
    ops += "Greater GreaterEqual Less LessEqual "
    if dtype in ("float32", "float64", "int32", "int64"):
        ops += "Add Mod TruncateMod SquaredDifference"
    check(each_of(ops), x.astype(dtype), y.astype(dtype))
    check(lambda x, y: tf.where(x > y, x, y), x.astype(dtype), y.astype(dtype), free=False)


def test_large_integers_stay_exact():
    x, y = np.int64([2**31 + 5] * 9 + [-(2**60) - 1]), np.int64([3] * 9 + [7])
    check(each_of("Maximum Minimum FloorDiv FloorMod TruncateMod TruncateDiv"), x, y)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64"])
def test_powers_sums_and_clipping(dtype):
    x, y = floats(3, 4, low=1, high=5, dtype=dtype), floats(3, 4, low=0, high=4, dtype=dtype)
    check(lambda x, y: [x**y, tf.add_n([x, y, x]), call("ClipByValue", x, y, y + 1)], x, y)


def test_the_rest_of_arithmetic():
    x, y = floats(3, 4), floats(3, 4)
    check(lambda x, y: [x / y, raw.ApproximateEqual(x=x, y=y, tolerance=1.5)], x, y)
    check(lambda x, y: raw.AccumulateNV2(inputs=[x, y], shape=[3, 4]), x, y, free=False)
    check(lambda x, y: [x & y, x | y, ~x, tf.equal(x, y), tf.where(x, y, ~y)], x > 0, y > 0)


def test_biases():
    x, bias = floats(2, 3, 4, 3), floats(3)
    check(lambda x, b: [tf.nn.bias_add(x, b, form) for form in ("NHWC", "NCHW")], x, bias)
    check(each_of("BiasAddV1"), x, bias, free=False)


def test_selection_takes_nothing_from_the_other_side():
    check(lambda x: tf.where(x > 0, tf.sqrt(x), x), floats(9))
    check(each_of("Select"), floats(3) > 0, floats(3, 3), floats(3, 3))


@pytest.mark.parametrize("dtype", [*FLOATS, "bool", "uint8", "int32", "int64"])
def test_casts(dtype):
    x = floats(20, low=0, high=4).astype(dtype)
    check(lambda x: [tf.cast(x, to) for to in (*FLOATS, "bool", "int8", "uint16", "int64")], x)


def test_strings_are_compared_and_joined():
    x, y = np.array(["a", "é", ""], object), np.array(["a", "b", "c"], object)
    check(lambda x: [tf.equal(x, "é"), tf.not_equal("", x)], x, opset=13)
    assert check(tf.equal, x, y).opset_import[0].version == max(19, harness.LEAST_OPSET)
    assert check(tf.add, x, y).opset_import[0].version == max(20, harness.LEAST_OPSET)
    assert "needs --opset 19 or later" in refused(tf.equal, x, y, opset=17)


def test_cross_entropies():
    logits, labels = floats(4, 5), floats(4, 5, low=0, high=1)
    check(each_of("SoftmaxCrossEntropyWithLogits"), logits, labels)
    check(each_of("SparseSoftmaxCrossEntropyWithLogits"), logits, ints(4, low=0, high=5))
