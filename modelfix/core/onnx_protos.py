"""Walk ONNX's protobuf messages, and locate the bytes of tensors that are stored outside them."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from onnx import GraphProto, ModelProto, NodeProto, TensorProto, TypeProto, ValueInfoProto, helper

from modelfix.core.results import TensorInfo

CHUNK_BYTES = 1 << 22
# The importer leaves a large tensor in the model's file, and points at it as external data. This
# extra key marks such a tensor. Its value is the number of the protobuf field that held the bytes.
EMBEDDED = "modelfix.field"


class Extent(NamedTuple):
    """The place of a tensor's bytes in a file.

    `field` is the number of the protobuf field that holds them, or None for real external data.
    """

    path: Path
    offset: int
    length: int
    field: int | None

    def chunks(self) -> Iterator[bytes]:
        """Yield the bytes, a few megabytes at a time."""
        with self.path.open("rb") as file:
            file.seek(self.offset)
            for start in range(0, self.length, CHUNK_BYTES):
                wanted = min(CHUNK_BYTES, self.length - start)
                if len(chunk := file.read(wanted)) < wanted:
                    raise OSError(f"{self.path} changed while it was read")
                yield chunk


def extent_of(tensor: TensorProto, folder: Path) -> Extent | None:
    """Return where a tensor's external data lies, or None if its message holds the values."""
    if tensor.data_location != TensorProto.EXTERNAL:
        return None
    entries = {entry.key: entry.value for entry in tensor.external_data}
    path, offset = folder / entries["location"], int(entries.get("offset", 0))
    length = int(entries["length"]) if "length" in entries else path.stat().st_size - offset
    return Extent(path, offset, length, int(entries[EMBEDDED]) if EMBEDDED in entries else None)


def point_at(tensor: TensorProto, **entries: object) -> None:
    """Mark a tensor as external data, with `entries` such as its location, offset and length."""
    tensor.data_location = TensorProto.EXTERNAL
    del tensor.external_data[:]
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))


def hide_external_data(model: ModelProto) -> None:
    """Set the location of every external tensor to `#`, so that onnx's checker seeks no file."""
    for tensor in all_tensors(model):
        if tensor.data_location == TensorProto.EXTERNAL:
            point_at(tensor, location="#")


def subgraphs(node: NodeProto) -> list[GraphProto]:
    """Return the graphs in a node's attributes, such as the branches of an If."""
    graphs: list[GraphProto] = []
    for attribute in node.attribute:
        if attribute.HasField("g"):
            graphs.append(attribute.g)
        else:
            graphs.extend(attribute.graphs)
    return graphs


def all_graphs(nodes: Iterable[NodeProto]) -> list[GraphProto]:
    """Return the subgraphs of these nodes, at any depth."""
    graphs = [graph for node in nodes for graph in subgraphs(node)]
    for graph in graphs:
        graphs.extend(inner for node in graph.node for inner in subgraphs(node))
    return graphs


def all_nodes(nodes: Iterable[NodeProto]) -> list[NodeProto]:
    """Return these nodes, and those of their subgraphs at any depth."""
    outer = list(nodes)
    return [*outer, *(node for graph in all_graphs(outer) for node in graph.node)]


def all_tensors(model: ModelProto) -> Iterator[TensorProto]:
    """Yield the initializers and tensor attributes of a model, its subgraphs and its functions.

    A sparse tensor yields its values and its indices.
    """
    nodes = [node for function in model.functions for node in function.node]
    graphs = [model.graph, *all_graphs([*model.graph.node, *nodes])]
    nodes += [node for graph in graphs for node in graph.node]
    attributes = [each for function in model.functions for each in function.attribute_proto]
    attributes += [each for node in nodes for each in node.attribute]
    sparse = [each for graph in graphs for each in graph.sparse_initializer]
    for graph in graphs:
        yield from graph.initializer
    for attribute in attributes:
        yield from [attribute.t] if attribute.HasField("t") else attribute.tensors
        sparse += attribute.sparse_tensors
        if attribute.HasField("sparse_tensor"):
            sparse.append(attribute.sparse_tensor)
    for each in sparse:
        yield from (each.values, each.indices)


def all_names(model: ModelProto) -> Iterator[str | bytes]:
    """Yield the names in a model's graphs and tensors. One that is not UTF-8 comes as bytes."""
    yield from (each.domain for each in model.opset_import)
    for graph in (model.graph, *all_graphs(model.graph.node)):
        for node in graph.node:
            yield from (node.name, node.op_type, node.domain, *node.input, *node.output)
            yield from (each.name for each in node.attribute)
        for info in (*graph.input, *graph.output, *graph.value_info):
            yield from (info.name, *(dim.dim_param for dim in info.type.tensor_type.shape.dim))
    for tensor in all_tensors(model):
        yield from (tensor.name, *(entry.value for entry in tensor.external_data))


def dtype_name(data_type: int) -> str | None:
    """Return numpy's name for an ONNX element type, "str" for strings, or None if unknown."""
    if data_type == TensorProto.STRING:
        return "str"
    known = data_type in helper.get_all_tensor_dtypes()
    return helper.tensor_dtype_to_np_dtype(data_type).name if known else None


def sizes_of(kind: TypeProto) -> tuple[int | str | None, ...] | None:
    """Return a tensor type's sizes, each a number, a name or None. No shape gives None."""
    if not kind.tensor_type.HasField("shape"):
        return None
    sizes: list[int | str | None] = []
    for dim in kind.tensor_type.shape.dim:
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            sizes.append(dim.dim_value)
        elif dim.dim_param in ("", "?", "None", "-1"):  # How some tools write a dynamic axis.
            sizes.append(None)
        else:
            sizes.append(dim.dim_param)
    return tuple(sizes)


def describe(info: ValueInfoProto) -> TensorInfo:
    """Return the name, shape and type that a graph declares for a tensor."""
    return TensorInfo(info.name, sizes_of(info.type), dtype_name(info.type.tensor_type.elem_type))
