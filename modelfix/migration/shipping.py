"""Lists that name a project's files one by one, and so would not ship a new helper module."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from modelfix.core.findings import Finding
from modelfix.migration.discovery import File
from modelfix.migration.edits import line_of
from modelfix.migration.rules import RUN_DIFFERENTLY, at

_LIST = re.compile(r"^[ \t]*(?:COPY|ADD)\b(?:.*\\\n)*.*|\bpy[_-]modules *= *(?:\[[^\]]*|.*)", re.M)


def may_list_files(file: File) -> bool:
    """Return whether the file is a Dockerfile or packaging metadata, which can list modules."""
    return file.kind == "docker" or file.path.name in ("setup.py", "setup.cfg", "pyproject.toml")


def missing_helpers(file: File, text: str, helper_of: Mapping[Path, str]) -> Iterator[Finding]:
    """Yield a warning for each listed file whose helper module the text does not name.

    `helper_of` has the name of the helper module for each file that imports one.
    """
    for match in _LIST.finditer(text):
        names = (word.removesuffix(".py") + ".py" for word in re.findall(r"[\w./-]+", match[0]))
        for name in names:
            paths = (Path(os.path.normpath(each / name)) for each in (file.path.parent, file.top))
            helper = next((helper_of[path] for path in paths if path in helper_of), None)
            if helper and helper not in text:
                message = f"{name} now imports {helper}.py\nAdd that file to this list."
                yield at(RUN_DIFFERENTLY, line_of(text, match.start()), message)
