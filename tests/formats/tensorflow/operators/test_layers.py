import numpy as np
import pytest

from tests.formats.tensorflow.operators.harness import check, floats, ints, operators, refused
from tests.tensorflow_support import tf

raw = tf.raw_ops
IMAGE = [[0, 1, 2]]
PADDINGS = ("SAME", "VALID")


def images(channels=3):
    """The first has the sizes of the export, and the others pad differently."""
    first, *others = (floats(2, h, w, channels) for h, w in ((9, 8), (10, 11), (7, 13)))
    return first, {"free": IMAGE, "also": [[each] for each in others]}


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int32", "int64"])
def test_matrix_products(dtype):
    def build(a, b):
        flags = [(False, False), (True, False), (False, True), (True, True)]
        plain = [raw.MatMul(a=a[0], b=b[0], transpose_a=s, transpose_b=t) for s, t in flags]
        batched = [raw.BatchMatMulV2(x=a, y=b[0], adj_x=s, adj_y=t) for s, t in flags]
        return [
            *plain,
            *batched,
            raw.BatchMatMul(x=a, y=b),
        ]

    check(build, *(ints(2, 3, 3).astype(dtype) for _ in "ab"))


def test_products_of_other_kinds():
    a, b = ints(2, 3, 3, dtype="int8"), ints(3, 2, dtype="int8")
    check(lambda a, b: raw.BatchMatMulV3(x=a * 9, y=b, Tout=tf.int32), a, b)
    check(lambda a, b: raw.SparseMatMul(a=a, b=b, a_is_sparse=True), floats(2, 3), floats(3, 4))


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("abc,cde->abde", [(2, 3, 4), (4, 2, 5)]),
        ("aecd,abcd->acbe", [(2, 3, 4, 5), (2, 6, 4, 5)]),
        ("abcd,cde->abe", [(2, 3, 4, 5), (4, 5, 6)]),
        ("...ij,...jK->K...i", [(2, 1, 3, 4), (5, 4, 2)]),
        ("ij,k->ki", [(2, 3), (4,)]),
        ("i,i->", [(3,), (3,)]),
        ("ijk->ki", [(2, 3, 4)]),
        ("iij,j->i", [(3, 3, 2), (2,)]),
    ],
)
def test_einstein_sums(equation, shapes):
    model = check(lambda *x: raw.Einsum(inputs=x, equation=equation), *(floats(*s) for s in shapes))
    assert ("Einsum" in operators(model)) == equation.startswith("ii")


@pytest.mark.parametrize("padding", [*PADDINGS, [[0, 0], [1, 2], [3, 0], [0, 0]]])
def test_convolutions(padding):
    x, more = images(4)
    plain, grouped, wide = floats(3, 2, 4, 5), floats(2, 3, 2, 6), floats(3, 3, 4, 2)

    def build(x):
        results = [tf.nn.conv2d(x, plain, stride, padding) for stride in (1, 2, [3, 4])]
        results += [
            tf.nn.conv2d(x, plain[:1, :1], 2, padding),
            tf.nn.conv2d(x, grouped, 1, padding),
        ]
        results += [tf.nn.conv2d(x, plain, stride, padding, dilations=[2, 3]) for stride in (1, 2)]
        return [*results, tf.nn.depthwise_conv2d(x, wide, [1, 2, 2, 1], padding)]

    check(build, x, **more)


@pytest.mark.parametrize("padding", PADDINGS)
def test_convolutions_of_lines_and_volumes(padding):
    def build(x, kernel):
        generic = raw.Conv(input=x, filter=kernel, strides=[1, 1, 2, 1, 1], padding=padding)
        line = tf.nn.conv1d(x[:, 0, 0], kernel[0, 0], 2, padding)
        return [tf.nn.conv3d(x, kernel, [1, 2, 1, 2, 1], padding), generic, line]

    check(build, floats(2, 5, 6, 7, 2), floats(2, 3, 2, 2, 3), free=[[0, 1, 2, 3], []])


def test_convolutions_in_other_types():
    check(
        lambda x, k: tf.nn.conv2d(x, k, 1, "SAME"),
        *(floats(2, 2, 2, 2, dtype="f2") for _ in "xk"),
        free=False,
    )
    x = floats(2, 2, 2, 2, dtype="float64")
    assert "no Conv for float64" in refused(lambda x: tf.nn.conv2d(x, x, 1, "SAME"), x)


@pytest.mark.parametrize("padding", PADDINGS)
def test_transposed_convolutions(padding):
    x, more = images()
    kernels = [(floats(3, 4, 3, 2), 2), (floats(2, 1, 3, 2), 3), (floats(3, 3, 3, 2), 1)]

    def build(x):
        results = []
        for kernel, stride in kernels:
            small = tf.nn.conv2d(x, kernel, stride, padding)
            results.append(tf.nn.conv2d_transpose(small, kernel, tf.shape(x), stride, padding))
        kernel, strides = kernels[0][0], [1, 2, 2, 1]
        small = tf.nn.depthwise_conv2d(x, kernel, strides, padding)
        back = tf.nn.depthwise_conv2d_backprop_input(tf.shape(x), kernel, small, strides, padding)
        small = tf.nn.conv3d(x[:, None], kernel[None], [1, *strides], padding)
        shape = tf.shape(x[:, None])
        return [
            *results,
            back,
            tf.nn.conv3d_transpose(small, kernel[None], shape, [1, *strides], padding),
        ]

    check(build, x, **more)


def test_a_transposed_convolution_that_doubles_free_sizes_is_one_node():
    kernel = floats(3, 3, 2, 3)

    def build(x):
        shape = tf.concat([tf.shape(x)[:3] * [1, 2, 2], [2]], 0)
        return tf.nn.conv2d_transpose(x, kernel, shape, 2)

    x, more = images()
    assert operators(check(build, x, **more)) == ["Transpose", "ConvTranspose", "Transpose"]


def test_a_transposed_convolution_to_sizes_that_are_fed():
    kernel, x = floats(3, 3, 2, 3), floats(2, 4, 4, 3)

    def build(x, shape):
        return tf.nn.conv2d_transpose(x, kernel, shape, 2)

    check(build, x, np.int32([2, 8, 7, 2]), free=False, also=[[x, np.int32([2, 7, 8, 2])]])


@pytest.mark.parametrize("padding", PADDINGS)
def test_a_dilated_convolution_is_one_node(padding):
    x, more = images()
    kernel = floats(3, 2, 3, 3)

    def build(x):
        deep = tf.nn.depthwise_conv2d(x, kernel, [1] * 4, padding, dilations=[2, 2])
        line = tf.compat.v1.nn.convolution(x[:, 0], kernel[0], padding, dilation_rate=[3])
        return [tf.nn.atrous_conv2d(x, kernel, 3, padding), deep, line]

    assert set(operators(check(build, x, **more))) == {"Conv", "Transpose", "Gather"}


@pytest.mark.parametrize("padding", PADDINGS)
def test_pooling(padding):
    def build(x):
        windows = [(3, 1), (3, 2), ([2, 3], [3, 2]), (2, 4), (1, 2)]
        pools = (tf.nn.max_pool2d, tf.nn.avg_pool2d)
        flat = [pool(x, size, stride, padding) for pool in pools for size, stride in windows]
        pools = (tf.nn.max_pool3d, tf.nn.avg_pool3d)
        solid = [pool(x[..., None], 2, 2, padding) for pool in pools]
        given = raw.MaxPoolV2(input=x, ksize=[1, 2, 2, 1], strides=[1, 1, 2, 1], padding=padding)
        kernel = np.float32(np.arange(24).reshape(2, 3, 4) / 9)
        dilated = tf.nn.dilation2d(x, kernel, [1, 2, 1, 1], padding, "NHWC", [1, 1, 2, 1])
        return [*flat, *solid, given, dilated]

    x, more = images(4)
    check(build, x, **more)


@pytest.mark.parametrize("dtype", ["float64", "float16", "int32", "uint8"])
def test_the_maximum_is_pooled_in_other_ways(dtype):
    def build(x):
        padded = tf.nn.max_pool2d(x, 3, 2, [[0, 0], [1, 2], [0, 1], [0, 0]])
        return [padded, tf.nn.max_pool2d(x, [1, 1, 1, 2], [1, 1, 1, 2], "VALID")]

    check(build, ints(2, 5, 6, 4).astype(dtype), free=IMAGE)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_batch_normalisation(dtype, layout):
    given = dict(zip(("scale", "offset", "mean", "variance"), floats(4, 3, low=0.1), strict=True))
    versions = [raw.FusedBatchNormV2, raw.FusedBatchNormV3]
    versions += [raw.FusedBatchNorm] if dtype == "float32" else []

    def build(x):
        modes = [{"is_training": False}, {}, {"exponential_avg_factor": 0.25}]
        common = {"x": x, "epsilon": 0.01, "data_format": layout, **given}
        results = [version(**common, **mode) for version in versions for mode in modes]
        return [each[: 1 if number % 3 == 0 else 3] for number, each in enumerate(results)]

    check(
        build,
        floats(2, 3, 4, 3, dtype=dtype),
        free=[[0, 2]],
        share=4e-3 if dtype == "float16" else None,
    )


def test_local_response_normalisation():
    check(lambda x: [tf.nn.lrn(x), tf.nn.lrn(x, 1, 2.0, 0.3, 0.75)], floats(2, 3, 3, 7), free=IMAGE)


def test_a_residual_network_has_one_transpose():
    def layer(x, filters, stride=1):
        x = tf.nn.conv2d(x, floats(3, 3, x.shape[-1], filters) / 9, stride, "SAME")
        return tf.nn.relu(tf.nn.bias_add(x, floats(filters)) * floats(filters))

    def build(x):
        x = layer(tf.pad(x - [1.0, 2, 3], [[0, 0], [1, 2], [3, 0], [0, 0]]), 8, 2)
        x = tf.nn.max_pool2d(tf.pad(x, [[0, 0], [1, 1], [0, 1], [0, 0]]), 3, 2, "VALID")
        x = tf.concat([x + layer(x, 8), layer(x[..., :4], 4)], -1)
        left, right = tf.split(x, 2, -1)
        gate = tf.sigmoid(tf.reduce_mean(left, [1, 2]) @ floats(6, 6))
        x = layer(tf.nn.softmax(right) * gate[:, None, None], 5)
        return tf.reduce_max(x / tf.reduce_sum(x + 1, -1, keepdims=True), [1, 2])

    x, more = images()
    nodes = operators(check(build, x, **more))
    assert nodes.count("Transpose") == 1
    assert nodes.index("Transpose") < nodes.index("Conv")


def test_convolutions_along_a_line_share_their_transposes():
    def build(x):
        for _ in range(3):
            x = tf.tanh(tf.nn.conv1d(x, floats(3, 4, 4), 1, "SAME") + floats(4))
        return x

    assert operators(check(build, floats(2, 9, 4), free=[[0, 1]])).count("Transpose") == 2


def test_a_transpose_is_not_moved_where_it_would_become_many():
    def build(x):
        return [tf.tanh(step) for step in tf.unstack(tf.transpose(x, [1, 2, 0]), 5)]

    assert operators(check(build, floats(2, 5, 3), free=False)).count("Transpose") == 1


def test_the_shape_of_a_moved_tensor_is_its_own():
    def build(x, rows):
        x = tf.nn.max_pool2d(tf.gather(x, tf.where(rows > 0)[:, 0], axis=1), 1, 1, "SAME")
        y = tf.where(tf.reduce_max(x, 3) > 0)
        return [tf.shape(x), tf.shape(tf.transpose(y)), tf.nn.max_pool2d(-x, 1, 2, "SAME")]

    check(build, floats(2, 5, 4, 3), np.float32([1, 0, 1, 1, 0]), free=False)
