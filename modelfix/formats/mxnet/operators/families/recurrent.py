"""The fused RNN."""

from typing import Literal, NamedTuple

from modelfix.export.builder import Builder
from modelfix.export.functions import check_unrolled, concat, gather, matmul, split, stack
from modelfix.export.sizes import Dim, Shape, product
from modelfix.export.tensor import Tensor, Unsupported
from modelfix.formats.mxnet.operators.registry import lowers

# For each of ONNX's gates, its place among MXNet's.
_GATE_ORDER = {"lstm": (0, 3, 1, 2), "gru": (1, 0, 2), "rnn_tanh": (0,), "rnn_relu": (0,)}


class _Cell(NamedTuple):
    """The parameters of one layer in one direction."""

    input_weight: Tensor
    state_weight: Tensor
    projection: Tensor | None
    input_bias: Tensor
    state_bias: Tensor


@lowers("RNN", ignores=("p", "lstm_state_clip_nan"))
def rnn(
    onnx: Builder,
    x: Tensor,
    parameters: Tensor,
    *states: Tensor,
    state_size: int,
    num_layers: int,
    mode: Literal["lstm", "gru", "rnn_tanh", "rnn_relu"],
    bidirectional: bool = False,
    state_outputs: bool = False,
    projection_size: int | None = None,
    lstm_state_clip_min: None = None,
    lstm_state_clip_max: None = None,
    use_sequence_length: Literal[False] = False,
) -> list[Tensor]:
    """Not with state clipping or sequence lengths, which MXNet has on a GPU alone."""
    state_count = 2 if mode == "lstm" else 1
    if len(states) != state_count or (projection_size and mode != "lstm"):
        raise Unsupported(f"its states or its projection do not suit mode={mode}")
    check_unrolled(num_layers, "layers")
    time, batch, features = x.sizes(3)
    onnx.axis_names |= {time: "T", batch: "N"}
    directions = 2 if bidirectional else 1
    width = projection_size or state_size
    for state, size in zip(states, (width, state_size), strict=False):
        onnx.same_shape(state.shape, (num_layers * directions, batch, size))
    # The input width of each cell. Later layers read both directions of the layer before.
    widths = [features] * directions + [width * directions] * (num_layers - 1) * directions
    cells = _cells(x.like(parameters), widths, len(_GATE_ORDER[mode]), state_size, projection_size)
    finals = []
    for first in range(0, len(cells), directions):
        starts = [x.like(state).narrow(0, first, first + directions) for state in states]
        layer = cells[first : first + directions]
        x, *ends = (
            _projected(x, layer, starts) if projection_size else _fused(x, layer, starts, mode)
        )
        finals.append(ends)
    if not state_outputs:
        return [x]
    return [x, *(concat(ends, 0) for ends in zip(*finals, strict=True))]


def _cells(
    packed: Tensor, widths: list[Dim], gates: int, size: int, projection: int | None
) -> list[_Cell]:
    """Return the parameters of each cell, cut from MXNet's one flat vector.

    That vector holds all the matrices, cell by cell, and then all the biases.
    """
    rows = gates * size
    projections: list[Shape] = [(projection, size)] if projection else []
    shapes = [s for w in widths for s in ((rows, w), (rows, projection or size), *projections)]
    shapes += [(rows,)] * 2 * len(widths)
    counts = [product(shape) for shape in shapes]
    packed = packed.onnx.parameter(packed, (sum(counts[1:], counts[0]),))
    parts = iter(
        [part.reshape(s) for part, s in zip(split(packed, 0, counts), shapes, strict=True)]
    )
    matrices = [(next(parts), next(parts), next(parts) if projection else None) for _ in widths]
    return [_Cell(*cell, next(parts), next(parts)) for cell in matrices]


def _fused(x: Tensor, layer: list[_Cell], starts: list[Tensor], mode: str) -> list[Tensor]:
    """Lower one layer to ONNX's LSTM, GRU or RNN. Return its output, then its final states."""
    onnx, order = x.onnx, _GATE_ORDER[mode]
    (time, batch, _), size = x.shape, starts[0].shape[2]

    def regated(part: Tensor) -> Tensor:
        """Return a weight or a bias with its gates in ONNX's order."""
        by_gate = part.reshape((len(order), size, *part.shape[1:]))
        return gather(by_gate, onnx.sizes(order)).reshape(part.shape)

    inputs = [
        x,
        stack((regated(cell.input_weight) for cell in layer), 0),
        stack((regated(cell.state_weight) for cell in layer), 0),
        stack((concat([regated(c.input_bias), regated(c.state_bias)], 0) for c in layer), 0),
        None,
        *starts,
    ]
    attributes: dict[str, dict[str, object]] = {
        "lstm": {},
        "gru": {"linear_before_reset": 1},
        "rnn_tanh": {"activations": ["Tanh"] * len(layer)},
        "rnn_relu": {"activations": ["Relu"] * len(layer)},
    }
    y, *ends = onnx.multi(
        mode.partition("_")[0].upper(),
        inputs,
        [((time, len(layer), batch, size), x.dtype), *((start.shape, x.dtype) for start in starts)],
        hidden_size=layer[0].state_weight.shape[1],
        direction="bidirectional" if len(layer) == 2 else "forward",
        **attributes[mode],
    )
    return [y.transpose(0, 2, 1, 3).flatten(2), *ends]


def _projected(x: Tensor, layer: list[_Cell], starts: list[Tensor]) -> list[Tensor]:
    """Lower one LSTM layer with a projection. Return its output, then its final states.

    ONNX's LSTM has no projection, so each direction becomes a Scan.
    """
    onnx, results = x.onnx, []
    for backward, cell in enumerate(layer):
        assert cell.projection
        driven = matmul(x, cell.input_weight.transpose(1, 0)) + (cell.input_bias + cell.state_bias)
        recurrence, projection = cell.state_weight.transpose(1, 0), cell.projection.transpose(1, 0)
        carried = [start.at(0, backward) for start in starts]
        types = [(state.shape, x.dtype) for state in carried]
        with onnx.body([*types, (driven.shape[1:], x.dtype)]) as body:
            hidden, memory, step = body.inputs
            sums = split(step + matmul(hidden, recurrence), 1, [memory.shape[1]] * 4)
            enter, forget, _, show = (gate.apply("Sigmoid") for gate in sums)
            memory = forget * memory + enter * sums[2].apply("Tanh")
            hidden = matmul(show * memory.apply("Tanh"), projection)
            body.outputs = [hidden, memory, hidden]
        results.append(
            onnx.multi(
                "Scan",
                [*carried, driven],
                [*types, ((x.shape[0], *carried[0].shape), x.dtype)],
                body=body,
                num_scan_inputs=1,
                scan_input_directions=[backward],
                scan_output_directions=[backward],
            )
        )
    hiddens, memories, sequences = zip(*results, strict=True)
    return [concat(sequences, 2), stack(hiddens, 0), stack(memories, 0)]
