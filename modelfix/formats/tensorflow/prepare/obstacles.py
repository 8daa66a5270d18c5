"""What a prepared graph still holds that ONNX cannot, or that a user should know of."""

import re
from collections import defaultdict
from collections.abc import Iterator

from modelfix.core.faults import RANDOM_AT_INFERENCE, UNSUPPORTED_OPERATOR
from modelfix.core.findings import Finding, counted, listed
from modelfix.core.graph import Graph, Node, downstream
from modelfix.formats.tensorflow import faults
from modelfix.formats.tensorflow.graph.calls import every_node, with_bodies
from modelfix.formats.tensorflow.graph.collectives import is_collective, is_replaceable
from modelfix.formats.tensorflow.graph.constants import Constants
from modelfix.formats.tensorflow.graph.cuts import cut_advice
from modelfix.formats.tensorflow.graph.kinds import is_random, reaches_outside
from modelfix.formats.tensorflow.graph.library import definition
from modelfix.formats.tensorflow.graph.model import TensorFlowModel
from modelfix.formats.tensorflow.prepare.statistics import is_fused_on_batch


def obstacles(model: TensorFlowModel, graph: Graph) -> Iterator[Finding]:
    """Yield a finding for each kind of node that stops the export, or that needs a warning."""
    nodes = [*every_node(graph)]
    sized = [node for node in nodes if is_collective(node) and is_replaceable(node)]
    if sized:
        message = (
            f"the outputs depend on the number of workers, at {_described(sized)}\n"
            "The graph does not hold it: pass --world-size N"
        )
        yield faults.UNKNOWN_WORLD_SIZE.unfixed(message, _names(sized))
    if unknown := [node for node in nodes if not definition(node.op) and node not in sized]:
        message = (
            f"the outputs need what stock TensorFlow lacks: {_described(unknown)}\n"
            f"{cut_advice(graph, {*unknown})}"
        )
        yield UNSUPPORTED_OPERATOR.unfixed(message, _names(unknown))
    needed = {node.op for node in unknown}
    spare = [
        node
        for each in model.all_graphs()
        for node in each.nodes
        if not (definition(node.op) or node.op in model.functions or is_collective(node))
        and node.op not in needed
    ]
    if spare:
        message = (
            f"the outputs do not need these, which stock TensorFlow lacks: {_described(spare)}\n"
            "To load the repaired graph, import the library that registers them"
        )
        yield UNSUPPORTED_OPERATOR.unfixed(message, _names(spare), "warning")
    # `Tables.attach` has given `_keys` to each lookup whose table is a constant.
    lookups = (n for n in nodes if n.op.startswith("LookupTable") and "_keys" not in n.attributes)
    if outside := [*lookups, *(node for node in nodes if reaches_outside(node.op))]:
        message = (
            "the outputs need files, Python, a queue, a table that is no constant, or the network: "
            f"{_described(outside)}\n{cut_advice(graph, {*outside})}"
        )
        yield faults.REACHES_OUTSIDE.unfixed(message, _names(outside))
    if training := [node for node in nodes if _uses_batch_statistics(node)]:
        message = (
            f"{counted(len(training), 'batch normalisation')} hard-wired to training: "
            f"{listed(_names(training))}\nOne example's result depends on the others in its batch"
        )
        yield faults.BATCH_STATISTICS.unfixed(message, _names(training))
    if draws := [node for node in nodes if is_random(node)]:
        message = (
            f"the outputs depend on random draws, at {_described(draws)}\n"
            "Those outputs are not compared. To fix a draw, make it an --input"
        )
        yield RANDOM_AT_INFERENCE.unfixed(message, _names(draws))


def random_nodes(graph: Graph) -> set[Node]:
    """Return the nodes whose values depend on a random draw."""
    return downstream(graph, (n for n in graph.nodes if any(map(is_random, with_bodies([n])))))


def _uses_batch_statistics(node: Node) -> bool:
    if node.op == "Mean" and re.search("moments(_[0-9]+)?/mean$", node.name):
        axes = Constants().of(node.inputs[1])
        return axes is not None and 0 in axes
    return is_fused_on_batch(node)


def _names(nodes: list[Node]) -> list[str]:
    return [node.name for node in nodes]


def _described(nodes: list[Node]) -> str:
    by_op = defaultdict(list)
    for node in nodes:
        by_op[node.op].append(node.name)
    return listed([f"{op} ({listed(names[:3])})" for op, names in by_op.items()])
