"""A notebook's code cells as one text, and changes to that text as changes to the JSON."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate

from modelfix.core.findings import Finding
from modelfix.migration.edits import Edit, apply, line_of
from modelfix.migration.python.syntax import syntax_complaint

_MAGIC = re.compile(
    r"^([ \t]*)((?:\w+ *= *)?(?:!(?!=)|%(?=[a-zA-Z]))(?:.*\\\n)*.*|[\w.]+\?\??$)", re.M
)
_PYTHON_LINE = re.compile(
    r"^([ \t]*)(%(?:time|timeit|prun)(?: +-\w *\d*)*) (?! *(?:for|while|with|if)\b|[ !%-])", re.M
)
_PYTHON_CELL = re.compile(r"%%(time|timeit|capture|prun|(write)?file .*\.py)\b")
_SHELL_CELL = re.compile(r"%%(bash|sh|script +(ba)?sh|(write)?file .*\.(sh|slurm|sbatch))\b.*\n")


class NotANotebook(Exception):
    """The text is not a Jupyter notebook of format 4."""


@dataclass(frozen=True)
class Cell:
    """A code cell. `start` and `end` enclose the value of its "source" in the notebook's JSON."""

    number: int
    source: str
    start: int
    end: int


class Notebook:
    """A Jupyter notebook. `text` is its code cells, joined, and offsets refer to that text."""

    def __init__(self, text: str) -> None:
        self._json, self._cells = text, list(_code_cells(text))
        self.text = "".join(f"{cell.source}\n" for cell in self._cells)
        self._starts = [0, *accumulate(len(cell.source) + 1 for cell in self._cells)]

    def python(self) -> str:
        """Return `text` with everything that is not Python blanked out, so offsets stay valid."""
        return "".join(f"{_as_python(cell.source)}\n" for cell in self._cells)

    def shell_parts(self) -> Iterator[tuple[int, str, bool]]:
        """Yield the offset and text of each piece of shell, and whether it is a whole script."""
        for cell, start in zip(self._cells, self._starts, strict=False):
            if header := _SHELL_CELL.match(cell.source):
                yield start + header.end(), cell.source[header.end() :], True
                continue
            for match in _MAGIC.finditer(cell.source):
                if command := re.search(r"(?:!|%(?=pip|conda))((?s:.*))", match[2]):
                    yield start + match.start(2) + command.start(1), command[1], False

    def json_edits(self, edits: list[Edit]) -> Iterator[Edit]:
        """Yield the edits to the notebook's JSON that carry out these edits to `text`."""
        for cell, start in zip(self._cells, self._starts, strict=False):
            end = start + len(cell.source)
            own = [
                Edit(e.start - start, min(e.end, end) - start, e.text)
                for e in edits
                if start <= e.start <= end
            ]
            if own:
                old = self._json[cell.start : cell.end]
                yield Edit(cell.start, cell.end, _written_like(old, apply(cell.source, own)))

    def located(self, finding: Finding) -> Finding:
        """Return the finding with its line in the JSON file, and its cell in the message."""
        line = finding.line or 0
        for cell in self._cells if line else ():
            count = cell.source.count("\n") + 1
            if line <= count:
                first, last = line_of(self._json, cell.start), line_of(self._json, cell.end)
                message = f"cell {cell.number}, line {line}: {finding.message}"
                return replace(finding, line=min(first + line, last), message=message)
            line -= count
        return replace(finding, line=None)


def python_text(text: str) -> str:
    """Return the Python code of a notebook, given its JSON."""
    return Notebook(text).python()


def _code_cells(text: str) -> Iterator[Cell]:
    try:
        notebook = json.loads(text)
        cells = [(cell["cell_type"], cell["source"]) for cell in notebook["cells"]]
        sources = ["".join(source) for _, source in cells]
    except (ValueError, RecursionError) as error:
        raise NotANotebook(f"it is not JSON: {error}") from None
    except (KeyError, TypeError):
        raise NotANotebook("it is not a notebook of format 4") from None
    places = re.finditer(r'(?<!\\)"source"\s*:\s*', text)
    for number, ((kind, source), joined) in enumerate(zip(cells, sources, strict=True), 1):
        for place in places:  # Metadata and outputs can have a "source" too.
            value, end = json.JSONDecoder().raw_decode(text, place.end())
            if value == source:
                if kind == "code":
                    yield Cell(number, joined, place.end(), end)
                break


def _as_python(source: str) -> str:
    """Return a cell's source at the same length, with IPython's own syntax masked."""
    source = source.replace("\r", " ")
    if source.startswith("%%"):
        end = (source + "\n").index("\n") if _PYTHON_CELL.match(source) else len(source)
        source = re.sub(".", " ", source[:end]) + source[end:]
    source = _PYTHON_LINE.sub(lambda match: f"{match[1]}{'pass;':{len(match[2])}} ", source)
    # A magic becomes the statement `0`, so that a block that holds only a magic still parses.
    source = _MAGIC.sub(lambda match: match[1] + "0" + re.sub(".", " ", match[2][1:]), source)
    # A notebook still runs when one of its cells does not.
    is_idle = not re.search("horovod|hvd|mpi", source, re.I) and syntax_complaint(source)
    return re.sub(".", " ", source) if is_idle else source


def _written_like(old: str, source: str) -> str:
    """Return `source` as JSON in the style of `old`: one string, or a list of lines."""

    def string(text: str) -> str:
        return json.dumps(text, ensure_ascii=old.isascii())

    layout = re.fullmatch(r'\[(\s*)".*"(\s*)\]', old, re.S)
    if not layout:
        return string(source)
    lines = map(string, re.findall(r"[^\n]*\n|[^\n]+", source))
    return f"[{layout[1]}{(',' + (layout[1] or ' ')).join(lines)}{layout[2]}]"
