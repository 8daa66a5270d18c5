"""Mixed types get torch's casts, and float64 without a kernel is computed in float32."""

import numpy as np
import onnx
import pytest

from tests.formats.onnx.support import mended
from tests.onnx_support import failure, outputs, write
from tests.support import assert_agree, normal, repair

pytestmark = pytest.mark.usefixtures("in_one_process")

X = normal(2, 3)
COUNTS = np.arange(6).reshape(2, 3) - 2
NAMES = {"float32": "float", "float64": "double"}


def one_to_one(body, x, want, **details):
    ends = (f"{NAMES.get(a.dtype.name, a.dtype.name)}{list(a.shape)}" for a in (x, want))
    return write("({} x) => ({} y) {{ {} }}".format(*ends, body), **details)


@pytest.mark.parametrize(
    ("body", "x", "w", "want"),
    [
        ("y = Mul(w, x)", X, np.float64(0.1), X * np.float32(0.1)),
        ("y = Add(x, w)", X, np.int64([1, 2, 3]), X + np.float32([1, 2, 3])),
        ("y = Mul(x, w)", X, np.array([True, False, True]), X * np.float32([1, 0, 1])),
        # A vector widens its neighbour, so nothing is lost in between.
        ("t = Add(x, w)  y = Sub(t, w)", X, np.float64([1e8]), X),
        ("t = Mul(x, w)  y = Div(t, w)", X, np.float64(1e200), X),
        ("y = Div(x, w)", COUNTS, np.float32(4), np.float32(COUNTS / 4)),
        ("y = Add(x, w)", np.int32(COUNTS), np.int64(2**40), COUNTS + 2**40),
        ("y = Greater(x, w)", COUNTS, np.float32(0.5), COUNTS > 0.5),
        ("y = MatMul(x, w)", X, np.eye(3), X),
        ("y = Reshape(x, w)", X, np.int32([3, 2]), X.reshape(3, 2)),
        ("y = Gather<axis=1>(x, w)", X, np.float32([2, 0]), X[:, [2, 0]]),
        ("n = Neg(x)  y = Where(w, x, n)", X, np.uint8([1, 0, 7]), X * np.float32([1, -1, 1])),
        ("s = Sqrt(w)  y = Div(x, s)", X, np.int64(4), X / 2),
        ("y = Concat<axis=0>(w, x)", X, np.float16([[1, 2, 3]]), np.float32([[1, 2, 3], *X])),
    ],
)
def test_mixed_types(body, x, w, want):
    result = mended(one_to_one(body, x, want, w=w), "mixed-types")
    assert_agree(outputs(result, x=x), [want])


def test_an_index_with_a_fraction_is_not_rounded():
    path = one_to_one("y = Gather(x, w)", X, X, w=np.float32([0.5, 1]))
    assert "y (Gather)" in failure(repair(path), "invalid-export")


def test_a_type_that_only_a_later_opset_takes():
    body = "c = Clip<min=-1.0>(x)  y = Max(c, w)"
    path = one_to_one("y = Max(x, w)", COUNTS, COUNTS, opset=11, w=np.int64(1))
    result = mended(path, "opset-misfit")
    assert onnx.load(result).opset_import[0].version == 12
    assert_agree(outputs(result, x=COUNTS), [np.maximum(COUNTS, 1)])
    path = one_to_one(body, COUNTS, COUNTS, opset=13, w=np.int64(-5))
    result = mended(path, "opset-misfit", "ran")
    assert_agree(outputs(result, x=COUNTS), [np.maximum(COUNTS, -1)])


def test_a_loop_keeps_the_types_that_its_body_declares():
    body = """y = Loop(n, "", x) <body = b (int64 i, bool on, float[2, 3] v)
                                        => (bool go, float[2, 3] z) {
        go = Identity(on)  t = Mul(v, w)  z = Add(t, i) }>"""
    path = one_to_one(body, X, X, n=np.int64(2), w=np.float64([0.5]))
    assert_agree(outputs(mended(path, "mixed-types"), x=X), [X / 4 + 1])


def test_types_are_followed_through_an_operator_of_the_runtime():
    path = one_to_one("g = com.microsoft.Gelu(x)  y = Mul(g, w)", X, X, w=np.float64(2))
    mended(path, "mixed-types")


IMAGE, KERNEL = normal(1, 2, 5, 5).astype("float64") / 3, normal(3, 2, 1, 1).astype("float64") / 3


def test_a_float64_mean_does_not_turn_the_network_into_float64():
    x, want = np.float32(IMAGE), np.einsum("nchw,oc->nohw", IMAGE - 0.1, KERNEL[..., 0, 0])
    weights = {"m": np.float64([0.1]), "w": np.float32(KERNEL)}
    path = one_to_one("t = Sub(x, m)  y = Conv(t, w)", x, np.float32(want), **weights)
    assert [finding.rule for finding in repair(path).findings] == ["mixed-types"]
    assert_agree(outputs(mended(path, "mixed-types"), x=x), [np.float32(want)])


def test_float64_without_a_kernel_warns_with_the_measured_loss():
    want = np.einsum("nchw,oc->nohw", IMAGE, KERNEL[..., 0, 0])
    path = one_to_one("c = Conv(x, w)  y = Add(c, c)", IMAGE, want, w=KERNEL)
    result = mended(path, "float64-kernel")
    assert_agree(outputs(result, x=IMAGE), [2 * want])
    graph = onnx.load(result).graph
    assert [node.op_type for node in graph.node] == ["Cast", "Cast", "Conv", "Cast", "Add"]
    assert graph.initializer[0].data_type == onnx.TensorProto.DOUBLE
    report = repair(path, validate=True)
    (warning,) = (finding for finding in report.findings if not finding.fixed)
    error = report.validation.outputs[0].max_abs_error
    assert (warning.severity, 0 < error < 1e-4) == ("warning", True)
    assert f"{error:.2g} in y" in warning.message
    assert "not measured" in repair(path).findings[-1].message
    assert_agree(outputs(mended(path, "float64-kernel", outputs=["c"]), x=IMAGE), [want])


def test_a_loss_above_the_tolerance_fails():
    body = "t = Add(x, big)  c = Conv(t, w)  y = Sub(c, big)"
    path = one_to_one(body, IMAGE, IMAGE, big=np.float64(1e6), w=np.eye(2).reshape(2, 2, 1, 1))
    failure(repair(path, validate=True), "mismatch")


def test_a_float64_lstm_with_several_outputs():
    graph = """(double[4, 1, 3] x) => (double[4, 1, 1, 2] y, double[1, 1, 2] h) {
        y, h = LSTM<hidden_size=2>(x, w, r) }"""
    path = write(graph, w=np.float64(normal(1, 8, 3)), r=np.float64(normal(1, 8, 2)))
    y, h = outputs(mended(path, "float64-kernel"), x=np.float64(normal(4, 1, 3)))
    assert_agree([y[-1]], [h])
    assert h.dtype == "float64"
