"""Keep a reference's model loaded from one job to the next, in its child process."""

from collections.abc import Callable
from typing import Any, TypeVar

from modelfix.validation.child import Arrays, Facts

Loaded = TypeVar("Loaded")

_last: list[tuple[object, Any]] = []


def last_loaded(job: Facts, sample: Arrays, load: Callable[[Facts, Arrays], Loaded]) -> Loaded:
    """Return `load(job, sample)`, or the last result if the job and the sample's types match.

    Only one model is kept, to save memory.
    """
    # A string dtype includes its length, which must not count as another type.
    key = job, [x.dtype.kind if x.dtype.kind == "U" else x.dtype for x in sample]
    if not _last or _last[0][0] != key:
        _last.clear()
        _last.append((key, load(job, sample)))
    model: Loaded = _last[0][1]
    return model
