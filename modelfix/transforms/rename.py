"""Apply `--rename` and `--rename-key`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from modelfix.core.faults import WRONG_OPTION
from modelfix.core.findings import Finding, Refusal, Rule, counted, listed
from modelfix.core.graph import Model
from modelfix.core.options import Options
from modelfix.transforms.steps import step

RULE = Rule(
    "MF105",
    "rename",
    """\
`--rename OLD=NEW` changes the start of names, in the graph and in the weights' keys together.

`--rename-key` changes the keys alone, to say which stored tensor is which weight. Several renames
apply at once, so two scopes can swap, and the longest `OLD` that fits a name wins. A number is
never split: `fc1=head` leaves `fc10` alone. A rename that would give two things one name is
refused.""",
    severity="note",
)


@step(RULE, order=20)
def rename_scopes(model: Model, options: Options) -> Iterator[Finding]:
    """Apply `--rename` to the nodes' names and the weights' keys, and yield a finding."""
    if not options.renames:
        return
    nodes = [node for graph in model.graphs() for node in graph.nodes]
    node_names = [node.name for node in nodes]
    keys = [weight.key for weight in model.weights]
    asked_for = [node.key for node in nodes if node.key]
    new_names = _plan("--rename", options.renames, node_names, keys, asked_for)
    for node in nodes:
        node.name = new_names.get(node.name, node.name)
        if node.key:
            node.key = new_names.get(node.key, node.key)
    yield from _apply_to_keys(model, "--rename", options.renames, new_names)


@step(RULE, order=10)
def rename_keys(model: Model, options: Options) -> Iterator[Finding]:
    """Apply `--rename-key` to the weights' keys alone, and yield a finding."""
    if options.key_renames:
        new_names = _plan(
            "--rename-key", options.key_renames, [weight.key for weight in model.weights]
        )
        yield from _apply_to_keys(model, "--rename-key", options.key_renames, new_names)


def _apply_to_keys(
    model: Model, flag: str, renames: Mapping[str, str], new_names: dict[str, str]
) -> Iterator[Finding]:
    for weight in model.weights:
        weight.key = new_names.get(weight.key, weight.key)
    model.bind_weights()
    pairs = listed([f"{old} -> {new}" for old, new in renames.items()])
    yield RULE.fixed(f"{flag} changed {counted(len(new_names), 'name')}: {pairs}")


def _plan(flag: str, renames: Mapping[str, str], *namespaces: list[str]) -> dict[str, str]:
    """Return the new form of each name that a rename applies to.

    Raises `Refusal` if a rename applies to no name, leaves a name empty, or makes two names in one
    of the `namespaces` equal.
    """
    starts = {name: _start_of(name, renames) for names in namespaces for name in names}
    new_names = {name: renamed(name, renames) for name, old in starts.items() if old is not None}
    used = set(starts.values())
    faults = [f"{flag} {old}={renames[old]}: no name starts so" for old in renames.keys() - used]
    for names in namespaces:
        faults += [f"{flag} would {clash}" for clash in _clashes(names, new_names)]
    if faults:
        lines = listed(sorted(set(faults)), "\n")
        raise Refusal(WRONG_OPTION.unfixed(f"{lines}\n`modelfix inspect` lists the names"))
    return new_names


def renamed(name: str, renames: Mapping[str, str]) -> str:
    """Return `name` with its start replaced, by the longest key of `renames` that fits."""
    old = _start_of(name, renames)
    return name if old is None else renames[old] + name.removeprefix(old)


def _start_of(name: str, renames: Mapping[str, str]) -> str | None:
    return max((old for old in renames if _starts_with(name, old)), key=len, default=None)


def _starts_with(name: str, start: str) -> bool:
    splits_number = start[-1:].isdigit() and name[len(start) : len(start) + 1].isdigit()
    return name.startswith(start) and not splits_number


def _clashes(names: Iterable[str], new_names: dict[str, str]) -> Iterator[str]:
    sources = defaultdict(set)
    for name in names:
        sources[new_names.get(name, name)].add(name)
    for new, olds in sources.items():
        if len(olds) > 1:
            yield f"give the name {new} to each of {listed(sorted(olds))}"
        elif not new and olds != {""}:
            yield f"leave {listed(sorted(olds))} without a name"
