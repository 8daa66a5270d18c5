"""Edit an original ONNX model as little as onnxruntime needs to run the part that was exported."""

from collections import ChainMap, Counter
from collections.abc import Iterator
from copy import deepcopy
from itertools import count, pairwise
from typing import Any

import numpy as np
from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper
from onnx.shape_inference import infer_shapes

from modelfix.validation.child import Arrays

_CONTAINERS = ("sequence_type", "map_type")


class EditedModel:
    """Edits `model` in place, so that onnxruntime can run it between the given places.

    `places` holds three lists of `Place`s in JSON: the feeds, the outputs and the inner tensors.
    Afterwards `fed_names` and `results` name the model's inputs and outputs, and `edits` lists the
    changes for the report.
    """

    def __init__(
        self,
        model: ModelProto,
        ir_version: int,
        opsets: dict[str, int],
        places: list[list[Any]],
        sample: Arrays,
    ) -> None:
        self.edits: list[str] = []
        self._model, self._numbers = model, count()
        graph, (feeds, outputs, inner) = model.graph, places
        # The element type that the file gives each output of a graph, by its new name.
        self.declared: dict[str, int] = {}
        self._state_versions(ir_version, opsets)
        variables = self._number(graph, ChainMap())
        heads = [output.name for output in graph.output]

        def tensor(origin: list[Any], port: int) -> str:
            position, name = origin
            return variables[name] if position < 0 else str(graph.node[position].output[port])

        wanted = [tensor(at, port) if head is None else heads[head] for at, port, head in outputs]
        computed = [tensor(at, port) for at, port, _ in inner]
        fed = {tensor(at, port): f"fed{n}" for n, (at, port, _) in enumerate(feeds)}
        self.edits += [f"fed the output of {name}" for (at, name), *_ in feeds if at >= 0]
        self.fed_names = list(fed.values())
        for each in _graphs(graph):
            for node in each.node:
                node.input[:] = [fed.get(name, name) for name in node.input]
        # A sequence or a map keeps its declared type: its sample is JSON text.
        declared = {fed.get(info.name): deepcopy(info.type) for info in graph.input}
        self._containers = {
            name: kind for name, kind in declared.items() if kind.WhichOneof("value") in _CONTAINERS
        }
        self._set_ends(sample, [*(fed.get(name, name) for name in wanted), *computed])
        self.results = [output.name for output in graph.output]
        self._mend_operators()
        types = [t.data_type for each in _graphs(graph) for t in each.initializer]
        self.float16 = TensorProto.FLOAT16 in types or any(x.dtype == "float16" for x in sample)

    def _state_versions(self, ir_version: int, opsets: dict[str, int]) -> None:
        model = self._model
        stated = _imports(model)
        if stated != opsets:
            self.edits.append(f"read it under opset {opsets.get('')}")
        for owner in (model, *model.functions):
            # A function keeps a default opset of its own, and may use all that the model imports.
            own = _imports(owner).get("")
            imports = opsets | {"": own} if own and own != stated.get("") else opsets
            del owner.opset_import[:]
            owner.opset_import.extend(helper.make_opsetid(*each) for each in imports.items())
        outer = [*model.graph.node, *(node for each in model.functions for node in each.node)]
        inner = (each for node in outer for sub in _subgraphs(node) for each in _graphs(sub))
        for node in [*outer, *(node for graph in inner for node in graph.node)]:
            if node.domain == "ai.onnx":
                node.domain = ""
        if model.ir_version > ir_version:
            self.edits.append(f"read IR version {model.ir_version} as {ir_version}")
        model.ir_version = max(4, ir_version)

    def _number(self, graph: GraphProto, around: ChainMap[str, str]) -> dict[str, str]:
        """Give every definition of a tensor a unique name, in the subgraphs too.

        Return the new name for each old name of an input or an initializer. `around` has the new
        names of the enclosing graphs.
        """
        stored = [*graph.initializer, *(each.values for each in graph.sparse_initializer)]
        variables: dict[str, str] = {}
        for group in (graph.input, stored):
            seen = set()
            # The last, as in onnxruntime. The repair keeps the first, so a difference shows.
            for each in reversed(group):
                fresh = f"t{next(self._numbers)}"
                name = each.name
                if name in seen:
                    self.edits.append(f"took the last definition of {name}")
                    each.name = fresh
                else:
                    # An initializer that is also listed as an input gets that input's new name.
                    each.name = variables.setdefault(name, fresh)
                seen.add(name)
        made = [[(name, f"t{next(self._numbers)}") for name in node.output] for node in graph.node]
        history: dict[str, list[str]] = {}
        # A name that is read too early means what defines it later.
        later = {old: new for pairs in reversed(made) for old, new in pairs}
        visible = ChainMap(dict(variables), *around.maps, later)
        for node, pairs in zip(graph.node, made, strict=True):
            node.name = ""
            node.input[:] = [visible[name] if name else "" for name in node.input]
            for inner in _subgraphs(node):
                self._number(inner, visible)
            node.output[:] = [new if old else "" for old, new in pairs]
            for old, new in pairs:
                if old and old in visible.maps[0]:
                    self.edits.append(f"read {old} as its latest definition")
                visible[old] = new
                history.setdefault(old, []).append(new)
        read = {name for each in _graphs(graph) for node in each.node for name in node.input}
        listings = Counter(output.name for output in graph.output)
        _read_overwritten(graph, [history[name] for name in history if listings[name] < 2], read)
        # An output that is listed several times stands for as many definitions, in their order.
        for name, listed in listings.items():
            meanings = history.get(name, [])
            unread = [each for each in meanings if each not in read]
            if listed == 1 or len(meanings) < 2:
                meanings = [visible[name]] * listed
            history[name] = unread if listed > 1 and len(unread) == listed else meanings
        for output in graph.output:
            output.name = history[output.name].pop(0)
            self.declared[output.name] = output.type.tensor_type.elem_type
            output.ClearField("type")
        if len(around.maps) > 1:  # The main graph keeps its order until the places are found.
            _replace_nodes(graph, _in_order(graph, range(len(graph.node))))
        if graph.value_info:
            self.edits.append("ignored the recorded shapes")
        del graph.value_info[:]
        return variables

    def _set_ends(self, sample: Arrays, results: list[str]) -> None:
        """Declare the graph's inputs and outputs, and keep only the needed nodes, sorted."""
        graph = self._model.graph
        del graph.input[:], graph.output[:]
        for name, values in zip(self.fed_names, sample, strict=True):
            dtype = np.dtype(object) if values.dtype.kind == "U" else values.dtype
            code = helper.np_dtype_to_tensor_dtype(dtype)
            kind = self._containers.get(name) or helper.make_tensor_type_proto(code, values.shape)
            graph.input.append(helper.make_value_info(name, kind))
        zip_maps = {node.output[0]: node for node in graph.node if node.op_type == "ZipMap"}
        for number, name in enumerate(results):
            # No Identity takes the sequence of maps that a ZipMap gives.
            if maker := zip_maps.get(name):
                graph.node.add().CopyFrom(maker)
                graph.node[-1].output[0] = f"result{number}"
            else:
                graph.node.add(op_type="Identity", input=[name], output=[f"result{number}"])
            graph.output.add(name=f"result{number}")
            self.declared[f"result{number}"] = self.declared.get(name, 0)
        nodes = _in_order(graph, range(len(graph.node) - len(results), len(graph.node)))
        if left_out := len(graph.node) - len(nodes):
            self.edits.append(f"left out the nodes that the outputs do not need ({left_out})")
        _replace_nodes(graph, nodes)

    def _mend_operators(self) -> None:
        """Mend the BatchNormalization and PRelu nodes, then make all input sizes dynamic."""
        graph = self._model.graph
        nodes = [node for each in _graphs(graph) for node in each.node]
        if any(
            n.op_type == "PRelu" or any(a.name == "spatial" for a in n.attribute) for n in nodes
        ):
            shapes = _shapes(infer_shapes(self._model).graph)
            for each in reversed(list(_graphs(graph))):
                _replace_nodes(each, [new for n in each.node for new in self._mended(n, shapes)])
        # The first sample's sizes served the edits. Other samples have others.
        for info in graph.input:
            for dim in info.type.tensor_type.shape.dim:
                dim.Clear()

    def _mended(self, node: NodeProto, shapes: dict[str, list[int]]) -> Iterator[NodeProto]:
        """Yield the nodes that replace `node`: any new ones that it needs, and then itself."""
        data, second = (shapes.get(name, []) for name in [*node.input, "", ""][:2])
        names = [each.name for each in node.attribute]
        if node.op_type == "BatchNormalization" and "spatial" in names and len(second) == 1:
            spatial = names.index("spatial")
            if node.attribute[spatial].i == 0:
                self.edits.append("read spatial=0 as 1")
            del node.attribute[spatial]
        is_old = any(not each.domain and each.version < 7 for each in self._model.opset_import)
        is_by_channel = len(data) > 2 and second == data[1:2] and second != [1]
        if node.op_type == "PRelu" and is_by_channel and (is_old or second != data[-1:]):
            sizes, slope = (f"t{next(self._numbers)}" for _ in range(2))
            shape = numpy_helper.from_array(np.array([-1] + [1] * (len(data) - 2), np.int64))
            yield helper.make_node("Constant", [], [sizes], value=shape)
            yield helper.make_node("Reshape", [node.input[1], sizes], [slope])
            node.input[1] = slope
            self.edits.append("laid PRelu's slopes along the channels")
        yield node


def all_nodes(model: ModelProto) -> Iterator[NodeProto]:
    """Yield the nodes of a model's graph and of its subgraphs, at any depth."""
    return (node for graph in _graphs(model.graph) for node in graph.node)


def _read_overwritten(graph: GraphProto, histories: list[list[str]], read: set[str]) -> None:
    """Give each definition that was overwritten unread to the first reader of the next one.

    That changes nothing if the two are copies. If they are not, the file does not say which one
    the reader means, and the export's choice must not be confirmed.
    """
    unread = {new: old for names in histories for old, new in pairwise(names) if old not in read}
    for node in graph.node if unread else ():
        node.input[:] = [unread.pop(name, name) for name in node.input]


def _subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def _graphs(graph: GraphProto) -> Iterator[GraphProto]:
    yield graph
    for inner in (inner for node in graph.node for inner in _subgraphs(node)):
        yield from _graphs(inner)


def _reads(node: NodeProto) -> list[str]:
    """Return the names that a node reads, with all that are read within its subgraphs."""
    graphs = [each for inner in _subgraphs(node) for each in _graphs(inner)]
    inner = (name for each in graphs for n in each.node for name in n.input)
    return [
        *filter(None, node.input),
        *filter(None, inner),
        *(o.name for g in graphs for o in g.output),
    ]


def _imports(owner: ModelProto | FunctionProto) -> dict[str, int]:
    """Return the opset of each domain. Of several for the default domain, the highest counts."""
    entries = sorted(owner.opset_import, key=lambda each: each.version)
    return {"" if each.domain == "ai.onnx" else each.domain: each.version for each in entries}


def _in_order(graph: GraphProto, places: range) -> list[NodeProto]:
    """Return the nodes at `places` and all that they need, each after those that it reads."""
    makers = {name: place for place, node in enumerate(graph.node) for name in node.output}
    order: dict[int, None] = {}
    # A depth-first search. A node comes up again as ready once all that it reads is placed.
    pending = [(place, False) for place in reversed(places)]
    while pending:
        place, is_ready = pending.pop()
        if is_ready:
            order[place] = None
        elif place not in order:
            pending.append((place, True))
            pending += [(makers[n], False) for n in _reads(graph.node[place]) if n in makers]
    return [graph.node[place] for place in order]


def _replace_nodes(graph: GraphProto, nodes: list[NodeProto]) -> None:
    # The nodes may belong to the list that is about to be cleared, so copy them first.
    copies = GraphProto(node=nodes)
    del graph.node[:]
    graph.node.extend(copies.node)


def _shapes(graph: GraphProto) -> dict[str, list[int]]:
    """Return the recorded shape of each tensor, in subgraphs too. An unknown size is 0."""
    shapes = {}
    for each in _graphs(graph):
        for info in (*each.input, *each.value_info, *each.output):
            shapes[info.name] = [dim.dim_value for dim in info.type.tensor_type.shape.dim]
        shapes |= {tensor.name: list(tensor.dims) for tensor in each.initializer}
    return shapes
