"""Update the references to nodes and checkpoint keys after a rename or a removal."""

from collections.abc import Iterable, Mapping
from typing import Any

from modelfix.formats.tensorflow.graph.kinds import KEY_INPUTS
from modelfix.formats.tensorflow.graph.library import definition, module, whole_tensorflow

# For each of the source's node names, the present one, or None if the node is gone.
Names = Mapping[str, str | None]


def follow_nodes(meta: Any, names: Names, keys: Mapping[str, str]) -> None:
    """Update the names in a `MetaGraphDef`'s collections, signatures, saver, assets and objects."""
    whole_tensorflow()  # Its modules register the message that each collection holds.
    for message in (meta.saver_def, *meta.signature_def.values(), *meta.asset_file_def):
        _follow(message, names, keys)
    for key, collection in meta.collection_def.items():
        kind = module("python.framework.ops").get_collection_proto_type(key)
        if collection.node_list.value:
            _keep(
                collection.node_list.value, (_moved(n, names) for n in collection.node_list.value)
            )
        elif kind and collection.bytes_list.value:
            entries = [*map(kind.FromString, collection.bytes_list.value)]
            kept = (each for each in entries if _follow(each, names, keys))
            _keep(
                collection.bytes_list.value, (e.SerializeToString(deterministic=True) for e in kept)
            )
        for packed in collection.any_list.value:
            asset = module("core.protobuf.meta_graph_pb2").AssetFileDef()
            if packed.Unpack(asset) and _follow(asset.tensor_info, names, keys):
                packed.Pack(asset)
    for saved in meta.object_graph_def.nodes:
        for kind, field in (("variable", "name"), ("constant", "operation")):
            if saved.HasField(kind) and (name := names.get(getattr(getattr(saved, kind), field))):
                setattr(getattr(saved, kind), field, name)


def follow_in_attributes(graph_def: Any, names: Names) -> None:
    """Update the node names in colocation (`_class`) and `shared_name` attributes."""
    for node in graph_def.node:
        if "_class" in node.attr:
            groups = node.attr["_class"].list.s
            moved = (_moved(_text(each).removeprefix("loc:@"), names) for each in groups)
            _keep(groups, (name and f"loc:@{name}".encode() for name in moved))
        if "shared_name" in node.attr and (name := names.get(_text(node.attr["shared_name"].s))):
            node.attr["shared_name"].s = name.encode()


def follow_keys(graph_def: Any, keys: Mapping[str, str]) -> None:
    """Rename the checkpoint keys in the constants that save and restore operators read."""
    for nodes in (graph_def.node, *(each.node_def for each in graph_def.library.function)):
        holders = {n.input[KEY_INPUTS[n.op]].partition(":")[0] for n in nodes if n.op in KEY_INPUTS}
        for node in nodes:
            if node.name in holders and node.op == "Const":
                texts = node.attr["value"].tensor.string_val
                texts[:] = [keys.get(_text(each), "").encode() or each for each in texts]


def forget_unused_operators(meta: Any) -> None:
    """Drop the definitions of operators that TensorFlow lacks and the graph no longer has."""
    graph = meta.graph_def
    used = {n.op for n in (*graph.node, *(n for f in graph.library.function for n in f.node_def))}
    listed = meta.meta_info_def.stripped_op_list.op
    for place in reversed(range(len(listed))):
        if listed[place].name not in used and not definition(listed[place].name):
            del listed[place]


def _text(stored: bytes) -> str:
    return stored.decode(errors="replace")  # Protobuf lets such a field hold any bytes.


def _moved(reference: str, names: Names) -> str | None:
    """Return a reference such as `x:0` with its node's present name, or None if that is gone."""
    name, colon, port = reference.partition(":")
    present = names.get(name, name)
    return None if present is None else present + colon + port


def _keep(field: Any, values: Iterable[Any]) -> None:
    """Replace the content of a repeated field by those values that are not None."""
    field[:] = [value for value in values if value is not None]


def _follow(message: Any, names: Names, keys: Mapping[str, str]) -> bool:
    """Update the node names in a message's strings. Return False if a node it needs is gone."""
    whole = True
    for field, value in message.ListFields():
        if field.name == "full_name":
            message.full_name = keys.get(value, value)
        elif field.name in ("filename", "method_name"):
            continue
        elif isinstance(value, str):
            moved = _moved(value, names)
            setattr(message, field.name, moved or value)
            whole &= moved is not None
        elif field.name == "external_values":
            pairs = [(_moved(inner, names), _moved(outer, names)) for inner, outer in value.items()]
            value.clear()
            value.update({inner: outer for inner, outer in pairs if inner and outer})
        elif field.type == field.TYPE_STRING:
            _keep(value, (_moved(each, names) for each in value))
        elif isinstance(value, Mapping):
            # A list, since `all` would stop at the first False and leave the rest unrenamed.
            whole &= all([_follow(each, names, keys) for each in value.values()])  # noqa: C419
        elif field.is_repeated and field.type == field.TYPE_MESSAGE:
            for place in reversed(range(len(value))):
                if not _follow(value[place], names, keys):
                    del value[place]
        elif field.type == field.TYPE_MESSAGE:
            whole &= _follow(value, names, keys)
    return whole
