"""Write a graph back as symbol JSON of the generation that it came in."""

import json
from itertools import accumulate

from modelfix.core.graph import Graph, Node, Value
from modelfix.formats.mxnet.graph.records import Json, graph_fields, node_record
from modelfix.formats.mxnet.importer.symbol import IMPLIED_STATES, written_attributes

# MXNet's parser does not read \u escapes.
_as_text = json.JSONEncoder(ensure_ascii=False).encode


def symbol_bytes(graph: Graph) -> bytes:
    """Return a graph as symbol JSON. Each node has its own line, so that diffs are readable."""
    document = _document(graph)
    texts = {key: _as_text(value) for key, value in (document | {"nodes": None}).items()}
    texts["nodes"] = "[\n    " + ",\n    ".join(map(_as_text, document["nodes"])) + "\n  ]"
    fields = ",\n".join(f"  {_as_text(key)}: {text}" for key, text in texts.items())
    # Half a surrogate pair was an escape in the source, and becomes one again.
    return f"{{\n{fields}\n}}\n".encode(errors="backslashreplace")


def _still_implied(graph: Graph) -> set[Node]:
    """Return the BatchNorm states that the source left out, and that can stay out of the file.

    MXNet finds such a state by its BatchNorm's name. So it must still be named after that node, and
    have no other reader.
    """
    implied: set[Node] = set()
    if not any(node_record(node).implied for node in graph.nodes):
        return implied
    readers = graph.readers()
    for node in graph.nodes:
        states = [value.node for value in node.inputs[3:]]
        if [state.name for state in states] != [node.name + end for end in IMPLIED_STATES]:
            continue
        if all(node_record(state).implied and len(readers[state]) == 1 for state in states):
            implied.update(states)
    return implied


def _document(graph: Graph) -> Json:
    left_out = _still_implied(graph)
    nodes = [node for node in graph.nodes if node not in left_out]
    position = {node: index for index, node in enumerate(nodes)}
    document = dict(graph_fields(graph))
    # From MXNet 0.9 on, an edge has a version as its third number. New edges follow the file.
    default_version = [0] if len(document["heads"][0]) > 2 else []

    def edges(values: list[Value], written: list[list[int]]) -> list[list[int]]:
        versions = [edge[2:] for edge in written] + [default_version] * len(values)
        kept = (value for value in values if value.node not in left_out)
        return [[position[v.node], v.port, *rest] for v, rest in zip(kept, versions, strict=False)]

    def entry(node: Node) -> Json:
        written = node_record(node).fields
        fields = {**written, "op": node.op, "name": node.name}
        fields["inputs"] = edges(node.inputs, written.get("inputs", []))
        stored = {key: str(value) for key, value in written_attributes(written).items()}
        if changed := {key: v for key, v in node.attributes.items() if stored.get(key) != v}:
            # Every release reads "attr"; only those from 0.12 on read "attrs".
            place = "attrs" if "attrs" in written else "attr"
            fields[place] = {**written.get(place, {}), **changed}
        if node.control_inputs:
            fields["control_deps"] = [position[other] for other in node.control_inputs]
        if node.subgraphs:
            fields["subgraphs"] = [_document(inner) for inner in node.subgraphs]
        return fields

    document["nodes"] = [entry(node) for node in nodes]
    document["arg_nodes"] = [position[node] for node in nodes if node.is_variable]
    document["heads"] = edges(graph.outputs, document["heads"])
    if "node_row_ptr" in document:
        counts = (node_record(node).output_count for node in nodes)
        document["node_row_ptr"] = list(accumulate(counts, initial=0))
    return document
