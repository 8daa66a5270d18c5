"""Lay out the HTML page's two figures. The template draws them."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from modelfix.core.results import DrawnNode, LayerError

BOX_WIDTH, BOX_HEIGHT, GAP, LABEL_LENGTH = 176, 40, 26, 24
PLOT_WIDTH, PLOT_HEIGHT, MARGIN = 720, 220, 48
# An error of zero is drawn at this power of ten.
LOWEST_POWER = -9


@dataclass(frozen=True)
class Box:
    node: DrawnNode
    label: str
    x: float
    y: float


@dataclass(frozen=True)
class Drawing:
    width: float
    height: float
    boxes: list[Box]
    edges: list[str]


@dataclass(frozen=True)
class Plot:
    """The error plot. `points` has each layer's x and y, and `ticks` each power of ten's y."""

    points: list[tuple[LayerError, float, float]]
    ticks: list[tuple[int, float]]


def drawing(nodes: Sequence[DrawnNode]) -> Drawing:
    """Return the boxes and edges of a graph, laid out from top to bottom.

    A node without inputs stands just above its first reader.
    """
    rows: list[int] = []
    for node in nodes:
        rows.append(1 + max((rows[place] for place in node.inputs), default=-1))
    for place, node in enumerate(nodes):
        if not node.inputs:
            below = (row for row, other in zip(rows, nodes, strict=True) if place in other.inputs)
            rows[place] = min(below, default=1) - 1
    counts, placed, boxes = Counter(rows), Counter[int](), []
    step = BOX_WIDTH + GAP
    for node, row in zip(nodes, rows, strict=True):
        x = GAP + step * (placed[row] + (max(counts.values()) - counts[row]) / 2)
        label = node.name if len(node.name) <= LABEL_LENGTH else f"…{node.name[1 - LABEL_LENGTH :]}"
        boxes.append(Box(node, label, x, 2 + row * (BOX_HEIGHT + GAP)))
        placed[row] += 1
    edges = [_edge(boxes[place], box) for box in boxes for place in box.node.inputs]
    height = (max(rows) + 1) * (BOX_HEIGHT + GAP) - GAP + 4
    return Drawing(max(counts.values()) * step + GAP, height, boxes, edges)


def _edge(source: Box, reader: Box) -> str:
    """Return the SVG path from one box to another."""
    # A straight line would cross the boxes in the rows between, so this one curves round them.
    if reader.y - source.y > BOX_HEIGHT + GAP and reader.x == source.x:
        x, top, bottom = source.x + BOX_WIDTH, source.y + BOX_HEIGHT / 2, reader.y + BOX_HEIGHT / 2
        return f"M{x},{top} C{x + GAP},{top} {x + GAP},{bottom} {x},{bottom}"
    start, end = source.x + BOX_WIDTH / 2, reader.x + BOX_WIDTH / 2
    return f"M{start},{source.y + BOX_HEIGHT} L{end},{reader.y}"


def plot(layers: Sequence[LayerError]) -> Plot:
    """Return each layer's error as a point on a log scale. NaN and infinity stand at the top."""
    highest = max(0, *(math.ceil(math.log10(layer.error or 1)) for layer in layers))

    def height(power: float) -> float:
        share = (highest - max(power, LOWEST_POWER)) / (highest - LOWEST_POWER)
        return round(12 + share * (PLOT_HEIGHT - 44), 1)

    points = []
    for place, layer in enumerate(layers):
        power = highest if layer.error is None else math.log10(layer.error or 10**LOWEST_POWER)
        x = MARGIN + (place + 0.5) / len(layers) * (PLOT_WIDTH - MARGIN - 8)
        points.append((layer, round(x, 1), height(power)))
    powers = range(highest, LOWEST_POWER - 1, -2 * (1 + highest // 10))
    return Plot(points, [(power, height(power)) for power in powers])
