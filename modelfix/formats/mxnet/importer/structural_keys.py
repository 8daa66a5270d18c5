"""Pair the keys of Gluon's `save_parameters`, such as `features.0.weight`, with a graph's names.

These keys are paths of Python attributes, which the graph does not record. Shapes sort the layers
into kinds. Two clues give the order within a kind: Gluon numbers layers as they are made and saves
them as they are attached, and a Sequential runs its children by their index. An order is accepted
if one clue supports it and neither contradicts it. Where neither applies, other layers may show
which scope of the graph is which attribute.
"""

import re
from collections import defaultdict
from itertools import pairwise, product, zip_longest

from modelfix.core.graph import Node, Role, Weight
from modelfix.transforms.readings import Reading, counters, is_complete, layer_fits, layers

# A fused RNN saves its `r1_i2h_weight` as `_unfused.1.r_cell.i2h_weight`.
_UNFUSED_CELL = re.compile(r"(.*)_unfused\.([0-9]+)\.(?:([lr])_cell\.)?(\w+)")


def is_structural(weights: list[Weight]) -> bool:
    """Return whether any key looks like a path of attributes, as `save_parameters` writes."""
    return any("." in weight.key for weight in weights)


def structural_readings(variables: list[Node], weights: list[Weight]) -> list[Reading]:
    """Return the readings that give each parameter a weight of its shape.

    There is one if the order is settled, none if nothing fits, and two examples if it is ambiguous.
    """
    kept = {node.name: node.weight for node in variables if node.weight}
    unused = [weight for weight in weights if weight.key not in kept]
    stored = layers(((weight.key, weight) for weight in unused), _split_key)
    parts = sorted({part for layer in stored.values() for part in layer}, key=len, reverse=True)

    def split_name(name: str) -> tuple[str, str]:
        part = next((part for part in parts if name.endswith(part)), "")
        return name.removesuffix(part), part

    unbound = ((n.name, n) for n in variables if n.role is Role.PARAMETER and not n.weight)
    wanted = layers(unbound, split_name)
    # Python before 3.6 saved in no order, which scatters the parts of a layer.
    in_saved_order = [weight for layer in stored.values() for weight in layer.values()] == unused
    pairs: dict[str, str] = {}
    settled: dict[str, str] = {}
    open_questions: list[tuple[str, str, bool]] = []
    for names, keys in _kinds(wanted, stored):
        if len(keys) > len(names):
            keys = _without_copies(keys, stored)
        if len(keys) != len(names):
            return []
        if not in_saved_order:
            # Sort by path, with indices as numbers and before the named attributes.
            keys.sort(key=lambda key: [(not p.isdecimal(), p.zfill(9)) for p in key.split(".")])
        ordered, questions = _in_order(names, keys, in_saved_order)
        paired = dict(zip(ordered, keys, strict=True))
        pairs |= paired
        if not questions:
            settled |= paired
        open_questions += questions
    # Each of these exchanges the keys of two layers whose order nothing settles.
    swaps = [
        {one: pairs[other], other: pairs[one]}
        for one, other, disputed in open_questions
        if disputed or not _scopes_agree((one, other), (pairs[one], pairs[other]), settled)
    ]

    def reading(pairs: dict[str, str]) -> Reading:
        return kept | {
            node.name: stored[key][part]
            for name, key in pairs.items()
            for part, node in wanted[name].items()
            if part in stored[key]
        }

    if not is_complete(variables, reading(pairs)):
        return []
    if swaps:
        return [reading(pairs), reading(pairs | swaps[0])]
    return [reading(pairs)]


def _split_key(key: str) -> tuple[str, str]:
    """Return a key's layer and part: `features.0` and `weight` for `features.0.weight`."""
    if cell := _UNFUSED_CELL.fullmatch(key):
        return cell[1].rstrip("."), f"{cell[3] or 'l'}{cell[2]}_{cell[4]}"
    layer, _, part = key.rpartition(".")
    return layer, part


def _kinds(
    wanted: dict[str, dict[str, Node]], stored: dict[str, dict[str, Weight]]
) -> list[tuple[list[str], list[str]]]:
    """Return groups of the graph's layers, each with the stored layers that fit their shapes."""
    alike = defaultdict(list)
    for name, nodes in wanted.items():
        alike[frozenset((part, node.shape) for part, node in nodes.items())].append(name)
    kinds: list[tuple[set[str], set[str]]] = []
    for same in alike.values():
        names = set(same)
        keys = {key for key, parts in stored.items() if layer_fits(wanted[same[0]], parts)}
        # Two groups that compete for a stored layer become one.
        for other in [kind for kind in kinds if kind[1] & keys]:
            kinds.remove(other)
            names, keys = names | other[0], keys | other[1]
        kinds.append((names, keys))
    return [
        ([name for name in wanted if name in names], [key for key in stored if key in keys])
        for names, keys in kinds
    ]


def _without_copies(keys: list[str], stored: dict[str, dict[str, Weight]]) -> list[str]:
    """Return the first key of each set of stored layers that have the same bytes.

    Gluon saves a layer twice if it is attached in two places.
    """
    first: dict[tuple[bytes, ...], str] = {}
    for key in keys:
        first.setdefault(tuple(b"".join(part.chunks()) for part in stored[key].values()), key)
    return list(first.values())


def _in_order(
    names: list[str], keys: list[str], saved_order: bool
) -> tuple[list[str], list[tuple[str, str, bool]]]:
    """Return the layers' names in the order of their `keys`, and the doubts about that order.

    `names` come in the order in which the graph runs them. A doubt is two neighbouring names and a
    flag, which is True if the clues contradict each other and False if there is no clue.
    """
    run_order = {name: place for place, name in enumerate(names)}
    families = defaultdict(list)
    for name in sorted(names, key=counters, reverse=True):
        families[counters(name)[0]].append(name)
    # Each family keeps its places in the run order, and fills them by ascending number.
    ordered = [families[counters(name)[0]].pop() for name in names]
    questions = []
    for (name, key), (next_name, next_key) in pairwise(zip(ordered, keys, strict=True)):
        if _in_one_sequence(key, next_key):
            if run_order[name] > run_order[next_name]:
                questions.append((name, next_name, True))
        elif not saved_order or counters(name)[0] != counters(next_name)[0]:
            if named := _by_own_names(names, keys):
                return named, []
            questions.append((name, next_name, False))
    return ordered, questions


def _scopes_agree(names: tuple[str, str], keys: tuple[str, str], settled: dict[str, str]) -> bool:
    """Return whether the `settled` layers confirm that two names go with two keys in this order.

    They do if at least one of them links a name's scope to its key's attribute, and none links it
    to the other key's.
    """
    scopes, attributes = _branches(*names, "_"), _branches(*keys, ".")
    links = {
        (ours, theirs)
        for name, key in settled.items()
        for ours, theirs in product((0, 1), repeat=2)
        if name.startswith(scopes[ours]) and key.startswith(attributes[theirs])
    }
    return bool(links) and all(ours == theirs for ours, theirs in links)


def _branches(one: str, other: str, separator: str) -> list[str]:
    """Return each of two paths up to and including the first step in which they differ."""
    paths = [path.split(separator) for path in (one, other)]
    depth = next(n for n, (a, b) in enumerate(zip_longest(*paths), start=1) if a != b)
    return [separator.join(path[:depth]) + separator for path in paths]


def _in_one_sequence(key: str, other: str) -> bool:
    """Return whether two keys first differ in an index, as the children of a Sequential do."""
    steps = zip_longest(key.split("."), other.split("."), fillvalue="")
    first, second = next((a, b) for a, b in steps if a != b)
    return first.isdecimal() and second.isdecimal()


def _by_own_names(names: list[str], keys: list[str]) -> list[str] | None:
    """Return the names in the order of `keys`, if each ends with its key, and otherwise None.

    That is so where a layer's prefix repeats its attribute, as `query_` does for `self.query`.
    """
    ordered = []
    for key in keys:
        ending = f"_{key.replace('.', '_')}_"
        ordered += [name for name in names if f"_{name}".endswith(ending)][:2]
    return ordered if len(ordered) == len(set(ordered)) == len(keys) else None
