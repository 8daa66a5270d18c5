"""Take out what only training does: its branches, its updates of ranges, and dropout."""

import json
import shlex
from collections.abc import Mapping

from modelfix.core.findings import counted, listed
from modelfix.core.graph import Node, Value
from modelfix.core.results import Assumption
from modelfix.formats.tensorflow.prepare.draft import Draft
from modelfix.formats.tensorflow.prepare.dropout import remove_dropout
from modelfix.formats.tensorflow.prepare.freezing import retype
from modelfix.formats.tensorflow.prepare.rates import rate_inputs
from modelfix.formats.tensorflow.prepare.state import drop_range_updates
from modelfix.formats.tensorflow.prepare.switches import training_switches


def leave_training(draft: Draft) -> None:
    """Set a draft's training switches and dropout rates for inference, and remove dropout.

    Quantisation ranges keep their stored values. An input that the user named with `--input` stays
    open.
    """
    graph = draft.graph
    asked = {request.name.removesuffix(":0") for request in draft.options.inputs}
    taken = {value.node for value, request in draft.ends.inputs.items() if request.name in asked}
    stored = {draft.copies[node]: node.weight for node in draft.model.graph.variables}
    _fix(draft, training_switches(graph, taken, stored))
    if updated := drop_range_updates(graph):
        draft.notes.append(
            f"Kept the stored quantisation ranges in {counted(len(updated), 'variable')}"
        )
    draft.tidy()
    # After the switches, since a rate can come out of a branch.
    rates, unscaled = rate_inputs(graph, taken)
    _fix(draft, rates)
    for feed in (feed for feed in draft.cutter.feeds if feed.node in unscaled):
        value = json.dumps(rates[feed.node])
        choice = (
            f"{feed.name}, the rate of a dropout that does not rescale, is {value} at inference"
        )
        draft.assumptions.append(
            Assumption(choice, ("--set", f"{feed.name}={value}"), (feed.name,))
        )
    if removed := remove_dropout(graph, taken):
        draft.notes.append(f"Removed dropout in {counted(len(removed), 'place')}")
    draft.tidy()


def _fix(draft: Draft, values: Mapping[Node, float]) -> None:
    """Replace inputs by constants, note the `--set` flags for that, and drop the dead branches."""
    cutter = draft.cutter
    names = {node: node.name for node in values} | {feed.node: feed.name for feed in cutter.feeds}
    cutter.feeds = [feed for feed in cutter.feeds if feed.node not in values]
    for node, value in values.items():
        cutter.fix(Value(node), names[node], value)
    if values:
        pairs = (shlex.quote(f"{names[node]}={json.dumps(v)}") for node, v in values.items())
        draft.notes.append(f"Chose {listed([f'--set {pair}' for pair in pairs], ' ')}")
        retype(draft.graph)
    draft.drop_dead_branches()
