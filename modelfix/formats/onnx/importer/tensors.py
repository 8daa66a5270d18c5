"""An ONNX model's stored tensors: in the message, in its file, or in external data."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

import numpy as np
from onnx import ModelProto, SparseTensorProto, TensorProto, numpy_helper

from modelfix.core.faults import BROKEN_WEIGHTS, EXTERNAL_DATA
from modelfix.core.files import impostor
from modelfix.core.findings import Finding, Refusal, counted, listed, shape_text
from modelfix.core.graph import Weight
from modelfix.core.limits import WEIGHT_VALUES
from modelfix.core.links import is_foreign
from modelfix.core.onnx_protos import all_tensors, dtype_name, extent_of

_ITEM_BYTES = {
    **dict.fromkeys(("bool", "int8", "uint8"), 1),
    **dict.fromkeys(("int16", "uint16", "float16", "bfloat16"), 2),
    **dict.fromkeys(("int32", "uint32", "float32"), 4),
    **dict.fromkeys(("int64", "uint64", "float64"), 8),
}


@dataclass(eq=False)
class OnnxWeight(Weight):
    """An initializer, dense or sparse. `folder` is where its external data is looked for."""

    proto: TensorProto | SparseTensorProto
    folder: Path

    @classmethod
    def of(cls, proto: TensorProto | SparseTensorProto, folder: Path) -> "OnnxWeight":
        """Return the weight for an initializer's message. One above the size limit is refused."""
        values = proto if isinstance(proto, TensorProto) else proto.values
        dtype = dtype_name(values.data_type) or "unknown"
        WEIGHT_VALUES.check(math.prod(proto.dims), f"the weight {values.name}")
        return cls(values.name, values.name, tuple(proto.dims), dtype, proto, folder)

    @property
    def byte_count(self) -> int:
        size = _ITEM_BYTES.get(self.dtype)
        return size * math.prod(self.shape) if size else sum(map(len, self.chunks()))

    def chunks(self) -> Iterator[bytes]:
        proto = self.proto
        if isinstance(proto, SparseTensorProto):
            values, places = (
                numpy_helper.to_array(each, str(self.folder))
                for each in (proto.values, proto.indices)
            )
            dense = np.zeros(self.shape, values.dtype)
            if places.ndim >= 2:  # ONNX allows flat indices, or a row of coordinates per value.
                flat = np.ravel_multi_index([*places.T], self.shape)
                dense.put(flat, values)
            else:
                dense.put(places, values)
            yield dense.tobytes()
        elif extent := extent_of(proto, self.folder):
            yield from extent.chunks()
        elif self.dtype == "str":
            yield b"\0".join(proto.string_data)
        else:
            try:
                yield numpy_helper.to_array(proto).tobytes()
            except (TypeError, ValueError, KeyError):  # `data_files` checks only the common types.
                message = f"the data of {self.key} does not fit its shape or its type"
                raise Refusal(
                    BROKEN_WEIGHTS.unfixed(f"{message}\nExport the model again")
                ) from None


def data_files(model: ModelProto, path: Path) -> list[Path]:
    """Return the model's external data files.

    Raises `Refusal` if such a file is unusable, or if any tensor's data does not fit its shape.
    """
    by_location = defaultdict(list)
    misfits = []
    for tensor in all_tensors(model):
        if tensor.data_location == TensorProto.EXTERNAL:
            entries = {entry.key: entry.value for entry in tensor.external_data}
            by_location[entries.get("location", "")].append(tensor)
        elif _needed_bytes(tensor) not in (None, _held_bytes(tensor)):
            misfits.append(tensor)
    faults = []
    for location, tensors in by_location.items():
        if why := _unusable(location, path) or _out_of_bounds(tensors, path.parent):
            names = [tensor.name for tensor in tensors]
            message = f"{path.name} keeps {counted(len(names), 'tensor')} in {location}, {why}"
            faults.append(EXTERNAL_DATA.unfixed(message, names))
        else:
            misfits += [tensor for tensor in tensors if _is_misfit(tensor, path.parent)]
    if faults or misfits:
        raise Refusal(*faults, *_wrong_lengths(misfits, path))
    return [path.parent / location for location in by_location if location != path.name]


def _unusable(location: str, model: Path) -> str | None:
    """Return why an external data file cannot be used, as the end of a message, or None."""
    outside = "outside the model's folder\nSave the model again, with its data beside it"
    if (
        "\0" in location
        or PureWindowsPath(location).anchor
        or ".." in PureWindowsPath(location).parts
    ):
        return f"which is {outside}"
    file = model.parent / location
    if is_foreign(file, model):
        return f"which is a link that leads {outside}"
    if not file.is_file():
        return "which is missing\nPut that file beside the model, under that name"
    # Raw tensor data can start with any bytes, so only a small file is taken for an impostor.
    accident = impostor(file)
    return f"which cannot be used\n{accident}" if accident and file.stat().st_size < 1024 else None


def _out_of_bounds(tensors: list[TensorProto], folder: Path) -> str | None:
    """Return why tensors do not lie within their data file, as the end of a message, or None."""
    try:
        extents = [extent for tensor in tensors if (extent := extent_of(tensor, folder))]
    except ValueError:
        return "at an offset or a length that is no number\nSave the model again"
    size = extents[0].path.stat().st_size
    if all(0 <= each.offset <= each.offset + each.length <= size for each in extents):
        return None
    return f"which ends too early, after {size:,} bytes\nFetch the file again"


def _needed_bytes(tensor: TensorProto) -> int | None:
    """Return the bytes that a tensor's shape calls for, or None if its type's size is not known."""
    size = _ITEM_BYTES.get(dtype_name(tensor.data_type) or "")
    return size and size * math.prod(tensor.dims)


def _held_bytes(tensor: TensorProto) -> int:
    lists = ("float_data", "double_data", "int32_data", "int64_data", "uint64_data")
    count = sum(len(getattr(tensor, name)) for name in lists)
    return len(tensor.raw_data) or count * _ITEM_BYTES.get(dtype_name(tensor.data_type) or "", 0)


def _is_misfit(tensor: TensorProto, folder: Path) -> bool:
    """Return whether a tensor's external data has the wrong length for its shape.

    A tensor that states no length, and has more than enough data, is given the length that it
    needs.
    """
    extent, needed = extent_of(tensor, folder), _needed_bytes(tensor)
    if not extent or needed is None:
        return False
    if extent.length > needed and all(entry.key != "length" for entry in tensor.external_data):
        tensor.external_data.add(key="length", value=str(needed))  # Others follow it in the file.
        return False
    return extent.length != needed


def _wrong_lengths(tensors: list[TensorProto], path: Path) -> Iterator[Finding]:
    if tensors:
        lines = listed([f"{each.name} {shape_text(each.dims)}" for each in tensors], "\n")
        message = (
            f"in {path.name}, the data of {counted(len(tensors), 'tensor')} does not fit its shape"
            f"\n{lines}\nThe file is damaged, or was saved without its weights: export it again"
        )
        yield BROKEN_WEIGHTS.unfixed(message, [tensor.name for tensor in tensors])
