"""A Keras weight: an array in an HDF5 file, or one that is computed from such arrays when read."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from modelfix.core.graph import Weight

if TYPE_CHECKING:
    from numpy.typing import NDArray

_CHUNK_BYTES = 1 << 22


@dataclass(eq=False)
class KerasWeight(Weight):
    """`array` reads the values. They are not kept, so only one weight is in memory at a time."""

    array: Callable[[], NDArray[Any]] = field(repr=False)

    @property
    def byte_count(self) -> int:
        import numpy as np

        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def chunks(self) -> Iterator[bytes]:
        import numpy as np

        values = np.asarray(self.array(), np.dtype(self.dtype).newbyteorder("<"))
        assert values.shape == self.shape, f"{self.key} is {values.shape}, not {self.shape}"
        flat, step = values.reshape(-1), _CHUNK_BYTES // values.itemsize
        for start in range(0, flat.size, step):
            yield flat[start : start + step].tobytes()

    def derived(
        self, shape: Sequence[int], change: Callable[[NDArray[Any]], NDArray[Any]]
    ) -> KerasWeight:
        """Return a weight of `shape` whose values are `change` of this one's."""
        return KerasWeight(
            self.key, self.stored_key, tuple(shape), self.dtype, lambda: change(self.array())
        )

    def reshaped(self, shape: Sequence[int]) -> KerasWeight:
        return self.derived(shape, lambda array: array.reshape(shape))
