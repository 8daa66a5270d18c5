"""Serialise a program or a message as ONNX. Weights are streamed, and never held whole."""

from collections.abc import Iterable, Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from modelfix.core.files import as_utf8, data_file
from modelfix.core.graph import Weight
from modelfix.core.onnx_protos import all_tensors, extent_of, point_at
from modelfix.export.builder import Body
from modelfix.export.program import Program, all_steps, describe
from modelfix.export.tensor import Tensor

# Protobuf stops at 2 GiB; the margin is for the graph itself.
EMBEDDED_BYTES_LIMIT = 2**31 - 2**27
SMALLEST_EXTERNAL_BYTES = 1024
# A runtime can map a tensor into memory only from the start of a page.
PAGE_BYTES = 4096
_ML_OPSET = "ai.onnx.ml", 2
_ML_OPERATORS = ("LabelEncoder",)


class _Embedded(NamedTuple):
    """An initializer of the main graph, with values to be streamed into its message.

    `field` is the number of the protobuf field that takes the values, or 0 if `header` is complete.
    """

    header: TensorProto
    field: int
    length: int
    chunks: Iterable[bytes]


def onnx_files(program: Program, name: str) -> dict[str, Iterable[bytes]]:
    """Return the files of a program's export, each as its name and a stream of bytes.

    They are `<name>.onnx`, and `<name>.onnx.data` if the weights are too large to embed.
    """
    opsets = [helper.make_opsetid("", program.opset)]
    if any(step.op in _ML_OPERATORS for step in all_steps(program.main)):
        opsets.append(helper.make_opsetid(*_ML_OPSET))
    model = onnx.ModelProto(
        ir_version=helper.find_min_ir_version_for(opsets),
        opset_import=opsets,
        producer_name="modelfix",
        producer_version=version("modelfix"),
    )
    graph = onnx.GraphProto()
    _fill(graph, program.main, name, named_sizes=True)
    weights = []
    for tensor in program.stored:
        if tensor.weight:
            weights.append((_header(tensor, tensor.weight), tensor.weight))
        elif tensor.values is not None:
            graph.initializer.append(numpy_helper.from_array(tensor.values, tensor.name))
    return streamed_files(model, graph, weights, name)


def streamed_files(
    model: onnx.ModelProto,
    graph: onnx.GraphProto,
    weights: Sequence[tuple[TensorProto, Weight]],
    name: str,
) -> dict[str, Iterable[bytes]]:
    """Return the files of a model that is given in three parts, as `onnx_files` does.

    `model` lacks its graph, and `graph` lacks the initializers in `weights`. Each of those is a
    `TensorProto` without values, and the weight that supplies them.
    """
    external = []
    if sum(weight.byte_count for _, weight in weights) > EMBEDDED_BYTES_LIMIT:
        external = [pair for pair in weights if pair[1].byte_count >= SMALLEST_EXTERNAL_BYTES]
        weights = [pair for pair in weights if pair[1].byte_count < SMALLEST_EXTERNAL_BYTES]
        graph.initializer.extend(_pointing_at(data_file(name), external))
    embedded = [
        _Embedded(header, TensorProto.RAW_DATA_FIELD_NUMBER, weight.byte_count, _lazily(weight))
        for header, weight in weights
    ]
    files: dict[str, Iterable[bytes]] = {f"{name}.onnx": _stream(model, graph, embedded)}
    if external:
        files[data_file(name)] = (part for _, weight in external for part in weight.chunks())
    return files


def message_files(source: onnx.ModelProto, folder: Path, name: str) -> dict[str, Iterable[bytes]]:
    """Return the files of an ONNX model that was read from `folder`, as `onnx_files` does.

    External tensors stay external. Embedded ones stay embedded, unless together they are too large.
    """
    model = onnx.ModelProto()
    model.CopyFrom(source)
    embedded, external, offset = [], list[Iterable[bytes]](), 0
    extents = [extent_of(tensor, folder) for tensor in model.graph.initializer]
    fits = sum(each.length for each in extents if each and each.field) <= EMBEDDED_BYTES_LIMIT
    for tensor in all_tensors(model):
        extent = extent_of(tensor, folder)
        if extent and not (extent.field and fits):
            padding = -offset % PAGE_BYTES if extent.length >= PAGE_BYTES else 0
            point_at(
                tensor, location=data_file(name), offset=offset + padding, length=extent.length
            )
            external += [[bytes(padding)], extent.chunks()]
            offset += padding + extent.length
    for tensor, extent in zip(model.graph.initializer, extents, strict=True):
        if extent and extent.field and fits:
            tensor.ClearField("data_location")
            tensor.ClearField("external_data")
            embedded.append(_Embedded(tensor, extent.field, extent.length, extent.chunks()))
        else:
            embedded.append(_Embedded(tensor, 0, 0, ()))
    graph, shell = onnx.GraphProto(), onnx.ModelProto()
    graph.CopyFrom(model.graph)
    graph.ClearField("initializer")
    shell.CopyFrom(model)
    shell.ClearField("graph")
    files: dict[str, Iterable[bytes]] = {f"{name}.onnx": _stream(shell, graph, embedded)}
    if external:
        files[data_file(name)] = (chunk for chunks in external for chunk in chunks)
    return files


def _lazily(weight: Weight) -> Iterator[bytes]:
    """Yield a weight's bytes, without asking for them before the first is needed."""
    yield from weight.chunks()


def _fill(graph: onnx.GraphProto, body: Body, name: str, named_sizes: bool = False) -> None:
    graph.name = as_utf8(name)
    graph.input.extend(_value_info(tensor, named_sizes) for tensor in body.inputs)
    graph.output.extend(_value_info(tensor, named_sizes) for tensor in body.outputs)
    for step in body.steps:
        node = graph.node.add(
            op_type=step.op,
            name=step.outputs[0].name,
            input=[tensor.name if tensor else "" for tensor in step.inputs],
            output=[tensor.name for tensor in step.outputs],
        )
        if step.op in _ML_OPERATORS:
            node.domain = _ML_OPSET[0]
        for key, value in step.attributes.items():
            node.attribute.append(helper.make_attribute(key, _attribute(key, value, node.name)))


def _attribute(key: str, value: Any, node_name: str) -> Any:
    if isinstance(value, Body):
        graph = onnx.GraphProto()
        _fill(graph, value, f"{node_name}/{key}")
        return graph
    if isinstance(value, np.ndarray):
        return numpy_helper.from_array(value)
    return _data_type(value) if key == "to" else value


def _data_type(dtype: str) -> int:
    name = {"float32": "FLOAT", "float64": "DOUBLE", "str": "STRING"}.get(dtype, dtype.upper())
    return int(TensorProto.DataType.Value(name))


def _value_info(tensor: Tensor, named_sizes: bool) -> onnx.ValueInfoProto:
    sizes = describe(tensor).shape or ()
    shape = [size if named_sizes or isinstance(size, int) else None for size in sizes]
    return helper.make_tensor_value_info(tensor.name, _data_type(tensor.dtype), shape)


def _header(tensor: Tensor, weight: Weight) -> TensorProto:
    return TensorProto(name=tensor.name, dims=weight.shape, data_type=_data_type(weight.dtype))


def _pointing_at(file: str, weights: list[tuple[TensorProto, Weight]]) -> Iterator[TensorProto]:
    """Yield each header, marked as external data. The weights lie in `file` one after another."""
    offset = 0
    for header, weight in weights:
        point_at(header, location=file, offset=offset, length=weight.byte_count)
        offset += weight.byte_count
        yield header


def _stream(
    model: onnx.ModelProto, graph: onnx.GraphProto, tensors: list[_Embedded]
) -> Iterator[bytes]:
    """Yield the bytes of `model`, with `graph` in it and `tensors` added to its initializers.

    Protobuf allows a message's fields in any order. So the large ones can be appended by hand to
    what the library serialised.
    """
    leads = []
    for header, field, length, _ in tensors:
        lead = header.SerializeToString() + (_field(field, length) if field else b"")
        leads.append(_field(onnx.GraphProto.INITIALIZER_FIELD_NUMBER, len(lead) + length) + lead)
    nodes = graph.SerializeToString()
    length = len(nodes) + sum(map(len, leads)) + sum(tensor.length for tensor in tensors)
    yield model.SerializeToString() + _field(onnx.ModelProto.GRAPH_FIELD_NUMBER, length) + nodes
    for lead, tensor in zip(leads, tensors, strict=True):
        yield lead
        yield from tensor.chunks


def _field(number: int, length: int) -> bytes:
    """Return the prefix of a length-delimited protobuf field: its tag and length, as varints."""
    encoded = bytearray()
    for value in (number << 3 | 2, length):
        while value > 0x7F:
            encoded.append(value & 0x7F | 0x80)
            value >>= 7
        encoded.append(value)
    return bytes(encoded)
