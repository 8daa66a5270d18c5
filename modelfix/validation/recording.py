"""Inputs and expected outputs in an `.npz` file: a user's own, or one from `--save-data`."""

import io
import json
import math
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from tokenize import TokenError
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from modelfix.core import limits
from modelfix.core.faults import BAD_DATA, CANNOT_WRITE, INTERFACE_MISMATCH
from modelfix.core.files import impostor, write_whole
from modelfix.core.findings import Refusal, listed, shape_text
from modelfix.core.results import Assumption, Export, TensorInfo

Named = dict[str, NDArray[Any]]
Item = TypeVar("Item")

# The key of the array that holds a `_Header`, as JSON text.
HEADER = "__modelfix__"
FORMAT = 1
# numpy itself refuses one above 10,000 bytes, but only after it has read it.
_LONGEST_NPY_HEADER = 2**14
# numpy parses a header as a Python literal, and lets the tokenizer's errors through.
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    ValueError,
    EOFError,
    RuntimeError,
    SyntaxError,
    TokenError,
)


@dataclass(frozen=True)
class Recording:
    """The samples in an `.npz` file: inputs, and the outputs that are expected for them.

    `rtol` has the tolerance of each output for which the source needed more than the default.

    `assumptions` are those under which the answers were computed: none, if they come from the
    user's own program. It is None if that is unknown, as for an export's own outputs.
    """

    reference: str
    inputs: list[Named]
    outputs: list[Named]
    rtol: dict[str, float]
    notes: list[str]
    assumptions: tuple[Assumption, ...] | None


@dataclass(frozen=True)
class _Versioned:
    format: int


@dataclass(frozen=True)
class _Header(_Versioned):
    """What `--save-data` stores beside the arrays.

    `assumptions` is there only if a source framework gave the answers, and lists what that run
    assumed.
    """

    reference: str
    outputs: list[str]
    rtol: dict[str, float]
    assumptions: tuple[Assumption, ...] | None = None


class _Fault(Exception):
    """What is wrong with the file, to follow its name in a sentence."""


def read_recording(path: Path, export: Export) -> Recording:
    """Return the file's samples, fitted to the export. Raise `Refusal` if they do not fit."""
    try:
        arrays = _arrays(path, export)
        header = _header(arrays.pop(HEADER)) if HEADER in arrays else None
        names = [output.name for output in export.outputs]
        if header and header.outputs != names:
            message = (
                f"the export's outputs are not the recorded ones\nIt has: {listed(names)}\n"
                f"{path.name} has: {listed(header.outputs)}"
            )
            raise Refusal(INTERFACE_MISMATCH.unfixed(message, names))
        samples, notes = _samples(arrays, export), list[str]()
        inputs = [
            {i.name: _fitted(each[i.name], i, notes) for i in export.inputs} for each in samples
        ]
    except _Fault as fault:
        raise Refusal(BAD_DATA.unfixed(f"{path} {fault}")) from None
    outputs = [{name: each[name] for name in names if name in each} for each in samples]
    reference = f"the answers in {path.name}"
    if header is None:  # The user's own file.
        return Recording(reference, inputs, outputs, {}, notes, ())
    reference += f" (from {header.reference})"
    return Recording(reference, inputs, outputs, header.rtol, notes, header.assumptions)


def write_recording(
    path: Path,
    reference: str,
    samples: Sequence[Named],
    outputs: list[str],
    rtol: dict[str, float],
    assumptions: Sequence[Assumption] | None,
) -> None:
    """Write samples for `--save-data`. An existing file is replaced only if it is a recording."""
    if path.exists() and not _is_recording(path):
        message = f"--save-data {path} exists and is no recording, so it was left as it is"
        raise Refusal(CANNOT_WRITE.unfixed(f"{message}\nChoose another name"))
    assumed = None if assumptions is None else tuple(assumptions)
    header = asdict(_Header(FORMAT, reference, outputs, rtol, assumed))
    if assumed is None:
        del header["assumptions"]
    arrays: dict[str, Any] = {HEADER: np.array(json.dumps(header))}
    arrays |= {f"{n}/{name}": x for n, sample in enumerate(samples) for name, x in sample.items()}
    np.savez(content := io.BytesIO(), **arrays)
    try:
        write_whole(path, content.getbuffer())
    except OSError as error:
        message = f"--save-data {path} cannot be written: {error.strerror}"
        raise Refusal(CANNOT_WRITE.unfixed(message)) from None


def _is_recording(path: Path) -> bool:
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return f"{HEADER}.npy" in archive.namelist()
    return False


def _arrays(path: Path, export: Export) -> Named:
    """Return the file's arrays by key. The limits are checked first, from their headers."""
    try:
        if (
            not zipfile.is_zipfile(path)
            and (accident := impostor(path))
            and "archive" not in accident
        ):
            raise _Fault(f"cannot be used\n{accident}")
        with zipfile.ZipFile(path) as archive:
            members = {m.filename.removesuffix(".npy"): m for m in archive.infolist()}
            limits.DATA_BYTES.check(sum(m.file_size for m in members.values()), str(path))
            counts = {key: _value_count(archive, member) for key, member in members.items()}
            _check_counts(counts, path, export)
            return {key: _array(archive, member) for key, member in members.items()}
    except OSError as error:
        raise _Fault(f"cannot be read: {error.strerror or error}") from None
    except _DAMAGE:
        raise _Fault("is cut off, or is no .npz file\nWrite it with numpy.savez") from None


def _value_count(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> int:
    """Return how many values an array's header claims. numpy would allocate them all."""
    npy: Any = np.lib.format
    name = member.filename.removesuffix(".npy")
    # With other methods, zipfile unpacks without a bound before it looks at the stated size.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise _Fault(f"compresses {name} in a way that numpy does not\nWrite it with numpy.savez")
    with archive.open(member) as file:
        start = io.BytesIO(file.read(_LONGEST_NPY_HEADER))
    if npy.read_magic(start) == (1, 0):
        shape, _, dtype = npy.read_array_header_1_0(start)
    else:
        shape, _, dtype = npy.read_array_header_2_0(start)
    if dtype.hasobject:
        advice = "Save plain arrays, one for each tensor, and text with .astype(str)"
        raise _Fault(f"holds pickled objects in {name}, which are never loaded\n{advice}")
    if min(shape, default=0) < 0 or math.prod(shape) * dtype.itemsize > member.file_size:
        raise _Fault(f"is damaged: {name} claims the shape {shape_text(shape)}, and is smaller")
    return int(math.prod(shape))


def _check_counts(counts: Mapping[str, int], path: Path, export: Export) -> None:
    """Refuse a file whose arrays, of so many values each, are too large for a sample or in all."""
    # Unknown keys are reported later, when the header has said whether the outputs are the same.
    samples, unknown = _grouped(counts, export)
    for sample in samples:
        for kind, tensors in (("inputs", export.inputs), ("outputs", export.outputs)):
            count = sum(sample.get(each.name, 0) for each in tensors)
            limits.SAMPLE_VALUES.check(count, f"{path}, in one sample's {kind},")
    for key in unknown:
        limits.SAMPLE_VALUES.check(counts[key], f"{path}, in {key},")
    limits.DATA_VALUES.check(sum(counts.values()), str(path))


def _array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> NDArray[Any]:
    npy: Any = np.lib.format
    with archive.open(member) as file:
        array: NDArray[Any] = npy.read_array(file, allow_pickle=False)
    dtype = array.dtype
    return array.astype("U" if dtype.kind == "S" else dtype.newbyteorder("="), copy=False)


def _header(array: NDArray[Any]) -> _Header:
    import msgspec

    try:
        stored = json.loads(str(array))
        # The format is read first, since another format may have other keys.
        if (format := msgspec.convert(stored, _Versioned).format) != FORMAT:
            raise _Fault(f"has the format {format}, and this modelfix reads {FORMAT}")
        return msgspec.convert(stored, _Header)
    except (ValueError, msgspec.ValidationError):
        raise _Fault(f"is damaged: {HEADER} cannot be read\nRecord it again") from None


def _grouped(arrays: Mapping[str, Item], export: Export) -> tuple[list[dict[str, Item]], list[str]]:
    """Return the arrays grouped into samples, each by the export's names, and the unknown keys.

    A key is a tensor's name, with or without `:0`. A prefix such as `1/` numbers a further sample.
    """
    tensors = [each.name for each in (*export.inputs, *export.outputs)]
    names = {name.removesuffix(":0"): name for name in tensors}
    names |= {f"{name}:0": name for name in tensors} | {name: name for name in tensors}
    samples: dict[int, dict[str, Item]] = {}
    unknown = []
    for key, array in arrays.items():
        number, _, name = ("0", "", key) if key in names else key.partition("/")
        if name in names and number.isdecimal():
            samples.setdefault(int(number), {})[names[name]] = array
        else:
            unknown.append(key)
    return [samples[number] for number in sorted(samples)] or [{}], unknown


def _samples(arrays: Named, export: Export) -> list[Named]:
    """Return the samples, if each has all the inputs and every key is known."""
    ordered, unknown = _grouped(arrays, export)
    missing = [i.name for i in export.inputs if any(i.name not in sample for sample in ordered)]
    if unknown or missing:
        lines = ["does not have the export's names for its keys"]
        if unknown:
            lines.append(f"Unknown: {listed(unknown)}")
        if missing:
            lines.append(f"Missing: {listed(missing)}")
        lines.append(
            f"It needs the inputs ({listed([each.name for each in export.inputs])}), and may have "
            f"the outputs ({listed([each.name for each in export.outputs])})"
        )
        raise _Fault("\n".join(lines))
    return ordered


def _fitted(array: NDArray[Any], info: TensorInfo, notes: list[str]) -> NDArray[Any]:
    """Return the array in the input's type, and add to `notes` if that took a cast."""
    sizes = array.shape if info.shape is None else info.shape
    if len(sizes) != array.ndim or any(
        isinstance(size, int) and size != own for size, own in zip(sizes, array.shape, strict=True)
    ):
        shapes = f"{shape_text(array.shape)}, and the export takes {shape_text(sizes)}"
        raise _Fault(f"has {info.name} in the shape {shapes}")
    dtype = np.dtype(info.dtype or array.dtype)
    if array.dtype == dtype or array.dtype.kind == dtype.kind == "U":
        return array
    if array.dtype.kind in "biuf" and dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            cast = array.astype(dtype)
        if dtype.kind == "f" or np.array_equal(cast, array):
            notes.append(f"{info.name} is stored as {array.dtype}, and was fed as {dtype}")
            return cast
    raise _Fault(f"has {info.name} as {array.dtype}, with values that are no {info.dtype}")


def left_open(
    assumed: Sequence[Assumption], recording: Recording, outputs: Sequence[str]
) -> list[Assumption]:
    """Return the assumptions that remain after an export has agreed with a recording.

    Answers for every output replace this run's assumptions with the recording's own. So answers
    that `--save-data` wrote under an assumption never confirm it.
    """
    answered = {name for sample in recording.outputs for name in sample}
    if recording.assumptions is not None and answered.issuperset(outputs):
        return [*recording.assumptions]
    return [*dict.fromkeys([*assumed, *(recording.assumptions or ())])]
