"""Declare the options of `repair`, `check` and `validate`.

Each option is one key of a TypedDict below, annotated with its `Flag`. The command line, the API,
the settings and docs/flags.md all follow from that. To add one, put a key in the TypedDict of the
commands that take it, and a field of the same name, with its default, in `options.Options`.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from os import PathLike
from typing import Annotated, Any, TypedDict

from modelfix.core.flags import Declaration, Flag, declared_in, parse_constants
from modelfix.core.input_request import InputRequest
from modelfix.core.options import (
    DEFAULT_OPSET,
    DEFAULT_TIMEOUT,
    OPSETS,
    DataFormat,
    Device,
    Options,
)

AnyPath = str | PathLike[str]


class CommonOptions(TypedDict, total=False):
    """The keywords of `repair`, `check` and `validate`."""

    params: Annotated[
        AnyPath | None,
        Flag(
            "--params",
            "FILE",
            help="The weights. Default: the graph's latest epoch.",
            manual="The weights. The [default](mxnet.md#finding-the-weights) is the latest epoch.",
        ),
    ]
    inputs: Annotated[
        Sequence[str],
        Flag(
            "--input",
            "NAME[=DIMS[:DTYPE]]",
            help="An input, as data=1,3,224,224 or data=N,3,H,W. May be an inner tensor. "
            "Repeatable.",
            manual="Repeatable. `data=1,3,224,224` fixes the sizes; in `data=N,3,H,W` a name "
            "leaves one free, and `-1` leaves it to the model. NAME may be an inner node: the "
            "graph is then cut there.",
            in_validate=Flag(
                "--input", "NAME[=DIMS]", help="An input, with the sizes to try it at. Repeatable."
            ),
        ),
    ]
    outputs: Annotated[
        Sequence[str],
        Flag(
            "--output",
            "NAME",
            help="A node to export, or node:1. Repeatable.",
            manual="Repeatable, in the export's order. `node`, or `node:1` for its second output; "
            "MXNet's `node_output` works too.",
            in_validate=Flag(
                "--output", "NAME", help="The source's tensor for each output, in order."
            ),
        ),
    ]
    constants: Annotated[
        Mapping[str, Any],
        Flag(
            "--set",
            "NAME=VALUE",
            help="Fix an input to a number or a list.",
            manual="Fix an input to a number, which fills its shape, or to a list such as "
            "`[[600,800,1]]`.",
            parse=parse_constants,
        ),
    ]
    rename_keys: Annotated[
        Mapping[str, str],
        Flag(
            "--rename-key",
            "OLD=NEW",
            help="The same, in the weights alone.",
            manual="As `--rename`, for the weights' keys alone: says which tensor is which weight.",
            field="key_renames",
            needs="source",
        ),
    ]
    select: Annotated[
        Sequence[str],
        Flag(
            "--select",
            "RULES",
            help="Of the optional rules, apply only these.",
            manual="Of the optional rules, apply only these: by code or name, between commas.",
        ),
    ]
    ignore: Annotated[
        Sequence[str],
        Flag(
            "--ignore",
            "RULES",
            help="Optional rules to skip, by code or name.",
            manual="Optional rules to skip: by code or name, between commas.",
        ),
    ]
    signature: Annotated[
        str | None,
        Flag(
            "--signature",
            "KEY",
            help="A SavedModel's signature. Default: serving_default.",
            formats=("tensorflow",),
            needs="export",
        ),
    ]
    ema: Annotated[
        bool,
        Flag(
            "--ema",
            help="Export the weights' moving averages (TensorFlow).",
            formats=("tensorflow",),
            needs="export",
        ),
    ]
    world_size: Annotated[
        int | None,
        Flag(
            "--world-size",
            "N",
            help="The number of workers that trained the model.",
            formats=("tensorflow",),
        ),
    ]
    keras_backend: Annotated[
        str | None,
        Flag(
            "--keras-backend",
            "NAME",
            help="What the model ran on: theano, tensorflow, or tensorflow-X.Y.",
            manual="What the model [ran on](keras.md#assumptions): `theano`, `tensorflow`, or "
            "with its version, as `tensorflow-1.15`.",
            formats=("keras",),
        ),
    ]
    keras_data_format: Annotated[
        DataFormat | None,
        Flag(
            "--keras-data-format",
            help="For the layers of Keras 1 that record none.",
            formats=("keras",),
        ),
    ]
    custom_objects: Annotated[
        AnyPath | None,
        Flag(
            "--custom-objects",
            "FILE.py",
            help="Your code for a Keras model's custom layers and Lambdas. It is run.",
            manual="Your code for a Keras model's [custom layers and Lambdas]"
            "(keras.md#your-own-code). It is run, so it is no setting.",
            setting=None,
            formats=("keras",),
        ),
    ]
    source_opset: Annotated[
        int | None,
        Flag(
            "--source-opset",
            "N",
            help="The opset that an ONNX file's nodes were written for.",
            manual="The opset that an ONNX source's nodes were written for, if the file "
            "[states another](onnx.md#nodes-that-do-not-fit-their-opset).",
            formats=("onnx",),
        ),
    ]
    config: Annotated[
        AnyPath | None,
        Flag(
            "--config",
            "FILE",
            help="The settings. Default: the nearest modelfix.toml or pyproject.toml.",
            setting=None,
        ),
    ]
    jobs: Annotated[
        int,
        Flag("-j --jobs", "N", help="Models to work on at once. Default: 1.", setting="general"),
    ]
    timeout: Annotated[
        float | None,
        Flag(
            "--timeout",
            "SECONDS",
            help=f"For each model. Default: {DEFAULT_TIMEOUT}.",
            manual=f"The time that each model may take. Default: {DEFAULT_TIMEOUT:,}.",
        ),
    ]
    max_memory: Annotated[
        float | None,
        Flag(
            "--max-memory",
            "GIB",
            help="For each model. Default: three quarters of the machine's.",
            manual="The [memory](commands.md#time-and-memory) that each model may take, in GiB. "
            "Default: three quarters of the machine's.",
        ),
    ]
    scheduler: Annotated[
        str | None,
        Flag(
            "--scheduler",
            "ADDRESS",
            help="Run on a Dask cluster that sees the same files.",
            setting=None,
        ),
    ]
    debug: Annotated[
        bool, Flag("--debug", help="Show the traceback of an internal error.", setting=None)
    ]
    # Only the API has these three. The command line sets them itself.
    details: bool
    progress: Callable[[str], None]
    tally: Callable[[int, int], None]


class CheckOptions(CommonOptions, total=False):
    """The keywords of `check`, which `repair` takes too."""

    prefix: Annotated[
        str,
        Flag(
            "--prefix",
            "SCOPE",
            help="Put this before all names but the inputs'.",
            manual="Put SCOPE before every name and key, but for the inputs' and labels'.",
        ),
    ]
    rename: Annotated[
        Mapping[str, str],
        Flag(
            "--rename",
            "OLD=NEW",
            help="Change how names start, in the graph and the weights.",
            manual="Repeatable. Change how names start, in the graph and the weights together.",
            field="renames",
        ),
    ]
    untie: Annotated[
        bool, Flag("--untie", help="Give each call of a shared block its own weights.")
    ]
    keep_collectives: Annotated[
        bool,
        Flag(
            "--keep-collectives",
            help="Repair a BytePS graph for further training.",
            formats=("tensorflow",),
        ),
    ]
    declared: Annotated[
        AnyPath | None,
        Flag(
            "--declared",
            "LOG",
            help="BytePS's debug log, for the names that it declared.",
            formats=("tensorflow",),
        ),
    ]
    opset: Annotated[
        int,
        Flag(
            "--opset",
            "N",
            help=f"From {OPSETS[0]} to {OPSETS[-1]}. Default: {DEFAULT_OPSET}.",
            manual=f"From {OPSETS[0]} to {OPSETS[-1]}. Default: {DEFAULT_OPSET}, or an ONNX "
            "source's own.",
            needs="export",
        ),
    ]
    onnx: Annotated[bool, Flag("--no-onnx", help="Repair only; the graph then needs no weights.")]


class ProofOptions(CommonOptions, total=False):
    """The keywords of the commands that run an export: `repair` and `validate`."""

    strict: Annotated[
        bool,
        Flag(
            "--strict",
            help="Exit 1 unless the verdict is verified.",
            manual="Exit 1, and leave no `.onnx`, unless the verdict is `verified`.",
        ),
    ]
    device: Annotated[
        Device,
        Flag(
            "--device",
            help="Where the export runs. Default: CUDA if it works.",
            manual="`auto`, the default, takes CUDA if it works. `cuda` fails if it does not.",
            needs="validation",
        ),
    ]
    data: Annotated[
        AnyPath | None,
        Flag("--data", "FILE.npz", help="Real inputs and, if it has them, expected outputs."),
    ]
    save_data: Annotated[
        AnyPath | None,
        Flag(
            "--save-data",
            "FILE.npz",
            help="Record the inputs and the answers, for --data.",
            setting=None,
        ),
    ]
    rtol: Annotated[
        float | None,
        Flag(
            "--rtol",
            "X",
            help="Allowed error, as a share of the largest value. Default: 1e-4.",
            needs="validation",
        ),
    ]
    atol: Annotated[
        float,
        Flag("--atol", "X", help="Allowed error on top of that. Default: 0.", needs="validation"),
    ]
    min_snr: Annotated[
        float | None,
        Flag(
            "--min-snr",
            "DB",
            help="For float16 or int8: the lowest signal-to-noise ratio.",
            manual="In [reduced precision](precision.md): the lowest signal-to-noise ratio.",
            needs="validation",
        ),
    ]
    min_cosine: Annotated[
        float | None,
        Flag(
            "--min-cosine",
            "X",
            help="For float16 or int8: the lowest cosine similarity.",
            manual="In reduced precision: the lowest cosine similarity, up to 1.",
            needs="validation",
        ),
    ]
    min_top1: Annotated[
        float | None,
        Flag(
            "--min-top1",
            "SHARE",
            help="For float16 or int8: how often the top class must agree.",
            manual="In reduced precision: the share of rows, up to 1, whose top class must agree.",
            needs="validation",
        ),
    ]
    seed: Annotated[
        int, Flag("--seed", "N", help="For the sample inputs. Default: 0.", needs="validation")
    ]
    effort: Annotated[
        float,
        Flag(
            "--effort",
            "X",
            help="The budget for samples, from 0 (three samples) to 100. Default: 1.",
            manual="The [budget for samples](samples.md#effort), from 0 to 100. Default: 1.",
            needs="validation",
        ),
    ]


class RepairOptions(CheckOptions, ProofOptions, total=False):
    """The keywords of `repair`."""

    out_dir: Annotated[
        AnyPath | None,
        Flag(
            "-o --out-dir",
            "DIR",
            help="Where to write. Default: ./<name>-fixed/.",
            manual="Where to write. Default: `./<name>-fixed/`. With a folder or several models, "
            "each gets its own `<name>-fixed/` below DIR, mirroring the tree.",
            setting="general",
        ),
    ]
    validate: Annotated[bool, Flag("--no-validate", help="Export without a proof.")]
    resume: Annotated[bool, Flag("--resume", help="Skip what is done and unchanged.", setting=None)]


class ValidateOptions(ProofOptions, total=False):
    """The keywords of `validate`."""

    against: Annotated[
        AnyPath | Callable[..., Any] | None,
        Flag(
            "--against",
            "SOURCE",
            help="The original: a model's file, or Python as file.py:name or module:name.",
            manual="The original: a model's file, or [Python](pytorch.md) as `file.py:name` or "
            "`package.module:name`. The API also takes the module or function itself.",
        ),
    ]


# The order of the flags in `--help`. A keyword that is not named here follows those that are.
_REPAIR_ORDER = """
    out_dir params inputs outputs constants prefix rename rename_keys untie select ignore signature
    ema world_size keras_backend keras_data_format custom_objects
    keep_collectives declared source_opset opset onnx validate strict device data save_data rtol
    atol min_snr min_cosine min_top1 seed effort resume config jobs timeout max_memory scheduler
"""
_VALIDATE_ORDER = """
    against data save_data strict device rtol atol min_snr min_cosine min_top1 seed effort inputs
    outputs constants params rename_keys signature ema world_size
    source_opset keras_backend keras_data_format
    custom_objects select ignore config jobs timeout max_memory scheduler
"""
_COMMANDS = {
    "repair": (RepairOptions, _REPAIR_ORDER),
    "check": (CheckOptions, _REPAIR_ORDER),
    "validate": (ValidateOptions, _VALIDATE_ORDER),
}


@cache
def declarations(command: str) -> dict[str, Declaration]:
    """Return a command's options that have a flag, by keyword, in the order of its `--help`."""
    keywords, order = _COMMANDS[command]
    return declared_in(keywords, order.split())


def all_declarations() -> dict[str, Declaration]:
    """Return the options of all three commands, by keyword."""
    return {key: each for command in _COMMANDS for key, each in declarations(command).items()}


def options_from(keywords: Mapping[str, Any], disabled_rules: frozenset[str]) -> Options:
    """Return the options that the API's keywords give. The caller resolves the rules."""
    fields = dict(keywords)
    for keyword, each in all_declarations().items():
        if keyword in keywords:
            value = fields.pop(keyword)
            if each.kind == list[str]:
                value = tuple(value)
            fields[each.flag.field or keyword] = value
    fields["inputs"] = tuple(map(InputRequest.parse, fields.get("inputs", ())))
    return Options(disabled_rules=disabled_rules, asked_opset=fields.get("opset"), **fields)
