"""The layers that hold other layers."""

from typing import Any, Literal

from modelfix.export.functions import concat, flip, where
from modelfix.export.tensor import Tensor, Unsupported
from modelfix.formats.keras.graph.recurrence import state_count
from modelfix.formats.keras.operators.registry import Masked, lowers
from modelfix.formats.keras.operators.sequences import last_step, over_time, sequence_and_states
from modelfix.formats.keras.operators.site import Site


@lowers("TimeDistributed")
def time_distributed(site: Site, x: Tensor, *, mask: Any = None) -> list[Tensor]:
    def merged(each: Tensor) -> Tensor:
        return each.reshape((each.shape[0] * each.shape[1], *each.shape[2:]))

    if mask and mask.rank == 2 and site.layer.inner["layer"].op == "Softmax":
        raise Unsupported("Keras applies the examples' masks to the classes of this Softmax")
    inner_mask = merged(mask) if mask and mask.rank > 2 else None
    outputs = site.inner("layer", Masked(merged(x), inner_mask))
    return [y.reshape((*x.shape[:2], *y.shape[1:])) for y, _ in outputs]


@lowers("Bidirectional")
def bidirectional(
    site: Site,
    sequences: Any,
    initial_state: Any = None,
    *,
    merge_mode: Literal["concat", "sum", "ave", "mul"] | None = "concat",
    repeats_masked_output: bool = False,
    masked_start: Literal["zeros", "state"] | None = None,
    mask: Any = None,
    kept_state: Any = (),
) -> list[Masked]:
    x, starts, mask = sequence_and_states(sequences, initial_state, mask)
    forward = site.layer.inner["layer"]
    count, is_sequence = state_count(forward), bool(forward.config.get("return_sequences"))
    shared: dict[str, Any] = {"zero_output_for_mask": is_sequence and not repeats_masked_output}
    shared |= {"masked_start": masked_start} if masked_start else {}
    outputs, states = [], []
    for key, own in (("layer", slice(count)), ("backward_layer", slice(count, None))):
        y, *ends = site.inner(
            key,
            Masked(x, mask),
            starts[own],
            **shared,
            return_state=True,
            kept_state=kept_state[own],
        )
        outputs.append(y.tensor)
        states += ends[: state_count(site.layer.inner[key])]
    if is_sequence:
        outputs[1] = flip(outputs[1], [0 if forward.config.get("time_major") else 1])
    one, other = outputs
    match merge_mode:
        case "concat":
            outputs = [concat(outputs, -1)]
        case "sum" | "ave":
            outputs = [one + other if merge_mode == "sum" else (one + other) / 2]
        case "mul":
            outputs = [one * other]
    return [
        *map(Masked, outputs),
        *(states if forward.config.get("return_state") else ()),
        *(states[::-1] if kept_state else ()),
    ]


@lowers("RNN", passes_to=over_time)
def rnn(site: Site, sequences: Any, initial_state: Any = None, **keywords: Any) -> list[Masked]:
    """For the built-in cells, and stacks of them."""
    return site.inner("cell", sequences, initial_state, **keywords)


@lowers("StackedRNNCells", passes_to=over_time)
def stacked_cells(
    site: Site,
    sequences: Any,
    initial_state: Any = None,
    *,
    reverse_state_order: bool = False,
    first_state_if_masked: bool = False,
    **keywords: Any,
) -> list[Masked]:
    x, starts, mask = sequence_and_states(sequences, initial_state, keywords.get("mask"))
    cells, kept = site.layer.inner, keywords.get("kept_state") or []
    time = 0 if keywords.get("time_major") else 1
    places, count = {}, 0
    for key in reversed(cells) if reverse_state_order else cells:
        places[key] = slice(count, count := count + state_count(cells[key]))
    outputs, ends = [], {}
    for key, own in ((key, places[key]) for key in cells):
        changes = {"mask": mask, "return_state": True, "kept_state": kept[own]}
        if is_inner := int(key) + 1 < len(cells):
            changes |= {"return_sequences": True, "zero_output_for_mask": False}
        y, *ends[key] = site.inner(key, x, starts[own], **keywords | changes)
        outputs.append(y.tensor)
        x = flip(y.tensor, [time]) if is_inner and keywords.get("go_backwards") else y.tensor
    if mask and first_state_if_masked and len(cells) > 1:
        steps = flip(mask, [1]) if keywords.get("go_backwards") else mask
        pair = steps.cast("bool").unsqueeze(-1), outputs[0]
        if not keywords.get("return_sequences"):
            pair = last_step(pair[0], 1), last_step(pair[1], 1)
        x = where(pair[0], x, pair[1])
    states = [state for key in places for state in ends[key][: state_count(cells[key])]]
    return [
        Masked(x),
        *(states if keywords.get("return_state") else ()),
        *(states[::-1] if kept else ()),
    ]


@lowers("SpectralNormalization", ignores=("power_iterations",))
def spectral_normalization(site: Site, x: Tensor) -> Tensor:
    result: Tensor = site.inner("layer", x)[0].tensor
    return result


@lowers("Pipeline")
def pipeline(site: Site, x: Tensor, *, mask: Any = None) -> Masked:
    result = Masked(x, mask)
    for key in site.layer.inner:
        (result,) = site.inner(key, result)
    return result
