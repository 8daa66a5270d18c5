"""Lay out the HTML page's figures. The template draws them."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from modelfix.core.results import DrawnNode, LayerError, LayerNoise

BOX_WIDTH, BOX_HEIGHT, GAP, LABEL_LENGTH = 176, 40, 26, 24
PLOT_WIDTH, PLOT_HEIGHT, MARGIN = 720, 220, 48
# An error of zero is drawn at this power of ten.
LOWEST_POWER = -9
# The SNR axis has a line every so many dB, and a bar is at most this wide.
SNR_STEP, WIDEST_BAR = 20, 24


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


@dataclass(frozen=True)
class Bars:
    """The noise plot. `tops` has the left x and the y of each layer's bar, which ends at `floor`.

    `ticks` has the y of some values in dB.
    """

    tops: list[tuple[LayerNoise, float, float]]
    width: float
    floor: float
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
        return _y((highest - max(power, LOWEST_POWER)) / (highest - LOWEST_POWER))

    points = []
    for place, layer in enumerate(layers):
        power = highest if layer.error is None else math.log10(layer.error or 10**LOWEST_POWER)
        points.append((layer, _x((place + 0.5) / len(layers)), height(power)))
    powers = range(highest, LOWEST_POWER - 1, -2 * (1 + highest // 10))
    return Plot(points, [(power, height(power)) for power in powers])


def bars(layers: Sequence[LayerNoise]) -> Bars:
    """Return a bar for each layer, in the order in which they run. A lower SNR is a higher bar."""
    steps = [math.floor(layer.snr / SNR_STEP) for layer in layers]
    lowest, highest = min(steps) * SNR_STEP, (max(steps) + 1) * SNR_STEP

    def height(snr: float) -> float:
        return _y((snr - lowest) / (highest - lowest))

    width = min(0.8 * (_x(1) - _x(0)) / len(layers), WIDEST_BAR)
    tops = [
        (layer, _x((layer.position + 0.5) / len(layers)) - width / 2, height(layer.snr))
        for layer in sorted(layers, key=lambda layer: layer.position)
    ]
    ticks = [(snr, height(snr)) for snr in range(lowest, highest + 1, SNR_STEP)]
    return Bars(tops, width, height(highest), ticks)


def _x(share: float) -> float:
    """Return the x that lies this share of the way across a plot."""
    return round(MARGIN + share * (PLOT_WIDTH - MARGIN - 8), 1)


def _y(share: float) -> float:
    """Return the y that lies this share of the way down a plot."""
    return round(12 + share * (PLOT_HEIGHT - 44), 1)
