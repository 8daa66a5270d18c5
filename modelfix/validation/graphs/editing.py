"""Add nodes to a copy of a graph, and make that copy ready for onnxruntime."""

from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, helper, numpy_helper

from modelfix.core.onnx_protos import all_graphs, extent_of
from modelfix.validation.graphs.outline import Outline


class Nodes:
    """A new list of nodes for one graph. `numbers` keeps the names of all such lists apart.

    An edit that others may follow has a `prefix` of its own.
    """

    def __init__(self, numbers: Iterator[int] | None = None, prefix: str = "modelfix") -> None:
        self.numbers, self.prefix = numbers or count(), prefix
        self.nodes: list[NodeProto] = []

    def name(self) -> str:
        """Return a fresh tensor name."""
        return f"{self.prefix}/{next(self.numbers)}"

    def add(self, op: str, *inputs: str, **attributes: Any) -> str:
        """Append a node, and return the name of its result."""
        self.nodes.append(helper.make_node(op, inputs, [name := self.name()], **attributes))
        return name

    def constant(self, value: Any, dtype: str = "float32") -> str:
        """Append a Constant, and return the name of its result."""
        return self.add("Constant", value=numpy_helper.from_array(np.asarray(value, dtype)))

    def cast(self, name: str, dtype: str = "float32") -> str:
        """Append a Cast of the tensor `name`, and return the name of its result."""
        return self.add("Cast", name, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def put_into(self, graph: GraphProto) -> None:
        """Replace a graph's nodes with these."""
        copies = GraphProto(node=self.nodes)
        del graph.node[:]
        graph.node.extend(copies.node)


def complete(outline: Outline) -> Path:
    """Make an edited outline ready to run, and return the folder of its external data.

    This drops what the outputs do not need, and reads in the embedded weights that remain.
    """
    from modelfix.validation.session import resolve_data_files

    model, graph = outline.model, outline.model.graph
    needed, kept = {info.name for info in graph.output}, Nodes()
    for node in reversed(graph.node):
        if not needed.isdisjoint(node.output):
            kept.nodes.append(node)
            needed.update(filter(None, node.input))
            for body in all_graphs([node]):
                needed.update(name for inner in body.node for name in inner.input if name)
                needed.update(info.name for info in body.output)
    kept.nodes.reverse()
    kept.put_into(graph)
    unused = {tensor.name for tensor in graph.initializer} - needed
    for entries in (graph.input, graph.initializer):
        for place in reversed([n for n, each in enumerate(entries) if each.name in unused]):
            del entries[place]
    for tensor in graph.initializer:
        if (extent := extent_of(tensor, outline.path.parent)) and extent.field:
            tensor.raw_data = b"".join(extent.chunks())
            tensor.ClearField("data_location")
            tensor.ClearField("external_data")
    del graph.value_info[:]
    return resolve_data_files(model, outline.path)
