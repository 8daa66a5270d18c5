import operator

from hypothesis import given, settings
from hypothesis import strategies as st

from modelfix.export.sizes import Atom, Evaluation, SizeSpace, larger, smaller

STEPS = st.tuples(
    st.sampled_from([operator.add, operator.sub, operator.mul, operator.floordiv, smaller, larger]),
    st.one_of(st.integers(1, 5), st.sampled_from(["H", "W"])),
)


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.lists(STEPS, max_size=7), st.integers(1, 50), st.integers(1, 50))
def test_sizes_compute_what_integers_do(steps, height, width):
    space = SizeSpace()
    sizes = {name: space.size(Atom("free", name)) for name in "HW"}
    numbers = {"H": height, "W": width}
    size, number = sizes["H"], height
    for operation, operand in steps:
        size = operation(size, sizes.get(operand, operand))
        number = operation(number, numbers.get(operand, operand))
    assert Evaluation(space, (height, width).__getitem__).of(size)[0] == number


def test_what_cancels_leaves_no_trace():
    space = SizeSpace()
    n, h = (space.size(Atom("free", name)) for name in "NH")
    assert (h + 2 - 3) // 1 + 1 == h
    assert (n * 6 * h) // (h * 3) == n + n
    assert (h * 4) // 2 - h - h == 0
