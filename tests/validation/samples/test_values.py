"""Exports that are wrong for some values only, and rewrites that differ on no ordinary input."""

import numpy as np
import pytest

from tests.onnx_support import failure
from tests.support import normal
from tests.validation.support import PLACES, ROWS, WORDS, compared, trigger

pytestmark = pytest.mark.usefixtures("in_one_process")

TABLE = normal(20_000, 2)
KEEP = "c = {}(x, k)  y = Where(c, x, nought)"
LENGTH = "l = ReduceL2<axes=[1]>(x) "


@pytest.mark.parametrize(
    ("source", "export", "k", "words"),
    [
        ("y = Min(x, k)", "y = Identity(x)", 5000.0, "only above 5000 in x"),
        ("y = Max(x, k)", "y = Identity(x)", -700.0, "only below -700 in x"),
        (KEEP.format("GreaterOrEqual"), KEEP.format("Greater"), 0.3, "for exactly 0.3 in x"),
        ("y = Round(x)", "a = Sub(x, k)  y = Ceil(a)", 0.5, "for halves in x"),
        (
            LENGTH + "m = Max(l, k)  y = Div(x, m)",
            LENGTH + "y = Div(x, l)",
            1e-12,
            "for zeros in x",
        ),
        (
            LENGTH + "y = Div(x, l)",
            LENGTH + "m = Max(l, k)  y = Div(x, m)",
            0.02,
            "for small values",
        ),
        ("c = IsNaN(x)  y = Where(c, k, x)", "y = Identity(x)", 1.0, "when x holds NaN"),
        ("y = Softmax(x)", "e = Exp(x)  s = ReduceSum(e, axis1)  y = Div(e, s)", 0, "only above 8"),
    ],
)
def test_floats(source, export, k, words):
    assert trigger(compared(ROWS, source, export, k=k)).startswith(words)


def test_nan_is_not_tried_where_no_graph_expects_it():
    """Max and Relu pass NaN on differently."""
    export = "c = Greater(x, nought)  y = Where(c, x, nought)"
    assert compared(ROWS, "y = Relu(x)", export).verdict == "verified"


def test_nan_is_expected_behind_a_scaler_too():
    scaled = "d = Div(x, spread) "
    source, spread = scaled + "c = IsNaN(d)  y = Where(c, nought, d)", abs(normal(6)) + 1
    report = compared(ROWS, source, scaled + "y = Identity(d)", spread=spread)
    assert trigger(report) == "when x holds NaN"


@pytest.mark.parametrize("padding", [0.0, -7.0])
def test_whole_steps_of_padding(padding):
    """The export reverses the mask, which shows only if some steps are padding and others not."""
    signature = "(float[N, T, 40] x) => (float[N, T, 40] y)"
    mask = "e = Equal(x, k)  f = Cast<to=1>(e)  m = ReduceMin<axes=[2]>(f) "
    export = mask + "r = Slice(m, last, first, axis1, last)  y = Add(x, r)"
    ends = {"last": [-1], "first": [-(2**62)]}
    report = compared(signature, mask + "y = Add(x, m)", export, k=padding, **ends)
    assert failure(report, "mismatch")


def test_each_switch_on_its_own():
    signature = "(float[6] x, bool a, bool b, bool c) => (float[6] y)"
    source = "n = Not(b)  u = And(a, n)  v = And(u, c)  g = Neg(x)  y = Where(v, g, x)"
    report = compared(signature, source, "y = Identity(x)")
    assert trigger(report) == "when a is true and b is false and c is true"


def stale(rows, table=TABLE):
    changed = table.copy()
    changed[rows] += 1
    return changed


@pytest.mark.parametrize(
    ("index", "rows", "words"),
    [
        ("i = Identity(ids)", slice(-3, None), "for ids from 19997 in ids"),
        ("i = Identity(ids)", slice(101, 104), "for ids from 101 to 103 in ids"),
        ("i = Add(ids, k)", -1, "for ids equal to 19992 in ids"),
        ("m = Mul(ids, k)  i = Mod(m, count)", 7 * 1234, "for values equal to 1234 in ids"),
    ],
)
def test_rows_of_a_table(index, rows, words):
    body = f"{index}  y = Gather(table, i)"
    report = compared(WORDS, body, changed={"table": stale(rows)}, table=TABLE, k=7, count=20_000)
    assert trigger(report) == words


def test_one_row_of_a_table_that_was_also_rescaled():
    source = "e = Gather(table, ids)  y = Add(e, e)"
    changed = {"table": stale(12_345, TABLE * 2)}
    report = compared(WORDS, source, "y = Gather(table, ids)", changed, table=TABLE)
    assert trigger(report) == "for ids equal to 12345 in ids"


def test_each_column_goes_through_its_own_table():
    body = """u = Gather<axis=1>(ids, zero)  v = Gather<axis=1>(ids, one)
        a = Gather(small, u)  b = Gather(table, v)  y = Add(a, b)"""
    signature = "(int64[N, 2] ids) => (float[N, 2] y)"
    report = compared(signature, body, changed={"table": stale(-1)}, table=TABLE, small=TABLE[:3])
    assert "19999" in trigger(report)


def test_negative_indices_count_only_where_a_graph_expects_them():
    source, table = "y = Gather(table, ids)", TABLE[:9]
    clipped = "i = Max(ids, zero)  y = Gather(table, i)"
    assert trigger(compared(WORDS, source, clipped, table=table)) == "for ids below 0 in ids"
    unsigned = "u = Cast<to=2>(ids)  i = Cast<to=7>(u)  y = Gather(table, i)"
    assert compared(WORDS, source, unsigned, table=table).verdict == "verified"


MASKED = "(float[N, T, 6] x, TYPE[N, T] m) => (float[N, 6] y)"
SUMS = """f = Cast<to=1>(m)  u = Unsqueeze(f, axis2)  p = Mul(x, u)
    total = ReduceSum<keepdims=0>(p, axis1)  count = ReduceSum<keepdims=0>(u, axis1) """
MEAN = SUMS + "d = Max(count, tiny)  y = Div(total, d)"


@pytest.mark.parametrize("dtype", ["bool", "int64", "float"])
def test_a_mask_with_an_empty_row(dtype):
    report = compared(
        MASKED.replace("TYPE", dtype), MEAN, SUMS + "y = Div(total, count)", tiny=1e-9
    )
    assert not report.validation.witness.trigger.startswith("on ")
    assert "NaN" in report.findings[0].message


def test_a_mask_that_is_padded_on_the_left():
    filled = "i = Cast<to=7>(m)  c = CumSum<reverse=1>(i, one)  b = Cast<to=9>(c) "
    export = filled + MEAN.replace("(m)", "(b)")
    report = compared(MASKED.replace("TYPE", "bool"), MEAN, export, tiny=1e-9)
    assert trigger(report) == "when m is padded on the left"


def test_a_mask_of_floats_holds_zeros_and_ones():
    export = MEAN.replace("p = Mul(x, u)", "k = Cast<to=9>(u)  p = Where(k, x, nought)")
    assert compared(MASKED.replace("TYPE", "float"), MEAN, export, tiny=1e-9).verdict == "verified"


def test_lengths_go_up_to_the_longest_and_no_further():
    signature = "(float[N, T, 6] x, int64[N] sizes) => (float[N, 6] y)"
    masked = PLACES + "s = Unsqueeze(sizes, axis1)  m = Less(places, s) " + SUMS
    source = masked + "y = Div(total, count)"
    assert (
        compared(signature, source, masked + "g = Cast<to=1>(s)  y = Div(total, g)").verdict
        == "verified"
    )
    capped = source.replace("m = Less(places, s)", "c = Min(s, cap)  m = Less(places, c)")
    assert compared(signature, source, capped, cap=np.int64(15)).verdict == "failed"
