"""Refuse a graph whose readers could mean several definitions of a name."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from modelfix.core.findings import Finding, Refusal, Rule, counted, listed
from modelfix.core.options import Options
from modelfix.formats.onnx.graph.records import graph_record
from modelfix.transforms.steps import step

if TYPE_CHECKING:
    from modelfix.formats.onnx.importer import OnnxModel

RULE = Rule(
    "MF130",
    "lost-wiring",
    """A tensor's name is defined twice, and the file does not say which definition a reader means.

Where every definition is read before the next, a reader means the latest, and the names are mended
(MF101). But `Sub(act, act)` after two towers that both end in `act` would become a valid model that
gives zeros. No repair can know the wiring: run modelfix on the source model instead.""",
)


@step(RULE, order=100)
def refuse_lost_wiring(model: OnnxModel, options: Options) -> Iterator[Finding]:
    """Raise `Refusal` if the importer found an ambiguous tensor name. Else return no findings."""
    lost = {name: why for graph in model.graphs() for name, why in graph_record(graph).lost.items()}
    if lost:
        lines = listed([f"{name} {why}" for name, why in lost.items()], "\n")
        message = (
            f"the wiring of {counted(len(lost), 'tensor')} is lost\n{lines}\n"
            "Run `modelfix repair` on the model that this file was exported from"
        )
        # Stop here: further repairs would make a valid model out of guessed wiring.
        raise Refusal(RULE.unfixed(message, lost))
    return iter(())
