"""Port lists of packages: pip's files, and a project's metadata."""

import re

from modelfix.migration.edits import Edit, Port, line_of
from modelfix.migration.horovod import BYTEPS_REQUIREMENT
from modelfix.migration.rules import HIDDEN_HOROVOD, SHARED_PROGRAM, at

REQUIREMENT = re.compile(
    r"git\+\S*/horovod(?:\.git)?(?:[@#][^\s\"']*)?"
    r"|horovod(?![\w.-])(?: *\[[\w, -]*\])?"
    r"(?: *@ *[^\s\"']+|(?: *,? *(?:[<>]=?|[=!~]=|===?) *[\w.*+${}]+)*)",
    re.I,
)
PIP_INSTALL = re.compile(
    r"\b(?:pip[\d.]*|conda|mamba) +install\b.*(?<![\w-])horovod(?![\w-])", re.I
)
PIP_INSTALL_ADVICE = f"this installs Horovod\nHave pip install {BYTEPS_REQUIREMENT}."
STAYS_LISTED = "horovod stays listed while some files use it\nPort them, and run again."
_ENTRY = re.compile(
    rf"""^[ \t]*(?P<line>(?:-e +)?(?:{REQUIREMENT.pattern}))"""
    r"""(?=[ \t]*(?:[;#]|$))"""
    rf"""|^[^#\n]*?["'](?P<quoted>{REQUIREMENT.pattern})(?=[ \t]*[;"'])""",
    re.I | re.M,
)
_ANY_ENTRY = re.compile(r"^[ \t]*(?:[\w-]+::)?horovod(?![\w.-]|\s*=\s*\[|:)", re.I | re.M)


def replacement(text: str, start: int, end: int, separator: str = "") -> Edit:
    """Return the edit that replaces a Horovod requirement with BytePS.

    If an earlier run put BytePS just before it, the edit covers both, so BytePS is listed once.
    """
    gap = rf"""(?:{re.escape(separator)}|[\s"',-]*)"""
    earlier = re.search(rf"{re.escape(BYTEPS_REQUIREMENT)}{gap}\Z", text[:start])
    return Edit(earlier.start() if earlier else start, end, BYTEPS_REQUIREMENT)


def kept_or_replaced(
    text: str, span: tuple[int, int], separator: str, keep_horovod: bool, port: Port
) -> None:
    """Replace the Horovod requirement at `span` or, with `keep_horovod`, list BytePS beside it."""
    start, end = span
    if not keep_horovod:
        port.edits.append(replacement(text, start, end, separator))
    elif re.search(r"^[^#\n]*\bbyteps\b", text, re.M):
        port.findings.append(at(SHARED_PROGRAM, line_of(text, start), STAYS_LISTED))
    else:
        port.edits.append(Edit(start, start, BYTEPS_REQUIREMENT + separator))


def port_requirements(text: str, name: str, keep_horovod: bool) -> Port:
    """Return the port of a list of packages. `name` is the name of its file."""
    port, done = Port(), set[int]()
    for match in _ENTRY.finditer(text):
        start, end = match.span("line" if match["line"] else "quoted")
        if match["quoted"] and not _is_dependency(text, start, name):
            continue
        done.add(line_of(text, start))
        if re.findall(r"^([\w-]+) *[=:]", text[:start], re.M)[-1:] in (["keywords"], ["packages"]):
            continue  # In setup.cfg, these lists look like those of requirements.
        quote = text[start - 1]
        separator = f"\n{text[match.start() : start]}" if match["line"] else f"{quote}, {quote}"
        kept_or_replaced(text, (start, end), separator, keep_horovod, port)
    for match in _ANY_ENTRY.finditer(text):
        if (line := line_of(text, match.end())) not in done:
            message = f"this entry cannot be replaced\nHave pip install {BYTEPS_REQUIREMENT}."
            port.findings.append(at(HIDDEN_HOROVOD, line, message))
    return port


def _is_dependency(text: str, offset: int, name: str) -> bool:
    """Return whether the string at `offset` stands among the dependencies of a pyproject.toml."""
    keys = re.findall(r"^(?:\[([\w.-]+)\]|([\w-]+) *=)", text[:offset], re.M)
    table = next((table for table, _ in reversed(keys) if table), "")
    key = keys[-1][1] if keys else ""
    return name == "pyproject.toml" and ("dependenc" in table + key or key == "requires")
