"""Run a model that onnxruntime does not load as a whole, one node at a time.

Each node runs alone, at an opset where it is valid. Nothing here rewrites a node, so the result is
independent of the repair.
"""

from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    helper,
    numpy_helper,
)
from onnx.external_data_helper import load_external_data_for_model

from modelfix.validation.child import REJECTED, Arrays, ChildError
from modelfix.validation.containers import as_array
from modelfix.validation.references.onnx.lone_nodes import LoneNodes, oldest_common_opset

Values = ChainMap[str, Any]


class Interpreter:
    """Runs `model`, whose nodes are sorted and whose tensors have unique names.

    `declared` has the element types that the file gives its outputs. `stated` is the opset that the
    user says the nodes were written for.
    """

    def __init__(
        self, model: ModelProto, folder: Path, declared: Mapping[str, int], stated: int | None
    ) -> None:
        load_external_data_for_model(model, str(folder))
        self._model, self._declared, self._stated = model, declared, stated
        self._own = _default_opset(model) or 0
        self._functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        self._weights = _arrays(model.graph)
        self._is_settled = bool(stated)
        self.nodes = LoneNodes(model.opset_import)

    def run(self, sample: Arrays) -> Arrays:
        """Return the outputs. Raise `ChildError` if they depend on an opset that nobody stated."""
        results = self._run_at(self._stated or self._own, sample)
        if not self._is_settled:
            self._require_one_meaning(sample, results)
            self._is_settled = True
        return results

    def _run_at(self, opset: int, sample: Arrays) -> Arrays:
        return [*map(as_array, self._graph(self._model.graph, sample, ChainMap(), opset))]

    def _require_one_meaning(self, sample: Arrays, results: Arrays) -> None:
        """Where the file's opset is wrong, see that the oldest which fits gives the same."""
        oldest = oldest_common_opset(self._model)
        if oldest == self._own or not (self.nodes.read_older or oldest > self._own):
            return
        is_random = not _agree(results, self._run_at(self._own, sample))
        if not is_random and not _agree(results, self._run_at(oldest, sample)):
            message = f"it gives other numbers at opset {oldest} than at {self._own}"
            raise ChildError(f"{message}: say which was meant with --source-opset")

    def _graph(
        self, graph: GraphProto, inputs: Sequence[Any], around: Values, opset: int
    ) -> Arrays:
        values = around.new_child(dict(zip((i.name for i in graph.input), inputs, strict=False)))
        values.update(self._weights if graph is self._model.graph else _arrays(graph))
        for info in graph.input:
            values[info.name] = self._as_declared(
                values[info.name], info.type.tensor_type.elem_type
            )
        self._nodes(graph.node, values, opset)
        return [
            self._as_declared(values[info.name], self._declared.get(info.name, 0), is_output=True)
            for info in graph.output
        ]

    def _as_declared(self, value: Any, code: int, is_output: bool = False) -> Any:
        """Return a value in its declared type. An output's is trusted only after a promotion."""
        if code in (0, TensorProto.STRING) or (is_output and not self.nodes.has_promoted):
            return value
        return value.astype(helper.tensor_dtype_to_np_dtype(code), copy=False)

    def _nodes(self, nodes: Iterable[NodeProto], values: Values, opset: int) -> None:
        for node in nodes:
            inputs = [values[name] if name else None for name in node.input]
            results = self._node(node, inputs, values, opset)
            values.update(zip(node.output, results, strict=False))

    def _node(self, node: NodeProto, inputs: list[Any], values: Values, opset: int) -> list[Any]:
        if function := self._functions.get((node.domain, node.op_type, node.overload)):
            return self._call(function, node, inputs, opset)
        graphs = {each.name: each.g for each in node.attribute if each.HasField("g")}
        if node.op_type == "Identity":
            return inputs
        if node.op_type == "If":
            branch = graphs["then_branch" if inputs[0].item() else "else_branch"]
            return self._graph(branch, [], values, opset)
        if node.op_type == "Loop":
            return self._loop(graphs["body"], inputs, values, opset)
        if node.op_type == "Scan":
            return self._scan(node, graphs["body"], inputs, values, opset)
        return self.nodes.run(node, inputs, opset)

    def _call(self, function: FunctionProto, node: NodeProto, inputs: Arrays, opset: int) -> Arrays:
        given = {each.name: each for each in (*function.attribute_proto, *node.attribute)}
        body = GraphProto(node=function.node)
        _bind(body, given)
        values: Values = ChainMap(dict.fromkeys(function.input))
        values.update(zip(function.input, inputs, strict=False))
        own = _default_opset(function)
        self._nodes(body.node, values, own if own and own != self._own else opset)
        return [values[name] for name in function.output]

    def _loop(self, body: GraphProto, inputs: list[Any], values: Values, opset: int) -> Arrays:
        (limit, condition), carried = [*inputs, None][:2], inputs[2:]
        going = np.array(True) if condition is None else condition
        steps = []
        for number in count() if limit is None else range(int(limit.item())):
            if not going.item():
                break
            going, *results = self._graph(body, [np.int64(number), going, *carried], values, opset)
            carried = results[: len(carried)]
            steps.append(results[len(carried) :])
        if not steps and len(body.output) > len(carried) + 1:
            raise ChildError("a loop that makes no step gives no shape to its outputs", REJECTED)
        return [*carried, *map(np.stack, zip(*steps, strict=True))]

    def _scan(
        self, node: NodeProto, body: GraphProto, inputs: Arrays, values: Values, opset: int
    ) -> Arrays:
        given = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        states = len(inputs) - given["num_scan_inputs"]

        def layouts(side: str, number: int) -> Iterable[tuple[int, int]]:
            axes = given.get(f"scan_{side}_axes", [0] * number)
            backwards = given.get(f"scan_{side}_directions", [0] * number)
            return zip(axes, (-1 if each else 1 for each in backwards), strict=True)

        ways = zip(inputs[states:], layouts("input", len(inputs) - states), strict=True)
        carried, steps = inputs[:states], []
        for items in zip(*(np.moveaxis(x, axis, 0)[::way] for x, (axis, way) in ways), strict=True):
            results = self._graph(body, [*carried, *items], values, opset)
            carried = results[:states]
            steps.append(results[states:])
        columns = zip(*steps, strict=True)
        ends = zip(columns, layouts("output", len(body.output) - states), strict=True)
        return [*carried, *(np.stack(column[::way], axis) for column, (axis, way) in ends)]


def _arrays(graph: GraphProto) -> dict[str, Any]:
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}


def _default_opset(owner: ModelProto | FunctionProto) -> int | None:
    return next((each.version for each in owner.opset_import if not each.domain), None)


def _bind(graph: GraphProto, given: Mapping[str, AttributeProto]) -> None:
    """Replace the attributes that refer to a function's own by their values in this call."""
    for node in graph.node:
        for place in reversed(range(len(node.attribute))):
            attribute = node.attribute[place]
            if attribute.ref_attr_name in given:
                name = attribute.name
                attribute.CopyFrom(given[attribute.ref_attr_name])
                attribute.name = name
            elif attribute.ref_attr_name:
                del node.attribute[place]
            elif attribute.HasField("g"):
                _bind(attribute.g, given)


def _largest(values: Any) -> float:
    return float(np.abs(values[np.isfinite(values)]).max(initial=0))


def _agree(ones: Arrays, others: Arrays) -> bool:
    return all(
        one.shape == other.shape
        and (
            np.allclose(one, other, 1e-5, 1e-5 * _largest(one), equal_nan=True)
            if one.dtype.kind == "f"
            else np.array_equal(one, other)
        )
        for one, other in zip(ones, others, strict=True)
    )
