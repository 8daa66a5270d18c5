"""Give Lightning's setting `strategy: horovod` the target's strategy, in a text of any format."""

from collections.abc import Callable
from dataclasses import replace

from modelfix.migration.edits import Edit, Port, apply, line_edits, line_of
from modelfix.migration.rules import OTHER_STRATEGY, at
from modelfix.migration.selection import Switches

_DIFFERENCES = (
    "Horovod's strategy multiplied each learning rate by the number of ranks, and {0} does not: "
    "do that in configure_optimizers. `devices` must now count the ranks of a host, where it was "
    "1, and `num_nodes` the hosts. {0} copies rank 0's buffers, such as BatchNorm's statistics, "
    "at each forward pass. An unused parameter raises an error, or gets no gradient where it got "
    "zeros. If the program makes Horovod's calls too, it must call init() before it trains."
)


def strategy_port(text: str, start: int, strategy: str) -> Port:
    """Return the edit and the warning for the word "horovod" at `start`."""
    message = f"Lightning's strategy is now {strategy}\n{_DIFFERENCES.format(strategy.upper())}"
    edit = Edit(start, start + len("horovod"), strategy)
    return Port([edit], [at(OTHER_STRATEGY, line_of(text, start), message)])


def with_strategy(text: str, switches: Switches, port_of: Callable[[str], Port]) -> Port:
    """Change each strategy in the text, and then port the result with `port_of`.

    The setting can stand inside a launch line, so the two kinds of edits could overlap.
    """
    parts = [strategy_port(text, i, switches.strategy or "") for i in switches.strategies(text)]
    if not parts:
        return port_of(text)
    changed = apply(text, (edit for part in parts for edit in part.edits))
    port = port_of(changed)
    findings = [*(each for part in parts for each in part.findings), *port.findings]
    return replace(port, edits=line_edits(text, apply(changed, port.edits)), findings=findings)
