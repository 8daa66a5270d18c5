"""Read symbol JSON, in whichever of its three generations it came."""

import json
import re
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from pathlib import Path
from typing import Any

from modelfix.core import limits
from modelfix.core.faults import BROKEN_GRAPH, NOT_A_MODEL
from modelfix.core.files import impostor
from modelfix.core.findings import Refusal, counted, listed
from modelfix.core.graph import Graph, Node, Origin, Role, Value
from modelfix.formats.mxnet.graph.kinds import canonical
from modelfix.formats.mxnet.graph.records import Json, NodeRecord, node_record

# The fields in which the generations keep a node's attributes, the oldest first.
ATTRIBUTE_FIELDS = ("param", "attr", "attrs")
# Before MXNet 0.9, files leave out these inputs of a BatchNorm. They are found by its name.
IMPLIED_STATES = ("_moving_mean", "_moving_var")
_STARTS_LIKE_JSON = re.compile(rb"[\s\0\xef\xbb\xbf\xfe\xff]*[{[]")
_DEEPEST = f"A graph may have {limits.NESTING.most} levels of subgraphs"
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")


def read_symbol(path: Path) -> Graph:
    """Return the graph in a symbol JSON. Raises one `Refusal` with all faults in its wiring."""
    document = read_document(path)
    faults: list[str] = []
    _check_limits(document, path.name)
    graph = _graph(document, faults)
    if faults:
        lines = listed(faults, "\n")
        message = (
            f"{path.name} has {counted(len(faults), 'fault')} in its wiring\n{lines}\n"
            "The file was edited or damaged: save the model again from its source"
        )
        raise Refusal(BROKEN_GRAPH.unfixed(message))
    return graph


def read_document(path: Path) -> Json:
    """Return a file's parsed JSON. Raises `Refusal` unless it has a symbol's nodes and heads."""
    try:
        if accident := impostor(path):
            raise Refusal(NOT_A_MODEL.unfixed(accident))
        limits.GRAPH_TEXT_BYTES.check(path.stat().st_size, path.name)
        document = json.loads(path.read_bytes(), strict=False)
    except OSError as error:
        raise Refusal(NOT_A_MODEL.unfixed(f"{path} cannot be read: {error.strerror}")) from None
    except UnicodeDecodeError as error:
        if not _STARTS_LIKE_JSON.match(error.object):
            raise _of_another_kind(path) from None
        message = (
            f"{path.name} is not JSON: byte {error.start:,} is not {error.encoding.upper()} text\n"
            "Pass an MXNet graph, such as model-symbol.json. If this is one, save it as UTF-8"
        )
        raise Refusal(NOT_A_MODEL.unfixed(message)) from None
    except RecursionError:
        message = f"{path.name} is not JSON, or is nested too deeply\n{_DEEPEST}"
        raise Refusal(NOT_A_MODEL.unfixed(message)) from None
    except ValueError as error:
        if "\0" in getattr(error, "doc", "")[:256]:
            raise _of_another_kind(path) from None
        message = (
            f"{path.name} is not JSON, or is cut off: {error}\n"
            "Pass an MXNet graph, such as model-symbol.json, or download this one again"
        )
        raise Refusal(NOT_A_MODEL.unfixed(message)) from None
    if not _is_graph(document):
        message = (
            f"{path.name} is JSON, but no MXNet symbol: it lacks the lists 'nodes' and 'heads'\n"
            "Pass the file that export() or save_checkpoint() wrote, such as model-symbol.json"
        )
        raise Refusal(NOT_A_MODEL.unfixed(message))
    return dict(document)


def _of_another_kind(path: Path) -> Refusal:
    message = (
        f"{path.name} is a binary file, and its name is that of no format that modelfix reads\n"
        "Pass a model's file under its usual extension, or its folder"
    )
    return Refusal(NOT_A_MODEL.unfixed(message))


def _is_graph(document: object) -> bool:
    return isinstance(document, dict) and all(
        isinstance(document.get(key), list) for key in ("nodes", "heads")
    )


def _check_limits(document: Json, name: str) -> None:
    """Refuse too many nodes or too deep a nesting, before anything recurses into subgraphs."""
    level, depth, count = [document], 0, 0
    while level:
        count += sum(len(graph["nodes"]) for graph in level)
        limits.NODES.check(count, name)
        limits.NESTING.check(depth, name)
        entries = (entry for graph in level for entry in graph["nodes"] if isinstance(entry, dict))
        holders = (entry for entry in entries if "subgraphs" in entry and _is_node(entry))
        level = [inner for entry in holders for inner in entry["subgraphs"]]
        depth += 1


def _is_node(entry: object) -> bool:
    return (
        isinstance(entry, dict)
        and all(isinstance(entry.get(key), str) for key in ("op", "name"))
        and not _LONE_SURROGATE.search(entry["name"])
        and all(isinstance(entry.get(key, {}), dict) for key in ATTRIBUTE_FIELDS)
        and all(isinstance(entry.get(k, []), list) for k in ("inputs", "control_deps", "subgraphs"))
        and all(map(_is_graph, entry.get("subgraphs", [])))
    )


def _graph(document: Json, faults: list[str]) -> Graph:
    """Return the graph of a document, and add what is wrong with it to `faults`."""
    nodes = [_node(entry, position, faults) for position, entry in enumerate(document["nodes"])]

    def wire(reader: str, edges: list[Any]) -> list[Value]:
        values = []
        for edge in edges:
            if not isinstance(edge, list) or len(edge) < 2 or {*map(type, edge)} != {int}:
                faults.append(f"{reader} has the malformed edge {edge}")
            elif not 0 <= edge[0] < len(nodes):
                faults.append(f"{reader} reads node {edge[0]}, out of range: {len(nodes)} exist")
            elif edge[1] < 0 or (edge[1] and nodes[edge[0]].is_variable):
                faults.append(f"{reader} reads output {edge[1]} of {nodes[edge[0]].name}")
            else:
                values.append(Value(nodes[edge[0]], edge[1]))
        return values

    for node, count in zip(nodes, _output_counts(document), strict=True):
        fields = node_record(node).fields
        node.native = NodeRecord(fields, count)
        node.inputs = wire(node.name, fields.get("inputs", []))
        controls = wire(node.name, [[index, 0] for index in fields.get("control_deps", [])])
        node.control_inputs = [value.node for value in controls]
    outputs = wire("the list of heads", document["heads"])
    if not document["heads"]:
        faults.append("the list of heads is empty")
    # "nodes" keeps its place, so that the fields are written back in their order.
    rest = {key: None if key == "nodes" else value for key, value in document.items()}
    return Graph(_with_implied_states(_in_order(nodes, faults)), outputs, rest)


def _node(entry: Any, position: int, faults: list[str]) -> Node:
    if not _is_node(entry):
        faults.append(f"node {position} lacks its op or name, or has a field of the wrong type")
        return Node("", f"node {position}", native=NodeRecord())
    return Node(
        entry["op"],
        entry["name"],
        Role.INPUT if entry["op"] == "null" else Role.OPERATION,
        attributes={key: str(value) for key, value in written_attributes(entry).items()},
        subgraphs=[_graph(inner, faults) for inner in entry.get("subgraphs", [])],
        origin=Origin(position, entry["name"]),
        native=NodeRecord(entry),
    )


def written_attributes(fields: Json) -> Json:
    """Return the attributes of a node's JSON entry, from whichever fields hold them."""
    return {key: value for name in ATTRIBUTE_FIELDS for key, value in fields.get(name, {}).items()}


def _output_counts(document: Json) -> list[int]:
    """Return each node's number of outputs. Without a usable `node_row_ptr`, each has one."""
    starts, node_count = document.get("node_row_ptr"), len(document["nodes"])
    if isinstance(starts, list) and len(starts) == node_count + 1 and {*map(type, starts)} == {int}:
        return [end - start for start, end in pairwise(starts)]
    return [1] * node_count


def _in_order(nodes: list[Node], faults: list[str]) -> list[Node]:
    """Return the nodes in topological order. A cycle is added to `faults`."""
    sources = {node: [*(v.node for v in node.inputs), *node.control_inputs] for node in nodes}
    position = {node: index for index, node in enumerate(nodes)}
    if all(position[source] < position[node] for node in nodes for source in sources[node]):
        return nodes
    try:
        return list(TopologicalSorter(sources).static_order())
    except CycleError as error:
        faults.append("a cycle: " + listed([node.name for node in error.args[1]], " -> "))
        return nodes


def _with_implied_states(nodes: list[Node]) -> list[Node]:
    """Return the nodes, with a variable for each BatchNorm state that an old file leaves out."""
    complete = []
    for node in nodes:
        if len(node.inputs) == 3 and canonical(node.op) == "BatchNorm":
            for suffix in IMPLIED_STATES:
                name = node.name + suffix
                state = Node("null", name, Role.PARAMETER, origin=Origin(-1, name))
                state.native = NodeRecord(implied=True)
                node.inputs.append(Value(state))
                complete.append(state)
        complete.append(node)
    return complete
