"""Convert a model's nodes, each from the opset whose meaning it has, to one opset."""

from collections.abc import Callable, Mapping
from functools import cache
from itertools import count

from onnx import FunctionProto, GraphProto, NodeProto, TypeProto

from modelfix.core.graph import Node, Value
from modelfix.core.onnx_protos import all_graphs, all_nodes
from modelfix.formats.onnx.graph import versions
from modelfix.formats.onnx.graph.constants import constant_of
from modelfix.formats.onnx.graph.records import bare_proto
from modelfix.formats.onnx.importer import OnnxModel
from modelfix.formats.onnx.importer.editing import Editor
from modelfix.formats.onnx.transforms.opsets.conversion import convert
from modelfix.formats.onnx.transforms.opsets.drafts import CannotConvert, Context
from modelfix.formats.onnx.transforms.opsets.reading import Site

Plan = dict[Site, list[NodeProto]]


class Unconvertible(Exception):
    """No opset that onnxruntime reads can express the node at `site`."""

    def __init__(self, site: Site, message: str) -> None:
        super().__init__(message)
        self.site = site


def refit(model: OnnxModel, sites: list[Site], written: int, lowest: int) -> list[Site]:
    """Move the model to the first opset from `lowest` that can express all its nodes.

    They were `written` for that opset. Return the sites that changed, or raise `Unconvertible`.
    """
    if is_old := lowest < versions.OLDEST_OPSET:
        lowest = model.target_opset or versions.OLD_MODELS_OPSET
    types = cache(lambda: model.inferred_types(opset=written))
    for target in count(lowest):
        try:
            plan = _plan(sites, written, target, types)
            break
        except Unconvertible:
            if target >= versions.readable_opset(target + 1):
                raise
    _apply(model, plan)
    if target != model.opset:
        model.shell.ir_version = max(model.shell.ir_version, versions.lowest_ir(target))
    model.set_opset(target)
    if model.target_opset == target:
        model.target_opset = None
    model.predates_broadcasting |= is_old and written < versions.OLDEST_OPSET
    return list(plan)


def _plan(
    sites: list[Site], written: int, target: int, types: Callable[[], Mapping[Value, TypeProto]]
) -> Plan:
    """Return the nodes that replace each site which has to change for `target`."""
    plan, numbers = {}, count()
    prefix = _unused_prefix(sites)
    for site in sites:
        if not site.valid:
            raise Unconvertible(site, f"{site} is valid at no opset")
        source = site.read_at(written)
        if source == target and site.fits(target):
            continue
        proto = bare_proto(site.node) if site.node else site.proto
        context = (
            _context(site.node, types) if site.node else Context(prefix=prefix, numbers=numbers)
        )
        try:
            parts = convert(proto, source, target, context)
        except CannotConvert as error:
            message = f"{site} is valid at opset {source}, and cannot be rewritten: {error}"
            raise Unconvertible(site, message) from None
        if parts[-1] is not proto:
            plan[site] = parts
    return plan


def _context(node: Node, types: Callable[[], Mapping[Value, TypeProto]]) -> Context:
    values = {f"in{slot}": value for slot, value in enumerate(node.inputs)}
    return Context(
        lambda name: constant_of(values[name]) if name in values else None,
        lambda name: types().get(values[name], TypeProto()) if name in values else TypeProto(),
    )


def _unused_prefix(sites: list[Site]) -> str:
    """Return a start that no tensor's name in a function has."""
    functions = {id(site.function): site.function for site in sites if site.function}.values()
    nodes = all_nodes(node for function in functions for node in function.node)
    names = {name for node in nodes for name in (*node.input, *node.output)}
    prefix = "part"
    while any(name.startswith(prefix) for name in names):
        prefix += "_"
    return prefix


def _apply(model: OnnxModel, plan: Plan) -> None:
    editor = Editor(model)
    for site, parts in plan.items():
        if site.node:
            editor.replace(site.node, parts)
    editor.finish()
    # The sites keep their messages alive, so each has one Python object, and its `id` is stable.
    inner = {id(site.proto): parts for site, parts in plan.items() if site.function}
    for function in model.shell.functions if inner else ():
        bodies: list[FunctionProto | GraphProto] = [function, *all_graphs(function.node)]
        for body in reversed(bodies):
            copies = GraphProto(node=[x for node in body.node for x in inner.get(id(node), [node])])
            del body.node[:]
            body.node.extend(copies.node)
