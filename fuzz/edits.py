"""Read bytes as edits to a document. Mutated bytes seldom parse as JSON or protobuf."""

import copy
import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from random import Random
from typing import Any

MOST_EDITS = 6

VALUES: list[Any] = [
    *(None, True, -1, 0, 1, 2, 3, 7, 2**70, 0.5, [], [0], [0, 0], [[0, 0]], {}, {"a": "1"}),
    *("", "0", "-1", "1", "2", "²", "9" * 12, "9" * 5000, "nan", "None", "True", "\ud800", "\0"),
]
_NUMBERS = [-(2**31), -2, -1, 0, 1, 2, 3, 7, 16, 2**20, 2**31 - 1, 2**40]
_TEXTS = ["", ":", "^", "a:b", "a:-1", "a:99", "..", "/", "\0", "²"]


def random_edits(random: Random) -> bytes:
    """Return the bytes of some edits. Most cases get one, since the first fault hides the rest."""
    return random.randbytes(1 + 4 * random.choice([1, 1, 1, 2, 3, MOST_EDITS]))


def edits_in(data: bytes) -> Iterator[tuple[int, int, int]]:
    """Yield the numbers for where, how and what. The first byte is left to choose the document."""
    edits = data[1 : 1 + 4 * MOST_EDITS]
    return struct.iter_unpack("<HBB", edits[: len(edits) // 4 * 4])


def chosen(choices: Sequence[Any], number: int) -> Any:
    return choices[number % len(choices)]


def places_in(holder: Any) -> Iterator[tuple[Any, Any]]:
    """Yield each list or object in a JSON document, once with each of its keys."""
    if isinstance(holder, dict | list):
        for key in holder if isinstance(holder, dict) else range(len(holder)):
            yield holder, key
            yield from places_in(holder[key])


def edit_json(document: Any, where: int, how: int, what: int) -> None:
    """Remove a value, or replace it with an odd one or with another from the document."""
    if not (places := [*places_in(document)]):
        return
    holder, key = chosen(places, where)
    if how % 4 == 0:
        del holder[key]
    elif how % 4 == 1:
        alike = [other[name] for other, name in places if type(other[name]) is type(holder[key])]
        holder[key] = copy.deepcopy(chosen(alike, how // 4 * 256 + what))
    else:
        holder[key] = copy.deepcopy(chosen(VALUES, what))


def edit_message(message: Any, where: int, how: int, what: int) -> None:
    """Do the same to a field of a protobuf message, or repeat one of a list's entries."""
    if not (fields := [*_fields_in(message)]):
        return
    holder, field, value = chosen(fields, where)
    is_list = hasattr(value, "append")
    if how % 8 == 0 or (field.message_type and not is_list):
        holder.ClearField(field.name)
    elif is_list and (field.message_type or how % 8 < 3):
        entry = value.pop(what % len(value))
        value.extend([entry] * (how % 3))
    else:
        found = (each for _, other, each in fields if other is field)
        alike = [one for each in found for one in (each if is_list else [each])]
        odd = {str: _TEXTS, bytes: [*map(str.encode, _TEXTS)]}.get(type(alike[0]), _NUMBERS)
        new = chosen(alike if how % 2 else odd, what)
        with suppress(ValueError, TypeError):  # The field's type has no such value.
            if is_list:
                value[how // 8 % len(value)] = new
            else:
                setattr(holder, field.name, new)


def _fields_in(message: Any) -> Iterator[tuple[Any, Any, Any]]:
    for field, value in message.ListFields():
        yield message, field, value
        if hasattr(value, "keys"):  # A map has no order of its own.
            inner = [value[key] for key in sorted(value)]
        else:
            inner = value if hasattr(value, "append") else [value]
        for each in inner:
            if hasattr(each, "ListFields"):
                yield from _fields_in(each)
