"""Give a converted model its names, and an order that is the same on every run."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping

from onnx import GraphProto, NodeProto


def settle_names(graph: GraphProto, wanted: Mapping[str, str]) -> dict[str, str]:
    """Rename and reorder a graph reproducibly. Return the new name for each old one.

    tf2onnx numbers its names by a global counter, and orders its nodes by their hashes. `wanted`
    gives the new names of the inputs and outputs.
    """
    names, taken, counts = {"": "", **wanted}, set(wanted.values()), Counter[str]()

    def renamed(name: str, stem: str) -> str:
        """Return a tensor's new name. The first time, that is `stem` with a fresh number."""
        while name not in names:
            counts[stem] += 1
            if (fresh := f"{stem}_{counts[stem]}") not in taken:
                names[name] = fresh
                taken.add(fresh)
        return names[name]

    def own(name: str, op: str) -> str:
        """Return a tensor's new name, which is its old one if that comes from the source."""
        has_port = re.search(r":[0-9]+$", name)
        # tf2onnx ends its own names in __<number>, and a folded constant's ends in /value.
        is_made = re.search(r"__[0-9]|/value(_[0-9]+)?:0$", name) or not has_port
        if op != "constant" and not is_made and name not in names and name not in taken:
            names[name] = name
            taken.add(name)
        return renamed(name, op)

    graphs = [graph]
    for inner in graphs:
        _put_in_order(inner)
        inner.name = "main" if inner is graph else renamed(f"graph {len(names)}", "body")
        del inner.value_info[:]
        for info in inner.input:
            info.name = renamed(info.name, "argument")
        for tensor in inner.initializer:
            tensor.name = own(tensor.name, "constant")
        for node in inner.node:
            node.input[:] = [names[name] for name in node.input]
            node.output[:] = [own(name, node.op_type) for name in node.output]
            node.name = next(filter(None, node.output))
            graphs += _bodies(node)
        for info in inner.output:
            info.name = names[info.name]
        for info in (*inner.input, *inner.output):
            for dim in info.type.tensor_type.shape.dim:
                if dim.HasField("dim_param"):
                    dim.Clear()
        inner.doc_string = ""
    return names


def _bodies(node: NodeProto) -> Iterator[GraphProto]:
    return (each.g for each in node.attribute if each.HasField("g"))


def _reads(node: NodeProto) -> Iterator[str]:
    """Yield the names that a node and its subgraphs read. This also sorts those subgraphs."""
    yield from node.input
    for body in _bodies(node):
        _put_in_order(body)
        yield from (name for inner in body.node for name in _reads(inner))
        yield from (info.name for info in body.output)


def _put_in_order(graph: GraphProto) -> None:
    """Sort nodes and initializers depth first from the outputs, and drop the unused ones."""
    makers = {name: place for place, node in enumerate(graph.node) for name in node.output if name}
    order: dict[int, int] = {}
    uses: dict[str, int] = {}
    pending: list[tuple[int, Iterator[str]]] = [(-1, (info.name for info in graph.output))]
    seen = set()
    while pending:
        name = next(pending[-1][1], None)
        if name is None:
            order[pending.pop()[0]] = len(order)
            continue
        uses.setdefault(name, len(uses))
        if name in makers and makers[name] not in seen:
            seen.add(makers[name])
            pending.append((makers[name], _reads(graph.node[makers[name]])))
    ranks = {name: order.get(place, len(order)) for name, place in makers.items()}
    graph.node.sort(key=lambda node: ranks[next(filter(None, node.output))])
    del graph.node[len(seen) :]
    graph.initializer.sort(key=lambda tensor: uses.get(tensor.name, len(uses)))
    del graph.initializer[sum(tensor.name in uses for tensor in graph.initializer) :]
