"""Remove dropout. A rate of 0 is not enough: one draw that rounds up doubles a value."""

import math

from modelfix.core.graph import Graph, Node, Value
from modelfix.formats.tensorflow.graph.calls import outer_values
from modelfix.formats.tensorflow.graph.constants import Constants
from modelfix.formats.tensorflow.graph.editing import Editor, become, become_constant
from modelfix.formats.tensorflow.graph.nodes import type_of
from modelfix.formats.tensorflow.prepare.draws import Draws, Mask


def remove_dropout(graph: Graph, taken: set[Node]) -> list[str]:
    """Replace each dropout mask by its mean, and return the names of the nodes that applied one.

    The rescaling beside a mask cancels that mean. A mask stays if its rate is among `taken`, the
    nodes that the user named with `--input`.
    """
    draws, removed = Draws(graph), []
    constants = Constants(outer_values(graph))
    for inner in graph.with_subgraphs():
        editor, readers = Editor(inner), inner.readers()
        for mask in draws.masks(inner.nodes):
            share = mask.share_kept(constants)
            if share is None and not ((rates := draws.rates(mask)) and taken.isdisjoint(rates)):
                continue
            casts = [reader for reader, _ in readers[mask.node] if reader.op == "Cast"]
            numeric = [mask.node] if mask.node.op == "Floor" else casts
            selects = [
                r for r, slot in readers[mask.node] if r.op.startswith("Select") and not slot
            ]
            uses = [use for node in numeric for use in readers[node]]
            # A mask with any other use is a random sample, which its mean cannot replace.
            if share != 1 and (
                any(reader.op != "Mul" for reader, _ in uses)
                or any(constants.scalar(select.inputs[2]) != 0 for select in selects)
            ):
                continue
            factors = [(r, r.inputs[1 - slot]) for r, slot in uses if r.op == "Mul"]
            for node, scaled in [*factors, *((select, select.inputs[1]) for select in selects)]:
                if share is None:
                    become(node, "Mul", scaled, _share_of(editor, mask, node))
                elif plain := _unscaled(scaled, share, constants):
                    become(node, "Identity", plain)
                else:
                    editor.beside(node).result("Mul", scaled, share)
                removed.append(node.name)
            if share is not None:
                for node in numeric:
                    node.origin = None
                    become_constant(node, share, type_of(Value(node)))
    return removed


def _share_of(editor: Editor, mask: Mask, reader: Node) -> Value:
    """Return the share that a mask keeps, as a tensor of its reader's type."""
    make = editor.beside(mask.node)
    share = mask.threshold if mask.is_share_kept else make("Sub", 1, mask.threshold)
    return make("Cast", share, DstT=type_of(Value(reader)))


def _unscaled(value: Value, share: float, constants: Constants) -> Value | None:
    """Return the tensor that `value` is after multiplying by `share`, if the graph has it.

    That is the input of a division by `share`, or of the equivalent Mul. Otherwise return None.
    """
    if share == 1 and value.node.op not in ("Mul", "RealDiv", "Div"):
        return value
    if value.node.op in ("Mul", "RealDiv", "Div"):
        factor = constants.scalar(value.node.inputs[1])
        wanted = 1 / (share or math.inf) if value.node.op == "Mul" else share
        if factor is not None and math.isclose(factor, wanted, rel_tol=1e-6):
            return value.node.inputs[0]
    return None
