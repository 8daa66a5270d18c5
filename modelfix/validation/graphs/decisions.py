"""Find where a graph decides between two sides or looks up a row, and make it report on those.

An instrumented graph gives four numbers for each decision: whether some value came out true, how
near one came to it, and the same for false. Then come the indices of each table.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, helper

from modelfix.core.onnx_protos import subgraphs
from modelfix.validation.graphs.editing import Nodes
from modelfix.validation.graphs.outline import (
    COMPARISONS,
    LOOKUPS,
    RESHAPES,
    Outline,
    attribute,
)

NUMBERS_A_DECISION = 4
# A bound beyond this stands for no bound.
LARGEST_BOUND = 1e8
_DEEPEST_CONDITION = 8
_SYMBOLS = {"Greater": ">", "GreaterOrEqual": ">=", "Less": "<", "LessOrEqual": "<=", "Equal": "=="}


@dataclass(frozen=True)
class Decision:
    """A place where a graph goes one of two ways.

    Without a `bound`, `tensor` is the boolean condition. With one, the condition is that the values
    of `tensor` lie on that `side` of the bound.
    """

    kind: Literal["branch", "comparison"]
    node: str
    text: str
    tensor: str
    bound: float | None = None
    side: Literal["above", "below"] = "above"


@dataclass(frozen=True)
class Table:
    """A stored tensor `name`, in which `node` looks up rows by the tensor `indices`."""

    node: str
    name: str
    indices: str
    rows: int


def decisions_of(outline: Outline) -> list[Decision]:
    """Return the decisions in the order in which the instrumented graph reports them."""
    return [each for node in _reporting(outline.model.graph) for each in _decisions(outline, node)]


def tables_of(outline: Outline) -> list[Table]:
    """Return the main graph's tables, in the order in which the instrumented graph reports them."""
    tables = (table_of(outline, node) for node in outline.model.graph.node)
    return [table for table in tables if table]


def table_of(outline: Outline, node: NodeProto) -> Table | None:
    """Return the stored table in which a node looks up rows that depend on the inputs."""
    if node.op_type not in LOOKUPS:
        return None
    name, indices = node.input
    dims, axis = outline.dims(name) or (), attribute(node, "axis", 0)
    rows = dims[axis] if -len(dims) <= axis < len(dims) else None
    if name in outline.dynamic or indices not in outline.dynamic or not isinstance(rows, int):
        return None
    return Table(_label(node), name, indices, rows)


def clip_bounds(outline: Outline, node: NodeProto) -> Iterator[tuple[int, float, bool]]:
    """Yield the slot of each clipped input, its constant bound, and whether that is the upper."""
    if node.op_type == "Clip":
        found = [
            (0, outline.operand(node, n, name), n == 2) for n, name in ((1, "min"), (2, "max"))
        ]
    elif node.op_type in ("Min", "Max") and len(node.input) == 2:
        found = [(n, outline.constant(node.input[1 - n]), node.op_type == "Min") for n in (0, 1)]
    else:
        return
    for slot, bound, is_upper in found:
        if bound is not None and bound.size == 1 and abs(float(bound.item())) < LARGEST_BOUND:
            yield slot, float(bound.item()), is_upper


def instrument(outline: Outline) -> None:
    """Replace the graph's outputs with a report on its decisions and its tables' indices."""
    graph, tables, new = outline.model.graph, tables_of(outline), Nodes()
    reports = _report(outline, graph, new)
    indices = [new.cast(table.indices, "int64") for table in tables]
    new.put_into(graph)
    del graph.output[:]
    graph.output.extend(ValueInfoProto(name=name) for name in (*reports, *indices))


def _label(node: NodeProto) -> str:
    return str(node.name or node.output[0])


def _bodies(node: NodeProto) -> list[GraphProto]:
    return subgraphs(node) if node.op_type in ("If", "Loop") else []


def _reporting(graph: GraphProto) -> Iterator[NodeProto]:
    for node in graph.node:
        yield node
        for body in _bodies(node):
            yield from _reporting(body)


def _decisions(outline: Outline, node: NodeProto) -> Iterator[Decision]:
    op, label = node.op_type, _label(node)
    if op == "If" and node.input[0] in outline.dynamic:
        yield Decision("branch", label, "its condition", node.input[0])
    # Exporters test sizes for -1 and the like, which no input can change.
    if outline.computed.isdisjoint(node.input) and op not in COMPARISONS - {"Equal"}:
        return
    if op in COMPARISONS and node.output[0] in outline.dynamic:
        numbers = map(outline.scalar, node.input)
        left, right = (
            x if n is None else f"{n:g}" for x, n in zip(node.input, numbers, strict=True)
        )
        yield Decision("comparison", label, f"{left} {_SYMBOLS[op]} {right}", node.output[0])
    elif op in ("And", "Or", "IsNaN", "IsInf"):
        yield Decision("comparison", label, f"{op}({', '.join(node.input)})", node.output[0])
    elif op == "NonMaxSuppression" and node.input[4:]:
        bound = outline.scalar(node.input[4])
        if bound is not None and abs(bound) < LARGEST_BOUND:
            yield Decision("comparison", label, f"a score > {bound:g}", node.input[1], bound)
    for slot, bound, is_upper in clip_bounds(outline, node):
        text = f"{node.input[slot]} {'>' if is_upper else '<'} {bound:g}"
        side: Literal["above", "below"] = "above" if is_upper else "below"
        yield Decision("comparison", label, text, node.input[slot], bound, side)


def _report(outline: Outline, graph: GraphProto, new: Nodes) -> list[str]:
    """Copy a graph's nodes to `new`, with more that sum up its decisions. Return their results."""
    reports = []
    for node in graph.node:
        decisions = list(_decisions(outline, node))
        inner = _lead_out(outline, node, new)
        new.nodes.append(node)
        for decision in decisions:
            if decision.bound is None:
                truth = new.cast(decision.tensor)
                margin = _margin(outline, new, decision.tensor, _DEEPEST_CONDITION)
            else:
                sides = [new.cast(decision.tensor), new.constant(decision.bound)]
                margin = new.add("Sub", *(sides if decision.side == "above" else sides[::-1]))
                truth = new.cast(new.add("Greater", margin, new.constant(0)))
            untruth = new.add("Sub", new.constant(1), truth)
            reports += [_peak(new, x) for x in (truth, margin, untruth, new.add("Neg", margin))]
        reports += [_peak(new, name) for name in inner]
    return reports


def _lead_out(outline: Outline, node: NodeProto, around: Nodes) -> list[str]:
    """Make the reports of a node's bodies further outputs of the node, and return their names."""
    bodies = _bodies(node)
    lists = [Nodes(around.numbers) for _ in bodies]
    reports = [_report(outline, body, new) for body, new in zip(bodies, lists, strict=True)]
    for body, new, own in zip(bodies, lists, reports, strict=True):
        for each in reports:
            # A branch reports that the decisions of the other one were not met.
            names = own if each is own else [new.constant(-np.inf) for _ in each]
            body.output.extend(
                helper.make_tensor_value_info(n, TensorProto.FLOAT, ()) for n in names
            )
        new.put_into(body)
    names = [around.name() for each in reports for _ in each]
    node.output.extend(names)
    return names


def _margin(outline: Outline, new: Nodes, condition: str, depth: int) -> str:
    """Return a tensor that grows as a boolean one comes nearer to being true."""
    node = outline.makers.get(condition)
    op = node.op_type if node and depth else ""
    if node and op in COMPARISONS and outline.dtype(node.input[0]) != "str":
        sides = [*map(new.cast, node.input)]
        gap = new.add("Sub", *(sides[::-1] if op.startswith("Less") else sides))
        return new.add("Neg", new.add("Abs", gap)) if op == "Equal" else gap
    if node and op in ("And", "Or"):
        parts = [_margin(outline, new, name, depth - 1) for name in node.input]
        return new.add("Min" if op == "And" else "Max", *parts)
    if node and op == "Not":
        return new.add("Neg", _margin(outline, new, node.input[0], depth - 1))
    if node and op in RESHAPES and outline.dims(condition) in ((), (1,)):
        return _margin(outline, new, node.input[0], depth - 1)
    return new.add("Sub", new.cast(condition), new.constant(0.5))


def _peak(new: Nodes, name: str) -> str:
    """Return the largest value of a tensor, which is minus infinity if it is empty."""
    flat = new.add("Reshape", name, new.constant([-1], "int64"))
    return new.add(
        "ReduceMax", new.add("Concat", new.constant([-np.inf]), flat, axis=0), keepdims=0
    )
