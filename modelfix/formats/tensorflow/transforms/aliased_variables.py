"""Make a copy of each read that would give a variable's later value."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache

from modelfix.core.findings import Finding, Rule, counted, listed
from modelfix.core.graph import Node, Value
from modelfix.core.options import Options
from modelfix.formats.tensorflow.graph.editing import ancestors, sources
from modelfix.formats.tensorflow.graph.kinds import REFERENCE_VARIABLES, is_write
from modelfix.formats.tensorflow.graph.model import TensorFlowModel
from modelfix.formats.tensorflow.graph.native import stored_def
from modelfix.formats.tensorflow.graph.variables import behind_identities, is_set_up, source_of
from modelfix.transforms.steps import step

RULE = Rule(
    "MF114",
    "aliased-variable",
    """An Identity of a reference variable is the variable's own memory, and no copy of it.

So an output that is read before an assign gives the value after it, whatever edges order the two.
The node becomes a Snapshot under the same name. A read and an assign with no order between them
still race.""",
    optional=True,
)


@step(RULE, order=130)
def copy_aliases(model: TensorFlowModel, options: Options) -> Iterator[Finding]:
    """Turn the reads that could show a later write into Snapshots, and yield a finding."""
    nodes, readers = model.graph.nodes, model.graph.readers()
    writes = defaultdict(list)
    for node in nodes:
        if is_write(node) and not is_set_up(node):
            writes[source_of(node.inputs[0])].append(node)
    read = {source for node in nodes for source in sources(node)}
    awaited = {source for node in nodes for source in node.control_inputs}
    signed = model.signature_nodes()
    outputs = signed | {v.node for name in options.outputs if (v := model.tensor(name))}

    @cache
    def before(write: Node) -> tuple[set[Node], set[Node]]:
        """Return all that runs before a write, and the part that a control edge puts there."""
        earlier = ancestors([write])
        return earlier, ancestors(each for node in earlier for each in node.control_inputs)

    def gives_later_value(node: Node, write: Node, is_shared: bool) -> bool:
        # All of a forward pass comes before an optimizer's step, and none of it is read again.
        if node not in awaited and (is_shared or "Apply" in write.op):
            return False
        earlier, ordered = before(write)
        is_seen = node in outputs or any(reader not in earlier for reader, _ in readers[node])
        return node in ordered or (node in earlier and is_seen and not is_shared)

    aliases = []
    # Only the source's Identity nodes count. One that replaced a collective is no real read.
    for node in nodes:
        stored = stored_def(node)
        if not stored or stored.op != "Identity":
            continue
        variable = behind_identities(Value(node)).node
        if node.op != "Identity" or variable.op not in REFERENCE_VARIABLES or not writes[variable]:
            continue
        # Each variable has this one node for all its readers, also those after a write.
        is_shared = node.name == f"{variable.name}/read"
        is_end = node in signed or (node not in read and not is_shared)
        if any(gives_later_value(node, write, is_shared) for write in writes[variable]) or (
            is_end and not ancestors([node]).issuperset(writes[variable])
        ):
            node.op = "Snapshot"
            aliases.append(node.name)
    if aliases:
        message = f"made a copy of {counted(len(aliases), 'read')} of a variable that changes"
        yield RULE.fixed(f"{message}: {listed(aliases)}", aliases)
