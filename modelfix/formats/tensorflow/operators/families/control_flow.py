"""Branches and loops. Those of TensorFlow 1 have been put into this form by then."""

from collections.abc import Sequence
from functools import partial

from modelfix.core.graph import Graph, Node, Value
from modelfix.export.builder import Builder
from modelfix.export.functions import arange, where
from modelfix.export.sizes import larger
from modelfix.export.tensor import Tensor
from modelfix.formats.tensorflow.graph.calls import outer_values
from modelfix.formats.tensorflow.graph.constants import Constants
from modelfix.formats.tensorflow.graph.kinds import kinds
from modelfix.formats.tensorflow.graph.native import arguments_of
from modelfix.formats.tensorflow.graph.nodes import attribute, type_of
from modelfix.formats.tensorflow.graph.variables import behind_identities
from modelfix.formats.tensorflow.operators.bodies import Stepped, Visible, branch, loop
from modelfix.formats.tensorflow.operators.lists import Appended, TensorList
from modelfix.formats.tensorflow.operators.registry import Readers, Subgraph, lowers
from modelfix.formats.tensorflow.operators.values import Operand, entries

_STATED = ("Tout", "output_shapes")
# For each operator that writes one element: which of its inputs is the list.
_WRITES = {"TensorListSetItem": 0, "TensorListPushBack": 0, "TensorArrayWriteV3": 3}
# These fail unless the elements of their list have one shape, or do not look at them.
_STACKING = kinds("TensorListStack TensorArrayGatherV3 TensorArraySizeV3 TensorListLength")


class _Uneven(Exception):
    """The rows that a loop adds to the lists at these ports may differ in shape."""


@lowers("If", "StatelessIf", ignores=(*_STATED, "then_branch", "else_branch"))
def if_(
    onnx: Builder, condition: Tensor, inputs: list[Operand], *, subgraphs: Sequence[Subgraph]
) -> list[Operand]:
    """Each result must have the same rank in both branches."""
    if_false, if_true = (partial(each, inputs) for each in subgraphs)
    return branch(_truth(condition), if_true, if_false)


@lowers("Case", "StatelessCase", ignores=(*_STATED, "branches"))
def case(
    onnx: Builder, index: Tensor, inputs: list[Operand], *, subgraphs: Sequence[Subgraph]
) -> list[Operand]:
    """Each result must have the same rank in all branches."""
    # An index that is out of range, on either side, chooses the last branch.
    last = len(subgraphs) - 1
    if index.values is not None:
        return subgraphs[n if 0 <= (n := int(index.values)) < last else last](inputs)
    place = where(index < 0, last, index)

    def among(start: int, stop: int) -> list[Operand]:
        # Halving keeps the nesting shallow, of which protobuf allows little.
        if (middle := (start + stop) // 2) == start:
            return subgraphs[start](inputs)
        return branch(place < middle, partial(among, start, middle), partial(among, middle, stop))

    return among(0, last + 1)


@lowers("While", "StatelessWhile", ignores=("body", "cond", "output_shapes", "parallel_iterations"))
def while_(
    onnx: Builder,
    inputs: list[Operand],
    *,
    node: Node,
    subgraphs: Sequence[Subgraph],
    readers: Readers,
) -> list[Operand]:
    """Each loop variable must keep its rank."""
    unchanged = outer_values(Graph([node], []))
    changing = [port for port in range(len(inputs)) if Value(node, port) not in unchanged]
    writes = {port: write for port in changing if (write := _appending(node, port, inputs))}
    even = {p for p in writes if all(map(_needs_one_shape, readers(Value(node, p))))}
    starts = _truth(subgraphs[1](inputs)[0])
    while True:
        try:
            return _looped(starts, inputs, changing, writes, even, subgraphs)
        except _Uneven as uneven:
            writes = {port: write for port, write in writes.items() if port not in uneven.args}


def _looped(
    starts: Tensor,
    inputs: list[Operand],
    changing: list[int],
    writes: dict[int, Node],
    even: set[int],
    subgraphs: Sequence[Subgraph],
) -> list[Operand]:
    """Return a loop's outputs. What it `writes` to lists becomes stacked outputs of ONNX's Loop."""
    body, condition = subgraphs
    carried = [port for port in changing if port not in writes]

    def merged(values: dict[int, Operand]) -> list[Operand]:
        return [values.get(port, each) for port, each in enumerate(inputs)]

    def step(states: list[Operand], is_visible: Visible) -> Stepped:
        given = dict(zip(carried, states, strict=True)) | dict.fromkeys(writes, Appended())
        results = body(merged(given))
        rows = {port: _row(inputs[port], results[port]) for port in writes}
        if uneven := [p for p in rows.keys() - even if not all(map(is_visible, rows[p].shape))]:
            raise _Uneven(*uneven)
        goes_on = _truth(condition(merged({port: results[port] for port in changing}))[0])
        return Stepped(goes_on, [results[port] for port in carried], [*rows.values()])

    states, stacks = loop(starts, [inputs[port] for port in carried], step)
    outputs = dict(zip(carried, states, strict=True))
    for (port, write), rows in zip(writes.items(), stacks, strict=True):
        outputs[port] = with_rows(inputs[port], rows, write)
    return merged(outputs)


def _needs_one_shape(reader: Node) -> bool:
    """Return whether a list's reader stacks it. Rows that are encoded as variants may differ."""
    return reader.op in _STACKING and type_of(Value(reader)).name != "variant"


def _truth(x: Operand) -> Tensor:
    """Return a condition as a boolean scalar. One that is no scalar holds unless it is empty."""
    assert isinstance(x, Tensor)
    return x.onnx.scalar(x.count, "int64").cast("bool") if x.rank else x.cast("bool")


def _appending(node: Node, port: int, inputs: Sequence[Operand]) -> Node | None:
    """Return the node by which a loop writes element 0, 1, 2... of a list that it never reads."""
    body, condition = node.subgraphs
    elements, argument = inputs[port], arguments_of(body)[port]
    write = behind_identities(body.outputs[port]).node
    if not isinstance(elements, TensorList) or write.op not in _WRITES:
        return None
    if behind_identities(write.inputs[_WRITES[write.op]]).node is not argument:
        return None
    others = [each for place, each in enumerate(body.outputs) if place != port]
    read = [v for n in body.nodes if n is not write and n.op != "Identity" for v in n.inputs]
    read += (value for each in condition.nodes if each.op != "Identity" for value in each.inputs)
    private = {argument, write, arguments_of(condition)[port]}
    if any(behind_identities(value).node in private for value in (*others, *read)):
        return None
    is_pushed = write.op == "TensorListPushBack"
    return write if is_pushed or _counts_steps(write.inputs[1], body, inputs) else None


def _counts_steps(index: Value, body: Graph, inputs: Sequence[Operand]) -> bool:
    """Return whether a tensor of a loop's body is 0 in the first step, and 1 more in each next."""
    counter = behind_identities(index)
    if counter.node not in arguments_of(body):
        return False
    port = arguments_of(body).index(counter.node)
    start, after = inputs[port], behind_identities(body.outputs[port]).node
    terms = [*map(behind_identities, after.inputs)]
    if after.op not in ("Add", "AddV2") or counter not in terms or not isinstance(start, Tensor):
        return False
    return entries(start) == [0] and Constants().scalar(terms[terms[0] == counter]) == 1


def _row(elements: Operand, appended: Operand) -> Tensor:
    assert isinstance(elements, TensorList) and isinstance(appended, Appended) and appended.row
    return elements.as_stated(appended.row, leading=0)


def with_rows(elements: Operand, rows: Tensor, write: Node) -> TensorList:
    """Return a list after a loop has written these rows to it."""
    assert isinstance(elements, TensorList)
    count, length = rows.shape[0], elements.length
    if write.op == "TensorListPushBack":
        return elements.extended(rows)
    if elements.grows or attribute(write, "resize_if_index_out_of_bounds"):
        length = count if length == 0 else larger(length, count)
    if elements.items:
        return elements.resized(length).written(arange(rows.onnx, count), rows)
    return elements.holding(rows).resized(length, is_no_shorter=True)
