"""Find out whether a module could catch the ValueError that Horovod raises before `init`."""

import ast
import re
import warnings

_CATCH_IT = {"ValueError", "Exception", "BaseException"}


def may_catch_value_error(text: str) -> bool:
    """Return False only if no handler in the module can catch a ValueError from Horovod."""
    if "except" not in text and not any(name in text for name in _CATCH_IT):
        return False
    try:
        with warnings.catch_warnings(action="ignore"):
            nodes = list(ast.walk(ast.parse(text)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return bool(re.search(r"\bexcept\b.*\bValueError\b", text))  # Python 2, or too new.
    for node in nodes:
        # As in contextlib.suppress(ValueError), or a constant that a handler names.
        if isinstance(node, ast.Call) and any(map(_names_it, node.args)):
            return True
        if isinstance(node, ast.Assign) and _names_it(node.value):
            return True
        if isinstance(node, ast.Try | ast.TryStar) and not all(map(_is_idle, node.body)):
            types = [handler.type for handler in node.handlers]
            if any(each is None or _names_it(each) for each in types):
                return True
    return False


def _names_it(node: ast.expr) -> bool:
    if isinstance(node, ast.Tuple):
        return any(map(_names_it, node.elts))
    return getattr(node, "id", getattr(node, "attr", None)) in _CATCH_IT


def _is_idle(statement: ast.stmt) -> bool:
    """Return whether the statement only imports Horovod or sets a flag."""
    if isinstance(statement, ast.Import):
        return all(alias.name.startswith("horovod") for alias in statement.names)
    if isinstance(statement, ast.ImportFrom):
        return (statement.module or "").startswith("horovod")
    return isinstance(statement, ast.Assign) and isinstance(statement.value, ast.Constant)
