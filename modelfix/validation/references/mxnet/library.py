"""Call MXNet through its C API, because its Python package does not import on a current numpy."""

import ctypes
import os
from collections.abc import Mapping, Sequence
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_uint, c_void_p
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from modelfix.validation.child import ChildError

Handle = c_void_p

# MXNet's device type and device number.
_CPU = (1, 0)
# The index of each type is MXNet's number for it.
_TYPES: tuple[str, ...] = (
    "float32",
    "float64",
    "float16",
    "uint8",
    "int32",
    "int8",
    "int64",
    "bool",
)
_TYPES += ("int16", "uint16", "uint32", "uint64", "bfloat16")


class MXNet:
    """The loaded `libmxnet`. Arrays and symbols are handles, and errors raise `ChildError`."""

    def __init__(self, path: Path) -> None:
        self._library = ctypes.CDLL(str(path))
        self._library.MXGetLastError.restype = c_char_p
        # The oldest operators, such as Crop, are registered only once this has been called.
        self._call("MXListAllOpNames", byref(c_uint()), byref(POINTER(c_char_p)()))

    @property
    def version(self) -> str:
        number = c_int()
        self._call("MXGetVersion", byref(number))
        return f"{number.value // 10000}.{number.value // 100 % 100}.{number.value % 100}"

    def use_numpy_shapes(self, on: bool) -> None:
        """Switch numpy's shape rules, which allow scalars and empty arrays, on or off."""
        self._call("MXSetIsNumpyShape", int(on), byref(c_int()))

    def load(self, path: str) -> dict[str, Handle]:
        """Return the arrays of a `.params` file by their stored names."""
        count, handles, named, names = c_uint(), POINTER(Handle)(), c_uint(), POINTER(c_char_p)()
        self._call("MXNDArrayLoad", os.fsencode(path), *map(byref, (count, handles, named, names)))
        return {names[index].decode(): Handle(handles[index]) for index in range(named.value)}

    def array(self, values: NDArray[Any]) -> Handle:
        """Return a new MXNet array with a copy of `values`. The caller frees it."""
        handle, shape = Handle(), (c_uint * values.ndim)(*values.shape)
        dtype = _TYPES.index(values.dtype.name)
        self._call("MXNDArrayCreateEx", shape, values.ndim, *_CPU, 0, dtype, byref(handle))
        self._call("MXNDArraySyncCopyFromCPU", handle, values.tobytes(), c_size_t(values.size))
        return handle

    def free(self, handle: Handle) -> None:
        self._call("MXNDArrayFree", handle)

    def values(self, handle: Handle) -> NDArray[Any]:
        """Return a copy of an array's values, once MXNet has computed them."""
        self._call("MXNDArrayWaitToRead", handle)
        values = np.empty(self.shape(handle), self.dtype(handle))
        pointer = c_void_p(values.ctypes.data)
        self._call("MXNDArraySyncCopyToCPU", handle, pointer, c_size_t(values.size))
        return values

    def shape(self, handle: Handle) -> list[int]:
        rank, sizes = c_int(), POINTER(c_int)()
        self._call("MXNDArrayGetShapeEx", handle, byref(rank), byref(sizes))
        return sizes[: rank.value]

    def dtype(self, handle: Handle) -> str:
        flag = c_int()
        self._call("MXNDArrayGetDType", handle, byref(flag))
        return _TYPES[flag.value]

    def symbol(self, text: str) -> Handle:
        """Return the symbol that a JSON text describes."""
        handle = Handle()
        self._call("MXSymbolCreateFromJSON", text.encode(), byref(handle))
        return handle

    def arguments(self, symbol: Handle) -> list[str]:
        """Return the names of a symbol's inputs and parameters, in the order `forward` takes."""
        return self._names("MXSymbolListArguments", symbol)

    def states(self, symbol: Handle) -> list[str]:
        """Return the names of a symbol's auxiliary states, in the order `forward` takes."""
        return self._names("MXSymbolListAuxiliaryStates", symbol)

    def inferred_shapes(
        self, symbol: Handle, given: Mapping[str, Sequence[int]]
    ) -> dict[str, list[int]]:
        """Return the shapes of all arguments and states. One that stays unknown is empty."""
        names = self.arguments(symbol)
        known = [given.get(name, ()) for name in names]
        # The C API takes all sizes in one array, with the offset at which each shape starts.
        starts = (c_uint * (len(known) + 1))(*accumulate(map(len, known), initial=0))
        sizes = (c_int * starts[-1])(*(size for shape in known for size in shape))
        # It answers for the arguments, the outputs and the states: a count, ranks and sizes each.
        answers = [(c_uint(), POINTER(c_int)(), POINTER(POINTER(c_int))()) for _ in range(3)]
        places = [byref(part) for answer in answers for part in answer]
        complete = c_int()
        self._call(
            "MXSymbolInferShapeEx",
            symbol,
            len(known),
            None,
            starts,
            sizes,
            *places,
            byref(complete),
        )
        arguments, _, states = (
            [shapes[index][: max(ranks[index], 0)] for index in range(count.value)]
            for count, ranks, shapes in answers
        )
        return dict(zip([*names, *self.states(symbol)], [*arguments, *states], strict=True))

    def forward(
        self, symbol: Handle, arguments: Sequence[Handle], states: Sequence[Handle]
    ) -> list[NDArray[Any]]:
        """Run a symbol on the CPU in inference mode, and return its outputs."""
        count, executor = len(arguments), Handle()
        no_gradients = (Handle * count)(), (c_uint * count)()
        self._call(
            "MXExecutorBind",
            *(symbol, *_CPU, count, (Handle * count)(*arguments), *no_gradients),
            *(len(states), (Handle * len(states))(*states), byref(executor)),
        )
        self._call("MXExecutorForward", executor, 0)
        output_count, outputs = c_uint(), POINTER(Handle)()
        self._call("MXExecutorOutputs", executor, byref(output_count), byref(outputs))
        handles = [Handle(each) for each in outputs[: output_count.value]]
        try:
            return [self.values(handle) for handle in handles]
        finally:
            self._call("MXExecutorFree", executor)
            for handle in handles:
                self.free(handle)

    def call(self, symbol: Handle, arrays: Mapping[str, Handle]) -> list[NDArray[Any]]:
        """Run a symbol as Gluon does, and return its outputs.

        Under numpy's shape rules, only this follows sizes that the data decides.
        """
        inputs = [arrays[name] for name in self._names("NNSymbolListInputNames", symbol, 0)]
        operator, count, outputs = Handle(), c_int(), POINTER(Handle)()
        self._call("MXCreateCachedOp", symbol, byref(operator))
        given = (Handle * len(inputs))(*inputs)
        self._call("MXInvokeCachedOp", operator, len(inputs), given, byref(count), byref(outputs))
        handles = [Handle(each) for each in outputs[: count.value]]
        try:
            return [self.values(handle) for handle in handles]
        finally:
            self._call("MXFreeCachedOp", operator)
            for handle in handles:
                self.free(handle)

    def _names(self, function: str, symbol: Handle, *options: int) -> list[str]:
        count, names = c_uint(), POINTER(c_char_p)()
        self._call(function, symbol, *options, byref(count), byref(names))
        return [name.decode() for name in names[: count.value]]

    def _call(self, function: str, *arguments: object) -> None:
        if getattr(self._library, function)(*arguments):
            message = self._library.MXGetLastError().decode(errors="replace")
            raise ChildError(message.partition("Stack trace")[0])
