"""Flatten what a function returns, as the exporters do, and say which part is which output."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from modelfix.core.findings import counted, listed
from modelfix.validation.references.python.errors import other_interface


class Output(NamedTuple):
    """An output of the export. `dtype` is None for a sequence or a map."""

    name: str
    dtype: str | None


def outputs_in(result: Any, outputs: Sequence[Output], chosen: Sequence[str]) -> list[Any]:
    """Return the part of a result for each output. Raise `ChildError` if they do not match.

    `chosen` are the user's names for those parts. Without them, a result with a key for each output
    goes by its keys, and any other by position.
    """
    if result is None:
        raise other_interface("the source returns None")
    found: list[tuple[str, Any]] = []

    def collect(path: str, value: Any) -> None:
        # A sequence or a map of the export takes a whole list or dict, but not the result's tuple.
        is_whole = len(found) < len(outputs) and outputs[len(found)].dtype is None
        parts = _parts(value)
        if parts is None or (is_whole and (path or len(outputs) == 1) and not _wraps(value, path)):
            found.append((path or "0", value))
            return
        for key, part in parts:
            if part is not None:
                collect(f"{path}.{key}" if path else str(key), part)

    collect("", result)
    leaves, names = dict(found), [*chosen] or [each.name for each in outputs]
    # Hugging Face's outputs have optional fields, which an export may leave out.
    may_choose = chosen or hasattr(result, "to_tuple") or len(found) == len(outputs)
    if may_choose and len(names) == len(outputs) and all(name in leaves for name in names):
        return [leaves[name] for name in names]
    if len(found) == len(outputs) and not chosen:
        return [value for _, value in found]
    raise other_interface(
        "--output must name one of the source's outputs for each of the export's"
        if chosen
        else f"the export has {counted(len(outputs), 'output')}, and the source has {len(found)}",
        f"The export: {listed([each.name for each in outputs])}",
        f"The source: {listed([*leaves])}",
        "If that is meant, name the source's outputs with --output, in the export's order",
    )


def leaves_of(value: Any) -> Iterator[Any]:
    """Yield all that is no container in a value. A cache counts as one thing."""
    parts = None if _is_cache(value) else _parts(value)
    if parts is None:
        yield value
    for _, part in parts or ():
        yield from leaves_of(part)


def _wraps(value: Any, path: str) -> bool:
    """Return whether a result is a tuple around its one list or dict."""
    return not path and isinstance(value, tuple) and len(value) == 1 and bool(_parts(value[0]))


def _parts(value: Any) -> list[tuple[Any, Any]] | None:
    """Return the keys and the items of a container, or None for anything else."""
    if isinstance(value, Mapping):
        return [*value.items()]
    if isinstance(value, list) and value and all(isinstance(x, int | float | str) for x in value):
        return None
    if isinstance(value, tuple | list):
        return [*zip(getattr(value, "_fields", range(len(value))), value, strict=True)]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [(each.name, getattr(value, each.name)) for each in dataclasses.fields(value)]
    if _is_cache(value):
        if hasattr(value, "layers"):
            return [(n, {"key": x.keys, "value": x.values}) for n, x in enumerate(value.layers)]
        return _parts(value.to_legacy_cache())
    return None


def _is_cache(value: Any) -> bool:
    """Return whether a value is one of Hugging Face's caches."""
    return hasattr(value, "get_seq_length")
