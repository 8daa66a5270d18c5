"""Loops and branches.

An attribute whose name ends in `locs` matches the node's inputs with a subgraph's variables.
"""

from collections.abc import Sequence

from modelfix.export.builder import Builder
from modelfix.export.functions import concat, full
from modelfix.export.sizes import Shape, product
from modelfix.export.tensor import Tensor
from modelfix.formats.mxnet.operators.registry import Ints, Subgraph, lowers


@lowers("_foreach")
def foreach(
    onnx: Builder,
    *inputs: Tensor,
    num_outputs: int,
    num_out_data: int,
    in_data_locs: Ints,
    in_state_locs: Ints,
    remain_locs: Ints,
    subgraphs: Sequence[Subgraph] = (),
) -> list[Tensor]:
    (step,) = subgraphs
    data, rest = inputs[: len(in_data_locs)], inputs[len(in_data_locs) :]
    states, fixed = rest[: len(in_state_locs)], rest[len(in_state_locs) :]
    length = data[0].shape[0]
    for sequence in data:
        length = onnx.equal(length, sequence.shape[0], "the sequences differ in length")
    onnx.axis_names[length] = "T"
    # Outside numpy mode MXNet has no scalars, so each step of a vector has the shape (1,).
    data = tuple(each.unsqueeze(1) if each.rank == 1 else each for each in data)
    with onnx.body([*_types(states), *((each.shape[1:], each.dtype) for each in data)]) as body:
        places = (*in_state_locs, *in_data_locs, *remain_locs)
        by_place = dict(zip(places, (*body.inputs, *fixed), strict=True))
        results = step([by_place[place] for place in sorted(by_place)])
        body.outputs = [*_carried(states, results[num_out_data:]), *results[:num_out_data]]
    stacked = [((length, *each.shape), each.dtype) for each in results[:num_out_data]]
    outputs = onnx.multi(
        "Scan", [*states, *data], [*_types(states), *stacked], body=body, num_scan_inputs=len(data)
    )
    # ONNX puts the final states first, and MXNet puts them last.
    return [*outputs[len(states) :], *outputs[: len(states)]]


@lowers("_while_loop")
def while_loop(
    onnx: Builder,
    *inputs: Tensor,
    num_outputs: int,
    num_out_data: int,
    max_iterations: int,
    cond_input_locs: Ints,
    func_input_locs: Ints,
    func_var_locs: Ints,
    subgraphs: Sequence[Subgraph] = (),
) -> list[Tensor]:
    """Rows after the last step are 0; MXNet leaves them unset. States keep their shapes."""
    condition, step = subgraphs
    places = [func_input_locs[place] for place in func_var_locs]
    states = [inputs[place] for place in places]

    def call(subgraph: Subgraph, locs: Ints, current: Sequence[Tensor]) -> list[Tensor]:
        updated = dict(zip(places, current, strict=True))
        return subgraph([updated.get(place, inputs[place]) for place in locs])

    with onnx.body([((), "int64"), ((), "bool"), *_types(states)]) as body:
        results = call(step, func_input_locs, body.inputs[2:])
        rows, new_states = results[:num_out_data], _carried(states, results[num_out_data:])
        goes_on = _truth(call(condition, cond_input_locs, new_states))
        body.outputs = [goes_on, *new_states, *rows]
    starts = _truth(call(condition, cond_input_locs, states))
    outputs = onnx.multi(
        "Loop",
        [onnx.scalar(max_iterations, "int64"), starts, *states],
        [*_types(states), *(((max_iterations, *row.shape), row.dtype) for row in rows)],
        body=body,
    )
    return [*map(_padded, outputs[len(states) :]), *outputs[: len(states)]]


@lowers("_cond")
def cond(
    onnx: Builder,
    *inputs: Tensor,
    num_outputs: int,
    cond_input_locs: Ints,
    then_input_locs: Ints,
    else_input_locs: Ints,
    subgraphs: Sequence[Subgraph] = (),
) -> list[Tensor]:
    """Both branches must give the same shapes."""
    condition, if_true, if_false = subgraphs
    holds = _truth(condition([inputs[place] for place in cond_input_locs]))
    with onnx.body([]) as then_branch:
        then_branch.outputs = if_true([inputs[place] for place in then_input_locs])
    with onnx.body([]) as else_branch:
        results = if_false([inputs[place] for place in else_input_locs])
        else_branch.outputs = _carried(then_branch.outputs, results)
    types = _types(then_branch.outputs)
    return onnx.multi("If", [holds], types, then_branch=then_branch, else_branch=else_branch)


def _types(tensors: Sequence[Tensor]) -> list[tuple[Shape, str]]:
    return [(tensor.shape, tensor.dtype) for tensor in tensors]


def _carried(before: Sequence[Tensor], after: Sequence[Tensor]) -> list[Tensor]:
    """Require `after` to have the shapes and types of `before`, and return `after`."""
    for old, new in zip(before, after, strict=True):
        old.onnx.same_shape(old.shape, old.like(new).shape)
    return list(after)


def _truth(results: list[Tensor]) -> Tensor:
    """Return the result of a condition's subgraph as a boolean scalar."""
    results[0].onnx.equal(results[0].count, 1, "its condition must be one value")
    return results[0].reshape(()).cast("bool")


def _padded(rows: Tensor) -> Tensor:
    """Return a loop's stacked output padded with zeros, since the loop may have ended early."""
    onnx, count = rows.onnx, product(rows.shape)
    flat = onnx.op("Reshape", rows, onnx.sizes([-1]), shape=(count,))
    longer = concat([flat, full(onnx, (count,), 0, rows.dtype)], 0)
    return longer.narrow(0, 0, count).reshape(rows.shape)
