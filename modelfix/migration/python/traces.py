"""Horovod outside its imports: in strings, in variables of the launcher, in other libraries."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import libcst as cst

from modelfix.core.findings import Finding
from modelfix.migration.edits import Port
from modelfix.migration.lightning import strategy_port
from modelfix.migration.python.code import Code
from modelfix.migration.python.context import Context
from modelfix.migration.python.environment import port_variable
from modelfix.migration.requirements import REQUIREMENT, replacement
from modelfix.migration.rules import ASSUMED_RELEASE, HIDDEN_HOROVOD, NO_EQUIVALENT, at
from modelfix.migration.selection import selected

_IMPORTERS = re.compile(r"import|find_spec|sys\.modules")
_BACKEND_OPTIONS = {"accelerator", "strategy", "distributed_backend", "kvstore"}
# Attributes of Horovod's optimizers, tapes and trainers that the helper's do not have.
_NOT_PORTED = {
    *("register_local_var", "register_local_source", "_agg_helper", "_average_in_framework"),
    *("_p_to_group", "_grouped_allreduce_grad_async", "_sparse_allreduce_grad_async"),
}
# Other objects may have these too, so they count only on what a Distributed...() call returned.
_NOT_PORTED_IF_WRAPPED = {
    *("_process_set", "_groups", "_num_groups", "_group_counts", "_local_vars"),
    *("scale_local_gradients", "_postscale_factor", "_gradient_predivide_factor", "_allreduce"),
}


def port_traces(code: Code, context: Context, port: Port) -> None:
    """Port or report the strings, attributes and other libraries' classes that involve Horovod."""
    for node in code.nodes:
        if isinstance(node, cst.SimpleString | cst.FormattedStringText):
            if not isinstance(code.parents[node], cst.Expr):
                _port_string(code, node, context, port)
        elif isinstance(node, cst.Attribute):
            port.findings += _method(code, node, context)
    port.findings += _foreign_classes(code, context)


def _port_string(
    code: Code, node: cst.SimpleString | cst.FormattedStringText, context: Context, port: Port
) -> None:
    value = node.raw_value if isinstance(node, cst.SimpleString) else node.value
    start, line = code.span(node)[0] + node.value.index(value), code.line(node)
    if context.front:
        port_variable(code, node, value, context, port)
    if context.lists_requirements and REQUIREMENT.fullmatch(value):
        if isinstance(code.parents[node], cst.Element) and not _is_a_label(code, node):
            edit = replacement(code.text, start, start + len(value), context.target)
            port.edits.append(edit)
            port.requirements.append(edit)
    elif strategies := _strategies(code, node, value, context):
        for offset in strategies:
            part = strategy_port(code.text, start + offset, context.switches.strategy or "")
            port.edits += part.edits
            port.findings += part.findings
    elif _chooses_horovod(code, node, value):
        message = (
            "this string selects Horovod\n"
            "Import Horovod with a plain statement, or change the line by hand."
        )
        port.findings.append(at(HIDDEN_HOROVOD, line, message))
    elif value == "horovod":
        if (key := _key_of(code, node)) and context.switches.selects(key):
            port.findings.append(selected(key, line))
    elif value.startswith("--") or "python" in value:
        port.findings += [replace(each, line=line) for each in context.switches.findings(value)]


def _strategies(code: Code, node: cst.CSTNode, value: str, context: Context) -> list[int]:
    """Return the offsets in a string at which "horovod" is Lightning's strategy, and can change."""
    if value == "horovod":
        return [0] if context.switches.takes_strategy(_key_of(code, node) or "") else []
    is_command = value.startswith("--") or "python" in value
    return context.switches.strategies(value) if is_command else []


def _key_of(code: Code, node: cst.CSTNode) -> str | None:
    """Return the name of the setting to which a string is given, as a value or as a default."""
    parent, outer, *_ = code.ancestors(node)
    key: cst.CSTNode | None = None
    if isinstance(parent, cst.IfExp | cst.BooleanOperation):
        return _key_of(code, parent)
    if isinstance(parent, cst.DictElement) and parent.value is node:
        key = parent.key
    elif isinstance(parent, cst.Assign):
        key = parent.targets[0].target
    elif isinstance(parent, cst.AnnAssign):
        key = parent.target
    elif isinstance(parent, cst.Param):
        key = parent.name
    elif isinstance(parent, cst.Arg) and isinstance(outer, cst.Call):
        is_default = not parent.keyword or parent.keyword.value == "default"
        first = outer.args[0].value
        key = first if is_default and isinstance(first, cst.SimpleString) else parent.keyword
    elif isinstance(parent, cst.Element) and isinstance(outer, cst.List | cst.Tuple):
        before = {b: a.value for a, b in pairwise(outer.elements)}.get(parent)
        key = before if before and code.spelling(before)[1:3] == "--" else None
    return "".join(re.findall(r"[\w-]+", code.spelling(key))[-1:]) if key else None


def _is_a_label(code: Code, node: cst.CSTNode) -> bool:
    """Return whether a string in setup.py is a keyword, tag or package, not a requirement."""
    owner = next((n for n in code.ancestors(node) if isinstance(n, cst.Arg | cst.Assign)), None)
    return bool(owner and re.match(r"(keywords|packages|tags)\b", code.spelling(owner), re.I))


def _chooses_horovod(code: Code, node: cst.CSTNode, value: str) -> bool:
    """Return whether the string names Horovod in a dynamic import or as a back end."""
    argument = next((n for n in code.ancestors(node) if isinstance(n, cst.Arg)), None)
    if argument is None or not re.fullmatch(r"horovod(\.[\w.{}%]*)?", value):
        return False
    call = code.parents[argument]
    function = code.spelling(call.func) if isinstance(call, cst.Call) else ""
    is_option = argument.keyword and argument.keyword.value in _BACKEND_OPTIONS
    is_store = function.endswith(("kv.create", "kvstore.create"))
    return bool(_IMPORTERS.search(function) or ((is_option or is_store) and argument.value is node))


def _method(code: Code, node: cst.Attribute, context: Context) -> Iterator[Finding]:
    """Yield a finding if the helper's optimizers lack the attribute, or treat it differently."""
    name = node.attr.value
    is_mxnet = context.front and context.front.name == "mxnet"
    lost = _NOT_PORTED_IF_WRAPPED | context.target.lost_attributes
    is_doubtful = name in lost or (name == "_allreduce_grads" and not is_mxnet)
    if context.front and (name in _NOT_PORTED or (is_doubtful and _is_wrapped(code, node.value))):
        yield at(NO_EQUIVALENT, code.line(node), context.target.lack(name, name))
    if name == "allreduce_grads" and "DistributedTrainer" in code.words:
        yield at(
            ASSUMED_RELEASE,
            code.line(node),
            "after allreduce_grads(), the gradients are sums, and update() divides them\n"
            "A Horovod that is built on NCCL 2.10 or later leaves averages there.",
        )


def _is_wrapped(code: Code, holder: cst.CSTNode) -> bool:
    """Return whether the file assigns the result of a `Distributed...()` call to `holder`."""
    name = re.escape(code.spelling(holder))
    return bool(re.search(rf"(?<![\w.]){name}\s*=\s*[\w.]*Distributed[A-Z]\w*\(", code.text))


def _foreign_classes(code: Code, context: Context) -> Iterator[Finding]:
    """Yield an error for each call of another library's Horovod class, such as HorovodTrainer."""
    for node in code.nodes:
        if isinstance(node, cst.Call):
            name = code.spelling(node.func).rpartition(".")[2]
            is_foreign = name not in {*context.project_classes, "HorovodInternalError"}
            if re.fullmatch(r"\w*Horovod[A-Z]\w*", name) and is_foreign:
                message = (
                    f"{name} comes from another library, which would go on using Horovod\n"
                    f"Use that library's counterpart for {context.target.title}, "
                    "or migrate it in the same run."
                )
                yield at(HIDDEN_HOROVOD, code.line(node), message)
