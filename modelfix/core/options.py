"""The options for one model, as the stages read them. `keywords.py` declares them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, get_args

from modelfix.core.findings import UsageError
from modelfix.core.input_request import InputRequest
from modelfix.core.memory import DEFAULT_SHARE, GIB, machine_bytes
from modelfix.core.python_source import PythonObject

Device = Literal["auto", "cpu", "cuda"]
DataFormat = Literal["channels_first", "channels_last"]

DEFAULT_OPSET = 17
DEFAULT_TIMEOUT = 1800
OPSETS = range(13, 22)
LONGEST_TIMEOUT = 10**6
LARGEST_EFFORT = 100


@dataclass(frozen=True, kw_only=True)
class Options:
    """What the user asked for one model, parsed and checked once."""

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
    keras_backend: str | None = None
    keras_data_format: DataFormat | None = None
    custom_objects: Path | None = None
    keep_collectives: bool = False
    declared: Path | None = None
    opset: int = DEFAULT_OPSET
    # An ONNX source keeps its own opset, unless one is asked for.
    asked_opset: int | None = None
    source_opset: int | None = None
    onnx: bool = True
    validate: bool = True
    strict: bool = False
    device: Device = "auto"
    rtol: float | None = None
    atol: float = 0.0
    min_snr: float | None = None
    min_cosine: float | None = None
    min_top1: float | None = None
    seed: int = 0
    effort: float = 1.0
    against: Path | PythonObject | None = None
    data: Path | None = None
    save_data: Path | None = None
    timeout: float | None = None
    max_memory: float | None = None
    details: bool = False
    debug: bool = False

    @property
    def time_limit(self) -> float:
        """Return the seconds that one model may take."""
        return self.timeout or DEFAULT_TIMEOUT

    @property
    def memory_limit(self) -> float:
        """Return the bytes of memory that one model may take."""
        return self.max_memory * GIB if self.max_memory else DEFAULT_SHARE * machine_bytes()

    def __post_init__(self) -> None:
        if self.opset not in OPSETS:
            raise UsageError(f"--opset must be from {OPSETS[0]} to {OPSETS[-1]}")
        if self.device not in get_args(Device):
            raise UsageError(f"--device must be one of {', '.join(get_args(Device))}")
        for flag, number in (("rtol", self.rtol or 0), ("atol", self.atol), ("seed", self.seed)):
            if not 0 <= number < float("inf"):
                raise UsageError(f"--{flag} must be a finite number, 0 or more")
        if self.min_snr is not None and not abs(self.min_snr) < float("inf"):
            raise UsageError("--min-snr must be a finite number of dB")
        for flag, share in (("cosine", self.min_cosine), ("top1", self.min_top1)):
            if share is not None and not 0 < share <= 1:
                raise UsageError(f"--min-{flag} must be above 0, and at most 1, such as 0.99")
        if not 0 <= self.effort <= LARGEST_EFFORT:
            raise UsageError(f"--effort must be from 0 to {LARGEST_EFFORT}")
        if self.timeout is not None and not 0 < self.timeout <= LONGEST_TIMEOUT:
            raise UsageError(f"--timeout must be above 0, and at most {LONGEST_TIMEOUT:,} seconds")
        if self.max_memory is not None and not 0 < self.max_memory < float("inf"):
            raise UsageError("--max-memory must be a finite number of GiB, above 0")
        if (self.data or self.save_data) and not (self.onnx and self.validate):
            raise UsageError("--data and --save-data are for the validation, which is switched off")
        if self.world_size is not None and self.world_size < 1:
            raise UsageError("--world-size must be 1 or more")
        if not re.fullmatch(
            r"theano|tensorflow(-[12](\.[0-9]+){1,2})?", self.keras_backend or "theano"
        ):
            raise UsageError("--keras-backend must be theano, tensorflow, or like tensorflow-1.15")
        if self.keras_data_format not in (None, *get_args(DataFormat)):
            raise UsageError("--keras-data-format must be channels_first or channels_last")
        if self.source_opset is not None and self.source_opset < 1:
            raise UsageError("--source-opset must be 1 or more")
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
