"""The flags that several commands take."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from modelfix.core.options import DEFAULT_OPSET, DEFAULT_TIMEOUT, OPSETS


class Format(StrEnum):
    text = "text"
    json = "json"
    junit = "junit"
    sarif = "sarif"
    github = "github"
    html = "html"


class Device(StrEnum):
    auto = "auto"
    cpu = "cpu"
    cuda = "cuda"


def flag(names: str, metavar: str | None, help: str) -> Any:
    return typer.Option(*names.split(), metavar=metavar, help=help, show_default=False)


Many = list[str] | None
Paths = Annotated[
    list[Path] | None,
    typer.Argument(
        metavar="PATH...",
        help="Any file of a model, a checkpoint prefix, a SavedModel, or a folder to search. "
        "Default: the models in the settings.",
        show_default=False,
        readable=False,
    ),
]
Params = Annotated[
    Path | None, flag("--params", "FILE", "The weights. Default: the graph's latest epoch.")
]
Inputs = Annotated[
    Many,
    flag(
        "--input",
        "NAME[=DIMS[:DTYPE]]",
        "An input, as data=1,3,224,224 or data=N,3,H,W. May be an inner tensor. Repeatable.",
    ),
]
Outputs = Annotated[Many, flag("--output", "NAME", "A node to export, or node:1. Repeatable.")]
Constants = Annotated[Many, flag("--set", "NAME=VALUE", "Fix an input to a number or a list.")]
Prefix = Annotated[str, flag("--prefix", "SCOPE", "Put this before all names but the inputs'.")]
Renames = Annotated[
    Many, flag("--rename", "OLD=NEW", "Change how names start, in the graph and the weights.")
]
KeyRenames = Annotated[Many, flag("--rename-key", "OLD=NEW", "The same, in the weights alone.")]
Untie = Annotated[bool, flag("--untie", None, "Give each call of a shared block its own weights.")]
Select = Annotated[Many, flag("--select", "RULES", "Of the optional rules, apply only these.")]
Ignore = Annotated[Many, flag("--ignore", "RULES", "Optional rules to skip, by code or name.")]
Signature = Annotated[
    str | None, flag("--signature", "KEY", "A SavedModel's signature. Default: serving_default.")
]
Ema = Annotated[bool, flag("--ema", None, "Export the weights' moving averages (TensorFlow).")]
WorldSize = Annotated[
    int | None, flag("--world-size", "N", "The number of workers that trained the model.")
]
KeepCollectives = Annotated[
    bool, flag("--keep-collectives", None, "Repair a BytePS graph for further training.")
]
Declared = Annotated[
    Path | None, flag("--declared", "LOG", "BytePS's debug log, for the names that it declared.")
]
Opset = Annotated[
    int, flag("--opset", "N", f"From {OPSETS[0]} to {OPSETS[-1]}. Default: {DEFAULT_OPSET}.")
]
NoOnnx = Annotated[bool, flag("--no-onnx", None, "Repair only; the graph then needs no weights.")]
AsFormat = Annotated[
    Format, flag("--format", None, "Default: what --report's name says, else text.")
]
ReportFile = Annotated[
    Path | None, flag("--report", "FILE", "Write the report here, and print it as text.")
]
Config = Annotated[
    Path | None,
    flag("--config", "FILE", "The settings. Default: the nearest modelfix.toml or pyproject.toml."),
]
Jobs = Annotated[int, flag("-j --jobs", "N", "Models to work on at once. Default: 1.")]
Timeout = Annotated[
    float | None, flag("--timeout", "SECONDS", f"For each model. Default: {DEFAULT_TIMEOUT}.")
]
Scheduler = Annotated[
    str | None, flag("--scheduler", "ADDRESS", "Run on a Dask cluster that sees the same files.")
]
Strict = Annotated[bool, flag("--strict", None, "Exit 1 unless the verdict is verified.")]
OnDevice = Annotated[
    Device, flag("--device", None, "Where the export runs. Default: CUDA if it works.")
]
Data = Annotated[
    Path | None, flag("--data", "FILE.npz", "Real inputs and, if it has them, expected outputs.")
]
SaveData = Annotated[
    Path | None, flag("--save-data", "FILE.npz", "Record the inputs and the answers, for --data.")
]
Rtol = Annotated[
    float | None,
    flag("--rtol", "X", "Allowed error, as a share of the largest value. Default: 1e-4."),
]
Atol = Annotated[float, flag("--atol", "X", "Allowed error on top of that. Default: 0.")]
Seed = Annotated[int, flag("--seed", "N", "For the sample inputs. Default: 0.")]
Effort = Annotated[
    float,
    flag("--effort", "X", "The budget for samples, from 0 (three samples) to 100. Default: 1."),
]
