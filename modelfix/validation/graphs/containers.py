"""Read what a sequence or a map that a graph takes must hold."""

from dataclasses import dataclass

from onnx import TensorProto, TypeProto

from modelfix.validation.graphs.outline import Outline, attribute


@dataclass(frozen=True)
class Container:
    """An input that is a sequence or a map. `keys` are those that the graph looks up in it."""

    kind: TypeProto
    keys: tuple[str | int, ...]


def container_of(outline: Outline, name: str) -> Container | None:
    """Return what an input holds, or None if it is neither a sequence nor a map."""
    kind = next(each.type for each in outline.model.graph.input if each.name == name)
    if kind.WhichOneof("value") not in ("sequence_type", "map_type"):
        return None
    keys: list[str | int] = []
    for node, _ in outline.readers.get(name, ()):
        keys += (each.decode() for each in attribute(node, "string_vocabulary", ()))
        keys += attribute(node, "int64_vocabulary", ())
    return Container(kind, tuple(keys))


def type_text(kind: TypeProto) -> str:
    """Return a type as onnxruntime writes it, such as `seq(tensor(float))`."""
    if kind.HasField("sequence_type"):
        return f"seq({type_text(kind.sequence_type.elem_type)})"
    if kind.HasField("map_type"):
        key = TensorProto.DataType.Name(kind.map_type.key_type).lower()
        return f"map({key},{type_text(kind.map_type.value_type)})"
    return f"tensor({TensorProto.DataType.Name(kind.tensor_type.elem_type).lower()})"
