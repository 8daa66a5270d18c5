"""Pair a graph's variables with stored weights whose keys differ from the variables' names.

Such a pairing is a *reading*. A name splits into a *layer* and a *part*: `dense0_` and `weight`.

If some weights are found under their own names, the two files name things alike. A layer that is
then without weights is missing, and never takes another layer's tensors because their shapes fit.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from typing import NamedTuple, TypeVar

from modelfix.core.graph import Node, Role, Weight
from modelfix.core.shapes import compatible

# The weight for each variable's name.
Reading = dict[str, Weight]
Item = TypeVar("Item")

# The part is a name's last word, with the words that belong to it in `l0_i2h_bias` or `moving_var`.
_LAYER_AND_PART = re.compile(
    r"(.*?)((?:[lr]\d+_)?(?:[ih]2[hr]_|moving_|running_)?[^_/.]*)", re.DOTALL
)


class Candidate(NamedTuple):
    """A reading, and what it assumes. `assumes` is a clause, or "" if the files settle it."""

    reading: Reading
    assumes: str


def readings(variables: list[Node], weights: list[Weight], own: set[str]) -> list[Candidate]:
    """Return up to two different readings that give each parameter a weight of its shape.

    Two mean that the files are ambiguous. `own` are the names of the parameters that the file
    stores under those very names.
    """
    candidates = chain(
        _prefix_swaps(variables, weights, own), _counter_shifts(variables, weights, own)
    )
    found = _distinct(each for each in candidates if is_complete(variables, each.reading))
    # Shapes alone are the last resort. Keys with dots are left to `structural_readings`.
    if found or own or any("." in weight.key for weight in weights):
        return found
    return _distinct(
        Candidate(reading, assumed_by_order(variables, weights, reading))
        for reading in _by_shape(variables, weights)
    )


def assumed_by_order(variables: list[Node], weights: list[Weight], reading: Reading) -> str:
    """Return what a reading by order or by shape assumes, or "" if the shapes allow no other."""
    stored = layers(((name, weight.shape) for name, weight in reading.items()), _layer_and_part)
    wanted = layers(
        ((node.name, node) for node in variables if node.name in reading), _layer_and_part
    )
    trained = [
        frozenset(stored[layer].items())
        for layer, nodes in wanted.items()
        if any(node.role is Role.PARAMETER for node in nodes.values())
    ]
    if len(set(trained)) < len(trained):
        return "stored layers of one shape belong to the graph's layers in their order"
    if _kept(variables, reading) or not _uses_all(weights, reading):
        return "the stored layers are the graph's layers under other names"
    return ""


def is_complete(variables: list[Node], reading: Reading) -> bool:
    """Return whether a reading covers every parameter, fits the shapes and uses no weight twice."""
    if len(set(reading.values())) < len(reading):
        return False
    for node in variables:
        if node.name in reading:
            if not compatible(node.shape, reading[node.name].shape):
                return False
        elif node.role is Role.PARAMETER:
            return False
    return True


def layers(
    named: Iterable[tuple[str, Item]], split: Callable[[str], tuple[str, str]]
) -> dict[str, dict[str, Item]]:
    """Return named items as `{layer: {part: item}}`. `split` cuts a name into layer and part."""
    grouped: defaultdict[str, dict[str, Item]] = defaultdict(dict)
    for name, item in named:
        layer, part = split(name)
        grouped[layer][part] = item
    return dict(grouped)


def layer_fits(variables: Mapping[str, Node], weights: Mapping[str, Weight]) -> bool:
    """Return whether a graph's layer and a stored layer have the same parts, of fitting shapes."""
    return variables.keys() == weights.keys() and all(
        compatible(node.shape, weights[part].shape) for part, node in variables.items()
    )


def counters(name: str) -> tuple[str, tuple[int, ...]]:
    """Return a name's pattern and its numbers: `("net#_dense#_", (0, 12))` for `net0_dense12_`."""
    return re.sub("[0-9]+", "#", name), tuple(map(int, re.findall("[0-9]+", name)))


def _distinct(found: Iterable[Candidate]) -> list[Candidate]:
    """Return the first two candidates whose readings differ, or as many as there are."""
    unique: list[Candidate] = []
    for candidate in found:
        if all(candidate.reading != other.reading for other in unique):
            unique.append(candidate)
        if len(unique) == 2:
            break
    return unique


def _kept(variables: list[Node], reading: Reading) -> set[str]:
    """Return the names of the parameters that keep the weight that they already have."""
    parameters = (node for node in variables if node.role is Role.PARAMETER and node.weight)
    return {node.name for node in parameters if reading.get(node.name) is node.weight}


def _uses_all(weights: list[Weight], reading: Reading) -> bool:
    """Return whether a reading leaves over only scalars, such as counters, and optimizer slots."""
    used = set(reading.values())
    slots = tuple(weight.key.removesuffix(":0") + "/" for weight in used)
    return all(w in used or not w.shape or w.key.startswith(slots) for w in weights)


def _split(name: str) -> tuple[str, str]:
    """Return a name's layer and part: `dense0_` and `bias` for `dense0_bias`."""
    match = _LAYER_AND_PART.fullmatch(name)
    return (match[1], match[2]) if match else ("", name)


def _layer_and_part(name: str) -> tuple[str, str]:
    """Split like `_split`, but make a name such as `W` or `W_1` a layer of its own."""
    plain = re.sub(r"_[0-9]+(:0)?$", "", name)
    layer, part = _split(plain)
    return (layer if layer and plain == name else name), part


def _prefix_swaps(
    variables: list[Node], weights: list[Weight], own: set[str]
) -> Iterator[Candidate]:
    """Yield each reading that replaces one prefix of the graph's names with one of the keys."""
    # Some savers end their keys with a tensor's `:0`, and some do not.
    by_key = {w.key.removesuffix(":0") + end: w for w in weights for end in ("", ":0")}
    by_key |= {weight.key: weight for weight in weights}
    unbound = [node.name for node in variables if node.role is Role.PARAMETER and not node.weight]
    is_one_layer = len({_layer_and_part(name)[0] for name in unbound}) == 1
    for name_prefix, key_prefix in _starts(unbound, by_key):
        reading = {node.name: node.weight for node in variables if node.weight}
        for node in (node for node in variables if node.name.startswith(name_prefix)):
            if weight := by_key.get(key_prefix + node.name[len(name_prefix) :]):
                reading[node.name] = weight
        kept, uses_all = _kept(variables, reading), _uses_all(weights, reading)
        is_respelt = re.sub("[_/.]", "", name_prefix) == re.sub("[_/.]", "", key_prefix)
        # The swap must look like a change of scope, and not like one layer taken for another.
        if kept & own:
            is_scope = not is_one_layer and (
                name_prefix.startswith(key_prefix) or key_prefix.startswith(name_prefix)
            )
        else:
            is_scope = (
                not is_one_layer
                or uses_all
                or "" in (name_prefix, key_prefix)
                or _differ_in_numbers(name_prefix, key_prefix)
            )
        if is_respelt or is_scope:
            is_settled = not kept and (uses_all or is_respelt)
            assumes = (
                f"the keys that start with {key_prefix!r} "
                f"are the weights that start with {name_prefix!r}"
            )
            yield Candidate(reading, "" if is_settled else assumes)


def _differ_in_numbers(one: str, other: str) -> bool:
    return counters(one)[0] == counters(other)[0]


def _starts(names: list[str], keys: Mapping[str, Weight]) -> Iterator[tuple[str, str]]:
    """Yield each prefix of all the names, with a replacement that turns them all into keys."""
    name = names[0]
    part = _split(name)[1]
    for key in (key for key in keys if key.endswith(part)):
        # Only the scope may differ: the end that the two have in common includes the part.
        for length in range(min(len(key), len(name)), len(part) - 1, -1):
            name_prefix, key_prefix = name[: len(name) - length], key[: len(key) - length]
            if name.removeprefix(name_prefix) != key.removeprefix(key_prefix):
                continue
            if all(
                other.startswith(name_prefix)
                and key_prefix + other.removeprefix(name_prefix) in keys
                for other in names
            ):
                yield name_prefix, key_prefix


def _counter_shifts(
    variables: list[Node], weights: list[Weight], own: set[str]
) -> Iterator[Candidate]:
    """Yield the reading in which each kind of layer is numbered from another start, if any.

    For example, the graph's `dense0_` and `dense1_` are stored as `dense4_` and `dense5_`.
    """
    stored_families = _families((weight.key, weight) for weight in weights)
    reading: Reading = {}
    largest_moved = 0
    for family, members in _families((node.name, node) for node in variables).items():
        stored = stored_families.get(family, [])
        pairs = list(zip(members, stored, strict=False))
        shifts = {
            tuple(b - a for a, b in zip(name_numbers, key_numbers, strict=True))
            for (name_numbers, _), (key_numbers, _) in pairs
        }
        if len(stored) == len(members) and len(shifts) == 1:
            reading |= {node.name: weight for (_, node), (_, weight) in pairs}
            if any(shifts.pop()):
                largest_moved = max(largest_moved, len(members))
        else:
            reading |= {node.name: node.weight for _, node in members if node.weight}
    # A lone layer with a new number, beside layers that kept theirs, is a head that was replaced.
    if largest_moved > 1 or not _kept(variables, reading) & own:
        yield Candidate(reading, assumed_by_order(variables, weights, reading))


def _families(named: Iterable[tuple[str, Item]]) -> dict[str, list[tuple[tuple[int, ...], Item]]]:
    """Return the items in groups whose names differ in numbers alone, sorted by those numbers."""
    families = defaultdict(list)
    for name, item in named:
        # TensorFlow calls the first of a kind `dense`, and the second `dense_1`.
        words = re.findall(r"([^\W\d_]+|^)((?:[_.]?\d+)*)([_/.]?)", name.removesuffix(":0"))
        family = " ".join(word + separator for word, _, separator in words)
        # Every word gets three numbers, padded with zeros, so that a family's tuples line up.
        numbers = tuple(n for _, digits, _ in words for n in (*counters(digits)[1], 0, 0, 0)[:3])
        families[family].append((numbers, item))
    return {family: sorted(found, key=lambda each: each[0]) for family, found in families.items()}


def _by_shape(variables: list[Node], weights: list[Weight]) -> list[Reading]:
    """Return the readings that pair the unbound layers with unused stored ones by shape alone.

    There are two or none. The two are equal if the shapes allow just one pairing.
    """
    kept = {node.name: node.weight for node in variables if node.weight}
    unbound = ((n.name, n) for n in variables if n.role is Role.PARAMETER and not n.weight)
    unused = layers(((w.key, w) for w in weights if w.key not in kept), _split).values()
    choices = [
        (nodes, [parts for parts in unused if layer_fits(nodes, parts)])
        for nodes in layers(unbound, _split).values()
    ]
    choices.sort(key=lambda choice: len(choice[1]))
    # Pair once by each layer's first choice and once by its last. Any freedom makes the two differ.
    both = [kept | _take(choices, end) for end in (0, -1)]
    if not all(is_complete(variables, each) and _uses_all(weights, each) for each in both):
        return []
    # If some layers keep their last word, such as `dense`, then those that do not are other layers.
    alike = {_word(name) == _word(w.key) for name, w in both[0].items() if name not in kept}
    return both if len(alike) == 1 else []


def _word(name: str) -> list[str]:
    """Return the last word of a weight's layer, such as `dense` for `net0_dense3_bias`."""
    return re.findall(r"[^\W\d_]+", _split(name)[0])[-1:]


def _take(choices: list[tuple[dict[str, Node], list[dict[str, Weight]]]], end: int) -> Reading:
    """Return the reading in which each layer takes its first (`end` 0) or last (-1) free choice."""
    reading: Reading = {}
    taken: set[Weight] = set()
    for nodes, fitting in choices:
        if free := [parts for parts in fitting if taken.isdisjoint(parts.values())]:
            taken.update(free[end].values())
            reading |= {node.name: free[end][part] for part, node in nodes.items()}
    return reading
