import numpy as np
import pytest

from tests.formats.tensorflow.operators.harness import check, floats, ints, operators, refused
from tests.tensorflow_support import tf

raw = tf.raw_ops
both_forms = pytest.mark.parametrize("old", [False, True], ids=["tf2", "tf1"])
ROWS = [[0]]


def signs(*shape):
    """A positive tensor, and the other samples: a negative one, and both with more rows."""
    longer = (shape[0] + 2, *shape[1:])
    others = [floats(*shape, high=-0.1), floats(*longer, low=0.1), floats(*longer, high=-0.1)]
    return floats(*shape, low=0.1), [[each] for each in others]


def positive(x):
    return tf.reduce_sum(x) > 0


@both_forms
def test_branches(old):
    def build(x):
        holds = positive(x)
        both = tf.cond(holds, lambda: (x + 1, x[:1]), lambda: (x * 2, tf.concat([x, x], 0)))
        constant = tf.cond(holds, lambda: 1.0, lambda: 2.0)
        # This one has the same predicate, and reads the first.
        again = tf.cond(holds, lambda: both[0] * constant, lambda: x)
        return [*both, constant, again, tf.shape(both[1]), tf.reshape(both[1], [-1])]

    x, also = signs(3, 2)
    check(build, x, also=also, old=old)


@both_forms
def test_only_the_branch_that_is_taken_runs(old):
    def build(x):
        return tf.cond(tf.shape(x)[0] > 4, lambda: tf.gather(x, 4), lambda: -x[0])

    model = check(build, floats(3, 2), also=[[floats(5, 2)], [floats(1, 2)]], old=old)
    assert "If" in operators(model)


@both_forms
def test_nested_branches(old):
    def build(x):
        holds, other = positive(x), tf.shape(x)[0] > 3

        def inner():
            same = tf.cond(holds, lambda: x + 1, lambda: x + 2)
            return tf.cond(other, lambda: same * 3, lambda: tf.cond(holds, lambda: same, lambda: x))

        cases = [(other, lambda: x - 5), (holds, lambda: x - 6)]
        return [tf.cond(holds, inner, lambda: inner() * 7), tf.case(cases, lambda: x)]

    x, also = signs(3, 2)
    check(build, x, also=also, old=old)


@both_forms
def test_a_switch_on_a_computed_index(old):
    def build(x, index):
        branches = [lambda n=n: x[: n + 1] * n for n in range(5)]
        return tf.switch_case(index - 1, branches, default=lambda: -x)

    x = floats(5)
    check(build, x, np.int32(1), also=[[x, np.int32(n)] for n in range(-1, 8)], old=old)


def test_a_switch_that_is_marked_as_stateful():
    def build(x, index):
        branches = [tf.function(f).get_concrete_function(x) for f in (tf.exp, tf.sin, tf.negative)]
        return raw.Case(branch_index=index, input=[x], Tout=[x.dtype], branches=branches)

    check(build, floats(3), np.int32(1), also=[[floats(2), np.int32(n)] for n in (-1, 0, 2)])


def test_a_condition_that_is_no_boolean():
    def build(x, n):
        functions = [tf.function(f).get_concrete_function(x) for f in (tf.exp, tf.negative)]
        keywords = dict(zip(("then_branch", "else_branch"), functions, strict=True))
        return [raw.If(cond=c, input=[x], Tout=[x.dtype], **keywords) for c in (n, x[:n])]

    check(build, floats(3), np.int32(2), also=[[floats(3), np.int32(0)]])


@both_forms
def test_loops(old):
    kernel = floats(20, 20) / 9

    def build(x, count):
        def step(i, x, grown, unread):
            return i + 1, tf.tanh(x @ kernel), tf.concat([grown, x[:1]], 0), unread + 1

        shapes = (tf.TensorShape([]), x.shape, tf.TensorShape([None, 20]), tf.TensorShape([]))
        start = (0, x, x[:0], 0.0)
        _, last, grown, _ = tf.while_loop(lambda i, *_: i < count, step, start, shapes)
        (limited,) = tf.while_loop(positive, lambda x: [x - 0.1], [x * x], maximum_iterations=9)
        return [last, grown, tf.shape(grown), limited]

    also = [[floats(4, 20), np.int32(count)] for count in (0, 1)]
    check(build, floats(2, 20), np.int32(3), free=[[0], []], also=also, old=old)


@both_forms
def test_scans_folds_and_maps(old):
    def build(x):
        def step(state, row):
            return state * 0.5 + row

        scans = [tf.scan(step, x), tf.scan(step, x, x[0] * 0, reverse=True)]
        pair = tf.scan(lambda s, r: (s[1], s[0] + r), x, (x[0], -x[0]))
        mapped = tf.map_fn(
            lambda r: (r[:1], tf.argmax(r)), x, fn_output_signature=("float", "int64")
        )
        return [*scans, *pair, tf.foldl(step, x), tf.foldr(step, x), *mapped]

    check(build, floats(4, 3), also=[[floats(1, 5)], [floats(6, 2)]], old=old)


@both_forms
def test_a_map_stacks_its_rows_without_copying_the_list(old):
    def build(x):
        return tf.map_fn(tf.sin, x)

    model = check(build, floats(4, 3), free=ROWS, also=[[floats(0, 3)]], old=old)
    assert "ScatterND" not in operators(model)


@both_forms
def test_loops_and_branches_in_each_other(old):
    def build(x):
        def row_of(row):
            inner = tf.map_fn(lambda v: tf.cond(v > 1, lambda: v * row[0], lambda: -v), row)
            return tf.cond(row[0] > -1, lambda: tf.scan(tf.add, inner), lambda: inner)

        return tf.cond(
            positive(x), lambda: tf.map_fn(row_of, x), lambda: tf.foldl(tf.maximum, x)[None] + x
        )

    x, also = signs(3, 4)
    check(build, x, also=[*also, [floats(9, 4, low=-2, high=5)]], old=old)


@both_forms
def test_an_array_grows_and_is_concatenated(old):
    def build(x):
        def step(i, parts, kept):
            part = tf.boolean_mask(x, x[:, 0] > x[i, 0])
            kept = tf.cond(x[i, 1] > 0, lambda: kept.write(kept.size(), x[i]), lambda: kept)
            return i + 1, parts.write(i, part), kept

        parts = tf.TensorArray(x.dtype, 0, True, infer_shape=False, element_shape=[None, 2])
        kept = tf.TensorArray(x.dtype, 0, True, element_shape=[2], clear_after_read=False)
        _, parts, kept = tf.while_loop(lambda i, *_: i < tf.shape(x)[0], step, (0, parts, kept))
        return [parts.concat(), parts.size(), kept.stack(), kept.concat()]

    also = [[floats(7, 2)], [floats(1, 2, low=1)], [floats(3, 2, high=-1)]]
    check(build, floats(4, 2, low=0), free=ROWS, also=also, old=old)


@both_forms
def test_a_loop_reads_what_it_wrote(old):
    def build(x):
        count = tf.shape(x)[0]

        def step(i, sums):
            return i + 1, sums.write(i, sums.read(i - 1) + x[i])

        sums = tf.TensorArray(x.dtype, count, clear_after_read=False).write(0, x[0])
        return tf.while_loop(lambda i, _: i < count, step, (1, sums))[1].stack()

    check(build, floats(4, 2), also=[[floats(1, 3)]], old=old)


@both_forms
def test_a_loop_writes_some_elements_or_in_another_order(old):
    def build(x, count):
        def filled(start, index, stride=1):
            array = tf.TensorArray(x.dtype, 6, element_shape=[2])
            step = lambda i, a: (i + stride, a.write(index(i), x[i]))  # noqa: E731
            return tf.while_loop(lambda i, _: i < count, step, (start, array))[1].stack()

        same = tf.identity
        return [filled(0, same), filled(1, same), filled(0, same, 2), filled(0, lambda i: 5 - i)]

    x = floats(6, 2)
    check(build, x, np.int32(4), free=False, also=[[x, np.int32(n)] for n in (0, 6)], old=old)


@both_forms
@pytest.mark.parametrize("dtype", ["float32", "int64", "bool", "str"])
def test_arrays_outside_loops(old, dtype):
    def build(x, places):
        def array(size, **more):
            return tf.TensorArray(x.dtype, size, clear_after_read=False, **more)

        whole = array(tf.shape(x)[0]).unstack(x)
        scattered = array(0, dynamic_size=True).scatter(places, x[:3])
        parts = array(3, infer_shape=False).split(x, [1, 0, 3])
        uneven = array(2, infer_shape=False).write(1, x[:1]).write(0, x[1:])
        read = [whole.read(places[0]), whole.gather(places), scattered.stack(), whole.concat()]
        return [
            *read,
            parts.read(2),
            parts.read(1),
            parts.concat(),
            uneven.concat(),
            uneven.read(1),
        ]

    x = ints(4, 2, low=0, high=2 if dtype == "bool" else 99).astype(dtype)
    check(build, x, np.int32([2, 0, 1]), free=[[1], []], old=old)


def test_lists_are_pushed_popped_and_resized():
    def build(x):
        kind = {"element_dtype": x.dtype, "element_shape": [3]}
        empty = raw.EmptyTensorList(max_num_elements=-1, **kind)

        def push(i, elements):
            return i + 1, raw.TensorListPushBack(input_handle=elements, tensor=x[i])

        _, pushed = tf.while_loop(lambda i, _: i < tf.shape(x)[0], push, push(0, empty))
        rest, last = raw.TensorListPopBack(input_handle=pushed, **kind)
        resized = [raw.TensorListResize(input_handle=rest, size=size) for size in (1, 7)]
        given = {"tensor": x[:2], "indices": [3, 1], "element_shape": [3]}
        scattered = [
            raw.TensorListScatter(**given),
            raw.TensorListScatterV2(num_elements=6, **given),
        ]
        stacks = [
            raw.TensorListStack(input_handle=e, **kind) for e in (*resized, *scattered, empty)
        ]
        return [last, *stacks, raw.TensorListConcat(input_handle=rest, **kind)]

    check(build, floats(4, 3), free=ROWS, also=[[floats(2, 3)]])


def test_what_is_recorded_for_a_gradient_is_left_out():
    def build(x):
        def step(i, x):
            return i + 1, tf.cond(positive(x), lambda: tf.tanh(x), lambda: x * x)

        y = tf.while_loop(lambda i, _: i < 3, step, (0, x))[1]
        tf.gradients(y, x)
        return y

    check(build, floats(3))


def test_a_rank_that_depends_on_the_branch_is_refused():
    message = refused(lambda x: tf.cond(positive(x), lambda: x, lambda: x[0]), floats(2, 2))
    assert "has 2 axes or 1" in message


def test_an_operator_in_a_body_is_refused_by_its_own_name():
    message = refused(lambda x: tf.map_fn(tf.math.digamma, tf.exp(x)) + 1, floats(2, 2))
    assert "Digamma" in message
    assert "--input map/TensorArrayV2Stack/TensorListStack" in message
