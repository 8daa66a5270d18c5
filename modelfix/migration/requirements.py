"""Port lists of packages: pip's files, and a project's metadata."""

import re

from modelfix.migration.edits import Edit, Port, line_of
from modelfix.migration.rules import HIDDEN_HOROVOD, SHARED_PROGRAM, at
from modelfix.migration.targets.base import Target

REQUIREMENT = re.compile(
    r"git\+\S*/horovod(?:\.git)?(?:[@#][^\s\"']*)?"
    r"|horovod(?![\w.-])(?: *\[[\w, -]*\])?"
    r"(?: *@ *[^\s\"']+|(?: *,? *(?:[<>]=?|[=!~]=|===?) *[\w.*+${}]+)*)",
    re.I,
)
PIP_INSTALL = re.compile(
    r"\b(?:pip[\d.]*|conda|mamba) +install\b.*(?<![\w-])horovod(?![\w-])", re.I
)
STAYS_LISTED = "horovod stays listed while some files use it\nPort them, and run again."
_ENTRY = re.compile(
    rf"""^[ \t]*(?P<line>(?:-e +)?(?:{REQUIREMENT.pattern}))"""
    r"""(?=[ \t]*(?:[;#]|$))"""
    rf"""|^[^#\n]*?["'](?P<quoted>{REQUIREMENT.pattern})(?=[ \t]*[;"'])""",
    re.I | re.M,
)
_ANY_ENTRY = re.compile(r"^[ \t]*(?:[\w-]+::)?horovod(?![\w.-]|\s*=\s*\[|:)", re.I | re.M)


def install_advice(target: Target) -> str:
    """Return what to do about a line that installs Horovod."""
    return "Remove it." if target.is_installed else f"Have pip install {target.requirement}."


def is_listed(text: str, target: Target) -> bool:
    """Return whether the text has an entry for the target's package, outside comments."""
    entry = rf"""(?<![\w./\[-]){target.project}(?=[ \t]*(?:[=<>~!;@\["',#]|$))"""
    return bool(re.search(rf"^(?![ \t]*(?:import|from) )[^#\n]*{entry}", text, re.M))


def replacement(text: str, start: int, end: int, target: Target, separator: str = "") -> Edit:
    """Return the edit that replaces a Horovod requirement with the target's, which is listed once.

    If an earlier run put the target just before it, the edit covers both.
    """
    if target.is_installed and is_listed(_list_around(text, start), target):
        return _removal(text, start, end) or Edit(start, end, target.requirement)
    gap = rf"""(?:{re.escape(separator)}|[\s"',-]*)"""
    earlier = re.search(rf"(?<![\w-]){re.escape(target.requirement)}{gap}\Z", text[:start])
    return Edit(earlier.start() if earlier else start, end, target.requirement)


def _list_around(text: str, offset: int) -> str:
    """Return the entries beside the one at `offset`: in its brackets, or else in its file."""
    if text[offset - 1 : offset] not in ("'", '"'):
        return text
    before = re.split(r"(?<![\w])[\[(]", text[:offset])[-1]
    return before + re.split(r"""(?<!\w)[\])]""", text[offset:])[0]


def _removal(text: str, start: int, end: int) -> Edit | None:
    """Return the edit that removes an entry with its line or its comma, if the layout allows it."""
    first = text.rfind("\n", 0, start) + 1
    if text[start - 1 : start] in ("'", '"'):
        rest = re.compile(rf"[^\n]*?{text[start - 1]}(?:[ \t]*,[ \t]*)?").match(text, end)
        assert rest
        start, end = start - 1, rest.end()
    elif text[first:start].strip():
        return None
    else:
        end += len(re.split(r"[#\n]", text[end:], maxsplit=1)[0])
    if not text[first:start].strip() and text[end : end + 1] in ("", "\n"):
        return Edit(first, min(end + 1, len(text)), "")
    is_last = text[end : end + 1] in ("]", ")") and text.endswith(", ", 0, start)
    return Edit(start - 2 * is_last, end, "")


def kept_or_replaced(
    text: str, span: tuple[int, int], separator: str, target: Target, keep_horovod: bool, port: Port
) -> None:
    """Replace the Horovod requirement at `span` or, with `keep_horovod`, list the target too."""
    start, end = span
    if not keep_horovod:
        port.edits.append(replacement(text, start, end, target, separator))
    elif target.is_installed or re.search(rf"^[^#\n]*\b{target.project}\b", text, re.M):
        port.findings.append(at(SHARED_PROGRAM, line_of(text, start), STAYS_LISTED))
    else:
        port.edits.append(Edit(start, start, target.requirement + separator))


def port_requirements(text: str, name: str, target: Target, keep_horovod: bool) -> Port:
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
        kept_or_replaced(text, (start, end), separator, target, keep_horovod, port)
    for match in _ANY_ENTRY.finditer(text):
        if (line := line_of(text, match.end())) not in done:
            message = f"this entry cannot be replaced\n{install_advice(target)}"
            port.findings.append(at(HIDDEN_HOROVOD, line, message))
    return port


def _is_dependency(text: str, offset: int, name: str) -> bool:
    """Return whether the string at `offset` stands among the dependencies of a pyproject.toml."""
    keys = re.findall(r"^(?:\[([\w.-]+)\]|([\w-]+) *=)", text[:offset], re.M)
    table = next((table for table, _ in reversed(keys) if table), "")
    key = keys[-1][1] if keys else ""
    return name == "pyproject.toml" and ("dependenc" in table + key or key == "requires")
