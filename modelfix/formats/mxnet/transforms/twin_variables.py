"""Merge the Variables that share a name."""

from collections.abc import Iterator

from modelfix.core.findings import Finding, Rule, shape_text
from modelfix.core.graph import Model, Node, Role
from modelfix.core.options import Options
from modelfix.core.shapes import combined, compatible
from modelfix.transforms.names import same_named
from modelfix.transforms.steps import step

RULE = Rule(
    "MF103",
    "twin-variables",
    """MXNet takes two Variables of one name for two arguments, so their gradients never add up.

`Variable('a') * Variable('a')` has the gradient 3 at a = 3, and not 6, and other exporters give it
a phantom input. modelfix merges the twins into one argument. Twins that disagree in shape or type
cannot be one tensor, and are refused: give them names of their own where the model is built.""",
    optional=True,
)


@step(RULE, order=100)
def merge_twin_variables(model: Model, options: Options) -> Iterator[Finding]:
    """Merge the Variables that share a name, and yield a finding for each such name."""
    replacements = {}
    # A subgraph's variables are bound by position, so only the outer graph has twins.
    for first, *twins in same_named(model.graph.variables):
        count = len(twins) + 1
        if conflict := _conflict([first, *twins]):
            message = (
                f"{count} Variables are named {first.name}, with {conflict}\n"
                "They cannot be one argument: give each its own name where the model is built"
            )
            yield RULE.unfixed(message, [first.name])
            continue
        for twin in twins:
            _absorb(first, twin)
            replacements[twin] = first
        yield RULE.fixed(f"merged {count} Variables named {first.name} into one", [first.name])
    if replacements:
        model.graph.replace(replacements)


def _conflict(twins: list[Node]) -> str | None:
    """Return a phrase that names the twins' conflicting shapes or types, or None if they agree."""
    shape = None
    for twin in twins:
        if not compatible(shape, twin.shape):
            return f"the shapes {shape_text(shape or ())} and {shape_text(twin.shape or ())}"
        shape = combined(shape, twin.shape)
    dtypes = sorted({twin.dtype for twin in twins if twin.dtype})
    return f"the dtypes {' and '.join(dtypes)}" if len(dtypes) > 1 else None


def _absorb(first: Node, twin: Node) -> None:
    """Add to `first` what only `twin` declares, since the twin is about to be removed."""
    first.shape = combined(first.shape, twin.shape)
    first.dtype = first.dtype or twin.dtype
    declared = {key: value for key, value in twin.attributes.items() if key.startswith("__")}
    first.attributes = declared | first.attributes
    if twin.role is Role.PARAMETER:
        first.role = Role.PARAMETER
