"""Edit a graph so that its layers can be given exact inputs, and each shows its own error.

The graph must be in the form that `quantizers.to_qdq` gives.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from onnx import NodeProto, ValueInfoProto, helper

from modelfix.validation.graphs.editing import Nodes
from modelfix.validation.graphs.outline import Outline
from modelfix.validation.graphs.quantizers import DEQUANTIZE, QUANTIZE, SELECTS


def layer_results(outline: Outline) -> list[str]:
    """Return the float tensors at which a layer may end, in the graph's order.

    A quantized layer ends after the rounding of its result. If a layer in float is followed by a
    quantizer, it ends before that: the rounding is there for the next layer's sake.
    """
    hidden = set()
    for node in outline.model.graph.node:
        if node.op_type == "Cast" and "int" in outline.dtype(node.input[0]):
            hidden.add(node.output[0])  # A product of integers, which is not scaled yet.
        elif quantizer := _quantizer_before(outline, node):
            name = quantizer.input[0]
            is_only_reader = len(outline.readers[name]) == 1 and name not in outline.outputs
            is_own = is_only_reader and _reads_integers(outline, name)
            hidden.add(name if is_own else node.output[0])
    names = (name for node in outline.model.graph.node for name in node.output)
    return [
        name
        for name in names
        if name in outline.dynamic and outline.dtype(name).startswith("float")
        if name not in hidden or name in outline.outputs
    ]


def isolate(outline: Outline, fed: Mapping[str, str], wanted: Sequence[str], sizes: bool) -> None:
    """Add an input for each `fed` tensor, which its readers take instead, and return the `wanted`.

    `fed` has each one's dtype. With `sizes`, only the number of values in each tensor is returned.
    """
    graph, new = outline.model.graph, Nodes()
    # Values that are on a quantizer's grid already do not change in it. Exact ones would.
    for node in graph.node:
        if (quantizer := _quantizer_before(outline, node)) and _is_idle(outline, quantizer, node):
            node.CopyFrom(helper.make_node("Identity", quantizer.input[:1], node.output))
    stand_ins = {name: new.name() for name in fed}
    for node in outline.nodes:
        node.input[:] = [stand_ins.get(name, name) for name in node.input]
    for name, dtype in fed.items():
        code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        graph.input.append(helper.make_tensor_value_info(stand_ins[name], code, None))
    new.nodes += graph.node
    results = [new.add("Size" if sizes else "Identity", name) for name in wanted]
    new.put_into(graph)
    del graph.output[:]
    graph.output.extend(ValueInfoProto(name=name) for name in results)


def _quantizer_before(outline: Outline, node: NodeProto) -> NodeProto | None:
    """Return the quantizer whose result a dequantizer reads. Any other node gives None."""
    maker = outline.makers.get(node.input[0]) if node.op_type == DEQUANTIZE else None
    return maker if maker and maker.op_type == QUANTIZE else None


def _reads_integers(outline: Outline, name: str) -> bool:
    """Return whether the layer that makes a tensor, with its activation, has quantized inputs."""
    maker = outline.makers.get(name)
    if maker and maker.op_type in ("Relu", "Clip") and _reads_integers(outline, maker.input[0]):
        return True
    sources = (outline.makers.get(each) for each in (maker.input if maker else ()))
    return any(each and each.op_type == DEQUANTIZE for each in sources)


def _is_idle(outline: Outline, quantizer: NodeProto, dequantizer: NodeProto) -> bool:
    """Return whether a quantizer gets only values that one with the same scale has rounded."""
    node = outline.makers.get(quantizer.input[0])
    while node and node.op_type in SELECTS:
        node = outline.makers.get(node.input[0])
    if not node or node.op_type != DEQUANTIZE:
        return False
    grids = {tuple(map(outline.scalar, each.input[1:])) for each in (node, quantizer, dequantizer)}
    return len(grids) == 1 and None not in grids.pop()
