"""Weights that are computed as they are written, such as a kernel in another layout."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from modelfix.core.graph import Weight

Array = NDArray[Any]


@dataclass(eq=False)
class LazyWeight(Weight):
    """A weight whose values `read` produces on demand."""

    read: Callable[[], Array]

    @classmethod
    def of(cls, shape: tuple[int, ...], dtype: str, read: Callable[[], Array]) -> "LazyWeight":
        return cls("", "", shape, dtype, read)

    @property
    def byte_count(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def chunks(self) -> Iterator[bytes]:
        yield np.asarray(self.read(), self.dtype).tobytes()


def array_of(weight: Weight) -> Array:
    """Read a weight's values."""
    if isinstance(weight, LazyWeight):
        return np.asarray(weight.read(), weight.dtype)
    return np.frombuffer(b"".join(weight.chunks()), weight.dtype).reshape(weight.shape)
