"""Run a recurrent cell over a sequence as Keras does: in either direction, with masks and state.

Inside, sequences are (time, batch, ...), as ONNX has them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from modelfix.export.functions import arange, concat, flip, full, gather_along, where
from modelfix.export.recurrent import scanned
from modelfix.export.sizes import Shape
from modelfix.export.tensor import Misfit, Tensor, Unsupported
from modelfix.formats.keras.operators.registry import Masked
from modelfix.formats.keras.operators.site import OpenInput, Site

Step = Callable[[list[Tensor], Tensor], list[Tensor]]


@dataclass(frozen=True)
class Recurrence:
    """A cell that is ready to run. Its output at each step is its first state.

    `run` takes the sequence, the starting states, and the examples' lengths if they differ. It
    returns the outputs, which may be anything past a length, and then the final states.
    """

    state_shapes: list[Shape]
    run: Callable[[Tensor, list[Tensor], Tensor | None], list[Tensor]]


def stepwise(
    step: Step, driven: Tensor, starts: list[Tensor], lengths: Tensor | None
) -> list[Tensor]:
    """Run a cell that ONNX has no operator for, as `Recurrence.run` does.

    `step` takes the states and one step of `driven`, and returns the new states.
    """
    count, sequences = len(starts), [driven]
    if lengths:
        rank = starts[0].rank + 1
        times = arange(driven.onnx, driven.shape[0], lengths.dtype).along(0, rank)
        sequences.append(times < lengths.along(1, rank))

    def body(*tensors: Tensor) -> list[Tensor]:
        old = [*tensors[:count]]
        new = step(old, tensors[count])
        if lengths:
            new = [where(tensors[-1], one, other) for one, other in zip(new, old, strict=True)]
        return [*new, new[0]]

    *ends, y = scanned(body, sequences, starts)
    return [y, *ends]


def over_time(
    site: Site,
    inputs: Any,
    states: Any,
    recurrence_for: Callable[[Tensor], Recurrence],
    *,
    return_sequences: bool = False,
    return_state: bool = False,
    go_backwards: bool = False,
    stateful: bool = False,
    time_major: bool = False,
    unroll: bool = False,
    zero_output_for_mask: bool = False,
    masked_start: Literal["zeros", "state"] = "zeros",
    mask: Any = None,
    kept_state: Any = None,
) -> list[Masked]:
    """Return an RNN layer's outputs. After them come the new `kept_state`, the last one first."""
    x, starts, mask = sequence_and_states(inputs, states, mask)
    x = site.floats(x if time_major else x.move_axis(1, 0))
    steps = mask and _by_time(mask.cast("bool"), x, time_major)
    if go_backwards:
        x, steps = flip(x, [0]), steps and flip(steps, [0])
    recurrence = recurrence_for(x)
    shapes = [(x.shape[1], *shape) for shape in recurrence.state_shapes]
    if stateful and (starts or not kept_state) and not site.caller.is_survey:
        raise Unsupported("a stateful RNN is not exported with an initial_state, or in a wrapper")
    starts = starts or kept_state or [full(site.onnx, shape, 0, x.dtype) for shape in shapes]
    if len(starts) != len(shapes):
        raise Misfit(f"it has {len(shapes)} states, and is given {len(starts)}")
    starts = [_start(each, shape, x.dtype) for each, shape in zip(starts, shapes, strict=True)]
    if steps:
        before = starts[0] if masked_start == "state" else full(site.onnx, shapes[0], 0, x.dtype)
        y, *ends = _skipping(recurrence, x, starts, steps, before)
        last = last_step(y)
        if zero_output_for_mask:
            last = where(last_step(_widened(steps, y)), last, 0)
            # Unrolled, Keras does not reverse the mask with which it zeroes the outputs.
            y = where(_widened(flip(steps, [0]) if unroll and go_backwards else steps, y), y, 0)
    else:
        y, *ends = recurrence.run(x, starts, None)
        last = ends[0]
    output = (y if time_major else y.move_axis(0, 1)) if return_sequences else last
    further = [*(ends if return_state else ()), *(ends[::-1] if kept_state else ())]
    return [*map(Masked, [output, *further])]


def sequence_and_states(inputs: Any, states: Any, mask: Any) -> tuple[Tensor, list[Any], Any]:
    """Return a call's sequence, initial states and mask. Keras 2 lists the states as inputs."""
    x, *listed = inputs if isinstance(inputs, list | tuple) else [inputs]
    given = states if isinstance(states, list | tuple) else [states] if states else []
    flat = [t for each in given for t in (each if isinstance(each, list | tuple) else [each])]
    return x, listed or flat, mask[0] if isinstance(mask, list | tuple) else mask


def _by_time(mask: Tensor, x: Tensor, time_major: bool) -> Tensor:
    """Return a mask as (time, batch)."""
    mask = mask.squeeze(*range(2, mask.rank))
    mask = mask if time_major else mask.transpose(1, 0)
    x.onnx.same_shape(mask.shape, x.shape[:2])
    return mask


def _start(state: Tensor | OpenInput, shape: Shape, dtype: str) -> Tensor:
    tensor = state.of(shape, dtype) if isinstance(state, OpenInput) else state.cast(dtype)
    tensor.onnx.same_shape(tensor.shape, shape)
    return tensor


def last_step(x: Tensor, axis: int = 0) -> Tensor:
    return x.narrow(axis, x.shape[axis] - 1, x.shape[axis]).squeeze(axis)


def _widened(by_step: Tensor, like: Tensor) -> Tensor:
    return by_step.reshape((*by_step.shape, *[1] * (like.rank - 2)))


def _skipping(
    recurrence: Recurrence, x: Tensor, starts: Sequence[Tensor], steps: Tensor, before: Tensor
) -> list[Tensor]:
    """Run a cell on the unmasked steps. A masked one repeats the last output, at first `before`.

    ONNX knows only lengths. So each example's unmasked steps are moved to its front, in order.
    """
    onnx, time = x.onnx, x.shape[0]
    seen = onnx.op("CumSum", steps.cast("int64"), onnx.constant(0, "int64"))
    lengths = seen.narrow(0, time - 1, time)
    times = arange(onnx, time).unsqueeze(1).expand(seen.shape)
    targets = where(steps, seen - 1, lengths + times - seen)
    sources = onnx.op("ScatterElements", times, targets, times, axis=0)
    packed = gather_along(x, _widened(sources, x), 0)
    y, *ends = recurrence.run(packed, [*starts], lengths.squeeze(0))
    y = concat([before.unsqueeze(0), y], 0)
    return [gather_along(y, _widened(seen, y), 0), *ends]
