"""Merge the other replicas' variables and towers into the first one's."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from modelfix.core.findings import Finding, Rule, counted, listed
from modelfix.core.graph import Graph, Node, Value
from modelfix.core.options import Options
from modelfix.formats.tensorflow.graph.calls import passed_values
from modelfix.formats.tensorflow.graph.constants import Constants
from modelfix.formats.tensorflow.graph.editing import (
    become,
    become_inert,
    merge,
    put_in_order,
    rewire,
)
from modelfix.formats.tensorflow.graph.kinds import ASSIGNS, INCREMENTS, VARIABLES, is_write
from modelfix.formats.tensorflow.graph.model import TensorFlowModel
from modelfix.formats.tensorflow.graph.native import arguments_of, function_of
from modelfix.formats.tensorflow.graph.nodes import attribute, called_functions
from modelfix.formats.tensorflow.graph.variables import behind_identities, source_of
from modelfix.formats.tensorflow.transforms.tower_scopes import TowerScopes
from modelfix.formats.tensorflow.transforms.towers import Towers
from modelfix.transforms.steps import step

RULE = Rule(
    "MF111",
    "replicas",
    """The graph was saved under a `tf.distribute` strategy, with variables and towers by replica.

The copies `x/replica_1` are merged into `x`. A sync-on-read variable holds what a cross-replica
read gave: the sum, the mean or the first replica's value. As it was, TensorFlow loads a summed
variable doubled on one device.

The other towers go, with their inputs. The graph then computes what it did when every replica had
the first one's batch and random draws, so a sum over two replicas is twice the first's value. They
stay, on the one set of variables, if a flag or a signature names a tensor of theirs, or if they
compute something else than the first, as on the parts of a split input. The export is made from the
graph with its towers, so each replica that the outputs need keeps its input there.""",
)

_TWIN = re.compile(r"(.*)/replica_([1-9][0-9]*)")
# The values of `tf.VariableSynchronization.ON_READ` and `tf.VariableAggregation.SUM`.
_ON_READ, _SUM = 3, 1


class _Copy(NamedTuple):
    """One replica's copy of a variable. `primary` is the first replica's."""

    primary: Node
    replica: int


# Maps a graph's variables, or a function's arguments, to the copies that they are.
Copies = Mapping[Node, _Copy]


@step(RULE, order=150)
def merge_replicas(model: TensorFlowModel, options: Options) -> Iterator[Finding]:
    """Merge the replicas' variables and towers into the first's, and yield what was done."""
    variables = {node.name: node for node in model.graph.nodes if node.op in VARIABLES}
    copies: dict[Node, _Copy] = {}
    for node in variables.values():
        match = _TWIN.fullmatch(node.name)
        if match and (primary := variables.get(match[1])) and _is_twin(model, node, primary):
            copies |= {primary: _Copy(primary, 0), node: _Copy(primary, int(match[2]))}
    twins = {node: copy.primary for node, copy in copies.items() if copy.replica}
    counts = Counter(copy.primary for copy in copies.values())
    has_run = any(map(_has_towers, model.functions.values()))
    scopes = _scopes(model, copies, variables) if twins or has_run else {}
    summed = _summed(model, twins, scopes, counts)
    is_strategy = any(copy.replica for own in scopes.values() for copy in own.values()) or any(
        node.op == "MultiDeviceIterator" for node in model.graph.nodes
    )
    captured = sum(_other_reads(graph, own) for graph, own in scopes.items() if function_of(graph))
    for graph, own in scopes.items():
        _keep_first_replica(graph, own, summed, counts)
    merge(model.graph, twins)
    for saved in model.objects.nodes if twins else ():
        if saved.HasField("variable"):
            saved.variable.ClearField("experimental_distributed_variable_components")
    removed, obstacles = _remove_towers(model, options, is_strategy)
    if not (twins or removed or captured):
        return
    for graph in model.all_graphs():
        put_in_order(graph)
    lines = [
        f"merged {counted(len(twins), 'twin')} of variables and "
        f"{counted(removed or captured, 'node')} of other replicas into the first"
    ]
    if names := sorted(node.name for node in summed & counts.keys()):
        lines.append(f"These now hold the sum over the replicas: {listed(names)}")
    if model.has_merged_inputs:
        lines.append("In the repair, every replica counts as having had the first one's input")
    if obstacles and is_strategy:
        lines.append(f"Towers stay where the first cannot stand for them: {listed(obstacles)}")
    yield RULE.fixed("\n".join(lines), dict.fromkeys(node.name for node in twins.values()))


def _remove_towers(
    model: TensorFlowModel, options: Options, is_strategy: bool
) -> tuple[int, list[str]]:
    """Remove the other replicas' towers from each graph where that is possible.

    Return the number of nodes removed, and for each graph that keeps its towers, the name of the
    node that is the cause.
    """
    flags = (*(each.name for each in options.inputs), *options.outputs, *options.constants)
    named = model.signature_nodes() | {v.node for text in flags if (v := model.tensor(text))}
    removed, obstacles = 0, []
    for graph in model.all_graphs():
        towers = Towers(model, graph, named, is_strategy)
        if obstacle := towers.obstacle():
            obstacles.append(obstacle.name)
        else:
            model.has_merged_inputs |= towers.have_own_inputs
            removed += towers.remove()
    return removed, obstacles


def _has_towers(graph: Graph) -> bool:
    scopes = TowerScopes(graph, is_strategy=True)
    return any(scopes.replica(node.name) for node in graph.nodes)


def _is_twin(model: TensorFlowModel, node: Node, primary: Node) -> bool:
    """Return whether a variable is a replica's copy of `primary`.

    One that has its own tensor in the checkpoint is not, whatever its name.
    """
    alike = all(attribute(node, key) == attribute(primary, key) for key in ("dtype", "shape"))
    return alike and node.weight in (None, primary.weight)


def _scopes(
    model: TensorFlowModel, copies: Copies, variables: Mapping[str, Node]
) -> dict[Graph, Copies]:
    """Return, for the graph and its functions, which variables or arguments are which copy.

    Variables are followed into the functions that are called with them or have captured them. A
    SavedModel without `x/replica_1` copies has captured the one variable once for each replica.
    """
    scopes: dict[Graph, Copies] = {model.graph: copies}
    for name, concrete in model.objects.concrete_functions.items():
        if (function := model.functions.get(name)) and concrete.bound_inputs:
            captured = arguments_of(function)[-len(concrete.bound_inputs) :]
            seen: Counter[int] = Counter()
            own = {}
            for argument, number in zip(captured, concrete.bound_inputs, strict=False):
                if primary := variables.get(model.objects.nodes[number].variable.name):
                    own[argument] = _Copy(primary, seen[number])
                    seen[number] += 1
            scopes[function] = own
    pending = [*scopes]
    for graph in pending:
        for node in graph.nodes:
            for _, name in called_functions(node):
                if (function := model.functions.get(name)) and not scopes.get(function):
                    pairs = zip(arguments_of(function), passed_values(node), strict=False)
                    given = ((argument, scopes[graph].get(source_of(v))) for argument, v in pairs)
                    scopes[function] = {argument: copy for argument, copy in given if copy}
                    if scopes[function]:
                        pending.append(function)
    return scopes


def _other_reads(function: Graph, copies: Copies) -> int:
    """Return how many nodes of a function use the copy of a replica other than the first."""
    others = {argument for argument, copy in copies.items() if copy.replica}
    return sum(any(value.node in others for value in node.inputs) for node in function.nodes)


def _total_of(node: Node, copies: Copies, counts: Counter[Node]) -> Node | None:
    """Return the variable whose copies a node adds up, each exactly once, or None."""
    if node.op != "AddN":
        return None
    reads = (behind_identities(value).node for value in node.inputs)
    found = {
        copies.get(source_of(read.inputs[0]) if read.op == "ReadVariableOp" else read)
        for read in reads
    }
    primaries = {copy and copy.primary for copy in found}
    primary = primaries.pop() if len(primaries) == 1 else None
    return primary if primary and len(found) == len(node.inputs) == counts[primary] else None


def _summed(
    model: TensorFlowModel,
    twins: Mapping[Node, Node],
    scopes: Mapping[Graph, Copies],
    counts: Counter[Node],
) -> set[Node]:
    """Return the variables whose value is the sum of their replicas' copies.

    A SavedModel's objects record that. TensorFlow 1 does not, but its saver divides such a sum
    among the replicas. With neither, the sign is an AddN of the copies that nothing divides.
    """
    stated = {
        saved.variable.name
        for saved in model.objects.nodes
        if (saved.variable.synchronization, saved.variable.aggregation) == (_ON_READ, _SUM)
    }
    summed = {v for v in model.graph.variables if v.op in VARIABLES and v.name in stated}
    summed.update(v for v in twins.values() if model.restored[v].shared_out)
    if not model.saved and not model.objects.nodes:
        for graph, copies in scopes.items():
            readers = graph.readers()
            totals = (n for n in graph.nodes if all(r.op != "RealDiv" for r, _ in readers[n]))
            summed.update(filter(None, (_total_of(node, copies, counts) for node in totals)))
    return summed


def _keep_first_replica(
    graph: Graph, copies: Copies, summed: set[Node], counts: Counter[Node]
) -> None:
    """Edit a graph's reads and writes so that one variable can stand for all its copies."""
    constants = Constants()
    for node in graph.nodes:
        copy = copies.get(source_of(node.inputs[0])) if is_write(node) else None
        if copy and copy.replica:
            # Every replica's increment of a sum still counts. Its other writes are repeats.
            if not (copy.primary in summed and node.op in INCREMENTS):
                become_inert(node)
        elif copy and copy.primary in summed and node.op in ASSIGNS:
            # The one variable gets the whole sum, and not one replica's share of it.
            share = behind_identities(node.inputs[1]).node
            count = counts[copy.primary] or 1
            factor = {"Mul": 1 / count, "RealDiv": count}.get(share.op)
            if factor and abs((constants.scalar(share.inputs[1]) or 0) - factor) < 1e-6:
                node.inputs[1] = share.inputs[0]
        elif _total_of(node, copies, counts) in summed:
            become(node, "Identity", node.inputs[0])
    if function_of(graph):
        firsts = {copy.primary: Value(node) for node, copy in copies.items() if not copy.replica}
        others = ((node, firsts.get(copy.primary)) for node, copy in copies.items() if copy.replica)
        rewire(graph, {Value(node): first for node, first in others if first})
