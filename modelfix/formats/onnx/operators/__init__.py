"""Export a model that is ONNX already.

No operator needs lowering. The repaired graph gets the inputs, outputs and opset that were asked
for, and is checked.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import onnx
from onnx import ModelProto, TypeProto, helper, numpy_helper, version_converter

from modelfix.core.faults import (
    INPUT_SHAPE,
    UNSUPPORTED_ATTRIBUTE,
    UNSUPPORTED_OPERATOR,
)
from modelfix.core.findings import Finding, Refusal, shape_text
from modelfix.core.graph import Graph, Node, Value
from modelfix.core.interface import Feed, Inference, Lowered, Place, Probe, SampleInput
from modelfix.core.onnx_protos import all_graphs, describe, dtype_name, sizes_of
from modelfix.core.results import Export
from modelfix.export.writer import message_files
from modelfix.formats.onnx.graph.inputs import uses
from modelfix.formats.onnx.graph.kinds import DECISIVE, reached
from modelfix.formats.onnx.graph.records import NodeRecord, graph_record, tensor_name, values_of
from modelfix.formats.onnx.graph.versions import lowest_ir, readable_ir
from modelfix.formats.onnx.operators.checking import check

if TYPE_CHECKING:
    from modelfix.formats.onnx.importer import OnnxModel


def lower(model: OnnxModel, inference: Inference) -> tuple[Lowered | None, list[Finding]]:
    """Return the export of `inference`, and an empty list of findings. A fault raises `Refusal`."""
    record = graph_record(inference.graph)
    graph = replace(inference.graph, native=replace(record, inputs=dict(record.inputs)))
    is_edited = _declare_inputs(model, graph, inference.feeds)
    types = model.inferred_types(graph)
    proto = model.message(graph)
    # The shapes recorded for inner tensors may not hold for the new inputs.
    if is_edited:
        for each in (proto.graph, *all_graphs(proto.graph.node)):
            del each.value_info[:]
    _declare_outputs(proto, inference, types, is_edited)
    samples = list(sample_inputs(graph, inference.feeds))
    for sample in samples:
        if sample.feed.constant is not None:
            _freeze(proto, sample)
    if model.target_opset:
        proto = _converted(proto, model.target_opset)
    if not any(finding.code == UNSUPPORTED_OPERATOR.code for finding in inference.findings):
        check(proto)
    stored = {tensor.name for tensor in proto.graph.initializer}
    export = Export(
        model.target_opset or model.opset or 0,
        tuple(describe(info) for info in proto.graph.input if info.name not in stored),
        tuple(map(describe, proto.graph.output)),
        tuple(inference.notes),
    )
    files = partial(message_files, proto, model.path.parent)
    return Lowered(export, files, [samples], list(_probes(inference, types)), 0), []


def sample_inputs(graph: Graph, feeds: list[Feed]) -> Iterator[SampleInput]:
    """Yield a `SampleInput` for each feed, with its dynamic axes at 1.

    Validation chooses the real sizes, since only a run shows which ones work.
    """
    readers = graph.readers()
    for feed in feeds:
        declared = describe(graph_record(graph).inputs[feed.node])
        sizes = declared.shape or ()
        shape = tuple(size if isinstance(size, int) else 1 for size in sizes)
        free = tuple(None if isinstance(size, int) else size or "" for size in sizes)
        if feed.constant is not None:
            shape, free = np.shape(feed.constant) or shape, ()
        found = tuple(uses(feed.node, readers))
        yield SampleInput(feed, shape, declared.dtype or "", found, free=free)


def _declare_inputs(model: OnnxModel, graph: Graph, feeds: list[Feed]) -> bool:
    """Give the inputs the shapes and types that were asked for. Return whether any was edited."""
    declared = graph_record(graph).inputs
    changed = [f for f in feeds if f.sizes or f.dtype or not declared[f.node].HasField("type")]
    inner = [feed for feed in changed if not declared[feed.node].HasField("type")]
    known = {tensor_name(v): kind for v, kind in model.inferred_types().items()} if inner else {}
    for feed in changed:
        kind = known.get(feed.name, declared[feed.node].type)
        old, dtype = sizes_of(kind), feed.dtype or dtype_name(kind.tensor_type.elem_type)
        sizes = old if feed.sizes is None else feed.sizes
        if sizes is None or not dtype:
            message = (
                f"the shape or type of {feed.name} is unknown\nGive it: --input NAME=DIMS:DTYPE"
            )
            raise Refusal(INPUT_SHAPE.unfixed(message, [feed.name]))
        if old is not None and len(old) != len(sizes):
            message = f"{feed.name} has the shape {shape_text(old)}, and --input gives another rank"
            raise Refusal(INPUT_SHAPE.unfixed(message, [feed.name]))
        sizes = tuple(new or size for new, size in zip(sizes, old or sizes, strict=True))
        code = helper.np_dtype_to_tensor_dtype(np.dtype(object if dtype == "str" else dtype))
        declared[feed.node] = helper.make_tensor_value_info(feed.name, code, sizes)
    return bool(changed)


def _declare_outputs(
    proto: ModelProto, inference: Inference, types: Mapping[Value, TypeProto], is_edited: bool
) -> None:
    """Give the outputs their names, and inferred types where theirs are missing or stale."""
    for info, fetch in zip(proto.graph.output, inference.fetches, strict=True):
        inferred = types.get(fetch.value)
        if inferred and (
            not info.HasField("type") or (is_edited and sizes_of(inferred) is not None)
        ):
            info.type.CopyFrom(inferred)
        elif is_edited:
            for dim in info.type.tensor_type.shape.dim:
                dim.Clear()
        if info.name != fetch.name:
            proto.graph.node.add(op_type="Identity", input=[info.name], output=[fetch.name])
            info.name = fetch.name


def _freeze(proto: ModelProto, sample: SampleInput) -> None:
    """Replace an input by an initializer that holds its constant value."""
    values = np.broadcast_to(sample.feed.constant, sample.shape).astype(sample.dtype)
    del proto.graph.input[[info.name for info in proto.graph.input].index(sample.feed.name)]
    proto.graph.initializer.append(numpy_helper.from_array(values, sample.feed.name))
    # Before IR version 4, every initializer had to be an input too.
    proto.ir_version = max(proto.ir_version, 4)


def _converted(proto: ModelProto, opset: int) -> ModelProto:
    try:
        converted = version_converter.convert_version(proto, opset)
    except (
        RuntimeError,
        version_converter.ConvertError,
        onnx.shape_inference.InferenceError,
    ) as error:
        message = f"onnx cannot convert the graph to opset {opset}\n{error}\nTry another --opset"
        raise Refusal(UNSUPPORTED_ATTRIBUTE.unfixed(message)) from None
    converted.ir_version = readable_ir(max(proto.ir_version, lowest_ir(opset)))
    return converted


def _probes(inference: Inference, types: Mapping[Value, TypeProto]) -> Iterator[Probe]:
    """Yield the float tensors that depend on an input, for comparison with the source's."""
    graph = inference.graph
    decisive = {value for node in graph.nodes for value in node.inputs[: DECISIVE.get(node.op, 0)]}
    read = {*graph.outputs, *(value for node in graph.nodes for value in node.inputs)}
    fed = reached(graph, (feed.node for feed in inference.feeds))
    for node in graph.nodes:
        if node not in fed or node.is_variable:
            continue
        for value in values_of(node):
            # What the source computes in float64 is the cast after a narrowed node.
            is_cast = not node.origin and node.inputs and _is_narrowed(node.inputs[0].node)
            made = node.inputs[0] if is_cast else value
            if made.node.origin and value in read and value in types and not _is_narrowed(node):
                dtype = dtype_name(types[value].tensor_type.elem_type)
                if dtype in ("float16", "float32", "float64"):
                    place = Place(made.node.origin, made.port)
                    yield Probe(tensor_name(value), place, made.node.op, value in decisive, 0)


def _is_narrowed(node: Node) -> bool:
    return isinstance(node.native, NodeRecord) and node.native.is_narrowed
