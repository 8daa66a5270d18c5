"""Change the values of a YAML file in its own text, so that layout and comments stay."""

import json
import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import pairwise

import yaml
from yaml import Node, ScalarNode

from modelfix.migration.edits import Edit, apply
from modelfix.migration.jobs.embedded import word_edits
from modelfix.migration.jobs.yaml_nodes import Item

# An anchor or a tag, and the first line of a block scalar.
_BEFORE_THE_VALUE = re.compile(r"(?:[&!]\S*\s+)*")
_BLOCK_HEADER = re.compile(r"[|>].*\n")


def scalars(text: str) -> list[str] | None:
    """Return the text of every scalar and the name of every alias, or None if it is not YAML."""
    try:
        return [
            event.value if isinstance(event, yaml.ScalarEvent) else f"*{event.anchor}"
            for event in yaml.parse(text, yaml.SafeLoader)
            if isinstance(event, yaml.ScalarEvent | yaml.AliasEvent)
        ]
    except yaml.YAMLError:
        return None


def scalar_edits(text: str, node: ScalarNode, new: str) -> list[Edit] | None:
    """Return edits that give the scalar a new value, or None if they would lose a comment."""
    start, end = _span(text, node)
    offsets = _offsets(text, node)
    in_place = [
        Edit(offsets[edit.start], offsets[edit.end], _escaped(edit.text, node.style))
        for edit in word_edits(node.value, new)
    ]
    quoted = [Edit(start, end, json.dumps(new, ensure_ascii=False))]
    # A block is written again line by line, where its own line breaks change.
    indent = re.search(r"\n+( *)", text[start:end] + "\n")
    header = _BLOCK_HEADER.match(text, start)
    choices = [in_place, quoted]
    if header and indent:
        lines = new.rstrip("\n").replace("\n", "\n\n" if node.style == ">" else "\n").split("\n")
        body = "\n".join(line and indent[1] + line for line in lines)
        choices[1] = [Edit(header.end(), start + len(text[start:end].rstrip()), body)]
    return next((each for each in choices if _gives(text, each, [node], [new])), None)


def list_edits(text: str, items: Sequence[Item], new: Sequence[str]) -> list[Edit] | None:
    """Return edits that replace the `items` with `new`, or None if the layout does not allow it.

    The items may come from several lists that are read as one, such as `command` and `args`.
    """
    old, edits = [node.value for _, node in items], list[Edit]()
    for tag, i, j, k, end in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        if tag == "equal":
            continue
        words = [_written(word, items[min(i, len(items) - 1)]) for word in new[k:end]]
        if words and i == len(items):
            last = items[-1][1].end_mark.index
            edits.append(Edit(last, last, _separator(text, items[-1]).join(["", *words])))
        elif words:
            start, stop = _span(text, items[i][1])
            joined = _separator(text, items[i]).join(words if i < j else [*words, ""])
            edits.append(Edit(start, stop if i < j else start, joined))
        edits += [
            edit for item in items[i + 1 if words else i : j] for edit in _removal(text, item)
        ]
    return edits if _gives(text, edits, [node for _, node in items], new) else None


def _gives(text: str, edits: list[Edit], nodes: Sequence[ScalarNode], new: Sequence[str]) -> bool:
    """Return whether the edits change those nodes' values to `new`, and no other."""
    edits = sorted(edits)
    if any(a.end > b.start for a, b in pairwise(edits)):
        return False
    marks = [
        Edit(*_span(text, node), "FILLED\n" if node.style in ("|", ">") else "FILLED")
        for node in nodes
    ]
    others = [each for each in scalars(apply(text, marks)) or () if each != "FILLED"]
    after = scalars(apply(text, edits))
    return after is not None and sorted(after) == sorted([*others, *new])


def _span(text: str, node: Node) -> tuple[int, int]:
    properties = _BEFORE_THE_VALUE.match(text, node.start_mark.index)
    assert properties
    return properties.end(), node.end_mark.index


def _offsets(text: str, node: ScalarNode) -> list[int]:
    """Return the place in the text of each character of the value, and of the value's end."""
    position, end = _span(text, node)
    header = _BLOCK_HEADER.match(text, position) if node.style in ("|", ">") else None
    position = header.end() if header else position + len(node.style or "")
    offsets = []
    for character in node.value:
        spelling = _escaped(character, node.style)
        found = -1 if character.isspace() else text.find(spelling, position, end)
        offsets.append(max(found, position))
        if found >= 0:
            position = found + len(spelling)
    return [*offsets, position]


def _escaped(value: str, style: str | None) -> str:
    if style == '"':
        return json.dumps(value, ensure_ascii=False)[1:-1]
    return value.replace("'", "''") if style == "'" else value


def _written(word: str, beside: Item) -> str:
    """Return the word as a list item, quoted if its neighbour is or if YAML needs it."""
    sequence, neighbour = beside
    allowed = r"[A-Za-z/][\w./=-]*" if sequence.flow_style else r"[A-Za-z/][\w./=,-]*"
    is_plain = not neighbour.style and re.fullmatch(allowed, word) and yaml.safe_load(word) == word
    return word if is_plain else json.dumps(word, ensure_ascii=False)


def _separator(text: str, item: Item) -> str:
    sequence, node = item
    if sequence.flow_style:
        return ", "
    before = text[node.start_mark.index - node.start_mark.column : node.start_mark.index]
    return "\n" + " " * max(before.rfind("-"), 0) + "- "


def _removal(text: str, item: Item) -> Iterator[Edit]:
    """Remove an item with its comma or its dash. A comment on its line stays."""
    sequence, node = item
    start, end = node.start_mark.index, node.end_mark.index
    after = re.compile(r"(?:[ \t]*,)?[ \t]*").match(text, end)
    assert after
    line = text.rfind("\n", 0, start) + 1
    is_alone = text.startswith("\n", after.end()) and not text[line:start].strip(" -")
    if is_alone:
        yield Edit(line, after.end() + 1, "")
    else:
        yield Edit(start if sequence.flow_style else text.rfind("-", line, start), after.end(), "")
