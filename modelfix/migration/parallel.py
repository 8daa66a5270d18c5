"""Parse on several cores."""

import math
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import TypeVar

from modelfix.core.interface import Progress
from modelfix.core.processes import Workers

Key = TypeVar("Key")
Value = TypeVar("Value")
Result = TypeVar("Result")

# Starting processes takes as long as parsing about this many modules.
_FEWEST_FOR_A_POOL = 16
_ITEMS_PER_CALL = 4


def map_items(
    function: Callable[[Key, Value], Result], items: Mapping[Key, Value], jobs: int
) -> list[Result]:
    """Return `function(key, value)` for each item, computed on up to `jobs` cores."""
    pairs = [*items.items()]
    if jobs == 1 or len(pairs) < _FEWEST_FOR_A_POOL:
        return _map((function, pairs))
    starts = range(0, len(pairs), _ITEMS_PER_CALL)
    calls = [(function, pairs[start : start + _ITEMS_PER_CALL]) for start in starts]
    # The workers are closed first, so that after Ctrl-C the threads have nothing to wait for.
    with ThreadPoolExecutor(jobs - 1) as threads, closing(Workers(math.inf)) as workers:
        futures = {threads.submit(workers.call, _map, call): call for call in calls}
        # This process needs no time to start, so it takes calls too, from the far end.
        own = {future: _map(futures[future]) for future in reversed(futures) if future.cancel()}
        return [result for future in futures for result in own.get(future) or future.result()]


def _map(
    call: tuple[Callable[[Key, Value], Result], list[tuple[Key, Value]]], _: Progress | None = None
) -> list[Result]:
    function, pairs = call
    return [function(key, value) for key, value in pairs]
