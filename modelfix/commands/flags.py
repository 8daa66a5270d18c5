"""Turn the declarations in `core.options` into typer's parameters, and flags into keywords."""

import inspect
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

import typer

from modelfix.core.flags import Declaration, Flag, parse_pairs
from modelfix.core.keywords import all_declarations, declarations

_Command = TypeVar("_Command", bound=Callable[..., None])


class Format(StrEnum):
    text = "text"
    json = "json"
    junit = "junit"
    sarif = "sarif"
    github = "github"
    html = "html"


def option(flag: Flag) -> Any:
    """Return the typer option for a flag, to be put in a parameter's `Annotated`."""
    names = flag.names.split()
    return typer.Option(*names, metavar=flag.metavar, help=flag.help, show_default=False)


# These two choose how a result is shown, so the API and the settings do not have them.
FORMAT = Flag(
    "--format",
    help="Default: what --report's name says, else text.",
    manual="See [reports](ci.md#reports). It goes to stdout; progress goes to stderr.",
)
REPORT = Flag("--report", "FILE", help="Write the report here, and print it as text.")

AsFormat = Annotated[Format, option(FORMAT)]
ReportFile = Annotated[Path | None, option(REPORT)]
Params = Annotated[Path | None, option(all_declarations()["params"].flag)]
Debug = Annotated[bool, option(all_declarations()["debug"].flag)]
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


def with_declared_flags(function: _Command) -> _Command:
    """Return the command, with the flags that are declared for its name in place of `**flags`.

    They stand before its keyword-only parameters, since typer lists flags in the signature's order.
    """
    command, signature = function.__name__, inspect.signature(function)
    own = signature.parameters.values()
    parameters = [
        *(each for each in own if each.kind is each.POSITIONAL_OR_KEYWORD),
        *(_parameter(each, command) for each in declarations(command).values()),
        *(each for each in own if each.kind is each.KEYWORD_ONLY),
    ]
    function.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    return function


def _parameter(declaration: Declaration, command: str) -> inspect.Parameter:
    flag, kind = declaration.flag, declaration.kind
    if command == "validate" and flag.in_validate:
        flag = flag.in_validate
    if get_origin(kind) is dict:
        kind = list[str]
    elif get_origin(kind) is Literal:  # Older releases of typer take choices only from an enum.
        make_enum: Any = StrEnum  # mypy knows only enums whose members are written out.
        kind = make_enum("Choice", {choice: choice for choice in get_args(kind)})
    # The default is never used, because `typed_keywords` passes on only what the user typed.
    return inspect.Parameter(
        declaration.keyword,
        inspect.Parameter.KEYWORD_ONLY,
        default=None,
        annotation=Annotated[kind | None, option(flag)],
    )


def typed_keywords(context: typer.Context) -> dict[str, Any]:
    """Return the API's keywords for the flags that the user typed.

    The other flags are left out, so that their defaults do not override the settings.
    """
    keywords = {}
    for keyword, declaration in all_declarations().items():
        source = context.get_parameter_source(keyword)
        if source and source.name != "DEFAULT":
            keywords[keyword] = _parsed(declaration, context.params[keyword])
    return keywords


def _parsed(declaration: Declaration, value: Any) -> Any:
    flag = declaration.flag
    if flag.parse:
        return flag.parse(value)
    if get_origin(declaration.kind) is dict:
        return parse_pairs(flag.name, value)
    return not value if flag.is_negative else value
