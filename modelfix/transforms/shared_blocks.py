"""Give each call of a shared block names of its own."""

from collections.abc import Iterator

from modelfix.core.findings import Finding, Rule, counted, listed
from modelfix.core.graph import Model
from modelfix.core.options import Options
from modelfix.transforms.blocks import shared_blocks
from modelfix.transforms.names import Namespace
from modelfix.transforms.steps import step

RULE = Rule(
    "MF102",
    "shared-block",
    """A block is called several times, and every call has the same node names.

One Dense on two inputs, a siamese tower and an unrolled cell all do this. MXNet 1.3 cannot import
such a file ("There are multiple outputs with name"), and its ONNX exporter turns `f(f(x))` into
`f(x)`. modelfix names each further call as a copy: `dense0_fwd`, `dense0_fwd_call2`. All copies
still read the one set of parameters; `--untie` gives each its own.""",
    optional=True,
)


@step(RULE, order=600)
def name_calls(model: Model, options: Options) -> Iterator[Finding]:
    """Add `_call2`, `_call3`... to the names in later calls, and yield a finding per block."""
    for graph in model.graphs():
        blocks = shared_blocks(graph)
        if not blocks:
            continue
        names = Namespace(model, graph)
        for block in blocks:
            first, *later = block.calls
            # A block can hold one name twice; the rule for duplicates sees to that afterwards.
            suffixes = [names.suffix(call, "call") for call in later]
            for call, suffix in zip(later, suffixes, strict=True):
                for node in call:
                    model.rename(node, node.name + suffix)
            message = (
                f"{block.name} ({counted(len(first), 'node')}) is called {len(block.calls):,} "
                f"times under the same names\nEach call is now its own copy ({listed(suffixes)}), "
                f"on the same {counted(len(block.parameters), 'weight')}"
            )
            yield RULE.fixed(message, [node.name for node in first])
