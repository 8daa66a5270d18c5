import numpy as np
import pytest

from tests.formats.tensorflow.operators.harness import check, floats, ints, refused
from tests.tensorflow_support import tf

raw = tf.raw_ops
KINDS = "Sum", "Prod", "Min", "Max"
DTYPES = ["float32", "float64", "float16", "int32", "int64"]


@pytest.mark.parametrize("dtype", DTYPES)
def test_scatter_with_repeated_indices(dtype):
    def build(x, at, updates):
        kinds = "Update", "Add", "Sub", "Min", "Max"
        given = {"tensor": x, "indices": at, "updates": updates}
        return [
            tf.scatter_nd(at, updates, tf.shape(x)),
            raw.ScatterNdNonAliasingAdd(input=x, indices=at, updates=updates),
            *(getattr(raw, f"TensorScatter{kind}")(**given) for kind in kinds),
        ]

    x, at, updates = (
        ints(3, 2, 4, dtype=dtype),
        ints(2, 5, 2, low=0, high=2),
        ints(2, 5, 4, dtype=dtype),
    )
    check(build, x, at, updates, free=[[0, 1, 2], [0, 1], [0, 1, 2]])


def test_scatter_edge_cases():
    def ignoring(at, updates):
        return raw.ScatterNd(indices=at, updates=updates, shape=[2, 3], bad_indices_policy="IGNORE")

    check(ignoring, np.int32([[0, 3], [1, 1], [-1, 0], [2, 0]]), floats(4), free=[[0], [0]])
    many = ints(200_000, 1, low=0, high=3), ints(200_000, 2)
    check(lambda at, updates: tf.scatter_nd(at, updates, [3, 2]), *many, free=False)
    words = np.array(["a", "b", "c"])
    check(lambda x: tf.tensor_scatter_nd_update(x, [[2], [0]], ["y", "z"]), words)
    check(lambda x: tf.scatter_nd([[1], [1], [0]], x, [3]), np.array([True, False, False]))
    assert "--opset 16" in refused(lambda x: tf.scatter_nd([[1]], x, [3]), floats(1), opset=15)


@pytest.mark.parametrize("dtype", DTYPES)
def test_segments(dtype):
    def build(x, ids, mixed):
        given = {"data": x, "segment_ids": ids}
        return [
            *(getattr(raw, f"Segment{kind}")(**given) for kind in (*KINDS, "Mean")),
            *(
                getattr(raw, f"UnsortedSegment{kind}")(data=x, segment_ids=mixed, num_segments=5)
                for kind in KINDS
            ),
        ]

    ids, mixed = np.int32([1, 1, 3, 4, 4]), ints(5, 2, low=-1, high=4, dtype="int64")
    check(build, ints(5, 2, 3, dtype=dtype, low=-3, high=4), ids, mixed)


def test_sparse_segments():
    def build(x, at, ids):
        given = {"data": x, "indices": at, "segment_ids": ids}
        return [
            getattr(raw, f"SparseSegment{kind}{end}")(**given, **more)
            for kind in ("Sum", "Mean", "SqrtN")
            for end, more in (("", {}), ("WithNumSegments", {"num_segments": 6}))
        ]

    at, ids = np.int32([3, 0, 3, 1]), np.int32([0, 0, 2, 2])
    check(build, floats(4, 3), at, ids, free=[[0], [0], [0]], also=[(floats(4, 3), at[:0], at[:0])])


@pytest.mark.parametrize("is_binary", [False, True])
def test_counts(is_binary):
    def build(x, weights):
        options = {"size": 4, "binary_output": is_binary}
        sparse, none = tf.sparse.from_dense(x), tf.zeros([0])
        parts = {
            "indices": sparse.indices,
            "values": sparse.values,
            "dense_shape": sparse.dense_shape,
        }
        given = none if is_binary else weights
        return [
            raw.Bincount(arr=x, size=4, weights=given),
            raw.DenseBincount(input=x, weights=given, **options),
            raw.DenseBincount(input=x[0], weights=tf.zeros([0], tf.int64), **options),
            raw.RaggedBincount(splits=[0, 2, 2, 5], values=x[0], weights=none, **options),
            raw.SparseBincount(**parts, weights=none, **options),
            tf.math.bincount(x),
            tf.histogram_fixed_width(weights, [-2, 2.5], 7),
        ]

    check(build, ints(3, 5, low=0, high=6), floats(3, 5))


def test_partition_and_stitch():
    def build(x, groups):
        numbers = tf.dynamic_partition(tf.range(tf.shape(x)[0]), groups, 4)
        parts = tf.dynamic_partition(x, groups, 4)
        return (
            parts,
            tf.dynamic_stitch(numbers, parts),
            tf.raw_ops.ParallelDynamicStitch(indices=numbers, data=parts),
            tf.dynamic_stitch([[1, 0], 1], [x[:2], x[2]]),
        )

    check(build, floats(5, 2), np.int32([3, 0, 3, 1, 0]), free=[[0], [0]])
    check(tf.math.invert_permutation, np.int32([2, 0, 3, 1]), free=[[0]])
    check(lambda x: [tf.unravel_index(at, [3, 4, 2]) for at in (x, x[0])], np.int32([23, 0, 9]))


@pytest.mark.parametrize("dtype", ["float32", "float16", "int32", "int64", "uint8"])
def test_sorting_keeps_equal_values_in_order(dtype):
    def build(x, k):
        return [
            tf.math.top_k(x, k),
            tf.math.top_k(x, 1, index_type=tf.int64),
            tf.sort(x, 0),
            tf.argsort(x, direction="DESCENDING"),
            *(raw.NthElement(input=x, n=k, reverse=each) for each in (False, True)),
        ]

    check(build, ints(3, 9, low=0, high=4).astype(dtype), np.int32(4))


def test_in_top_k():
    def build(x, targets):
        return tf.math.in_top_k(targets, x, 2), raw.InTopK(predictions=x, targets=targets, k=1)

    scores = np.float32(
        [[1, 2, 2], [3, 2, 1], [np.nan, 1, 0], [1, 2, 3], [0, np.inf, 0], [1, 2, 3]]
    )
    check(build, scores, np.int32([2, 2, 1, 3, 1, 1]))


@pytest.mark.parametrize("dtype", ["int32", "int64", "float32", "str"])
def test_distinct_values(dtype):
    def build(x):
        return [
            tf.unique(x[0]),
            tf.unique_with_counts(x[1], tf.int64),
            raw.UniqueV2(x=x, axis=[0]),
            raw.UniqueWithCountsV2(x=x, axis=[-1]),
            raw.ListDiff(x=x[0], y=x[1, :1]),
        ]

    check(build, ints(3, 12, low=0, high=3).astype(dtype))


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_searching(dtype):
    def build(table, x):
        found = [tf.searchsorted(table, x, side, tf.int64) for side in ("left", "right")]
        return [*found, raw.Bucketize(input=x, boundaries=[-2, 0, 0.5, 3])]

    check(build, np.sort(ints(2, 8, low=-4, high=4)).astype(dtype), ints(2, 20, dtype=dtype))


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
def test_cumulative(dtype):
    def build(x):
        functions = [tf.cumsum, tf.math.cumprod, tf.math.cumulative_logsumexp][
            : 2 + x.dtype.is_floating
        ]
        forms = (0, False, False), (-1, True, False), (1, True, True), (0, False, True)
        return [function(x, *form) for function in functions for form in forms]

    check(build, ints(3, 4, low=-3, high=4).astype(dtype))
