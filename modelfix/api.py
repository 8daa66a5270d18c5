"""The commands as functions. Each keyword is the flag of the same name.

The stages are imported on use, so that `import modelfix` and `--help` stay quick.
"""

from collections.abc import Callable, Sequence
from dataclasses import fields
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from modelfix.core.findings import Rule, UsageError
from modelfix.core.keywords import (
    AnyPath,
    CheckOptions,
    CommonOptions,
    ProofOptions,
    RepairOptions,
    ValidateOptions,
    all_declarations,
    options_from,
)
from modelfix.core.options import Device, Options
from modelfix.core.python_source import PythonObject
from modelfix.core.results import Inspection, Report

if TYPE_CHECKING:
    from modelfix.running.archives import Archives
    from modelfix.running.jobs import Command

__all__ = [
    "AnyPath",
    "CheckOptions",
    "CommonOptions",
    "Device",
    "ProofOptions",
    "RepairOptions",
    "ValidateOptions",
    "check",
    "explain",
    "inspect",
    "repair",
    "validate",
]


def repair(*paths: AnyPath, **options: Unpack[RepairOptions]) -> Report:
    """Repair each model, write it in its own format, export it to ONNX, and validate that.

    Return the report, in which a fault in a model is a finding. Only a wrong call raises, with
    `UsageError`.
    """
    return _run("repair", paths, dict(options), RepairOptions.__optional_keys__)


def check(*paths: AnyPath, **options: Unpack[CheckOptions]) -> Report:
    """Return a report of what `repair` would find, without writing a file or running a model."""
    return _run("check", paths, dict(options), CheckOptions.__optional_keys__)


def validate(*paths: AnyPath, **options: Unpack[ValidateOptions]) -> Report:
    """Prove ONNX files from any tool, and return the report.

    Each file is checked alone, `against` its source, or on recorded `data`. The source may be a
    `torch.nn.Module` or a function of arrays, which then runs in this process.
    """
    return _run("validate", paths, dict(options), ValidateOptions.__optional_keys__)


def inspect(
    path: AnyPath,
    *,
    params: AnyPath | None = None,
    progress: Callable[[str], None] | None = None,
    debug: bool = False,
) -> Inspection:
    """Return what one model holds. Raise `Refusal` if it cannot be read."""
    from modelfix.core.scratch import remove_abandoned
    from modelfix.running.inspection import inspect_model

    remove_abandoned()
    return inspect_model(Path(path), Path(params) if params else None, progress or _silence, debug)


def explain(rule: str | None = None) -> tuple[Rule, ...]:
    """Return the rule with this code or name, or all rules."""
    from modelfix.rules import RULES, find_rule

    return tuple(RULES) if rule is None else (find_rule(rule),)


def _run(
    command: "Command", paths: Sequence[AnyPath], given: dict[str, Any], known: frozenset[str]
) -> Report:
    """Run a command on each model, and return the report."""
    from modelfix.core.scratch import remove_abandoned
    from modelfix.running.archives import Archives

    if unknown := given.keys() - known:
        raise TypeError(f"unexpected keyword arguments: {', '.join(sorted(unknown))}")
    given = _normalized(given)
    remove_abandoned()
    with Archives(given.get("progress", _silence)) as archives:
        return _run_batch(command, paths, given, known, archives)


def _run_batch(
    command: "Command",
    paths: Sequence[AnyPath],
    given: dict[str, Any],
    known: frozenset[str],
    archives: "Archives",
) -> Report:
    """Give each model its options, and run the batch.

    A `given` keyword overrides a model's own settings, and those override the file's general ones.
    Settings for keywords that are not `known` to this command are left out.
    """
    from modelfix.formats import ONNX
    from modelfix.running.batch import Batch
    from modelfix.running.discovery import identity
    from modelfix.running.settings import Settings, read_settings

    of_batch = {field.name for field in fields(Batch)}
    settings = read_settings(given.pop("config")) if "config" in given else Settings()
    listed = settings.models(command == "validate", archives)

    def keywords(own: dict[str, Any]) -> dict[str, Any]:
        stored = settings.keywords | own
        return {key: value for key, value in stored.items() if key in known} | given

    def options_for(path: Path) -> Options:
        entry = listed.get(identity(path))
        return _options(keywords(entry[1]), of_batch) if entry else general

    general = _options(keywords({}), of_batch)
    paths = paths or [
        model.path
        for model, _ in listed.values()
        if command != "validate" or ONNX.claims(model.path)
    ]
    if not paths:
        raise UsageError("give at least one model, or list some in the settings under [[models]]")
    how: dict[str, Any] = {"progress": _silence, "tally": _silence}
    how |= {key: value for key, value in keywords({}).items() if key in of_batch}
    return Batch(command=command, options_for=options_for, **how).run([*map(Path, paths)], archives)


def _normalized(given: dict[str, Any]) -> dict[str, Any]:
    """Return the keywords without those that are None, and with each path as a `Path`."""
    keywords = {key: value for key, value in given.items() if value is not None}
    for key, declaration in all_declarations().items():
        if key == "against" and not isinstance(keywords.get(key, ""), str | PathLike):
            keywords[key] = PythonObject(keywords[key])
        elif key in keywords and declaration.kind is Path:
            keywords[key] = Path(keywords[key])
        # A string is a sequence of strings too, and would be read letter by letter.
        if declaration.kind == list[str] and isinstance(keywords.get(key), str):
            raise UsageError(f"{key} takes a list of strings, not one string")
    return keywords


def _options(keywords: dict[str, Any], of_batch: set[str]) -> Options:
    """Return one model's options. The keywords in `of_batch` are for the whole run instead."""
    from modelfix.rules import disabled_rules

    own = {key: value for key, value in keywords.items() if key not in of_batch}
    disabled = disabled_rules(own.pop("select", ()), own.pop("ignore", ()))
    return options_from(own, disabled)


def _silence(*progress: object) -> None:
    """Discard progress. This is the default for `progress` and `tally`."""
