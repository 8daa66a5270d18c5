"""Keep a model's links from choosing which of the user's files are read and copied."""

import os
from collections.abc import Iterable
from pathlib import Path

from modelfix.core.faults import FOREIGN_LINK
from modelfix.core.findings import Refusal, listed


def refuse_foreign_links(graph: Path, files: Iterable[Path]) -> None:
    """Raise `Refusal` if one of the `files` that were found beside a graph leads elsewhere."""
    links = dict.fromkeys(_link_in(file, graph) for file in files if is_foreign(file, graph))
    if links:
        lines = listed([f"{link} is a link to {os.path.realpath(link)}" for link in links], "\n")
        message = (
            f"a link leads out of the model's folder, and was not followed\n{lines}\n"
            "If that belongs to the model, put a copy in the link's place"
        )
        raise Refusal(FOREIGN_LINK.unfixed(message))


def is_foreign(file: Path, graph: Path) -> bool:
    """Return whether a file below a graph's folder really lies somewhere else.

    If the graph is a link too, its files may lie beside its target under their own names, or with
    it in a model cache.
    """
    real = _real(file)
    if real == _real(graph).parent / file.relative_to(graph.parent):
        return False
    return not any(map(real.is_relative_to, [_real(graph.parent), *_cache_stores(graph)]))


def _cache_stores(graph: Path) -> list[Path]:
    """Return the folders in which Hugging Face's cache keeps a graph's files, if it is in one.

    Each file is a link into its repository's `blobs`, and perhaps from there into the cache's own.
    """
    if not graph.is_symlink():
        return []
    store = _real((graph.parent / graph.readlink()).parent)
    return [store, _real(store.parent.parent) / "blobs"] if store.name == "blobs" else []


def _link_in(file: Path, graph: Path) -> Path:
    """Return the link by which a file leaves: itself, or one of its folders."""
    below = (each for each in reversed([file, *file.parents]) if graph.parent in each.parents)
    return next(each for each in below if each == file or is_foreign(each, graph))


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # `resolve` raises on a loop of links.
