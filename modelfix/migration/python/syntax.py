"""Check Python syntax, and mask Python 2 so that a Python 3 parser can read it."""

import ast
import re
import warnings

from modelfix.core.findings import Finding
from modelfix.migration.rules import UNREADABLE_SOURCE, at

# Python 2's own syntax, and Python 3 of the same length that reads the same names.
_PYTHON_2 = re.compile(
    r"""(?P<prose>\#.*|(?s:'''.*?'''|\"\"\".*?\"\"\"|'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+"))
    |(?P<statement>(?:^|(?<=[:;]))[ \t]*+(?:(?:print|exec)(?=[ \t]*+[\w'"`\[{\\-])|raise\b(?=.*,)))
    |(?P<handler>\bexcept\b[^:\n]*,[ \t]*\w+(?=[ \t]*:))
    |(?P<octal>(?<![\w.])0(?=\d+[lL]?\b))|(?P<long>(?<![\w.])(?:0[xX][\da-fA-F]+|\d+)[lL]\b)
    |(?P<prefix>\b[uU](?=[rR]['"]))|(?P<unequal><>)|(?P<repr>`[^`\n]*`)""",
    re.M | re.X,
)


class Unparsable(Exception):
    """The text cannot be parsed as Python."""

    def __init__(self, reason: str, line: int | None = None) -> None:
        super().__init__(reason)
        self.line = line

    def finding(self) -> Finding:
        """Return the error to report for the file."""
        message = f"cannot be parsed: {self}\nMend that, and run migrate again."
        return at(UNREADABLE_SOURCE, self.line, message)


def syntax_complaint(text: str) -> Unparsable | None:
    """Return the reason why this interpreter cannot parse the text, or None if it can."""
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse(text)
    except SyntaxError as error:
        return Unparsable(error.msg, error.lineno)
    except ValueError as error:
        return Unparsable(str(error))
    except (RecursionError, MemoryError):
        return Unparsable("too many nested expressions")
    return None


def masked_python_2(text: str) -> str:
    """Return the text with Python 2 syntax replaced by Python 3 of the same length.

    The result is only for parsing: it reads the same names, but does not mean the same.
    """
    return _PYTHON_2.sub(_as_python_3, text)


def _as_python_3(match: re.Match[str]) -> str:
    old = match[0]
    match match.lastgroup:
        case "statement":
            return old[:-1] + ","
        case "handler":
            return "+".join(old.rsplit(",", 1))
        case "octal":
            return "1"
        case "long":
            return old[:-1] + " "
        case "prefix":
            return "b"
        case "unequal":
            return "!="
        case "repr":
            return f"({old[1:-1]})"
    return old
