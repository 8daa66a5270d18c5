"""Export a prepared TensorFlow graph to ONNX. tf2onnx is used only to lower the operators.

Before it runs, `rewrites` simplifies the graph, `source` makes a `GraphDef` of it, `sizes` finds
the input shapes, and `kernels` sets the large weights aside. `converter` calls tf2onnx, and
`naming` makes its result reproducible. `uses` tells validation how the graph uses its inputs.
"""

import math
from collections.abc import Iterable
from copy import deepcopy
from importlib.metadata import version
from typing import Any

import numpy as np
import onnx

from modelfix.core.faults import INPUT_SHAPE, UNSUPPORTED_ATTRIBUTE, WRONG_OPTION
from modelfix.core.findings import Refusal
from modelfix.core.graph import Graph, Node, Value
from modelfix.core.interface import Feed, Inference, Lowered, Place, Probe, SampleInput
from modelfix.core.onnx_protos import all_graphs, describe
from modelfix.core.results import Export
from modelfix.export.writer import EMBEDDED_BYTES_LIMIT, streamed_files
from modelfix.formats.tensorflow.graph.calls import every_node
from modelfix.formats.tensorflow.graph.editing import Editor, become, put_in_order
from modelfix.formats.tensorflow.graph.nodes import attribute, type_of
from modelfix.formats.tensorflow.graph.shapes import ShapeError, imported, set_input_shapes
from modelfix.formats.tensorflow.operators.converter import LATEST_OPSET, convert
from modelfix.formats.tensorflow.operators.kernels import Kernel, set_aside, split_off, take_back
from modelfix.formats.tensorflow.operators.naming import settle_names
from modelfix.formats.tensorflow.operators.rewrites import simplify
from modelfix.formats.tensorflow.operators.sizes import Interface, find_interface
from modelfix.formats.tensorflow.operators.source import graph_def_of, large_values
from modelfix.formats.tensorflow.operators.uses import decided_values, uses_of


def lower(inference: Inference, opset: int) -> Lowered:
    """Return the ONNX export of `inference`, or raise `Refusal`. This edits `inference.graph`."""
    if opset > LATEST_OPSET:
        message = f"--opset {opset}: tf2onnx goes up to {LATEST_OPSET}\nChoose that, or a lower one"
        raise Refusal(WRONG_OPTION.unfixed(message))
    graph, count = inference.graph, len(inference.fetches)
    feeds = [feed for feed in inference.feeds if feed.constant is None]
    readers = graph.readers()
    uses = {feed.node: uses_of(feed.node, readers) for feed in feeds}
    decided = [*dict.fromkeys(decided_values(graph, [feed.node for feed in feeds]))]
    places = [Place(v.node.origin, v.port) for v in decided if v.node.origin]
    operators = [value.node.op for value in decided]
    # Make these tensors outputs for now, so that tf2onnx's optimizer keeps their names and layouts.
    editor = Editor(graph)
    graph.outputs += (
        become(editor.add(Node("", f"{value.node.name}/decided")), "Identity", value)
        for value in decided
    )
    simplify(graph)
    put_in_order(graph, [*(feed.node for feed in feeds), *(value.node for value in graph.outputs)])
    graph_def = graph_def_of(graph)
    interface = find_interface(graph, graph_def, feeds)

    model, kernels = _converted(graph, graph_def, feeds, interface, opset)
    names = [f"{value.node.name}:0" for value in graph.outputs]
    taken = {feed.name for feed in feeds}
    wanted = {f"{feed.node.name}:0": feed.name for feed in feeds}
    for name, fetch in zip(names, inference.fetches, strict=False):
        wanted[name] = f"{fetch.name}_output" if fetch.name in taken else fetch.name
    renamed = settle_names(model.graph, wanted)
    weights = split_off(model.graph, {renamed[n]: k for n, k in kernels.items() if n in renamed})
    del model.graph.output[count:], graph.outputs[count:]
    _declare(model, feeds, interface, graph.outputs)

    probes = [
        Probe(name, place, op, True, 0)
        for name, place, op in zip(names[count:], places, operators, strict=True)
    ]
    samples = [
        [
            SampleInput(
                feed,
                shapes[feed.node],
                feed.dtype or "",
                tuple(uses[feed.node][0]),
                tuple(uses[feed.node][1]),
                tuple(n if isinstance(n, str) else None for n in interface.declared[feed.node]),
                is_settled=True,
            )
            if feed.constant is None
            else SampleInput(feed, np.shape(feed.constant), feed.dtype or "")
            for feed in inference.feeds
        ]
        for shapes in interface.samples
    ]
    inputs, outputs = (
        tuple(map(describe, side)) for side in (model.graph.input, model.graph.output)
    )
    export = Export(opset, inputs, outputs, tuple(inference.notes))

    def files(name: str) -> dict[str, Iterable[bytes]]:
        shell, body = deepcopy(model), deepcopy(model.graph)
        shell.ClearField("graph")
        body.name = name
        return streamed_files(shell, body, weights, name)

    return Lowered(export, files, samples, probes, 0)


def _check_size(constants: list[Node]) -> None:
    """Raise `Refusal` if the constants that tf2onnx must hold are too large for one protobuf."""
    total = sum(
        math.prod(each.size for each in attribute(node, "value").tensor_shape.dim)
        * type_of(Value(node)).size
        for node in constants
    )
    if total > EMBEDDED_BYTES_LIMIT:
        message = (
            f"tf2onnx would hold {total:,} bytes, and the limit is {EMBEDDED_BYTES_LIMIT:,}\n"
            "Export the model in parts, with --input and --output"
        )
        raise Refusal(UNSUPPORTED_ATTRIBUTE.unfixed(message))


def _converted(
    graph: Graph, graph_def: Any, feeds: list[Feed], interface: Interface, opset: int
) -> tuple[onnx.ModelProto, dict[str, Kernel]]:
    """Return tf2onnx's model, and the large weights that were kept from it, by tensor name."""
    declared = {
        node: tuple(size if isinstance(size, int) else None for size in sizes)
        for node, sizes in interface.declared.items()
    }
    set_input_shapes(graph_def, declared)
    kernels = set_aside(graph, graph_def)
    held = [n for n in every_node(graph) if n.op == "Const" and f"{n.name}:0" not in kernels]
    _check_size(held)
    try:
        tf_graph = imported(graph_def)
    except ShapeError as error:
        raise Refusal(INPUT_SHAPE.unfixed(f"TensorFlow rejects the graph\n{error}")) from None
    lookups = {node.name: node for node in every_node(graph) if "_table" in node.attributes}
    inputs = [*(f"{feed.node.name}:0" for feed in feeds), *kernels]
    outputs = [f"{value.node.name}:0" for value in graph.outputs]
    model = convert(tf_graph, large_values(held), lookups, (inputs, outputs), opset)
    return model, take_back(model.graph, kernels)


def _declare(
    model: onnx.ModelProto, feeds: list[Feed], interface: Interface, ends: list[Value]
) -> None:
    """Set the model's producer and the shapes of its inputs and outputs. Drop unused opsets."""
    graph = model.graph
    model.producer_name, model.producer_version = "modelfix", version("modelfix")
    nodes = (node for each in (graph, *all_graphs(graph.node)) for node in each.node)
    domains = {"", *(node.domain for node in nodes)}
    model.opset_import.sort(key=lambda each: each.domain not in domains)
    del model.opset_import[len(domains) :]
    # An output's recorded sizes may stem from other input sizes, so only its rank is used.
    ranks = (node.shape and (None,) * len(node.shape) for node, _ in ends)
    shapes = [
        rank if new is None else new for new, rank in zip(interface.outputs, ranks, strict=False)
    ]
    sides = [
        *zip(graph.input, (interface.declared[feed.node] for feed in feeds), strict=True),
        *zip(graph.output, shapes, strict=True),
    ]
    for info, sizes in sides:
        tensor = info.type.tensor_type
        if sizes is not None:
            info.CopyFrom(onnx.helper.make_tensor_value_info(info.name, tensor.elem_type, sizes))
        elif not tensor.HasField("shape"):
            message = (
                f"the rank of {info.name} is unknown\nGive each input's shape: --input NAME=DIMS"
            )
            raise Refusal(INPUT_SHAPE.unfixed(message, [info.name]))
