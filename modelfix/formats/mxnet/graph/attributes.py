"""Parse MXNet's attributes, which are all strings. Text that does not parse raises ValueError."""

import re

# The index of each type is the number that MXNet's files have for it.
DTYPES = (
    *("float32", "float64", "float16", "uint8", "int32", "int8", "int64", "bool"),
    *("int16", "uint16", "uint32", "uint64", "bfloat16"),
)


def boolean(text: str) -> bool:
    """Return the value of `True`, `False`, `1` or `0`, in any letter case."""
    word = text.strip().lower()
    if word not in ("true", "1", "false", "0"):
        raise ValueError(text)
    return word in ("true", "1")


def integer(text: str) -> int:
    """Return the value of an integer that fits 64 bits."""
    # Python 2 wrote long integers as 100L.
    number = int(text.strip().removesuffix("L"))
    if not -(2**63) <= number < 2**63:
        raise ValueError(text)
    return number


def items(text: str) -> list[str]:
    """Return the elements of a tuple written as `(1, 2)`, `[1,2]`, `(1,)` or a bare `1`."""
    inner = re.sub(r"^\s*[(\[]|,?\s*[)\]]\s*$", "", text)
    return [part.strip() for part in inner.split(",")] if inner.strip() else []


def integers(text: str) -> tuple[int, ...]:
    """Return the values of a tuple of integers, such as a shape."""
    return tuple(map(integer, items(text)))
