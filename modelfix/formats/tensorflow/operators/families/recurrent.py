"""Operators that are a whole recurrent cell or layer."""

from typing import Literal

from modelfix.export.builder import Builder
from modelfix.export.functions import concat, matmul, pad, split
from modelfix.export.recurrent import Cell, cudnn_network, fused_layer, scanned
from modelfix.export.sizes import Dim
from modelfix.export.tensor import Tensor, Unsupported
from modelfix.formats.tensorflow.operators.registry import lowers
from modelfix.formats.tensorflow.operators.rows import filled
from modelfix.formats.tensorflow.operators.values import entries

Mode = Literal["lstm", "gru", "rnn_tanh", "rnn_relu"]
Direction = Literal["unidirectional", "bidirectional"]
_TRAINING = ("dropout", "seed", "seed2", "is_training")
_DESCRIPTION = ("rnn_mode", "input_mode", "direction", "num_proj", *_TRAINING)


def _cell(matrix: Tensor, bias: Tensor, features: Dim, units: Dim, gates: int) -> Cell:
    """Return the cell of a matrix whose rows are for the input, and then for the state."""
    onnx = matrix.onnx
    onnx.same_shape(matrix.shape, (features + units, gates * units))
    onnx.same_shape(bias.shape, (gates * units,))
    parts = split(matrix.transpose(1, 0), 1, [matrix.shape[0] - units, units])
    return Cell(parts[0], parts[1], bias, filled(bias, bias.shape))


def _lstm_step(
    sums: Tensor, c: Tensor, peepholes: list[Tensor], order: str, forget_bias: float, clip: float
) -> list[Tensor]:
    """Return the seven outputs of a block LSTM's step. `order` is that of the gates in `sums`."""
    gates = dict(zip(order, split(sums, 1, [c.shape[1]] * 4), strict=True))
    enter, keep = gates["i"], gates["f"] + forget_bias if forget_bias else gates["f"]
    if peepholes:
        enter, keep = enter + c * peepholes[0], keep + c * peepholes[1]
    enter, keep, new = enter.apply("Sigmoid"), keep.apply("Sigmoid"), gates["c"].apply("Tanh")
    c = enter * new + keep * c
    c = c.clip(-clip, clip) if clip > 0 else c
    show = (gates["o"] + c * peepholes[2] if peepholes else gates["o"]).apply("Sigmoid")
    shown = c.apply("Tanh")
    return [enter, c, keep, show, new, shown, show * shown]


@lowers("LSTMBlockCell")
def lstm_block_cell(
    onnx: Builder,
    x: Tensor,
    c: Tensor,
    h: Tensor,
    w: Tensor,
    wci: Tensor,
    wcf: Tensor,
    wco: Tensor,
    b: Tensor,
    *,
    forget_bias: float,
    cell_clip: float,
    use_peephole: bool,
) -> list[Tensor]:
    sums, peepholes = matmul(concat([x, h], 1), w) + b, [wci, wcf, wco] if use_peephole else []
    return _lstm_step(sums, c, peepholes, "icfo", forget_bias, cell_clip)


@lowers("BlockLSTM", "BlockLSTMV2")
def block_lstm(
    onnx: Builder,
    length: Dim,
    x: Tensor,
    c: Tensor,
    h: Tensor,
    w: Tensor,
    wci: Tensor,
    wcf: Tensor,
    wco: Tensor,
    b: Tensor,
    *,
    op: str,
    cell_clip: float,
    use_peephole: bool,
    forget_bias: float = 0,
) -> list[Tensor]:
    """With `cell_clip` it becomes a Scan, since ONNX's LSTM clips elsewhere."""
    (time, batch, features), units = x.sizes(3), wci.sizes(1)[0]
    onnx.at_least(time, length, "seq_len_max is beyond its input")
    onnx.same_shape(onnx.same_shape(c.shape, h.shape), (batch, units))
    order, x = "icfo" if op == "BlockLSTM" else "ifco", x.narrow(0, 0, length)
    peepholes, cell = [wci, wcf, wco] if use_peephole else [], _cell(w, b, features, units, 4)
    driven = matmul(x, cell.input_weight.transpose(1, 0)) + b
    recurrence = cell.state_weight.transpose(1, 0)

    def step(c: Tensor, sums: Tensor) -> list[Tensor]:
        results = _lstm_step(sums, c, peepholes, order, forget_bias, cell_clip)
        return [results[1], *results]

    def whole_step(h: Tensor, c: Tensor, sums: Tensor) -> list[Tensor]:
        results = step(c, sums + matmul(h, recurrence))
        return [results[-1], *results]

    if cell_clip > 0:
        outputs = scanned(whole_step, [driven], [h, c])[2:]
    else:
        forgets = onnx.constant([[forget_bias * (gate == "f")] for gate in order], x.dtype)
        cell = cell._replace(state_bias=forgets.expand((4, units)).flatten())
        cells, starts = [cell.reordered([*map(order.index, "iofc")])], [h, c]
        all_peepholes = concat([wci, wco, wcf], 0).unsqueeze(0) if use_peephole else None
        starts = [each.unsqueeze(0) for each in starts]
        y, _, last_c = fused_layer("LSTM", x, cells, starts, peepholes=all_peepholes)
        # ONNX's LSTM gives no gates, and only the last c. If more is read, it follows from h.
        before = concat([starts[0], y], 0).narrow(0, 0, length)
        outputs = [*scanned(step, [driven + matmul(before, recurrence)], [c])[1:-1], y]
        onnx.last_steps[outputs[1]] = last_c.squeeze(0)
    return [pad(each, [0, 0, 0], [time - length, 0, 0]) for each in outputs]


@lowers("StridedSlice", first=True)
def last_step(
    onnx: Builder,
    x: Tensor,
    begin: Tensor,
    end: Tensor,
    strides: Tensor,
    *,
    begin_mask: int,
    end_mask: int,
    ellipsis_mask: int,
    new_axis_mask: int,
    shrink_axis_mask: int,
) -> Tensor | None:
    if x not in onnx.last_steps or (ellipsis_mask, new_axis_mask, shrink_axis_mask) != (0, 0, 1):
        return None
    is_last = entries(begin) in ([-1], [x.shape[0] - 1]) and not begin_mask
    return onnx.last_steps[x] if is_last else None


@lowers("GRUBlockCell")
def gru_block_cell(
    onnx: Builder, x: Tensor, h: Tensor, w_ru: Tensor, w_c: Tensor, b_ru: Tensor, b_c: Tensor
) -> list[Tensor]:
    features, units = x.sizes(2)[1], b_c.sizes(1)[0]
    gates = (matmul(concat([x, h], 1), w_ru) + b_ru).apply("Sigmoid")
    reset, update = split(gates, 1, [units] * 2)
    new = (matmul(concat([x, h * reset], 1), w_c) + b_c).apply("Tanh")
    cell = _cell(concat([w_ru, w_c], 1), concat([b_ru, b_c], 0), features, units, 3)
    y, _ = fused_layer("GRU", x.unsqueeze(0), [cell.reordered((1, 0, 2))], [h.unsqueeze(0)])
    return [reset, update, new, y.squeeze(0)]


@lowers("CudnnRNN", "CudnnRNNV2", "CudnnRNNV3", ignores=_TRAINING)
def cudnn_rnn(
    onnx: Builder,
    x: Tensor,
    h: Tensor,
    c: Tensor,
    parameters: Tensor,
    lengths: Tensor | None = None,
    *,
    rnn_mode: Mode,
    input_mode: Literal["linear_input"],
    direction: Direction,
    num_proj: int = 0,
    time_major: bool = True,
) -> list[Tensor]:
    """Not in float64. Dropout between the layers is left out."""
    if x.dtype == "float64":
        raise Unsupported("onnxruntime has no recurrent layers for float64")
    x = x if time_major else x.transpose(1, 0, 2)
    (time, batch, _), directions = x.sizes(3), 2 if direction == "bidirectional" else 1
    cell_count, state_batch = h.sizes(3)[:2] if time_major else h.sizes(3)[1::-1]
    onnx.equal(batch, state_batch, "its states are for another number of examples")
    if not isinstance(cell_count, int):
        raise Unsupported("its number of layers is known only at run time")
    onnx.divided(cell_count, directions, "each layer needs a state for each direction")
    if lengths:
        onnx.same_shape(lengths.shape, (batch,))
        onnx.used_as(lengths, "length", time)
    given = [h, c] if rnn_mode == "lstm" else [h]
    # The kernel hands the states' memory to cuDNN in this shape, even without `time_major`.
    states = [each.reshape((cell_count, batch, each.sizes(3)[2])) for each in given]
    layers, packed = cell_count // directions, parameters.flatten()
    y, *ends = cudnn_network(rnn_mode, x, packed, states, directions, layers, num_proj > 0, lengths)
    ends = [end.reshape(start.shape) for end, start in zip(ends, given, strict=True)]
    return [y if time_major else y.transpose(1, 0, 2), *ends]


@lowers("CudnnRNNCanonicalToParams", "CudnnRNNCanonicalToParamsV2", ignores=_DESCRIPTION)
def cudnn_parameters(
    onnx: Builder,
    num_layers: Tensor,
    num_units: Tensor,
    input_size: Tensor,
    weights: list[Tensor],
    biases: list[Tensor],
) -> Tensor:
    return concat([each.flatten() for each in (*weights, *biases)], 0)
