"""Weights that give their values as an array."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from modelfix.core.faults import WRONG_WEIGHT_SHAPE
from modelfix.core.findings import Refusal, shape_text
from modelfix.core.graph import Weight


@dataclass(eq=False)
class TensorWeight(Weight):
    """A weight whose values can be read as one numpy array."""

    @abstractmethod
    def array(self) -> NDArray[Any]: ...

    @property
    def byte_count(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def chunks(self) -> Iterator[bytes]:
        yield self.array().tobytes()

    def part(self, notation: str) -> "TensorWeight":
        """Return the slice that a saver's notation names, or the whole weight if that is empty.

        `6 4 0,3:-` means a 6 by 4 tensor, 3 rows from row 0, and all columns.
        """
        if not notation:
            return self
        extents = [each.split(",") for each in notation.split()[-1].split(":")]
        index = tuple(
            slice(None) if len(each) < 2 else slice(int(each[0]), sum(map(int, each)))
            for each in extents
        )
        if len(index) != len(self.shape):
            message = (
                f"the graph reads the slice {notation} of {self.stored_key}, whose shape is "
                f"{shape_text(self.shape)}\nPass the graph's own checkpoint with --params"
            )
            raise Refusal(WRONG_WEIGHT_SHAPE.unfixed(message))
        shape = np.broadcast_to(0, self.shape)[index].shape
        return _Part(self.key, self.stored_key, shape, self.dtype, self, index)


@dataclass(eq=False)
class _Part(TensorWeight):
    whole: TensorWeight
    index: tuple[slice, ...]

    def array(self) -> NDArray[Any]:
        return self.whole.array()[self.index]


@dataclass(eq=False)
class ComputedWeight(TensorWeight):
    """A weight that modelfix computed and holds in memory. It comes from no checkpoint."""

    values: NDArray[Any]

    def array(self) -> NDArray[Any]:
        return self.values
