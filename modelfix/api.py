"""The commands as functions. Each keyword is the flag of the same name.

The stages are imported on use, so that `import modelfix` and `--help` stay quick.
"""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from modelfix.core.findings import Rule, UsageError
from modelfix.core.options import Device, InputRequest, Options
from modelfix.core.results import Inspection, Report

if TYPE_CHECKING:
    from modelfix.running.jobs import Command

AnyPath = str | PathLike[str]


class CommonOptions(TypedDict, total=False):
    params: AnyPath | None
    inputs: Sequence[str]
    outputs: Sequence[str]
    constants: Mapping[str, Any]
    rename_keys: Mapping[str, str]
    select: Sequence[str]
    ignore: Sequence[str]
    signature: str | None
    ema: bool
    world_size: int | None
    config: AnyPath | None
    jobs: int
    timeout: float | None
    scheduler: str | None
    details: bool
    progress: Callable[[str], None]
    tally: Callable[[int, int], None]


class CheckOptions(CommonOptions, total=False):
    prefix: str
    rename: Mapping[str, str]
    untie: bool
    keep_collectives: bool
    declared: AnyPath | None
    opset: int
    onnx: bool


class ProofOptions(CommonOptions, total=False):
    strict: bool
    device: Device
    data: AnyPath | None
    save_data: AnyPath | None
    rtol: float | None
    atol: float
    seed: int
    effort: float


class RepairOptions(CheckOptions, ProofOptions, total=False):
    out_dir: AnyPath | None
    validate: bool
    resume: bool


class ValidateOptions(ProofOptions, total=False):
    against: AnyPath | None


def repair(*paths: AnyPath, **options: Unpack[RepairOptions]) -> Report:
    """Repair each model, write it in its own format, export it to ONNX, and validate that.

    A fault in a model is a finding in the report. Only a wrong call raises, with `UsageError`.
    """
    return _run("repair", paths, dict(options), RepairOptions.__optional_keys__)


def check(*paths: AnyPath, **options: Unpack[CheckOptions]) -> Report:
    """Report what `repair` would find, without writing a file or running a model."""
    return _run("check", paths, dict(options), CheckOptions.__optional_keys__)


def validate(*paths: AnyPath, **options: Unpack[ValidateOptions]) -> Report:
    """Prove ONNX files, whatever made them: alone, `against` their source, or on `data`."""
    return _run("validate", paths, dict(options), ValidateOptions.__optional_keys__)


def inspect(
    path: AnyPath, *, params: AnyPath | None = None, progress: Callable[[str], None] | None = None
) -> Inspection:
    """Describe one model. Raises `Refusal` if it cannot be read."""
    from modelfix.running.inspection import inspect_model

    return inspect_model(Path(path), Path(params) if params else None, progress or _silence)


def explain(rule: str | None = None) -> tuple[Rule, ...]:
    """The rule with this code or name, or all rules."""
    from modelfix.rules import RULES, find_rule

    return tuple(RULES) if rule is None else (find_rule(rule),)


_BATCH_KEYWORDS = ("out_dir", "jobs", "resume", "scheduler", "progress", "tally")
_PATH_KEYWORDS = ("params", "declared", "against", "data", "save_data", "out_dir")
_FIELDS = {"rename": "renames", "rename_keys": "key_renames"}


def _run(
    command: "Command", paths: Sequence[AnyPath], given: dict[str, Any], known: frozenset[str]
) -> Report:
    """A keyword overrides a model's own settings, and those override the file's general ones."""
    from modelfix.formats import ONNX
    from modelfix.running.batch import Batch
    from modelfix.running.discovery import identity
    from modelfix.running.settings import Settings, read_settings

    if unknown := given.keys() - known:
        raise TypeError(f"unexpected keyword arguments: {', '.join(sorted(unknown))}")
    given = {key: value for key, value in given.items() if value is not None}
    given |= {key: Path(given[key]) for key in _PATH_KEYWORDS if key in given}
    settings = read_settings(Path(given.pop("config"))) if "config" in given else Settings()
    listed = settings.models(validating=command == "validate")

    def keywords(own: dict[str, Any]) -> dict[str, Any]:
        stored = settings.keywords | own
        return {key: value for key, value in stored.items() if key in known} | given

    def options_for(path: Path) -> Options:
        entry = listed.get(identity(path))
        return _options(keywords(entry[1])) if entry else general

    general = _options(keywords({}))
    paths = paths or [
        model.path
        for model, _ in listed.values()
        if command != "validate" or ONNX.claims(model.path)
    ]
    if not paths:
        raise UsageError("give at least one model, or list some in the settings under [[models]]")
    how: dict[str, Any] = {"progress": _silence, "tally": _silence}
    how |= {key: value for key, value in keywords({}).items() if key in _BATCH_KEYWORDS}
    return Batch(command=command, options_for=options_for, **how).run([*map(Path, paths)])


def _options(keywords: dict[str, Any]) -> Options:
    from modelfix.rules import disabled_rules

    for key in ("inputs", "outputs", "select", "ignore"):
        if isinstance(keywords.get(key), str):
            raise UsageError(f"{key} takes a list of strings, not one string")
    fields = {_FIELDS.get(key, key): x for key, x in keywords.items() if key not in _BATCH_KEYWORDS}
    return Options(
        inputs=tuple(map(InputRequest.parse, fields.pop("inputs", ()))),
        outputs=tuple(fields.pop("outputs", ())),
        disabled_rules=disabled_rules(fields.pop("select", ()), fields.pop("ignore", ())),
        asked_opset=fields.get("opset"),
        **fields,
    )


def _silence(*progress: object) -> None:
    """Progress goes nowhere unless the caller asks for it."""
