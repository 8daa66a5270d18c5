"""Replace a distribution strategy's collectives by arithmetic."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial, reduce
from itertools import cycle, islice

from modelfix.core.findings import Finding, Rule, counted, listed
from modelfix.core.graph import Graph, Node, Value
from modelfix.core.options import Options
from modelfix.formats.tensorflow.graph.constants import Constants
from modelfix.formats.tensorflow.graph.editing import Editor, Formula, become, int32, put_in_order
from modelfix.formats.tensorflow.graph.model import TensorFlowModel
from modelfix.formats.tensorflow.graph.nodes import attribute, text, type_of
from modelfix.transforms.steps import step

RULE = Rule(
    "MF112",
    "strategy-collectives",
    """A `tf.distribute` strategy left NCCL or collective operators in the graph.

NCCL has no kernel for a CPU, so the graph cannot be restored on one, and a collective waits for
ever for its peers. Each becomes plain arithmetic on the inputs of all its members. Members that ran
on other machines count as having had the same input.""",
)

_MEMBERS = ("NcclAllReduce", "CollectiveReduce", "CollectiveGather", "CollectiveBcast")
_OPERATORS = {
    **dict.fromkeys(("sum", "add"), "AddV2"),
    **dict.fromkeys(("prod", "mul"), "Mul"),
    "min": "Minimum",
    "max": "Maximum",
}


@step(RULE, order=140)
def compute_locally(model: TensorFlowModel, options: Options) -> Iterator[Finding]:
    """Replace a strategy's collectives by plain arithmetic. Yield a finding if there were any."""
    names = [node.name for graph in model.all_graphs() for node in _replace(graph)]
    if names:
        message = f"replaced {counted(len(names), 'collective operator')} by plain arithmetic"
        yield RULE.fixed(f"{message}: {listed(names)}", names)


def _replace(graph: Graph) -> list[Node]:
    """Replace the collectives of one graph, and return those nodes."""
    editor, constants, replaced = Editor(graph), Constants(), []
    groups = defaultdict(list)
    for node in [*graph.nodes]:
        if node.op in ("NcclReduce", "NcclBroadcast"):
            become(node, "Identity", _combined(editor.beside(node), node, node.inputs))
            replaced.append(node)
        elif node.op.startswith(_MEMBERS) and (group := _group(node, constants)):
            groups[group].append(node)
    for (_, size), members in groups.items():
        tensors = [node.inputs[0] for node in members if "Recv" not in node.op]
        for node in members if tensors else ():
            # Members on other machines are not in the graph, so the local inputs repeat.
            everyone = [*islice(cycle(tensors), size)]
            become(node, "Identity", _combined(editor.beside(node), node, everyone))
            replaced.append(node)
    if replaced:
        put_in_order(graph)
    return replaced


def _group(node: Node, constants: Constants) -> tuple[object, int] | None:
    """Return a key that the members of one collective share, and their number. None if unknown."""
    if node.op == "NcclAllReduce":
        return text(node, "shared_name"), attribute(node, "num_devices")
    numbers = [attribute(node, key) for key in ("group_size", "group_key", "instance_key")]
    if node.op in ("CollectiveReduceV2", "CollectiveGatherV2", "CollectiveBcastSendV2"):
        numbers = [*map(constants.scalar, node.inputs[1:4])]
    elif node.op == "CollectiveBcastRecvV2":
        numbers = [*map(constants.scalar, node.inputs[:3])]
    return None if None in numbers else (tuple(numbers), numbers[0])


def _combined(make: Formula, node: Node, tensors: list[Value]) -> Value:
    """Return the tensor that a collective gives when its members contribute `tensors`."""
    if "Reduce" not in node.op:
        is_joined = "Gather" in node.op and len(tensors) > 1
        return make("ConcatV2", *tensors, int32(0)) if is_joined else tensors[0]
    op = _OPERATORS[(text(node, "reduction") or text(node, "merge_op")).lower()]
    total = reduce(partial(make, op), tensors)
    if text(node, "final_op") != "Div":
        return total
    return make("RealDiv" if type_of(total).is_floating else "Div", total, len(tensors))
