"""Give a draw with a fixed seed a constant shape, so that its values become a constant too."""

from collections.abc import Sequence

from modelfix.core.graph import Graph, Value
from modelfix.core.interface import Feed
from modelfix.formats.tensorflow.graph.calls import prune
from modelfix.formats.tensorflow.graph.constants import Constants
from modelfix.formats.tensorflow.graph.editing import Editor
from modelfix.formats.tensorflow.graph.nodes import type_of
from modelfix.formats.tensorflow.graph.shapes import (
    ShapeError,
    importable,
    inferred_shapes,
    set_input_shapes,
    skeleton,
)


def settle_seeded_shapes(graph: Graph, feeds: Sequence[Feed], producer: int) -> None:
    """Replace each such draw's shape by a constant, where the inputs' sizes settle it.

    ONNX cannot repeat TensorFlow's generator, so a draw whose shape stays free is refused later.
    """
    seeded = (node for node in graph.nodes if node.op.startswith("StatelessRandom") and node.inputs)
    draws = [n for n in seeded if "KeyCounter" not in n.op and Constants().of(n.inputs[0]) is None]
    if not draws or len(importable(graph.nodes)) < len(graph.nodes):
        return
    graph_def = skeleton(graph.nodes, producer)
    stated = {
        feed.node: tuple(size if isinstance(size, int) else None for size in feed.sizes)
        for feed in feeds
        if feed.sizes and feed.constant is None
    }
    set_input_shapes(graph_def, stated)
    try:
        shapes = inferred_shapes(graph_def, [*map(Value, draws)])
    except ShapeError:  # The lowering reports sizes that do not fit.
        return
    editor = Editor(graph)
    for draw, shape in zip(draws, shapes, strict=True):
        if shape is not None and None not in shape:
            draw.inputs[0] = editor.beside(draw).constant(shape, type_of(draw.inputs[0]))
            draw.inputs[0].node.control_inputs = []
    prune(graph)
