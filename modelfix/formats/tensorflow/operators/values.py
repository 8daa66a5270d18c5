"""What a lowering is given for a TensorFlow tensor, and how it learns what is known of one.

A `Tensor` always has a known rank. Each size is a number, a polynomial in the inputs' sizes, or
measured at run time. What ONNX has no tensor for is a `Composite` of tensors.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self, TypeAlias

import numpy as np

from modelfix.export.arrays import Array, LazyWeight, array_of
from modelfix.export.builder import Builder
from modelfix.export.sizes import Dim, Shape
from modelfix.export.tensor import Tensor, Unsupported
from modelfix.formats.tensorflow.graph.kinds import kinds

# A constant with more values than this is streamed into the file as a weight.
LARGEST_INLINE = 256
PLAIN_TYPES = kinds("""
    bool str float16 float32 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64
""")


class Composite(ABC):
    """A value that is made of tensors, such as a list. It passes through branches and loops."""

    # What a message calls it.
    kind: ClassVar[str]

    @abstractmethod
    def parts(self) -> list[Tensor]:
        """Return the tensors that a branch or a loop must carry."""

    @abstractmethod
    def with_parts(self, parts: Sequence[Tensor]) -> Self:
        """Return a value like this one that is made of other tensors."""

    def joined(self, other: Self, is_visible: Callable[[Dim], bool]) -> Self:
        """Return this value in a form whose parts could also hold `other`.

        `other` comes from another subgraph. Of it, only the sizes that are visible may be used.
        """
        return self


@dataclass(frozen=True)
class Complex(Composite):
    """A complex tensor, as two float tensors of one shape."""

    kind = "complex numbers"

    real: Tensor
    imag: Tensor

    @property
    def shape(self) -> Shape:
        return self.real.shape

    def parts(self) -> list[Tensor]:
        return [self.real, self.imag]

    def with_parts(self, parts: Sequence[Tensor]) -> Complex:
        real, imag = parts
        # A loop or a branch measures the sizes of each part by itself.
        imag.shape = real.shape
        return Complex(real, imag)


@dataclass(frozen=True)
class Bfloat16(Composite):
    """A bfloat16 tensor, held in float32, since onnxruntime has few kernels for the type.

    Lowerings are given the `wide` tensor, and their results are rounded.
    """

    kind = "bfloat16"

    wide: Tensor

    @classmethod
    def rounded(cls, x: Tensor) -> Bfloat16:
        """Return a float32 tensor at the nearest bfloat16 values."""
        return cls(x.apply("Cast", dtype="bfloat16", to="bfloat16").cast("float32"))

    def parts(self) -> list[Tensor]:
        return [self.wide]

    def with_parts(self, parts: Sequence[Tensor]) -> Bfloat16:
        return Bfloat16(*parts)


Operand: TypeAlias = Tensor | Composite


def stored(onnx: Builder, array: Array) -> Tensor | Complex | Bfloat16:
    """Return an array as a constant. A large one becomes a weight, which has no size limit."""
    if array.dtype.kind == "c":
        real, imag = (stored(onnx, part) for part in (array.real, array.imag))
        assert isinstance(real, Tensor) and isinstance(imag, Tensor)
        return Complex(real, imag)
    if array.dtype.name == "bfloat16":
        wide = stored(onnx, array.astype("float32"))
        assert isinstance(wide, Tensor)
        return Bfloat16(wide)
    if array.dtype.names:  # A quantized type, which is a record of one integer.
        array = array[array.dtype.names[0]]
    if array.dtype.kind in "OSU":
        return onnx.constant(array, "str")
    if array.dtype.name not in PLAIN_TYPES:
        raise Unsupported(f"tensors of type {array.dtype} are not exported")
    dtype = array.dtype.name
    if array.size <= LARGEST_INLINE:
        return onnx.constant(array, dtype)
    return Tensor(onnx, array.shape, dtype, weight=LazyWeight.of(array.shape, dtype, lambda: array))


def is_constant(x: Operand) -> bool:
    """Return whether `constant` would return the values of `x`. This reads no weight."""
    if isinstance(x, Complex):
        return x.real.is_stored and x.imag.is_stored
    return isinstance(x, Tensor) and x.is_stored


def constant(x: Operand) -> Array | None:
    """Return the values of a constant or a weight, or None for any other. Strings are bytes."""
    if isinstance(x, Tensor):
        return array_of(x.weight) if x.weight else x.values
    if not isinstance(x, Complex) or not is_constant(x):
        return None
    pairs = np.stack([np.asarray(constant(part)) for part in x.parts()], -1)
    return np.asarray(pairs.view(f"c{pairs.itemsize * 2}")[..., 0])


def entries(x: Tensor) -> list[Dim | None]:
    """Return each element of a small integer tensor as a size, or None if only a run knows it."""
    if x.entries is not None:
        return [*x.entries.flat]
    if (array := constant(x)) is not None:
        return [*array.ravel().tolist()]
    if not isinstance(x.count, int):
        raise Unsupported("the length of a list of sizes or axes is known only at run time")
    return [None] * x.count


def dims(x: Tensor) -> Shape:
    """Return the elements of a small integer tensor as sizes. None of them may be negative."""
    known = entries(x)
    if known == [None]:
        return (x.onnx.size_from(x),)
    flat = x.reshape((len(known),)) if None in known else x
    return tuple(
        x.onnx.size_from(flat.narrow(0, place, place + 1)) if size is None else size
        for place, size in enumerate(known)
    )


def from_dims(onnx: Builder, sizes: Dim | Sequence[Dim] | Array, dtype: str = "int64") -> Tensor:
    """Return a tensor that holds these sizes, and remembers them as its `entries`."""
    array = np.array(sizes, object)
    if all(isinstance(size, int) for size in array.flat):
        return onnx.constant(array, dtype)
    tensor = onnx.sizes([*array.flat]).reshape(array.shape).cast(dtype)
    tensor.entries = array
    return tensor


def as_int64(x: Tensor) -> Tensor:
    """Return an integer tensor as int64, in which ONNX takes sizes and indices."""
    if x.entries is not None and None not in x.entries.flat:
        return from_dims(x.onnx, x.entries)
    return x.cast("int64")
