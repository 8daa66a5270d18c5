"""Work out what a SavedModel's `main_op` does to the variables. Every loader runs it."""

from collections.abc import Mapping

from modelfix.core.graph import Node, Value, Weight, upstream
from modelfix.formats.tensorflow.graph.calls import drop_control_edges, expanded, prune
from modelfix.formats.tensorflow.graph.constants import Constants
from modelfix.formats.tensorflow.graph.editing import Editor, ancestors
from modelfix.formats.tensorflow.graph.kinds import VARIABLES
from modelfix.formats.tensorflow.graph.model import TensorFlowModel
from modelfix.formats.tensorflow.graph.weights import ComputedWeight
from modelfix.formats.tensorflow.prepare.branches import remove_dead_branches
from modelfix.formats.tensorflow.prepare.freezing import freeze, retype
from modelfix.formats.tensorflow.prepare.state import plan_assigns, writes_of


def main_op_results(
    model: TensorFlowModel, stored: Mapping[Node, Weight]
) -> tuple[dict[Node, Weight], list[Node]]:
    """Return the variables' new values, and the variables whose new value is no constant."""
    main_op = model.main_op()
    if not main_op or not any(node.op in VARIABLES for node in ancestors([main_op])):
        return {}, []
    graph, copies = expanded(model.graph, model.functions)
    editor = Editor(graph)
    done = editor.add(Node("NoOp", "done", control_inputs=[copies[main_op]]))
    graph.outputs = [Value(done)]
    prune(graph)
    written = writes_of(graph)
    variables = [node for node in model.graph.variables if copies[node] in written]
    graph.outputs = [editor.beside(done)("Identity", Value(copies[node])) for node in variables]
    for output in graph.outputs:
        output.node.control_inputs = [done]

    plan = plan_assigns(graph)
    freeze(
        [node for node in graph.nodes if node.op in VARIABLES],
        {copies[node]: weight for node, weight in stored.items()},
    )
    plan.apply()
    retype(graph)
    remove_dead_branches(graph)
    drop_control_edges(graph)
    constants, changed, unknown = Constants(), dict[Node, Weight](), []
    for variable, output in zip(variables, graph.outputs, strict=True):
        values = constants.of(output)
        if values is None or not upstream([output.node]).isdisjoint(plan.doubts):
            unknown.append(variable)
        else:
            key, dtype = variable.name, variable.dtype or ""
            changed[variable] = ComputedWeight(key, key, values.shape, dtype, values)
    return changed, unknown
