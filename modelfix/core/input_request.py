"""Parse the value of one `--input`."""

import re
from dataclasses import dataclass

from modelfix.core.findings import UsageError

INPUT_DTYPES = ("bool", "float16", "float32", "float64", "int8", "int32", "int64", "uint8")


@dataclass(frozen=True)
class InputRequest:
    """One `--input`. In `sizes`, a string names a free size and None leaves it to the model."""

    name: str
    sizes: tuple[int | str | None, ...] | None = None
    dtype: str | None = None

    @classmethod
    def parse(cls, text: str) -> "InputRequest":
        """Return the request that `NAME[=DIMS[:DTYPE]]` describes."""
        name, equals, description = text.rpartition("=")
        if not equals:
            return cls(text)
        sizes, _, dtype = description.partition(":")
        if dtype and dtype not in INPUT_DTYPES:
            raise UsageError(f"--input {text}: the type must be one of {', '.join(INPUT_DTYPES)}")
        parts = sizes.strip("()[], ").split(",")
        parsed = tuple(_size(part.strip(), text) for part in parts) if sizes else None
        return cls(name, parsed, dtype or None)


def _size(part: str, text: str) -> int | str | None:
    if part in ("-1", "?", "None"):
        return None
    if re.fullmatch("[1-9][0-9]{0,9}", part):
        return int(part)
    if part.isidentifier():
        return part
    raise UsageError(
        f"--input {text}: {part!r} is no size. Give positive numbers, or names for free sizes, "
        "between commas: data=N,3,224,224"
    )
