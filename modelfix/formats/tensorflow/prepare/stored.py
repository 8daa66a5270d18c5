"""What the variables and the lookup tables hold when a run starts."""

from collections.abc import Sequence

from modelfix.core.graph import Graph, Node, Weight
from modelfix.formats.tensorflow.graph.averages import shadows
from modelfix.formats.tensorflow.graph.calls import every_node, outer_values
from modelfix.formats.tensorflow.graph.constants import Array, Constants
from modelfix.formats.tensorflow.graph.kinds import TABLE_FILLS, TABLES
from modelfix.formats.tensorflow.graph.model import TensorFlowModel
from modelfix.formats.tensorflow.graph.nodes import attribute_value, text
from modelfix.formats.tensorflow.graph.variables import initial_values, source_of
from modelfix.formats.tensorflow.graph.weights import ComputedWeight, TensorWeight

Table = tuple[Array, Array]


def start_values(model: TensorFlowModel, ema: bool) -> dict[Node, Weight]:
    """Return each variable's value after a restore. A local variable starts anew."""
    averages, initial = shadows(model) if ema else {}, initial_values(model.graph.nodes)
    constants, found = Constants(), dict[Node, Weight]()
    for variable in model.graph.variables:
        weight = averages.get(variable, variable.weight)
        if isinstance(weight, TensorWeight) and not isinstance(weight, ComputedWeight):
            found[variable] = weight.part(model.restored[variable].part)
        elif variable in model.local_variables and variable in initial:
            values = constants.of(initial[variable])
            if values is not None:
                key, dtype = variable.name, variable.dtype or ""
                found[variable] = ComputedWeight(key, key, values.shape, dtype, values)
    return found


def table_contents(nodes: Sequence[Node]) -> dict[str, Table]:
    """Return the keys and values of each lookup table that is filled from constants, by name."""
    constants, found = Constants(), {}
    for node in nodes:
        if node.op in TABLE_FILLS and (table := source_of(node.inputs[0])).op in TABLES:
            keys, values = map(constants.of, node.inputs[1:3])
            if keys is not None and values is not None and keys.shape == values.shape:
                found[_identity_of(table)] = keys.ravel(), values.ravel()
    return found


def attach_tables(graph: Graph, contents: dict[str, Table]) -> None:
    """Give each lookup its table, as the attributes `_keys` and `_values`."""
    outer = outer_values(graph)
    for node in every_node(graph):
        if node.op in ("LookupTableFind", "LookupTableFindV2", "LookupTableSizeV2"):
            table = contents.get(_identity_of(source_of(node.inputs[0], outer)))
            if table:
                node.attributes["_keys"], node.attributes["_values"] = map(attribute_value, table)


def _identity_of(table: Node) -> str:
    return text(table, "shared_name") or table.name
