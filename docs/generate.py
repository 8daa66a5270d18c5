"""Write the pages that are made from the code: `python docs/generate.py`."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from types import ModuleType, NoneType
from typing import Any, Literal, get_args, get_origin

from modelfix.commands.flags import FORMAT, REPORT, Format
from modelfix.core.flags import Declaration, Flag
from modelfix.core.keywords import all_declarations, declarations
from modelfix.formats.keras.operators import families as keras_families
from modelfix.formats.keras.operators.traced.layers import BUILT_IN
from modelfix.formats.mxnet.operators.families import FAMILIES, LOWERINGS
from modelfix.formats.mxnet.operators.not_lowered import REASONS
from modelfix.formats.mxnet.operators.registry import DType
from modelfix.formats.tensorflow.graph.library import definition
from modelfix.formats.tensorflow.operators import families as tensorflow_families
from modelfix.rules import RULES
from modelfix.running.settings import type_name

NOTICE = "<!-- Made by docs/generate.py. Change the code, and run that. -->"
# Keywords that modelfix's own repairs give a lowering. No file has them.
KERAS_INTERNAL = (
    "coordinates",
    "kept_state",
    "masked_rows",
    "masked_start",
    "repeats_masked_output",
)


def rules_page() -> Iterator[str]:
    yield f"{NOTICE}\n# Rules\n"
    yield "`modelfix explain CODE` prints the same. `--select` and `--ignore` act on the optional"
    yield "rules alone, since to skip any other would let a wrong export through."
    for rule in RULES:
        traits = f"Severity: {rule.severity}."
        if rule.optional:
            traits += " Optional."
        yield f"\n## {rule.code} {rule.name}\n\n{rule.explanation.strip()}\n\n{traits}"


def flags_page() -> Iterator[str]:
    yield f"{NOTICE}\n# Flags\n"
    yield "The flags of `repair`, `check` and `validate`, each with its keyword in"
    yield "[Python](commands.md#python) and its name in the [settings](ci.md#settings). A general"
    yield "setting cannot stand in a model's own table. [Commands](commands.md#flags) has notes on"
    yield "flags that work together."
    tables = defaultdict(list)
    for keyword, each in all_declarations().items():
        takers = tuple(c for c in ("repair", "check", "validate") if keyword in declarations(c))
        tables[takers].append(_flag_row(each))
    tables["repair", "check", "validate"] += [
        f"| {_usage(FORMAT, list(Format))} | {FORMAT.manual} | | |",
        f"| {_usage(REPORT, [])} | {REPORT.help} | | |",
    ]
    for takers in sorted(tables, key=len, reverse=True):
        yield f"\n## For {_code(list(takers))}\n"
        yield "| flag | meaning | Python | setting |\n|---|---|---|---|"
        yield from tables[takers]


def _flag_row(declaration: Declaration) -> str:
    flag, kind = declaration.flag, declaration.kind
    choices = list(get_args(kind)) if get_origin(kind) is Literal else []
    keyword = f"`{declaration.keyword}=False`" if flag.is_negative else f"`{declaration.keyword}`"
    setting = f"`{flag.setting_name}`: {type_name(kind)}" if flag.setting else ""
    if flag.setting == "general":
        setting += " (general)"
    return f"| {_usage(flag, choices)} | {flag.manual or flag.help} | {keyword} | {setting} |"


def _usage(flag: Flag, choices: list[str]) -> str:
    """Return the flag's names and its value, as in `-j`, `--jobs N`."""
    *short, long = flag.names.split()
    value = flag.metavar or "\\|".join(choices)
    return _code([*short, f"{long} {value}".strip()])


def operators_page() -> Iterator[str]:
    yield f"{NOTICE}\n# Operators\n"
    yield "What can be exported from [MXNet](#mxnet), [TensorFlow](#tensorflow) and"
    yield "[Keras](#keras). The"
    yield "attributes listed are the ones that an export follows, with their values where they are"
    yield "a choice. Hints and training settings (`workspace`, `use_cudnn_on_gpu`) are accepted."
    yield "Any other attribute or value is refused."
    yield from _mxnet_operators()
    yield from _tensorflow_operators()
    yield from _keras_layers()


def _mxnet_operators() -> Iterator[str]:
    yield "\n## MXNet\n"
    yield f"modelfix lowers {len(LOWERINGS)} operators, under these names and under their aliases"
    yield "(`_Plus`, `_npx_convolution`, `Convolution_v1`). Each is tested against MXNet 1.9.1."
    rows = (
        (op, each.function, _attributes(each.schema), inspect.getdoc(each.function) or "")
        for op, each in sorted(LOWERINGS.items())
    )
    yield from _family_tables(FAMILIES, [*rows])
    yield "\n### Not lowered\n"
    yield "These regular expressions cover the rest of MXNet 1.9.1's registry. Such an operator"
    yield "stops an export only if it lies between the inputs and the outputs.\n"
    yield "| why | operators |\n|---|---|"
    for reason, patterns in REASONS.items():
        yield f"| {reason} | {_code(patterns.replace('|', chr(92) + '|').split())} |"


def _tensorflow_operators() -> Iterator[str]:
    yield "\n## TensorFlow\n"
    yield f"modelfix lowers {len(tensorflow_families.LOWERINGS)} operators. Each is tested against"
    yield "TensorFlow 2.21. An operator with several lowerings, such as one for complex numbers,"
    yield "has a row for each. Any other operator is exported only if its inputs are constants."
    yield "Variables, function calls, collectives and TensorFlow 1's `Switch` and `Merge` are"
    yield "[resolved before](tensorflow.md#from-training-to-inference), and need no lowering."
    rows = []
    for op, lowerings in sorted(tensorflow_families.LOWERINGS.items()):
        declared = {each.name for each in definition(op).attr}
        for each in lowerings:
            schema = {key: value for key, value in each.keywords.items() if key in declared}
            limits = inspect.getdoc(each.function) or ""
            if each.constant_inputs:
                limits = f"Must be constant: {_code(each.constant_inputs)}. {limits}"
            rows.append((op, each.function, _attributes(schema), limits))
    yield from _family_tables(tensorflow_families.FAMILIES, rows)


def _keras_layers() -> Iterator[str]:
    yield "\n## Keras\n"
    yield "The layers, and as `ops.` the operations, have the names and keys of Keras 3. The"
    yield "[repairs](keras.md#repairs) turn older ones into these."
    yield f"[Keras traces](keras.md#what-is-exported) {_code([*BUILT_IN])}."
    rows = []
    for op, each in sorted(keras_families.LOWERINGS.items()):
        schema = {key: value for key, value in each.schema.items() if key not in KERAS_INTERNAL}
        rows.append((op, each.function, _attributes(schema), inspect.getdoc(each.function) or ""))
    yield from _family_tables(keras_families.FAMILIES, rows)


def _family_tables(
    families: Iterable[ModuleType], rows: list[tuple[str, Callable[..., Any], str, str]]
) -> Iterator[str]:
    """Yield a table for each family. A row is an operator, its lowering, attributes and limits."""
    for family in families:
        alike = defaultdict(list)
        for op, function, attributes, limits in rows:
            if function.__module__ == family.__name__ and op not in alike[attributes, limits]:
                alike[attributes, limits].append(op)
        yield f"\n### {family.__name__.rpartition('.')[2].replace('_', ' ').capitalize()}\n"
        yield "| operators | attributes | limits |\n|---|---|---|"
        for (attributes, limits), ops in alike.items():
            yield f"| {_code(ops)} | {attributes} | {' '.join(limits.split())} |"


def _attributes(schema: Mapping[str, inspect.Parameter]) -> str:
    return ", ".join(f"`{key}`{_choices(p.annotation)}" for key, p in schema.items())


def _choices(annotation: Any) -> str:
    if annotation in (None, NoneType):
        return " (unset)"
    for option in (annotation, *get_args(annotation)):
        if get_origin(option) is Literal and option != DType:
            # typing's cache gives equal choices in whichever order it saw first.
            return f" ({', '.join(sorted(map(str, get_args(option))))})"
    return ""


def _code(names: list[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def pages() -> dict[str, str]:
    """Return the text of each generated page, by its file name."""
    made = {"rules.md": rules_page(), "operators.md": operators_page(), "flags.md": flags_page()}
    return {name: "\n".join(lines) + "\n" for name, lines in made.items()}


if __name__ == "__main__":
    for name, text in pages().items():
        Path(__file__).with_name(name).write_text(text, encoding="utf-8")
