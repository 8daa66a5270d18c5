"""Port the dependencies and the commands in tox.ini."""

import configparser
import re
from collections.abc import Iterator
from dataclasses import replace

from modelfix.migration.edits import Edit, Port, line_of
from modelfix.migration.jobs.embedded import Dialect, moved, port_embedded
from modelfix.migration.jobs.settings import check_settings
from modelfix.migration.requirements import REQUIREMENT, kept_or_replaced
from modelfix.migration.rules import HIDDEN_HOROVOD, UNREADABLE_SOURCE, at
from modelfix.migration.shell.setting import Setting

_DIALECT = Dialect(re.compile(r"\{(?:[^{}]|\{[^{}]*\})*\}"))
# A line can be limited to some environments, and a command's failure can be ignored.
_CONDITION = re.compile(r"(?:[\w{},!. -]+:\s+)?(?:[-!] +)?")
_ALLOWED = ("allowlist_externals", "whitelist_externals")


def port_tox(text: str, setting: Setting) -> Port:
    """Return the edits and findings that port the dependencies and commands of a tox.ini."""
    parser = configparser.RawConfigParser()
    try:
        parser.read_string(text)
    except configparser.Error as error:
        message = f"cannot be parsed: {error.message.splitlines()[0]}\nMend that, and run again."
        return Port(findings=[at(UNREADABLE_SOURCE, getattr(error, "lineno", None), message)])
    port, setting = Port(), replace(setting, is_file=False, has_shell=False)
    for section in parser if parser.defaults() else parser.sections():
        needs_env = False
        for key in parser[section]:
            for start, line in _lines(text, section, key):
                if key.startswith("commands"):
                    new, findings = port_embedded(line, _DIALECT, setting)
                    port.findings += moved(findings, line_of(text, start))
                    port.edits.append(Edit(start, start + len(line), new))
                    needs_env |= new != line and "env " in new
                elif entry := REQUIREMENT.match(line):
                    _port_entry(text, key, (start, start + entry.end()), setting, port)
                elif key not in (*_ALLOWED, "description"):
                    port.findings += moved(
                        check_settings(line, setting).findings, line_of(text, start)
                    )
        if needs_env:
            port.edits += _allow_env(text, section, parser)
    port.findings += setting.switches.findings(text)
    return port


def _port_entry(text: str, key: str, span: tuple[int, int], setting: Setting, port: Port) -> None:
    if key == "conda_deps":
        message = "only pip's entries can be replaced\nMove this to deps, and run migrate again."
        port.findings.append(at(HIDDEN_HOROVOD, line_of(text, span[0]), message))
    elif key.endswith("deps") or key == "requires":
        before = text[text.rfind("\n", 0, span[0]) + 1 : span[0]]
        prefix = re.sub(r"^\S[^=]*= *", "    ", before)
        kept_or_replaced(text, span, f"\n{prefix}", setting.target, setting.keep_horovod, port)


def _value_span(text: str, section: str, key: str) -> tuple[int, int, int] | None:
    """Return where the key starts, and where its value starts and ends."""
    heading = re.search(rf"^[ \t]*\[{re.escape(section)}\].*", text, re.M)
    assert heading
    entry = re.compile(
        rf"^(?:([ \t]*){re.escape(key)}[ \t]*[=:](.*(?:\n+(?:\1[ \t]|[#;]).*)*)|\[)", re.M | re.I
    ).search(text, heading.end())
    return (entry.start(), *entry.span(2)) if entry and entry[2] is not None else None


def _lines(text: str, section: str, key: str) -> Iterator[tuple[int, str]]:
    """Yield each line of a value with its offset, without its condition."""
    _, start, end = _value_span(text, section, key) or (0, 0, 0)
    for match in re.compile(r"\S(?:.*\\\n)*.*").finditer(text, start, end):
        condition = _CONDITION.match(match[0])
        assert condition
        if match[0][0] not in "#;":
            yield match.start() + condition.end(), match[0][condition.end() :]


def _allow_env(text: str, section: str, parser: configparser.RawConfigParser) -> Iterator[Edit]:
    """Yield the edit that lets a section run `env`, unless it already may.

    The ported command needs `env` to set its variables, because tox runs no shell.
    """
    for key in _ALLOWED:
        if span := _value_span(text, section, key):
            if not {"env", "*"} & {*parser[section][key].split()}:
                yield Edit(span[1], span[1], " env" + ("" if text[span[1]] == "\n" else "\n   "))
            return
    is_inherited = parser.has_option("testenv", _ALLOWED[0])
    inherited = f"\n    {{[testenv]{_ALLOWED[0]}}}" if is_inherited else ""
    start = min(span[0] for key in parser[section] if (span := _value_span(text, section, key)))
    yield Edit(start, start, f"{_ALLOWED[0]} = env{inherited}\n")
