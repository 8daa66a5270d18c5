"""Which stored tensor a reference gives each variable.

A variable gets the tensor of its name, after the renames that the user stated. Where that leaves
some without one, the framework would not load the files. The reference then looks for the one scope
or the one pairing of shapes that fits. It is never told what the repair found.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile

from modelfix.validation.child import ChildError

# A size that is 0 or less is unknown, and so is the whole of a shape that is None.
Shape = Sequence[int] | None


@dataclass(frozen=True)
class Renames:
    """The user's renames: `keys` is `--rename-key`, and `both` is `--rename`.

    `--rename` applies to stored keys and to the graph's names alike.
    """

    keys: Mapping[str, str]
    both: Mapping[str, str]

    def of_key(self, key: str) -> str:
        """Return a stored key after `--rename-key` and then `--rename`."""
        return _replace_start(_replace_start(key, self.keys), self.both)

    def of_name(self, name: str) -> str:
        """Return a variable's name after `--rename`."""
        return _replace_start(name, self.both)


def _replace_start(text: str, renames: Mapping[str, str]) -> str:
    """Return `text` with its longest matching start replaced. A number is never split."""
    for old in sorted(renames, key=len, reverse=True):
        whole_number = r"(?!\d)" if old[-1:].isdigit() else ""
        if re.match(re.escape(old) + whole_number, text):
            return renames[old] + text[len(old) :]
    return text


def find_keys(
    wanted: Mapping[str, Shape], stored: Mapping[str, Sequence[int]]
) -> tuple[dict[str, str], list[str]]:
    """Return the stored key for each wanted name, and a line for the report if a search was needed.

    Both mappings give shapes. Raises `ChildError` if no single pairing is found.
    """
    if all(name in stored and _fits(shape, stored[name]) for name, shape in wanted.items()):
        return {name: name for name in wanted}, []
    if found := _by_scope(wanted, stored):
        return found, [f"read weights under the one other scope that has them all ({len(found)})"]
    # Where one layer is found by its name, the others are missing, and not called otherwise.
    named = (name for name in wanted.keys() & stored.keys() if len(stored[name]) > 1)
    has_named_layer = any(_fits(wanted[name], stored[name]) for name in named)
    if not has_named_layer and (found := _by_shapes(wanted, stored)):
        return found, [f"read weights under the only keys that have their shapes ({len(found)})"]
    missing = sorted(wanted.keys() - stored.keys()) or sorted(wanted)
    raise ChildError(f"the weights' keys do not say which tensor is {', '.join(missing[:8])}")


def _fits(shape: Shape, stored: Sequence[int]) -> bool:
    if shape is None:
        return True
    pairs = zip(shape, stored, strict=False)
    return len(shape) == len(stored) and all(ours <= 0 or ours == theirs for ours, theirs in pairs)


def _by_scope(
    wanted: Mapping[str, Shape], stored: Mapping[str, Sequence[int]]
) -> dict[str, str] | None:
    """Return each name's key if the two differ in one prefix alone, or None.

    Ever more of the names' common prefix is cut off, until some prefix of the keys can replace it.
    If several can, the result is None.
    """
    keys = {key.removesuffix(":0"): key for key in stored}
    names = {name: name.removesuffix(":0") for name in wanted}
    first = next(iter(names.values()))
    for cut in range(min(_shared(first, name) for name in names.values()) + 1):
        scopes = (key.removesuffix(first[cut:]) for key in keys if key.endswith(first[cut:]))
        fitting = []
        for scope in scopes:
            pairs = {name: keys.get(scope + plain[cut:], "") for name, plain in names.items()}
            if all(key and _fits(wanted[name], stored[key]) for name, key in pairs.items()):
                fitting.append(pairs)
        if fitting:
            return fitting[0] if len(fitting) == 1 else None
    return None


def _by_shapes(
    wanted: Mapping[str, Shape], stored: Mapping[str, Sequence[int]]
) -> dict[str, str] | None:
    """Return each name's key as the shapes and last words decide it, or None if they do not.

    Names with one possible key are paired first. Any other name takes the key that is most like the
    key of its nearest paired name, which is usually in the same layer.
    """
    options = {
        name: [k for k in stored if _fits(shape, stored[k]) and _role(k) == _role(name)]
        for name, shape in wanted.items()
    }
    found = {name: keys[0] for name, keys in options.items() if len(keys) == 1}
    anchors = dict(found)
    for name in wanted.keys() - found.keys():
        if not anchors or not options[name]:
            return None
        neighbour = anchors[max(anchors, key=lambda other: _shared(name, other))]
        closeness = {
            key: (_shared(key, neighbour), _shared(key[::-1], name[::-1])) for key in options[name]
        }
        best, *others = sorted(closeness, key=closeness.__getitem__, reverse=True)
        if others and closeness[others[0]] == closeness[best]:
            return None
        found[name] = best
    return found if len(set(found.values())) == len(found) else None


def _role(name: str) -> list[str]:
    """Return the last word of a name, such as `bias`, or an RNN's `h2h_bias`."""
    return re.findall(r"(?:[ih]2[hr]_)?[^\W\d_]+", name)[-1:]


def _shared(one: str, other: str) -> int:
    """Return the length of the start that two texts have in common."""
    return len([*takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False))])
