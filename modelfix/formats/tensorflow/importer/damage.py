"""Find the parts of a graph's file that break TensorFlow's own definitions."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from modelfix.formats.tensorflow.graph.library import definition, module, tensorflow
from modelfix.formats.tensorflow.importer import locate
from modelfix.formats.tensorflow.importer.documents import read_document

# For the type of an attribute, the field of `AttrValue` that holds it, where the two names differ.
_FIELDS = {"string": "s", "int": "i", "float": "f", "bool": "b"}
# A few bytes can state a tensor of any size. A larger one is not built to be checked.
_LARGEST_CHECKED = 2**24


def damage_in(source: Path) -> Iterator[str]:
    """Yield a line for each malformed node or collection of the model at `source`."""
    graphs = [source / name for name in locate.SAVED_MODEL_FILES] if source.is_dir() else [source]
    if not (file := next((f for f in graphs if f.is_file() and locate.is_graph(f)), None)):
        return
    document = read_document(file)
    metas = document.meta_graphs(document.message)
    graph = metas[0].graph_def if metas else document.message
    for node in (*graph.node, *(n for each in graph.library.function for n in each.node_def)):
        if definition(node.op):
            yield from (f"{node.name} ({node.op}) {fault}" for fault in _faults_of(node))
    for key, collection in sorted(metas[0].collection_def.items()) if metas else ():
        if not _is_readable(key, collection):
            yield f"the collection {key} cannot be read"


def _faults_of(node: Any) -> Iterator[str]:
    declared = definition(node.op)
    values = {each.name: node.attr.get(each.name, each.default_value) for each in declared.attr}
    for each in declared.attr:
        kind, value = values[each.name].WhichOneof("value"), values[each.name]
        wanted = "list" if each.type.startswith("list") else _FIELDS.get(each.type, each.type)
        if kind not in (wanted, "placeholder") and (kind or wanted != "list"):
            yield f"has no {each.type} for its attribute {each.name}"
        elif not all(map(_is_type, [value.type] if kind == "type" else value.list.type)):
            yield f"has an unknown type for its attribute {each.name}"
        elif kind == "tensor" and not _is_tensor(value.tensor):
            yield "has values that do not fit their shape or their type"
    if node.op == "Const" and values["dtype"].type != values["value"].tensor.dtype:
        yield "has values of another type than it states"
    needed = 0
    for argument in declared.input_arg:
        if argument.type_list_attr:
            needed += len(values[argument.type_list_attr].list.type)
        else:
            needed += values[argument.number_attr].i if argument.number_attr else 1
    if (given := sum(not name.startswith("^") for name in node.input)) != needed:
        yield f"takes {needed:,} inputs, and is given {given:,}"


def _is_type(number: int) -> bool:
    return bool(number) and number in module("core.framework.types_pb2").DataType.values()


def _is_tensor(tensor: Any) -> bool:
    if math.prod(each.size for each in tensor.tensor_shape.dim) <= _LARGEST_CHECKED:
        try:
            tensorflow().make_ndarray(tensor)
        except (TypeError, ValueError):
            return False
    return True


def _is_readable(key: str, collection: Any) -> bool:
    from google.protobuf.message import DecodeError

    kind = module("python.framework.ops").get_collection_proto_type(key)
    try:
        for entry in collection.bytes_list.value if kind else ():
            kind.FromString(entry)
    except DecodeError:
        return False
    return True
