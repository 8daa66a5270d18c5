import numpy as np
import pytest

from tests.formats.tensorflow.operators.harness import check, floats, ints
from tests.tensorflow_support import tf

raw, sparse = tf.raw_ops, tf.sparse


def holed(*shape):
    """Random values, half of which are zero, and so is the second row."""
    values = floats(*shape) * ints(*shape, low=0, high=2).astype("float32")
    values[1] = 0
    return values


def shuffled(x):
    return tf.SparseTensor(x.indices[::-1], x.values[::-1], x.dense_shape)


CASES = {
    "to_dense": lambda x, _: sparse.to_dense(shuffled(x), 7, validate_indices=False),
    "reorder": lambda x, _: sparse.reorder(shuffled(x)),
    "transpose": lambda x, _: sparse.transpose(x),
    "reshape": lambda x, y: [sparse.reshape(x, n) for n in ([-1, 2], [2, tf.shape(y)[0], -1])],
    "with_dense": lambda x, y: [x * y, x / y[0], x * y[:, :1], x * 2.0, sparse.add(x, y)],
    "cwise_add": lambda x, y: raw.SparseDenseCwiseAdd(
        sp_indices=x.indices, sp_values=x.values, sp_shape=x.dense_shape, dense=y
    ),
    "sum": lambda x, _: [sparse.reduce_sum(x, axis) for axis in (0, [-1, 0], None)],
    "max": lambda x, _: [sparse.reduce_max(x, 1, True), sparse.reduce_max(x, 0)],
    "reduce_to_sparse": lambda x, _: [
        sparse.reduce_sum(x, 1, output_is_sparse=True),
        sparse.reduce_max(x, [0, 2], keepdims=True, output_is_sparse=True),
    ],
    "softmax": lambda x, _: sparse.softmax(x),
    "slice": lambda x, _: sparse.slice(x, [1, 0, 1], [9, 2, 2]),
    "concat": lambda x, y: sparse.concat(-2, [x, sparse.from_dense(y)]),
    "add": lambda x, y: sparse.add(x, sparse.from_dense(tf.nn.relu(y)), 1.0),
    "retain": lambda x, _: sparse.retain(x, x.values > 0),
}


@pytest.mark.parametrize("name", CASES)
def test_sparse_operators(name):
    def build(x, y):
        return CASES[name](sparse.from_dense(x), y)

    empty = np.zeros((2, 3, 4), "float32"), floats(2, 3, 4)
    check(build, holed(3, 3, 4), floats(3, 3, 4), also=[empty])


def test_sparse_matrices():
    def build(x, y):
        x = sparse.from_dense(x)
        return [
            sparse.sparse_dense_matmul(x, y, adjoint_b=True),
            sparse.sparse_dense_matmul(x, y, adjoint_a=True),
            sparse.fill_empty_rows(x, 5),
            raw.SparseFillEmptyRows(
                indices=x.indices[::-1],
                values=x.values,
                dense_shape=x.dense_shape,
                default_value=1.0,
            ),
        ]

    check(build, holed(4, 5), floats(4, 5), also=[(np.zeros((2, 3), "float32"), floats(2, 3))])
    check(
        lambda at: raw.SparseToDense(
            sparse_indices=at, output_shape=[5], sparse_values="a", default_value="b"
        ),
        np.int32([1, 3]),
    )


@pytest.mark.parametrize("combiner", ["sum", "mean", "sqrtn"])
def test_embedding_of_sparse_ids(combiner):
    def build(ids, table):
        ids = sparse.from_dense(ids)
        weights = ids.with_values(tf.cast(ids.values, tf.float32))
        lookup = tf.nn.safe_embedding_lookup_sparse
        return [lookup(table, ids, each, combiner) for each in (None, weights)]

    check(build, np.int64([[1, 0, 3], [0, 0, 0], [2, 2, -1]]), floats(4, 3), free=[[0, 1], []])


def test_ragged_operators():
    def build(values, lengths, chosen):
        x = tf.RaggedTensor.from_row_lengths(values, lengths)
        nested = tf.RaggedTensor.from_row_splits(x, [0, 1, 1, 4])
        by_ids = tf.RaggedTensor.from_value_rowids(values, x.value_rowids(), 6)
        return [
            [each.to_tensor(9) for each in (x, nested, by_ids)],
            [x.to_tensor(shape=shape) for shape in ([None, 2, None], [5, 4, 2], [3, None, 2])],
            x.to_tensor(shape=tf.stack([chosen[0] - 3, chosen[1], -1])),
            [each.to_sparse() for each in (x, nested)],
            tf.gather(x, chosen),
            tf.gather(nested, tf.reshape(chosen, [2, 2])),
            tf.reduce_mean(x, 1) * 0 + tf.reduce_sum(x, 1),
        ]

    chosen = np.int64([2, 1, 0, 2])
    empty = floats(0, 2), np.int64([0, 0, 0, 0]), chosen
    check(build, floats(6, 2), np.int64([2, 0, 3, 1]), chosen, free=[[0], [], []], also=[empty])


@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_ragged_range(dtype):
    bounds = [np.array(each, dtype) for each in ([0, 5, 3, 9], [3, 5, -4, 2], [2, 1, -3, 1])]
    check(lambda a, b, step: [tf.ragged.range(a, b, step), tf.ragged.range(b)], *bounds)


@pytest.mark.parametrize("shape", [(3,), (2, 3)])
def test_sets(shape):
    def build(a, b):
        differences = [tf.sets.difference(a, b, aminusb) for aminusb in (True, False)]
        return tf.sets.union(a, b), tf.sets.intersection(a, b), differences

    a, b = ints(*shape, 5, low=-3, high=4), ints(*shape, 3, low=-3, high=4)
    check(build, a, b, also=[(a, b + 100), (a, a)])


def test_mapping_over_the_rows_of_a_ragged_tensor():
    def build(values, lengths):
        ragged = tf.RaggedTensor.from_row_lengths(values, lengths, validate=False)
        spec = tf.RaggedTensorSpec([None, 2], ragged_rank=0)
        return [
            tf.map_fn(lambda row: tf.cumsum(row)[::-1], ragged),
            tf.map_fn(lambda row: row[row[:, 0] > 0], ragged, fn_output_signature=spec),
            tf.map_fn(lambda row: tf.reduce_sum(row, 0), ragged, fn_output_signature=tf.float32),
        ]

    others = [(floats(2, 2), np.int32([0, 0, 2]))]
    check(build, floats(7, 2), np.int32([3, 0, 1, 3]), free=[[0], [0]], also=others)


def test_mapping_a_dense_tensor_to_ragged_rows():
    spec = tf.RaggedTensorSpec([None], tf.int64, ragged_rank=0)
    check(
        lambda x: tf.map_fn(lambda row: tf.where(row > 0)[:, 0], x, fn_output_signature=spec),
        floats(4, 5),
        also=[(-np.ones((2, 3), "float32"),)],
    )
