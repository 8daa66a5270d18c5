"""Recurrent layers, as ONNX's LSTM, GRU and RNN. Sequences are (time, batch, features)."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from modelfix.export.functions import (
    arange,
    check_unrolled,
    concat,
    gather,
    matmul,
    pad,
    split,
    stack,
    where,
)
from modelfix.export.sizes import Dim, Shape, larger, product
from modelfix.export.tensor import Tensor

# For each of cuDNN's modes: ONNX's operator, and the place of each of its gates among cuDNN's.
_CUDNN_MODES = {
    "lstm": ("LSTM", (0, 3, 1, 2)),
    "gru": ("GRU", (1, 0, 2)),
    "rnn_tanh": ("RNN", (0,)),
    "rnn_relu": ("RNN", (0,)),
}


class Cell(NamedTuple):
    """The parameters of one layer in one direction.

    A matrix has the rows of one gate after another. ONNX's order of the gates is input, output,
    forget, cell for an LSTM, and update, reset, hidden for a GRU.
    """

    input_weight: Tensor
    state_weight: Tensor
    input_bias: Tensor
    state_bias: Tensor

    def reordered(self, order: Sequence[int]) -> "Cell":
        """Return the cell with the gates that stand at these places."""

        def regated(part: Tensor) -> Tensor:
            by_gate = part.reshape((len(order), part.shape[0] // len(order), *part.shape[1:]))
            return gather(by_gate, part.onnx.sizes(order)).reshape(part.shape)

        return Cell(*map(regated, self))


def fused_layer(
    op: str,
    x: Tensor,
    cells: Sequence[Cell],
    starts: Sequence[Tensor],
    lengths: Tensor | None = None,
    peepholes: Tensor | None = None,
    **attributes: Any,
) -> list[Tensor]:
    """Return the output sequence of an LSTM, GRU or RNN node, and then its final states.

    A second cell runs backwards. The states are (cells, batch, units), with h before c. Past an
    example's length the output is zero, and the states stay as they are.
    """
    onnx, (time, batch, _), units = x.onnx, x.shape, cells[0].state_weight.shape[1]
    # An empty input makes onnxruntime abort, so it gets one step and one example.
    if onnx.space.is_measured(time):
        lengths = lengths or onnx.scalar(time, "int32").expand((batch,))
        x = pad(x, [0, 0, 0], [larger(time, 1) - time, 0, 0])
    if onnx.space.is_measured(batch):
        spare = larger(batch, 1) - batch
        x, *starts = (pad(each, [0, 0], [spare, 0]) for each in (x, *starts))
        lengths = lengths and pad(lengths, [0], [spare])
    inputs = [
        x,
        stack((cell.input_weight for cell in cells), 0),
        stack((cell.state_weight for cell in cells), 0),
        stack((concat([cell.input_bias, cell.state_bias], 0) for cell in cells), 0),
        lengths and lengths.cast("int32"),
        *starts,
        *filter(None, [peepholes]),
    ]
    shape = (len(cells), x.shape[1], units)
    y, *ends = onnx.multi(
        op,
        inputs,
        [((x.shape[0], *shape), x.dtype), *[(shape, x.dtype)] * len(starts)],
        hidden_size=units,
        direction="bidirectional" if len(cells) == 2 else "forward",
        **attributes,
    )
    if lengths:  # For a length of 0, onnxruntime gives zeros.
        has_steps = (lengths > 0).unsqueeze(1)
        ends = [where(has_steps, end, start) for end, start in zip(ends, starts, strict=True)]
    y = y.transpose(0, 2, 1, 3).flatten(2) if len(cells) == 2 else y.squeeze(1)
    return [each.narrow(1, 0, batch) for each in (y.narrow(0, 0, time), *ends)]


def scanned(
    step: Callable[..., Sequence[Tensor]],
    sequences: Sequence[Tensor],
    starts: Sequence[Tensor],
    is_backward: bool = False,
) -> list[Tensor]:
    """Run `step` over time with a Scan. Return the final states, and then the output sequences.

    `step` takes the states and one step of each sequence. It returns the new states, then outputs.
    """
    onnx, count = starts[0].onnx, len(starts)
    states = [(each.shape, each.dtype) for each in starts]
    with onnx.body([*states, *((each.shape[1:], each.dtype) for each in sequences)]) as body:
        body.outputs = [*step(*body.inputs)]
    time = sequences[0].shape[0]
    outputs = [((time, *each.shape), each.dtype) for each in body.outputs[count:]]
    return onnx.multi(
        "Scan",
        [*starts, *sequences],
        [*states, *outputs],
        body=body,
        num_scan_inputs=len(sequences),
        scan_input_directions=[int(is_backward)] * len(sequences),
        scan_output_directions=[int(is_backward)] * len(outputs),
    )


def cudnn_network(
    mode: str,
    x: Tensor,
    packed: Tensor,
    states: Sequence[Tensor],
    directions: int,
    layer_count: int,
    is_projected: bool = False,
    lengths: Tensor | None = None,
) -> list[Tensor]:
    """Return the output and the final states of stacked layers with cuDNN's packed parameters.

    The states are (layers * directions, batch, units).
    """
    check_unrolled(layer_count, "layers")
    op, order = _CUDNN_MODES[mode]
    width, units = states[0].shape[2], states[-1].shape[2]
    # The input width of each cell. Later layers read both directions of the layer before.
    widths = [x.shape[2]] * directions + [width * directions] * (layer_count - 1) * directions
    cells, projections = _unpacked(packed, widths, len(order) * units, width, units, is_projected)
    attributes: dict[str, Any] = {"linear_before_reset": 1} if op == "GRU" else {}
    if op == "RNN":
        attributes["activations"] = [mode.removeprefix("rnn_").title()] * directions
    finals = []
    for first in range(0, len(cells), directions):
        starts = [state.narrow(0, first, first + directions) for state in states]
        own = slice(first, first + directions)
        if is_projected:
            x, *ends = _projected(x, cells[own], projections[own], starts, lengths)
        else:
            layer = [cell.reordered(order) for cell in cells[own]]
            x, *ends = fused_layer(op, x, layer, starts, lengths, **attributes)
        finals.append(ends)
    return [x, *(concat(ends, 0) for ends in zip(*finals, strict=True))]


def _unpacked(
    packed: Tensor, widths: list[Dim], rows: Dim, width: Dim, units: Dim, is_projected: bool
) -> tuple[list[Cell], list[Tensor]]:
    """Return the cells and their projections, cut from one flat vector.

    That vector holds all the matrices, cell by cell, and then all the biases.
    """
    projection: list[Shape] = [(width, units)] if is_projected else []
    shapes = [shape for w in widths for shape in ((rows, w), (rows, width), *projection)]
    bias_start, stride = len(shapes), 2 + len(projection)
    shapes += [(rows,)] * 2 * len(widths)
    counts = [product(shape) for shape in shapes]
    packed = packed.onnx.parameter(packed, (sum(counts[1:], counts[0]),))
    parts = [*map(Tensor.reshape, split(packed, 0, counts), shapes)]
    matrices, biases = parts[:bias_start], parts[bias_start:]
    cells = map(Cell, matrices[::stride], matrices[1::stride], biases[::2], biases[1::2])
    return [*cells], matrices[2::stride] if is_projected else []


def _projected(
    x: Tensor,
    cells: list[Cell],
    projections: list[Tensor],
    starts: list[Tensor],
    lengths: Tensor | None,
) -> list[Tensor]:
    """Return the output and the final states of one LSTM layer with a projection.

    ONNX's LSTM has no projection, so each direction becomes a Scan.
    """

    def direction(number: int, cell: Cell) -> list[Tensor]:
        driven = matmul(x, cell.input_weight.transpose(1, 0)) + (cell.input_bias + cell.state_bias)
        recurrence = cell.state_weight.transpose(1, 0)
        projection = projections[number].transpose(1, 0)

        def step(h: Tensor, c: Tensor, sums: Tensor, valid: Tensor | None = None) -> list[Tensor]:
            gates = split(sums + matmul(h, recurrence), 1, [c.shape[1]] * 4)
            enter, forget, _, show = (gate.apply("Sigmoid") for gate in gates)
            new_c = forget * c + enter * gates[2].apply("Tanh")
            new_h = matmul(show * new_c.apply("Tanh"), projection)
            if not valid:
                return [new_h, new_c, new_h]
            return [where(valid, new_h, h), where(valid, new_c, c), where(valid, new_h, 0)]

        sequences = [driven]
        if lengths:
            times = arange(x.onnx, x.shape[0], lengths.dtype).along(0, 3)
            sequences.append(times < lengths.along(1, 3))
        return scanned(step, sequences, [start.at(0, number) for start in starts], number == 1)

    hiddens, memories, outputs = zip(*map(direction, range(len(cells)), cells), strict=True)
    return [concat(outputs, 2), stack(hiddens, 0), stack(memories, 0)]
