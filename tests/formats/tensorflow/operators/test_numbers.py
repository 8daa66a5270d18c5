"""Bits, matrices, quantization and random draws."""

import numpy as np
import pytest

from tests.formats.tensorflow.operators import harness
from tests.formats.tensorflow.operators.harness import check, floats, ints
from tests.support import session
from tests.tensorflow_support import tf

raw, linalg = tf.raw_ops, tf.linalg
ALIGNS = ["LEFT_LEFT", "LEFT_RIGHT", "RIGHT_LEFT", "RIGHT_RIGHT"]


@pytest.mark.parametrize("dtype", [f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)])
def test_bitwise(dtype):
    def build(x, y, distance):
        bits = tf.bitwise
        return [
            *(function(x, y) for function in (bits.bitwise_and, bits.bitwise_or, bits.bitwise_xor)),
            *(function(x, distance) for function in (bits.left_shift, bits.right_shift)),
            bits.invert(x),
            raw.PopulationCount(x=x),
        ]

    x, y = (ints(n, 40, dtype=dtype, low=-(2**63), high=2**63) for n in (3, 1))
    check(build, x, y, ints(40, low=-2, high=70).astype(dtype), free=False)


@pytest.mark.parametrize("align", ALIGNS)
def test_diagonals(align):
    def build(x):
        results = []
        for k in (0, -2, [1, 1], [-1, 2], [1, 3], [-2, -1]):
            band = linalg.diag_part(x, k=k, padding_value=9, align=align)
            results += [band, linalg.set_diag(x, band * 2, k=k, align=align)]
            results += [linalg.diag(band, k=k, padding_value=5, align=align)]
            results += [linalg.diag(band, k=k, num_rows=tf.shape(x)[-2], align=align)]
        return results

    check(build, ints(2, 3, 5), free=False)
    check(build, ints(1, 6, 4), free=False)
    check(lambda x: linalg.diag_part(x, k=[-1, 2], align=align), ints(3, 5), also=[(ints(6, 4),)])


def test_diagonals_that_are_chosen_at_run_time():
    def build(x, ends, size):
        band = linalg.diag_part(x, k=ends)
        one = linalg.diag_part(x, k=ends[0])
        return band, linalg.set_diag(x, -band, k=ends), linalg.diag(one, k=ends[0], num_cols=size)

    x = floats(4, 5)
    model = check(
        build, x, np.int32([-1, 2]), np.int32(5), also=[(x, np.int32([1, 2]), np.int32(-1))]
    )
    with pytest.raises(Exception, match="Gather"):
        equal = {"x0": x, "x1": np.int32([1, 1]), "x2": np.array(5, "int32")}
        session(model.SerializeToString()).run(None, equal)


def test_older_diagonals_and_bands():
    def build(x, lower):
        v2 = {"k": [-1, 1], "padding_value": 3.0}
        band = raw.MatrixDiagPartV2(input=x, **v2)
        return [
            raw.MatrixSetDiag(input=x, diagonal=-raw.MatrixDiagPart(input=x)),
            raw.MatrixSetDiagV2(input=x, diagonal=-band, k=[-1, 1]),
            raw.MatrixDiagV2(diagonal=band, num_rows=-1, num_cols=-1, **v2),
            raw.MatrixDiag(diagonal=x),
            raw.DiagPart(input=raw.Diag(diagonal=x[0])),
            *(linalg.band_part(x, *ends) for ends in ((lower, 0), (-1, 1), (0, -1))),
            linalg.band_part(x > 0, 1, 0),
        ]

    check(build, floats(2, 3, 4), np.int32(1), free=False)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_linear_systems(dtype):
    def build(a, b):
        positive = tf.matmul(a, a, transpose_b=True) + tf.eye(tf.shape(a)[1], dtype=dtype)
        flags = [(x, y) for x in (False, True) for y in (False, True)]
        return [
            *(linalg.det(a), linalg.slogdet(a), linalg.det(a * 0), linalg.cholesky(positive)),
            *(linalg.inv(a, adjoint=each) for each in (False, True)),
            *(linalg.solve(a, b, adjoint=each) for each in (False, True)),
            *(linalg.triangular_solve(positive, b[0], *each) for each in flags),
            linalg.cross(a[:, 0, :3], a[:, 1, :3]),
        ]

    needs_pivots = (
        np.array([[[0, 1, 0], [0, 0, 2], [3, 0, 0]]], dtype),
        floats(1, 3, 1, dtype=dtype),
    )
    a, b = floats(2, 4, 4, dtype=dtype), floats(2, 4, 2, dtype=dtype)
    check(build, a, b, also=[needs_pivots], share=1e-4 if dtype == "float32" else None)


@pytest.mark.parametrize("options", [{}, {"num_bits": 3, "narrow_range": True}])
def test_fake_quantization(options):
    def build(x, low, high):
        return [
            raw.FakeQuantWithMinMaxArgs(inputs=x, min=-1.3, max=2, **options),
            raw.FakeQuantWithMinMaxArgs(inputs=x, min=0, max=63.75, **options),
            raw.FakeQuantWithMinMaxVarsPerChannel(inputs=x, min=low, max=high, **options),
            *(
                raw.FakeQuantWithMinMaxVars(inputs=x, min=low[n], max=high[n], **options)
                for n in range(4)
            ),
        ]

    halves = np.arange(-100, 100, dtype="float32").reshape(-1, 4) / 8
    ends = np.float32([-1, 0, -0.125, 0.5]), np.float32([2, 0, 63.625, 3])
    check(build, floats(50, 4), *ends, also=[(halves, *ends)], share=0)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("is_given", [False, True])
def test_quantize_and_dequantize(dtype, is_given):
    def build(x, low, high):
        whole = {"input": x, "input_min": low[0], "input_max": high[0], "range_given": is_given}
        each = whole | {"input_min": low, "input_max": high, "axis": 1}
        return [
            raw.QuantizeAndDequantizeV2(**whole),
            raw.QuantizeAndDequantizeV2(**whole, signed_input=False, round_mode="HALF_UP"),
            raw.QuantizeAndDequantizeV3(**each, num_bits=4, narrow_range=True),
            raw.QuantizeAndDequantizeV4(**whole, num_bits=3, round_mode="HALF_UP"),
        ]

    ends = np.array([[-128, -1], [127, 2.5]], dtype)
    halves = np.arange(-60, 60, dtype=dtype).reshape(-1, 2, 3) / 2
    check(
        build,
        floats(9, 2, 3, dtype=dtype),
        *ends,
        also=[(halves, *ends), (halves * 0, *ends)],
        share=0,
    )


def drawn(build, *arrays):
    feeds = {f"x{number}": np.asarray(x) for number, x in enumerate(arrays)}
    lowered = harness._lowered(
        *harness._built(build, [*feeds.values()], [[]] * len(feeds), False), None
    )
    return session(b"".join(lowered.files("model")["model.onnx"])).run(None, feeds)


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
def test_draws_have_their_distributions(dtype):
    def build(shape):
        draws = tf.random.uniform, tf.random.uniform, tf.random.normal, tf.random.truncated_normal
        return [draw(shape, dtype=dtype, seed=1) for draw in draws]

    uniform, again, normal, truncated = results = drawn(build, np.int32([200, 300]))
    assert {(each.shape, each.dtype.name) for each in results} == {((200, 300), dtype)}
    assert 0 <= uniform.min() < uniform.max() < 1
    assert (uniform != again).mean() > 0.9
    assert np.abs(truncated).max() <= 2 < np.abs(normal).max()
    moments = [(each.mean(dtype=float), each.std(dtype=float)) for each in results[1:]]
    np.testing.assert_allclose(moments, [(0.5, 12**-0.5), (0, 1), (0, 0.88)], atol=0.02)


def test_discrete_draws():
    def build(logits, count):
        return [
            tf.random.uniform([count], -1, 2, tf.int64) + 1,
            tf.random.categorical(logits, 30_000, tf.int32),
            tf.random.categorical(logits, count),
            tf.random.shuffle(tf.range(count)),
        ]

    *choices, order = drawn(build, np.log(np.float32([[2, 3, 5]])), np.int32(30_000))
    shares = [np.bincount(each.ravel()) / 30_000 for each in choices]
    np.testing.assert_allclose(shares, [[1 / 3] * 3, [0.2, 0.3, 0.5], [0.2, 0.3, 0.5]], atol=0.02)
    assert sorted(order) == [*range(30_000)] != [*order]
