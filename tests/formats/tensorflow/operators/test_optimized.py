import numpy as np
import pytest

from tests.formats.tensorflow.operators.harness import check, floats
from tests.support import normal
from tests.tensorflow_support import data, frozen, tf, verified

raw = tf.raw_ops


@pytest.mark.parametrize(("mode", "padding"), [("REFLECT", "VALID"), ("SYMMETRIC", "SAME")])
def test_fused_convolutions(mode, padding):
    given = {"paddings": [[0, 0], [1, 2], [2, 0], [0, 0]], "filter": floats(3, 2, 3, 4)}
    given |= {"mode": mode, "padding": padding, "strides": [1, 2, 1, 1]}

    def build(x):
        resized = [
            raw.FusedResizeAndPadConv2D(input=x, size=[9, 7], resize_align_corners=each, **given)
            for each in (False, True)
        ]
        return [raw.FusedPadConv2D(input=x, **given), *resized]

    check(build, floats(1, 5, 4, 3), free=[[1, 2]], also=[[floats(1, 6, 8, 3)]])


def quantized(dtype, *shape):
    info = np.iinfo(dtype.name[1:])
    levels = np.linspace(info.min, info.max, np.prod(shape)).reshape(shape)
    return tf.constant(levels.astype(info.dtype), dtype)


@pytest.mark.parametrize("dtype", [tf.quint8, tf.qint8, tf.quint16, tf.qint16])
def test_quantized_weights(dtype):
    def build(low, high):
        given = {"input": quantized(dtype, 4, 3), "min_range": low[0], "max_range": high[0]}
        whole = [raw.Dequantize(**given, mode=m) for m in ("MIN_COMBINED", "MIN_FIRST", "SCALED")]
        given |= {"min_range": low, "max_range": high, "axis": 1}
        return [*whole, raw.Dequantize(**given, mode="SCALED", narrow_range=True)]

    low, high = np.float32([-1.3, -4, 0]), np.float32([2.1, 1, 5])
    check(build, low, high, free=False, also=[[low * 3, high], [high, high]])


@pytest.mark.usefixtures("in_one_process")
def test_a_graph_with_quantized_kernels_is_verified():
    with frozen():
        kernel = tf.quantization.dequantize(quantized(tf.quint8, 3, 3, 8, 8), -1, 1.5, "MIN_FIRST")
        tf.add(tf.nn.conv2d(data(None, 5, 5, 8), kernel, 1, "SAME"), normal(8), name="y")
    verified("model.pb")
