"""Make BytePS's operators look up the names that were declared."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from modelfix.core.faults import WRONG_OPTION
from modelfix.core.findings import Finding, Refusal, Rule, counted, listed
from modelfix.core.graph import Node
from modelfix.core.idle_flags import idle_flag
from modelfix.core.options import Options
from modelfix.formats.tensorflow.graph.collectives import PUSH_PULLS
from modelfix.formats.tensorflow.graph.model import TensorFlowModel
from modelfix.formats.tensorflow.graph.native import stored_def
from modelfix.formats.tensorflow.graph.nodes import attribute_value, text
from modelfix.formats.tensorflow.graph.variables import source_of
from modelfix.transforms.prefix import as_scope
from modelfix.transforms.steps import step

RULE = Rule(
    "MF121",
    "byteps-names",
    """\
A BytePS operator looks up another name than was declared, and aborts: "... is not initialized".

BytePS declares a name while it builds an operator, and the kernel looks up the attribute
`input_name`, or else the node's name. They differ where an operator was built twice, and under the
releases that declared it without its scope or its `/`, which only the debug log shows: pass that
with `--declared`. With `--keep-collectives` each node is made to look up the declared name, and
`byteps_declarations.py` makes the declarations that a fresh process lacks.""",
)

FILE = "byteps_declarations.py"
_ATTRIBUTE, _UNSET = "input_name", "default_tensor_name"
_DECLARATION = re.compile(r"Declared tensor (.+), declared key \(not PS key\): ([0-9]+)")
_SCRIPT = '''"""Call declare() on every rank, after init() and before the graph runs."""

import ctypes

from byteps.tensorflow.ops import TF_LIB_CTYPES

# Ranks pair their tensors by this order, and not by name.
NAMES = [
{names}]


def declare():
    for name in NAMES:
        TF_LIB_CTYPES.byteps_tensorflow_declare_tensor(ctypes.c_char_p(name.encode()))
'''


@step(RULE, order=910)
def mend_names(model: TensorFlowModel, options: Options) -> Iterator[Finding]:
    """Make each BytePS operator look up its declared name, and add the declaring script.

    Yield a finding if a name was wrong, or if the log of `--declared` lacks one.
    """
    nodes = [
        node
        for graph in model.all_graphs()
        for node in sorted(graph.nodes, key=lambda node: node.origin or (0, ""))
        if node.op in PUSH_PULLS
    ]
    if options.declared and not nodes:
        yield idle_flag("--declared", "the graph has no operator of BytePS")
    if not options.keep_collectives or not nodes:
        return
    stored = {_stored_name(node): node for node in nodes}
    built = {node: _built_name(node, stored) for node in nodes}
    scope = as_scope(model, options.prefix)
    wanted = {node: scope + name for node, name in built.items()}
    order = [*dict.fromkeys(wanted.values())]
    if options.declared:
        order = _declared_in(options.declared)
        found = {node: _among(order, wanted[node], built[node]) for node in nodes}
        if lacking := [built[node] for node in nodes if not found[node]]:
            message = (
                f"{options.declared.name} declares nothing for {listed(lacking)}\n"
                "Pass the whole log of the run that built this graph"
            )
            yield RULE.unfixed(message, lacking)
            return
        wanted = found

    # Before 0.2.4 the operator has no such attribute, and a graph with one does not load.
    has_attribute = any(_ATTRIBUTE in node.attributes for node in nodes)
    taken = {node.name for node in model.graph.nodes}
    mended = []
    for node, name in wanted.items():
        if _lookup_name(node, _stored_name(node)) != name.removeprefix(scope):
            mended.append(f"{node.name} now looks up {name}")
        if _lookup_name(node, node.name) == name:
            continue
        if has_attribute or name in taken or node not in model.graph.nodes:
            node.attributes[_ATTRIBUTE] = attribute_value(name)
        else:
            node.name = name
            taken.add(name)
    model.additions[FILE] = _SCRIPT.format(names="".join(f"    {name!a},\n" for name in order))
    if mended:
        lines = listed(mended, "\n")
        yield RULE.fixed(f"{counted(len(mended), 'node')} looked up an undeclared name\n{lines}")


def _stored_name(node: Node) -> str:
    """Return the name that a node has in the source file."""
    stored = stored_def(node)
    return stored.name if stored else node.name


def _lookup_name(node: Node, node_name: str) -> str:
    """Return the name that the kernel looks up, if the node is called `node_name`."""
    return node_name if text(node, _ATTRIBUTE) in ("", _UNSET) else text(node, _ATTRIBUTE)


def _built_name(node: Node, stored: dict[str, Node]) -> str:
    """Return the name that BytePS declared when it built an operator.

    If the operator was built twice, TensorFlow added `_1` to the second's name after that.
    """
    name = _stored_name(node)
    first = stored.get(re.sub("_[0-9]+$", "", name))
    is_repeat = first and _tensor_of(first) is _tensor_of(node)
    return _lookup_name(node, _stored_name(first) if first and is_repeat else name)


def _tensor_of(node: Node) -> Node:
    source = source_of(node.inputs[0])
    return source_of(source.inputs[0]) if source.op in ("ReadVariableOp", "ZerosLike") else source


def _declared_in(log: Path) -> list[str]:
    """Return the names that a BytePS debug log declares, in the order of their keys."""
    try:
        data = log.read_bytes()
    except OSError as error:
        raise Refusal(WRONG_OPTION.unfixed(f"--declared {log}: {error.strerror}")) from None
    found = _DECLARATION.findall(data.decode(json.detect_encoding(data), errors="replace"))
    if not found:
        message = (
            f"--declared {log}: no line says 'Declared tensor'\n"
            "Run the training script with BYTEPS_LOG_LEVEL=DEBUG, and pass what it prints"
        )
        raise Refusal(WRONG_OPTION.unfixed(message))
    return [*dict.fromkeys(name for name, _ in sorted(found, key=lambda pair: int(pair[1])))]


def _among(declared: list[str], wanted: str, built: str) -> str:
    """Return the spelling under which a name was declared, or "" if it was not."""
    scope, _, own = built.rpartition("/")
    return next((name for name in (wanted, built, scope + own, own) if name in declared), "")
