"""Warn of a BytePS broadcast that adds the workers' values up."""

from collections.abc import Iterator

from modelfix.core.findings import Finding, Rule, counted, listed
from modelfix.core.options import Options
from modelfix.formats.tensorflow.graph.collectives import is_byteps_broadcast, is_root
from modelfix.formats.tensorflow.graph.model import TensorFlowModel
from modelfix.transforms.steps import step

RULE = Rule(
    "MF122",
    "doubling-broadcast",
    """BytePS broadcasts by a sum, after all ranks but the root have zeroed their variables.

The root's graph has no zeroing. If every worker loads that graph and runs its broadcast, each
weight is multiplied by the number of workers. Restore the checkpoint on every worker and leave the
broadcast out, or let each rank load the graph that it saved.""",
    severity="warning",
    optional=True,
)


@step(RULE, order=120)
def warn_of_doubling(model: TensorFlowModel, options: Options) -> Iterator[Finding]:
    """Yield a warning if the graph has the root rank's BytePS broadcasts."""
    nodes = (node for graph in model.all_graphs() for node in graph.nodes)
    if names := [node.name for node in nodes if is_byteps_broadcast(node) and is_root(node)]:
        message = (
            f"this is the root's graph: on two workers, its {counted(len(names), 'broadcast')} "
            f"would double the weights\n{listed(names)}\n"
            "Restore the checkpoint on every worker, and do not run them"
        )
        yield RULE.unfixed(message, names)
