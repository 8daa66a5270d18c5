"""The least edits to an original ONNX model with which onnxruntime runs the exported part."""

from collections import ChainMap, Counter
from collections.abc import Iterator
from itertools import count
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper
from onnx.shape_inference import infer_shapes

from modelfix.validation.child import Arrays


class EditedModel:
    """Edits `model`. The `places` are feeds, outputs and inner tensors, as `Place`s in JSON."""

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
        self._set_ends(sample, [*(fed.get(name, name) for name in wanted), *computed])
        self.results = [output.name for output in graph.output]
        self._mend_operators()
        types = [t.data_type for each in _graphs(graph) for t in each.initializer]
        self.float16 = TensorProto.FLOAT16 in types or any(x.dtype == "float16" for x in sample)

    def _state_versions(self, ir_version: int, opsets: dict[str, int]) -> None:
        model = self._model
        stated = {each.domain: each.version for each in model.opset_import}
        if "ai.onnx" in stated:
            stated[""] = stated.pop("ai.onnx")
        if stated != opsets:
            del model.opset_import[:]
            model.opset_import.extend(helper.make_opsetid(*each) for each in opsets.items())
            self.edits.append(f"read it under opset {opsets.get('')}")
        if model.ir_version > ir_version:
            self.edits.append(f"read IR version {model.ir_version} as {ir_version}")
        model.ir_version = max(4, ir_version)

    def _number(self, graph: GraphProto, around: ChainMap[str, str]) -> dict[str, str]:
        """Give every definition a name of its own. Gives those of the inputs and the weights."""
        stored = [*graph.initializer, *(each.values for each in graph.sparse_initializer)]
        variables: dict[str, str] = {}
        for group in (graph.input, stored):
            seen = set()
            for each in group:
                fresh = f"t{next(self._numbers)}"
                self.edits += [f"took the first definition of {each.name}"] * (each.name in seen)
                name = each.name
                each.name = fresh if name in seen else variables.setdefault(name, fresh)
                seen.add(name)
        made = [[(name, f"t{next(self._numbers)}") for name in node.output] for node in graph.node]
        history: dict[str, list[str]] = {}
        # A name that is read too early means what defines it later.
        later = {old: new for pairs in reversed(made) for old, new in pairs}
        visible = ChainMap(dict(variables), *around.maps, later)
        for node, pairs in zip(graph.node, made, strict=True):
            node.name = ""
            node.input[:] = [name and visible[name] for name in node.input]
            for inner in _subgraphs(node):
                self._number(inner, visible)
            node.output[:] = [old and new for old, new in pairs]
            for old, new in pairs:
                if old and old in visible.maps[0]:
                    self.edits.append(f"read {old} as its latest definition")
                visible[old] = new
                history.setdefault(old, []).append(new)
        read = {name for each in _graphs(graph) for node in each.node for name in node.input}
        for name, listed in Counter(output.name for output in graph.output).items():
            meanings = history.get(name, [])
            unread = [each for each in meanings if each not in read]
            if listed == 1 or len(meanings) < 2:
                meanings = [visible[name]] * listed
            history[name] = unread if listed > 1 and len(unread) == listed else meanings
        for output in graph.output:
            output.name = history[output.name].pop(0)
            output.ClearField("type")
        self.edits += ["ignored the recorded shapes"] * bool(graph.value_info)
        del graph.value_info[:]
        return variables

    def _set_ends(self, sample: Arrays, results: list[str]) -> None:
        graph = self._model.graph
        del graph.input[:], graph.output[:]
        for name, values in zip(self.fed_names, sample, strict=True):
            dtype = np.dtype(object) if values.dtype.kind == "U" else values.dtype
            code = helper.np_dtype_to_tensor_dtype(dtype)
            graph.input.append(helper.make_tensor_value_info(name, code, values.shape))
        for number, name in enumerate(results):
            graph.node.add(op_type="Identity", input=[name], output=[f"result{number}"])
            graph.output.add(name=f"result{number}")
        makers = {name: place for place, node in enumerate(graph.node) for name in node.output}
        order: dict[int, None] = {}
        pending = [(makers[output.name], False) for output in reversed(graph.output)]
        while pending:
            place, is_ready = pending.pop()
            if is_ready:
                order[place] = None
            elif place not in order:
                pending.append((place, True))
                pending += [(makers[n], False) for n in _reads(graph.node[place]) if n in makers]
        if left_out := len(graph.node) - len(order):
            self.edits.append(f"left out the nodes that the outputs do not need ({left_out})")
        _replace_nodes(graph, [graph.node[place] for place in order])

    def _mend_operators(self) -> None:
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
        data, second = (shapes.get(name, []) for name in [*node.input, "", ""][:2])
        names = [each.name for each in node.attribute]
        if node.op_type == "BatchNormalization" and "spatial" in names and len(second) == 1:
            self.edits += ["read spatial=0 as 1"] * (not node.attribute[names.index("spatial")].i)
            del node.attribute[names.index("spatial")]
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
    return (node for graph in _graphs(model.graph) for node in graph.node)


def _subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def _graphs(graph: GraphProto) -> Iterator[GraphProto]:
    yield graph
    for inner in (inner for node in graph.node for inner in _subgraphs(node)):
        yield from _graphs(inner)


def _reads(node: NodeProto) -> list[str]:
    graphs = [each for inner in _subgraphs(node) for each in _graphs(inner)]
    inner = (name for each in graphs for n in each.node for name in n.input)
    return [
        *filter(None, node.input),
        *filter(None, inner),
        *(o.name for g in graphs for o in g.output),
    ]


def _replace_nodes(graph: GraphProto, nodes: list[NodeProto]) -> None:
    copies = GraphProto(node=nodes)
    del graph.node[:]
    graph.node.extend(copies.node)


def _shapes(graph: GraphProto) -> dict[str, list[int]]:
    shapes = {}
    for each in _graphs(graph):
        for info in (*each.input, *each.value_info, *each.output):
            shapes[info.name] = [dim.dim_value for dim in info.type.tensor_type.shape.dim]
        shapes |= {tensor.name: list(tensor.dims) for tensor in each.initializer}
    return shapes
