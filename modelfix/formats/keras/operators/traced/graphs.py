"""Lower the TensorFlow graph of one call, with TensorFlow's lowerings, into a Keras export."""

from collections.abc import Mapping, Sequence
from typing import Any

from modelfix.core.findings import listed
from modelfix.core.graph import Node, Value
from modelfix.export.arrays import Array, LazyWeight
from modelfix.export.tensor import Misfit, NeedsOpset, Tensor, Unsupported
from modelfix.formats.keras.operators.registry import Masked
from modelfix.formats.keras.operators.site import Site
from modelfix.formats.tensorflow.graph.calls import drop_control_edges, every_node, expanded, prune
from modelfix.formats.tensorflow.graph.editing import become, become_stored
from modelfix.formats.tensorflow.graph.kinds import is_random
from modelfix.formats.tensorflow.graph.library import module
from modelfix.formats.tensorflow.graph.protos import read_function, read_graph
from modelfix.formats.tensorflow.operators.tracing import NoLowering, Trace, Tracer
from modelfix.formats.tensorflow.operators.values import Operand
from modelfix.formats.tensorflow.prepare.freezing import retype
from modelfix.formats.tensorflow.prepare.records import drop_records
from modelfix.formats.tensorflow.prepare.state import writes_of


class TracedGraph:
    """The graph of one call. Raise `Unsupported` if it keeps state or draws random numbers."""

    def __init__(self, facts: Mapping[str, Any], arrays: Sequence[Array]) -> None:
        graph_def = module("core.framework.graph_pb2").GraphDef.FromString(arrays[0].tobytes())
        functions = {f.signature.name: read_function(f) for f in graph_def.library.function}
        graph = self._graph = expanded(read_graph(graph_def), functions)[0]
        nodes = {node.name: node for node in graph.nodes}
        graph.outputs = [Value(nodes[name]) for name in facts["results"]]
        self._inputs = [nodes[name] for name in facts["inputs"]]
        self._variables = [nodes[name] for name in facts["variables"]]
        self._outputs = facts["outputs"]
        for node in self._variables:
            node.op = "VarHandleOp"
        changing = writes_of(graph)
        for node, array in zip(self._variables, arrays[1:], strict=True):
            weight = LazyWeight.of(array.shape, array.dtype.name, array.view)
            become_stored(node, weight, array.dtype, array.shape)
        retype(graph)
        drop_control_edges(graph)
        prune(graph)
        drop_records(graph)
        needed = [*every_node(graph)]
        # Keras 3 draws with the stateless operators, from a seed that it keeps in a variable.
        if any(is_random(node) or node.op.startswith("StatelessRandom") for node in needed):
            raise Unsupported("it draws random numbers, so no two runs agree")
        if not changing.keys().isdisjoint(needed):
            raise Unsupported("it changes a variable that it reads, and an export keeps no state")
        for node in needed:
            if node.op == "CheckNumerics":
                become(node, "Identity", node.inputs[0])
        self._own_names = {node: node.name for node in needed}

    def lowered(self, site: Site, tensors: Sequence[Tensor]) -> list[Masked]:
        """Return the call's outputs for these inputs."""
        onnx, graph = site.onnx, self._graph
        for node, name in self._own_names.items():
            node.name = f"{site.name}/{name}"
        values: dict[Node, list[Operand]] = {
            node: [x] for node, x in zip(self._inputs, tensors, strict=True)
        }
        for number, node in enumerate(self._variables):
            assert node.weight
            name, weight = f"{site.name}/weight{number}", node.weight
            stored = Tensor(onnx, weight.shape, weight.dtype, name, weight=weight)
            # The calls of a shared layer that have one graph share its weights.
            values[node] = [site.caller.stored.setdefault((site.layer, str(id(node)), ""), stored)]
        trace, position = Trace(onnx), onnx.position
        Tracer(graph, onnx.opset, is_stated=True).lower_all(trace, graph, values)
        onnx.scope, onnx.position = site.name, position
        _raise_faults(trace.faults)
        results = [values[node][port] for node, port in graph.outputs]
        if not all(isinstance(each, Tensor) for each in results):
            raise Unsupported("it gives something other than real tensors")
        masks: list[Any] = [None if mask is None else results[mask] for _, mask in self._outputs]
        return [Masked(results[place], masks[place]) for place, _ in self._outputs]


def _raise_faults(faults: Mapping[Node, Misfit | Unsupported]) -> None:
    if not faults:
        return
    if later := [error for error in faults.values() if isinstance(error, NeedsOpset)]:
        raise max(later, key=lambda error: error.opset)
    reasons = [
        f"TensorFlow's {node.op} has no ONNX form"
        if isinstance(error, NoLowering)
        else f"TensorFlow's {node.op}: {error}"
        for node, error in faults.items()
    ]
    is_misfit = all(isinstance(error, Misfit) for error in faults.values())
    raise (Misfit if is_misfit else Unsupported)(listed([*dict.fromkeys(reasons)], "; "))
