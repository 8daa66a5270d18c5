"""Find a graph's weights, and the weights' graph, by the names that people give them."""

import os
import re
from collections.abc import Collection
from pathlib import Path

from modelfix.core.faults import MISSING_WEIGHTS, NOT_A_MODEL
from modelfix.core.findings import Refusal, listed
from modelfix.core.results import Assumption
from modelfix.formats.mxnet.importer.params import read_params
from modelfix.formats.mxnet.importer.symbol import read_document

# model-0012.params, model.params, and Sockeye's params.00012 and params.best.
_WEIGHTS_NAME = re.compile(r".*\.(params?|nd)|params\.(\d+|best)", re.IGNORECASE)
_EPOCH = re.compile(r"(?:-([0-9]+))?\.params", re.IGNORECASE)
# macOS puts a metadata file with this prefix beside each file in an archive or on a memory stick.
_MACOS_SIDECAR = "._"


def model_name(graph: Path) -> str:
    """Return the checkpoint prefix of a graph file: `resnet` for `resnet-symbol.json`."""
    return re.sub("(?i)(?<=.)-symbol$", "", graph.stem)


def is_weights(path: Path) -> bool:
    """Return whether a file is named like MXNet weights. Its content is not read."""
    return bool(_WEIGHTS_NAME.fullmatch(path.name)) and not path.name.startswith(_MACOS_SIDECAR)


def is_graph(path: Path) -> bool:
    """Return whether a file found in a folder is meant as an MXNet graph.

    A damaged file counts too, if it is named like a graph or weights are named after it.
    """
    if path.suffix.lower() != ".json" or path.name.startswith(_MACOS_SIDECAR) or not path.is_file():
        return False
    if path.stem.lower().endswith("symbol") or _own_weights(path):
        return True
    try:
        read_document(path)
    except Refusal:
        return False
    return True


def graph_for(path: Path) -> Path:
    """Return the graph file for a path to a graph, a weights file or a checkpoint prefix.

    Raises `Refusal` if no graph, or more than one, goes with the path.
    """
    if path.is_file() and not is_weights(path):
        return path
    graphs = sorted(filter(is_graph, path.parent.glob("*")))
    if path.is_file():
        graphs = [graph for graph in graphs if path in _own_weights(graph)] or graphs
        if len(graphs) == 1:
            return graphs[0]
        found = listed([graph.name for graph in graphs]) or "none"
        message = (
            f"{path.name} holds weights alone, and no one graph beside it is its own "
            f"(found: {found})\nPass the graph, and this file with --params. For a file from "
            "Gluon's save_parameters(), write the graph with hybridize() and export()"
        )
        raise Refusal(NOT_A_MODEL.unfixed(message))
    for graph in graphs:
        if model_name(graph) == path.name:
            return graph
    beside = f"\nIn that folder: {listed([graph.name for graph in graphs])}" if graphs else ""
    raise Refusal(NOT_A_MODEL.unfixed(f"{path} does not exist{beside}"))


def weights_for(graph: Path, parameters: Collection[str]) -> Path | None:
    """Return the weights file beside a graph, or None if there is no clear choice.

    The first choice is the latest epoch named after the graph. Next is the file that has all the
    `parameters`; several of those raise `Refusal`. Last is the only file that is named after no
    graph.
    """
    if own := _own_weights(graph):
        return own[-1]
    if not parameters:
        return None
    fitting = files_with(graph.parent, parameters)
    if len(fitting) > 1:
        message = (
            f"several files beside {graph.name} have its weights\n"
            f"{listed([path.name for path in fitting])}\nChoose one with --params"
        )
        raise Refusal(MISSING_WEIGHTS.unfixed(message))
    if fitting:
        return fitting[0]
    graphs = filter(is_graph, graph.parent.glob("*"))
    claimed = {path for other in graphs for path in _own_weights(other)}
    unclaimed = [path for path in _weights_in(graph.parent) if path not in claimed]
    return unclaimed[0] if len(unclaimed) == 1 else None


def epoch_assumptions(graph: Path) -> list[Assumption]:
    """Return the assumption that the latest epoch is meant, if a graph has several.

    Nothing in MXNet's files says which epoch to use.
    """
    epochs = _own_weights(graph)
    if len(epochs) < 2:
        return []
    *others, latest = epochs
    choice = f"{latest.name} holds the weights, and not {listed([path.name for path in others])}"
    return [Assumption(choice, ("--params", str(latest)))]


def files_with(folder: Path, keys: Collection[str]) -> list[Path]:
    """Return the readable weights files in a folder that have all the keys."""
    found = []
    for path in _weights_in(folder):
        try:
            stored = {weight.key for weight in read_params(path)}
        except Refusal:
            continue
        if stored.issuperset(keys):
            found.append(path)
    return found


def _weights_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*") if is_weights(path) and path.is_file())


def _own_weights(graph: Path) -> list[Path]:
    """Return the weights files named after a graph, from the earliest epoch to the latest."""
    prefix = model_name(graph)
    # Strings are quicker than Paths, and each model of a large folder scans all of its files.
    names = (name for name in os.listdir(graph.parent) if name.startswith(prefix))  # noqa: PTH208
    matches = filter(None, (_EPOCH.fullmatch(name, len(prefix)) for name in names))
    # A file without an epoch comes before all that have one.
    by_epoch = sorted((int(match[1] or -1), match.string) for match in matches)
    return [graph.with_name(name) for _, name in by_epoch]
