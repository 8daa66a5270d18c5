"""What the user asked for, parsed and checked once."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, get_args

from modelfix.core.findings import UsageError

Device = Literal["auto", "cpu", "cuda"]

DEFAULT_OPSET = 17
DEFAULT_TIMEOUT = 1800
LONGEST_TIMEOUT = 10**6
LARGEST_EFFORT = 100
OPSETS = range(13, 22)
INPUT_DTYPES = ("bool", "float16", "float32", "float64", "int8", "int32", "int64", "uint8")


@dataclass(frozen=True)
class InputRequest:
    """One `--input`. In `sizes`, a string names a free size and None leaves it to the model."""

    name: str
    sizes: tuple[int | str | None, ...] | None = None
    dtype: str | None = None

    @classmethod
    def parse(cls, text: str) -> "InputRequest":
        name, equals, description = text.rpartition("=")
        if not equals:
            return cls(text)
        sizes, _, dtype = description.partition(":")
        if dtype and dtype not in INPUT_DTYPES:
            raise UsageError(f"--input {text}: the type must be one of {', '.join(INPUT_DTYPES)}")
        parts = sizes.strip("()[], ").split(",")
        parsed = tuple(_size(part.strip(), text) for part in parts) if sizes else None
        return cls(name, parsed, dtype or None)


def _size(part: str, text: str) -> int | str | None:
    if part in ("-1", "?", "None"):
        return None
    if re.fullmatch("[1-9][0-9]{0,9}", part):
        return int(part)
    if part.isidentifier():
        return part
    raise UsageError(
        f"--input {text}: {part!r} is no size. Give positive numbers, or names for free sizes, "
        "between commas: data=N,3,224,224"
    )


@dataclass(frozen=True, kw_only=True)
class Options:
    params: Path | None = None
    inputs: tuple[InputRequest, ...] = ()
    outputs: tuple[str, ...] = ()
    constants: Mapping[str, Any] = field(default_factory=dict)
    prefix: str = ""
    renames: Mapping[str, str] = field(default_factory=dict)
    key_renames: Mapping[str, str] = field(default_factory=dict)
    untie: bool = False
    disabled_rules: frozenset[str] = frozenset()
    signature: str | None = None
    ema: bool = False
    world_size: int | None = None
    keep_collectives: bool = False
    declared: Path | None = None
    opset: int = DEFAULT_OPSET
    # An ONNX source keeps its own opset, unless one is asked for.
    asked_opset: int | None = None
    onnx: bool = True
    validate: bool = True
    strict: bool = False
    device: Device = "auto"
    rtol: float | None = None
    atol: float = 0.0
    seed: int = 0
    effort: float = 1.0
    against: Path | None = None
    data: Path | None = None
    save_data: Path | None = None
    timeout: float | None = None
    details: bool = False
    debug: bool = False

    @property
    def time_limit(self) -> float:
        return self.timeout or DEFAULT_TIMEOUT

    def __post_init__(self) -> None:
        if self.opset not in OPSETS:
            raise UsageError(f"--opset must be from {OPSETS[0]} to {OPSETS[-1]}")
        if self.device not in get_args(Device):
            raise UsageError(f"--device must be one of {', '.join(get_args(Device))}")
        for flag, number in (("rtol", self.rtol or 0), ("atol", self.atol), ("seed", self.seed)):
            if not 0 <= number < float("inf"):
                raise UsageError(f"--{flag} must be a finite number, 0 or more")
        if not 0 <= self.effort <= LARGEST_EFFORT:
            raise UsageError(f"--effort must be from 0 to {LARGEST_EFFORT}")
        if self.timeout is not None and not 0 < self.timeout <= LONGEST_TIMEOUT:
            raise UsageError(f"--timeout must be above 0, and at most {LONGEST_TIMEOUT:,} seconds")
        if (self.data or self.save_data) and not (self.onnx and self.validate):
            raise UsageError("--data and --save-data are for the validation, which is switched off")
        if self.world_size is not None and self.world_size < 1:
            raise UsageError("--world-size must be 1 or more")
        if self.declared and not self.keep_collectives:
            raise UsageError("--declared is for a graph that trains on: add --keep-collectives")
        for name, value in self.constants.items():
            if not _is_numeric(value):
                raise UsageError(f"--set {name}: give a number, or a list with rows of one length")
        names = [request.name for request in self.inputs]
        for flag, given in (("input", names), ("output", self.outputs)):
            if len(set(given)) < len(given):
                raise UsageError(f"--{flag} gives one name twice")


def _is_numeric(value: Any) -> bool:
    import numpy as np

    try:
        array = np.asarray(value)
    except ValueError:
        return False
    return array.dtype.kind in "biuf" and array.size > 0


def parse_pairs(flag: str, texts: list[str]) -> dict[str, str]:
    """The `LEFT=RIGHT` values of a repeatable flag."""
    pairs: dict[str, str] = {}
    for text in texts:
        left, equals, right = text.partition("=")
        if not equals:
            raise UsageError(f"{flag} {text}: expected two parts with = between them")
        if pairs.setdefault(left, right) != right:
            raise UsageError(f"{flag} gives {left} twice")
    return pairs


def parse_constants(texts: list[str]) -> dict[str, Any]:
    try:
        pairs = parse_pairs("--set", texts).items()
        return {name: json.loads(value.lower()) for name, value in pairs}
    except json.JSONDecodeError as error:
        raise UsageError(
            f"--set: {error.doc!r} is no number or list, like 0, false or [1,2]"
        ) from None
