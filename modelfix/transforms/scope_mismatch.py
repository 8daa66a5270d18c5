"""Give the stored weights the keys that the graph asks for."""

import os
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import replace

from modelfix.core.findings import Finding, Rule, counted, listed
from modelfix.core.graph import Model, Node, Role
from modelfix.core.options import Options
from modelfix.core.results import Assumption
from modelfix.transforms.readings import Candidate, Reading, assumed_by_order, readings
from modelfix.transforms.rename import renamed
from modelfix.transforms.steps import step

RULE = Rule(
    "MF104",
    "scope-mismatch",
    """The graph and its weights call the same tensors by different names.

A network that was built twice in one process is `dense0_` in one file and `dense1_` in the other,
a scope, its `/` or a final `:0` is missing ("Key ... not found in checkpoint"), or the weights come
from Gluon's `save_parameters`, which writes `features.0.weight`. modelfix gives the keys the
graph's names, if names and shapes allow just one reading. One that rests on the order of layers of
one shape is an assumption. If there are several, it refuses: say which key is which with
`--rename-key OLD=NEW`.""",
    optional=True,
)


@step(RULE, order=500)
def mend_scopes(model: Model, options: Options) -> Iterator[Finding]:
    """Give the weights' keys the graph's names, if exactly one pairing fits, and yield a finding.

    If several pairings fit, the finding is unfixed. If none does, nothing is yielded, and the
    weights are reported as missing later.
    """
    by_key = {node.key or node.name: node for node in model.graph.variables}
    # Readings go by name, so these copies are named after the keys that the variables ask for.
    variables = [replace(node, name=key) for key, node in by_key.items()]
    if not model.weights or all(v.weight or v.role is not Role.PARAMETER for v in variables):
        return
    # The parameters that the source files already stored under the keys that they ask for.
    own = {
        key
        for key, node in by_key.items()
        if node.role is Role.PARAMETER
        and node.weight
        and node.weight.stored_key == model.source_key(node)
    }
    found = readings(variables, model.weights, own)
    if not found and not own:
        found = [
            Candidate(reading, assumed_by_order(variables, model.weights, reading))
            for reading in model.readings_by_order(variables)
        ]
    if len(found) > 1:
        first, second = (candidate.reading for candidate in found)
        yield _ambiguity(first, second, _flags(model, by_key, first))
    elif found:
        reading, assumes = found[0]
        changes = {name: weight.key for name, weight in reading.items() if weight.key != name}
        if assumes:
            model.assumptions.append(Assumption(assumes, _flags(model, by_key, reading)))
        for name, weight in reading.items():
            weight.key = name
        # A tensor that lost its name to the reading is not the graph's, and must not shadow it.
        used = set(reading.values())
        for weight in model.weights:
            if weight not in used and weight.key in reading:
                weight.key = f"unused_{weight.key}"
        model.bind_weights()
        lines = listed([f"{key} -> {name}" for name, key in changes.items()], "\n")
        message = f"gave {counted(len(changes), 'weight')} the name that the graph uses\n{lines}"
        yield RULE.fixed(message, changes)


def _flags(model: Model, by_key: Mapping[str, Node], reading: Reading) -> tuple[str, ...]:
    """Return the `--rename-key` flags that state a reading.

    They rename prefixes where that has the same effect, and whole keys otherwise.
    """
    wanted = {weight.stored_key: model.source_key(by_key[name]) for name, weight in reading.items()}
    keys = [weight.stored_key for weight in model.weights]
    targets = set(wanted.values())
    wanted |= {key: f"unused_{key}" for key in keys if key in targets and key not in wanted}
    whole = {old: new for old, new in wanted.items() if old != new}
    starts = dict(_differing_starts(old, new) for old, new in whole.items())
    results = {key: renamed(key, starts) for key in keys}
    is_same = wanted.items() <= results.items() and len({*results.values()}) == len(keys)
    pairs = starts if is_same else whole
    return tuple(word for old, new in pairs.items() for word in ("--rename-key", f"{old}={new}"))


def _differing_starts(old: str, new: str) -> tuple[str, str]:
    """Return two names without the whole words that both end with."""
    end = os.path.commonprefix([old[::-1], new[::-1]])[::-1]  # noqa: RUF071 (letters, not paths)
    while end and not all(n == end or n[-len(end) - 1] in "_/." for n in (old, new)):
        end = end[1:]
    return old.removesuffix(end), new.removesuffix(end)


def _ambiguity(one: Reading, other: Reading, flags: tuple[str, ...]) -> Finding:
    """Return the finding for two readings that both fit. `flags` would select the first."""
    open_names = [name for name in one if name in other and one[name] is not other[name]]
    choices = [f"{name} could be {one[name].key} or {other[name].key}" for name in open_names]
    lines = listed(choices, "\n")
    message = (
        f"the weights' keys fit the graph in more than one way\n{lines}\n"
        f"Say which is meant. For the first reading: {shlex.join(flags)}"
    )
    return RULE.unfixed(message, open_names)
