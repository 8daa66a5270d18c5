"""Loops that are recurrent layers. The `recurrence` package recognises them."""

from collections.abc import Sequence
from contextlib import suppress

from modelfix.core.graph import Node
from modelfix.export.builder import Builder
from modelfix.export.tensor import Misfit
from modelfix.formats.tensorflow.operators.recurrence.sequences import without_loop
from modelfix.formats.tensorflow.operators.recurrence.step_values import NotALayer
from modelfix.formats.tensorflow.operators.recurrence.variables import Loop
from modelfix.formats.tensorflow.operators.registry import Subgraph, lowers
from modelfix.formats.tensorflow.operators.values import Operand

_PRODUCTS = ("MatMul", "LSTMBlockCell", "GRUBlockCell")


@lowers(
    *("While", "StatelessWhile"),
    ignores=("body", "cond", "output_shapes", "parallel_iterations"),
    first=True,
)
def recurrent_layer(
    onnx: Builder, inputs: list[Operand], *, node: Node, subgraphs: Sequence[Subgraph]
) -> list[Operand] | None:
    body = subgraphs[0].graph.nodes
    if any(each.op in _PRODUCTS for each in body) and not any(each.subgraphs for each in body):
        conditions = {**onnx.conditions}
        # States with different batch sizes, or a body too deep for Python's stack, are no layer.
        with suppress(NotALayer, Misfit, RecursionError):
            return without_loop(onnx, Loop(node, inputs, subgraphs), inputs)
        onnx.conditions = conditions
    return None
