"""Port one file of any kind."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from modelfix.migration.discovery import File, Kind
from modelfix.migration.edits import Edit, Port, Source, line_of
from modelfix.migration.jobs.documents import check_document
from modelfix.migration.jobs.makefile import port_makefile
from modelfix.migration.jobs.settings import check_settings
from modelfix.migration.jobs.tox import port_tox
from modelfix.migration.jobs.yaml_files import port_yaml
from modelfix.migration.launchers import VARIABLE
from modelfix.migration.lightning import with_strategy
from modelfix.migration.notebook import NotANotebook, Notebook
from modelfix.migration.python.context import Context, Loan
from modelfix.migration.requirements import port_requirements
from modelfix.migration.rules import UNREADABLE_SOURCE, at
from modelfix.migration.shell.docker import port_dockerfile
from modelfix.migration.shell.programs import Program
from modelfix.migration.shell.script import port_shell
from modelfix.migration.shell.setting import Setting
from modelfix.migration.survey import SIZE_LIMIT
from modelfix.migration.targets.base import Target

_BESIDE_HOROVOD = re.compile(
    rf"""mpi4py|register_local_|_agg_helper|["'](OMPI|PMI|SLURM_["'{{])|{VARIABLE.pattern}"""
)


@dataclass
class Draft:
    """A file as it was read, and its port. A notebook's edits are to the text of its cells."""

    file: File
    data: bytes
    port: Port

    def python(self) -> str:
        """Return the file's text or, for a notebook, its Python code."""
        text = Source(self.data).text
        return Notebook(text).python() if text and self.file.kind == "notebook" else text

    def ported(self) -> bytes:
        """Return the file's bytes with the port's edits applied."""
        source, edits = Source(self.data), self.port.edits
        if self.file.kind == "notebook":
            edits = list(Notebook(source.text).json_edits(edits))
        return source.edited(edits)


def unreadable(file: File, reason: str | None) -> Draft:
    """Return a draft whose only finding is that the file cannot be read."""
    message = f"cannot be read: {reason}\nMend that, or list it in .gitignore."
    return Draft(file, b"", Port(findings=[at(UNREADABLE_SOURCE, None, message)]))


def untouched(file: File) -> Draft:
    """Read a file and return a draft without edits. It is blocked if the read fails."""
    try:
        return Draft(file, file.path.read_bytes(), Port())
    except OSError as error:
        return unreadable(file, error.strerror)


def text_of(file: File) -> str:
    """Return a file's text, or a notebook's code. It is empty if the file cannot be read."""
    try:
        return untouched(file).python() if file.path.stat().st_size <= SIZE_LIMIT else ""
    except (OSError, UnicodeError, NotANotebook):
        return ""


def add_starters(draft: Draft, program_of: Callable[[str], Program], context: Context) -> None:
    """Add a finding to the draft for each place where its Python launches a Horovod program."""
    from modelfix.migration.python.starters import check_starters, may_start_programs

    if may_start_programs(text := draft.python()):
        draft.port.findings += check_starters(text, program_of, context)


def draft_code(file: File, context: Context) -> Draft:
    """Return the port of the Python in a module or a notebook.

    This is the slow step, so callers run it in parallel.
    """
    from modelfix.migration.python.port import port_python

    draft = untouched(file)
    text = draft.python()
    is_concerned = "horovod" in text.lower() or (context.front and _BESIDE_HOROVOD.search(text))
    return replace(draft, port=port_python(text, context)) if is_concerned else draft


def draft_borrower(file: File, loan: Loan) -> Draft:
    """Return the port of a file's uses of a front end that it gets from another file."""
    from modelfix.migration.python.borrowed import check_borrowed

    draft = untouched(file)
    return replace(draft, port=check_borrowed(draft.python(), loan)) if draft.data else draft


def add_notebook_shell(draft: Draft, setting: Setting) -> None:
    """Port a notebook's shell commands, and give every finding its cell and line in the file."""
    notebook = Notebook(Source(draft.data).text)
    for start, text, is_script in notebook.shell_parts():
        port_of = partial(_port_text, "shell", "", replace(setting, is_file=is_script))
        part = with_strategy(text, setting.switches, port_of)
        line = line_of(notebook.text, start)
        draft.port.edits += [Edit(start + e.start, start + e.end, e.text) for e in part.edits]
        draft.port.findings += [replace(f, line=line + (f.line or 1) - 1) for f in part.findings]
    draft.port.findings = list(map(notebook.located, draft.port.findings))


def keep_requirement(draft: Draft, target: Target) -> None:
    """Change the edits of a setup.py so that it lists the target beside Horovod, not instead."""
    text, port = Source(draft.data).text, draft.port
    port.edits = [each for each in port.edits if each not in port.requirements]
    for edit in port.requirements:
        if not (target.is_installed or target.requirement in text):
            quote = text[edit.start - 1]
            port.edits.append(Edit(edit.start, edit.start, f"{edit.text}{quote}, {quote}"))


def draft_other(file: File, setting: Setting) -> Draft:
    """Return the port of a file that is neither Python nor a notebook."""
    draft = untouched(file)
    if draft.port.is_blocked:
        return draft
    text, port_of = Source(draft.data).text, partial(_port_text, file.kind, file.path.name, setting)
    if file.kind == "document":
        return replace(draft, port=check_document(text, setting))
    return replace(draft, port=with_strategy(text, setting.switches, port_of))


def _port_text(kind: Kind, name: str, setting: Setting, text: str) -> Port:
    match kind:
        case "shell" | "docker":
            port = (port_shell if kind == "shell" else port_dockerfile)(text, setting)
            port.findings += setting.switches.findings(text)
        case "requirements":
            port = port_requirements(text, name, setting.target, setting.keep_horovod)
            port.findings += check_settings(text, setting).findings
        case "yaml":
            port = port_yaml(text, setting)
        case "make":
            port = port_makefile(text, setting)
        case "tox":
            port = port_tox(text, setting)
        case _:
            port = check_settings(text, setting)
    return port
