"""Read which names the module of `--custom-objects` defines, without running it."""

import ast
from pathlib import Path
from symtable import symtable

from modelfix.core.faults import WRONG_OPTION
from modelfix.core.findings import Refusal

_FRAMEWORKS = ("keras", "tensorflow", "tf_keras")


def supplied_names(module: Path | None) -> set[str]:
    """Return the names that a module binds at its top, but for those that it imports from Keras."""
    if not module:
        return set()
    if not module.is_file():
        raise Refusal(WRONG_OPTION.unfixed(f"--custom-objects {module}: there is no such file"))
    try:
        tree = ast.parse(module.read_bytes(), str(module))
        symbols = symtable(ast.unparse(tree), str(module), "exec").get_symbols()
    except (SyntaxError, ValueError) as error:
        raise Refusal(WRONG_OPTION.unfixed(f"--custom-objects {module}: {error}")) from None
    imported = {
        alias.asname or alias.name
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom)
        and (node.module or "").partition(".")[0] not in _FRAMEWORKS
        for alias in node.names
    }
    aliases = {
        node.value.attr
        for node in tree.body
        if isinstance(node, ast.Assign) and isinstance(node.value, ast.Attribute)
        if ast.unparse(node.value).partition(".")[0] in (*_FRAMEWORKS, "tf", "layers")
    }
    names = imported | {each.get_name() for each in symbols if each.is_assigned()} - aliases
    return names | ({"lambda"} if "lambda_" in names else set())
