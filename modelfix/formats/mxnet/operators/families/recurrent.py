"""The fused RNN."""

from typing import Literal

from modelfix.export.builder import Builder
from modelfix.export.recurrent import cudnn_network
from modelfix.export.tensor import Tensor, Unsupported
from modelfix.formats.mxnet.operators.registry import lowers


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
    use_sequence_length: bool = False,
) -> list[Tensor]:
    """Not with state clipping. MXNet takes lengths on a GPU alone: verify those with `--data`."""
    lengths = states[-1] if use_sequence_length and states else None
    states = states[:-1] if lengths else states
    state_count = 2 if mode == "lstm" else 1
    if len(states) != state_count or (projection_size and mode != "lstm"):
        raise Unsupported(f"its states or its projection do not suit mode={mode}")
    time, batch, _ = x.sizes(3)
    onnx.axis_names |= {time: "T", batch: "N"}
    directions = 2 if bidirectional else 1
    width = projection_size or state_size
    for state, size in zip(states, (width, state_size), strict=False):
        onnx.same_shape(state.shape, (num_layers * directions, batch, size))
    if lengths:
        onnx.same_shape(lengths.shape, (batch,))
        onnx.used_as(lengths, "length", time)
    packed, *starts = map(x.like, (parameters, *states))
    results = cudnn_network(
        mode, x, packed, starts, directions, num_layers, bool(projection_size), lengths
    )
    return results if state_outputs else results[:1]
