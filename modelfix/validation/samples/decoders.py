"""Make a transformer's inputs fit each other: its cache, its mask, positions and token types.

Names help here, since a wrong guess only changes which valid samples are tried.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from modelfix.core.interface import SampleInput
from modelfix.validation.graphs.domains import Domain

_POSITIONS = re.compile(r"(^|[_/.])(position_ids?|positions?|pos_ids?)($|[.:])", re.IGNORECASE)
_TOKEN_TYPES = re.compile("token_type|segment_ids", re.IGNORECASE)
_OTHER_SEQUENCE = re.compile("encoder|cross", re.IGNORECASE)
_PAST = "past"
# The lengths of the cache and of the new tokens: a prompt, a step, a first token, and a chunk.
_STEPS = ((0, 5), (5, 1), (0, 1), (3, 4), (1, 2))


def with_cache_sizes(
    inputs: Sequence[SampleInput], roles: Sequence[str], domains: Sequence[Domain]
) -> list[SampleInput] | None:
    """Return the inputs with one length for all caches, and masks as long as it plus the tokens.

    The free sizes must have names. Return None if the model has no cache.
    """
    names, tokens = _cache_lengths(inputs, domains), _tokens(inputs, roles)
    if not tokens or not names:
        return None
    length = tokens.free[1] or str(tokens.shape[1])
    past = _PAST if names[0] in tokens.free else names[0]
    tied = []
    for sample, role, domain in zip(inputs, roles, domains, strict=True):
        free = list(sample.free)
        if domain.cache_axis is not None and free and free[domain.cache_axis]:
            free[domain.cache_axis] = past
            if len(free) == 4 and free[0] and tokens.free[0]:
                free[0] = tokens.free[0]
        elif role == "mask" and free and free[-1] and not _OTHER_SEQUENCE.search(sample.feed.name):
            free[-1] = f"{past} + {length}"
        tied.append(replace(sample, free=tuple(free)))
    return tied


def decoding_steps(
    inputs: Sequence[SampleInput], roles: Sequence[str], domains: Sequence[Domain]
) -> Iterator[dict[str, int]]:
    """Yield the sizes at which a model with a cache is used, the empty cache first."""
    names, tokens = _cache_lengths(inputs, domains), _tokens(inputs, roles)
    for cached, new in _STEPS if names else ():
        own = {tokens.free[1]: new} if tokens and tokens.free[1] else {}
        # Positions and token types may have a name of their own for that length.
        for sample, role in zip(inputs, roles, strict=True):
            if own and role in ("index", "whole") and sample.free and sample.free[-1]:
                own[sample.free[-1]] = new
        yield own | dict.fromkeys(names, cached)


def holds_positions(sample: SampleInput) -> bool:
    """Return whether an input's name and type say that it has the positions of tokens."""
    is_row = "int" in sample.dtype and len(sample.shape) in (1, 2)
    return is_row and bool(_POSITIONS.search(sample.feed.name))


def holds_token_types(sample: SampleInput) -> bool:
    """Return whether an input's name and type say that it has the sentence of each token."""
    is_row = "int" in sample.dtype and len(sample.shape) == 2
    return is_row and bool(_TOKEN_TYPES.search(sample.feed.name))


def positions(shape: tuple[int, ...], cached: int, kept: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """Return the positions of the tokens that follow so many `cached` ones.

    If one of the masks in `kept` covers all of them, padding takes no position.
    """
    for mask in kept:
        if mask.shape == (*shape[:-1], cached + shape[-1]):
            return np.asarray(np.maximum(mask.cumsum(-1) - 1, 0)[..., cached:])
    return np.broadcast_to(cached + np.arange(shape[-1]), shape)


def _tokens(inputs: Sequence[SampleInput], roles: Sequence[str]) -> SampleInput | None:
    """Return the input that has the new tokens, as ids or else as vectors."""
    for wanted, rank in (("index", 2), ("float", 3)):
        for sample, role in zip(inputs, roles, strict=True):
            if role == wanted and len(sample.free) == rank and not holds_positions(sample):
                return sample
    return None


def _cache_lengths(inputs: Sequence[SampleInput], domains: Sequence[Domain]) -> list[str]:
    """Return the name of each cache's length, where that is free."""
    pairs = zip(inputs, domains, strict=True)
    names = (x.free[d.cache_axis] for x, d in pairs if d.cache_axis is not None and x.free)
    return [*filter(None, names)]
