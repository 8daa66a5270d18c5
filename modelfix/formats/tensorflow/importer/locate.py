"""Tell TensorFlow's files by their names, and pair a graph with its checkpoint."""

import os
import re
from pathlib import Path

from modelfix.core.faults import NOT_A_MODEL
from modelfix.core.findings import Refusal, listed

STATE_FILE = "checkpoint"
SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
GRAPH_SUFFIXES = (".meta", ".pb", ".pbtxt")
FOREIGN_ADVICE = {
    ".tflite": "is a TensorFlow Lite file\nPass the SavedModel or frozen graph that it came from",
}

_CHECKPOINT_END = re.compile(r"(?i:\.index|\.meta|(\.data)?-[0-9]{5}-of-[0-9]{5})$")
_STEP = re.compile(r"-([0-9]+)(?=(\.ckpt)?$)")
_TABLE_MAGIC = bytes.fromhex("57fb808b247547db")


def is_saved_model(folder: Path) -> bool:
    return any((folder / name).is_file() for name in SAVED_MODEL_FILES)


def is_graph(path: Path) -> bool:
    """Return whether a path has the extension of a graph file. Its content is not read."""
    return path.suffix.lower() in GRAPH_SUFFIXES


def prefix_of(path: Path) -> Path:
    """Return a checkpoint's prefix, given any of its files or its `.meta`."""
    return path.parent / _CHECKPOINT_END.sub("", path.name)


def checkpoint_files(prefix: Path) -> list[Path]:
    """Return a checkpoint's files: the index and data shards of V2, or the tables of V1."""
    own = [path for path in _files(prefix.parent) if prefix_of(path) == prefix]
    modern = [
        path for path in own if re.search(r"(?i)\.(index$|data-)", path.name[len(prefix.name) :])
    ]
    return modern or [path for path in own if not is_graph(path) and _is_table(path)]


def checkpoints_in(folder: Path) -> list[Path]:
    """Return the prefixes of a folder's checkpoints, sorted by name and then by step."""
    files = (path for path in _files(folder) if _is_checkpoint_file(path))
    return sorted({prefix_of(path) for path in files}, key=_series_and_step)


def is_weights(path: Path) -> bool:
    """Return whether a path is a checkpoint's file or its prefix."""
    if path.is_file():
        return _is_checkpoint_file(path)
    return not path.exists() and bool(checkpoint_files(path))


def claims(path: Path) -> bool:
    """Return whether a path is for this importer. A TFLite file is, to be refused."""
    if path.is_dir():
        return is_saved_model(path)
    if is_graph(path) or path.suffix.lower() in FOREIGN_ADVICE or path.name == STATE_FILE:
        return True
    return is_weights(path) or (not path.exists() and bool(_own_graph(path)))


def source_for(path: Path) -> Path:
    """Return the path to load for the one that the user gave, or refuse.

    That is a SavedModel's folder, a graph's file, or one file of a checkpoint that has no graph.
    """
    if path.name in SAVED_MODEL_FILES and path.is_file():
        return path.parent
    if path.parent.name == "variables" and is_saved_model(path.parent.parent):
        return path.parent.parent
    if path.is_dir() or (is_graph(path) and path.is_file()):
        return path
    if path.is_file() and (advice := FOREIGN_ADVICE.get(path.suffix.lower())):
        raise Refusal(NOT_A_MODEL.unfixed(f"{path.name} {advice}"))
    prefix = prefix_of(path)
    if path.name == STATE_FILE and not checkpoint_files(prefix):
        prefix = stated_checkpoint(path.parent) or [path, *checkpoints_in(path.parent)][-1]
    files = checkpoint_files(prefix)
    graph = _own_graph(prefix) or (_graph_of_series(prefix) if files else None)
    if (graph or files) and not is_graph(path):
        return graph or max(files, key=lambda file: file.suffix.lower() == ".index")
    beside = listed([each.name for each in _files(path.parent) if is_graph(each)])
    what = "names no checkpoint that is there" if path.exists() else "does not exist"
    message = f"{path} {what}"
    if beside:
        message += f"\nIn that folder: {beside}"
    raise Refusal(NOT_A_MODEL.unfixed(message))


def sources_in(folder: Path, names: list[str]) -> list[Path]:
    """Return the models in a folder. Of a training run, only the latest checkpoint counts."""
    if any(name in SAVED_MODEL_FILES for name in names):
        return [folder]
    graphs = [folder / name for name in names if is_graph(Path(name))]
    # Other programs use these extensions too.
    metas = [g for g in graphs if g.suffix.lower() == ".meta" and checkpoints_for(g)]
    in_order = sorted(metas, key=lambda meta: _series_and_step(prefix_of(meta)))
    latest = {_series_and_step(prefix_of(meta))[0]: meta for meta in in_order}
    # Steps after the stated one are left from an older run.
    if stated := stated_checkpoint(folder):
        series, step = _series_and_step(stated)
        for meta in in_order:
            its_series, its_step = _series_and_step(prefix_of(meta))
            if its_series == series and its_step <= step:
                latest[series] = meta
    plain = [g for g in graphs if g.suffix.lower() != ".meta" and _starts_like_a_graph(g)]
    return [*latest.values(), *(g for g in plain if not (metas and g.name == "graph.pbtxt"))]


def model_name(source: Path) -> str:
    """Return a model's name: its folder's, its graph file's stem, or its checkpoint's prefix."""
    if source.is_dir():
        return source.resolve().name
    return source.stem if is_graph(source) else prefix_of(source).name


def checkpoints_for(graph: Path) -> list[Path]:
    """Return the checkpoints that a graph may mean, the likeliest first.

    The `checkpoint` file decides, as in `tf.train.latest_checkpoint`. But where each checkpoint has
    a graph of its own, to name one graph is to choose its checkpoint.
    """
    own, stated = graph.with_suffix(""), stated_checkpoint(graph.parent)
    name, step = _series_and_step(own)
    found = checkpoints_in(graph.parent)[::-1]
    series = [each for each in found if _series_and_step(each)[0] == name]
    if own in series:
        # A graph is often saved once, and the later steps without it.
        series = [e for e in series if _series_and_step(e)[1] > step and not _own_graph(e)] + [own]
    if stated and (stated == own or not series):
        return [stated]
    if stated and _series_and_step(stated)[0] == name:
        return [own if own in series and _own_graph(stated) else stated]
    if stated and not _own_graph(stated):
        return [stated, *series]
    is_one_series = len({_series_and_step(each)[0] for each in found}) == 1
    return series or (found if is_one_series else [])


def stated_path(folder: Path) -> str | None:
    """Return the path that a folder's `checkpoint` file gives as the latest, or None."""
    state = folder / STATE_FILE
    content = state.read_bytes().decode(errors="replace") if state.is_file() else ""
    match = re.search(r'(?<![a-z_])model_checkpoint_path: *"((?:[^"\\]|\\.)*)"', content)
    if not match:
        return None
    # Protobuf's text format has C's escapes. A Windows path that was typed in has invalid ones.
    unescaped = match[1].encode().decode("unicode_escape", "replace").encode("latin-1", "replace")
    return unescaped.decode(errors="replace")


def stated_checkpoint(folder: Path) -> Path | None:
    """Return the prefix of the checkpoint that a folder's `checkpoint` file names, or None.

    The stated path is often one on its author's machine, so its last part is tried in this folder
    too.
    """
    steps = re.split(r"[/\\]", stated_path(folder) or "")
    is_below = all(steps) and ".." not in steps and ":" not in steps[0]
    places = [folder.joinpath(*steps)] if is_below else []
    places += [folder / steps[-1]] if steps[-1] else []
    return next((place for place in places if checkpoint_files(place)), None)


def _own_graph(prefix: Path) -> Path | None:
    """Return the `.meta` file that was saved with a checkpoint, or None."""
    metas = (path for path in _files(prefix.parent) if path.suffix.lower() == ".meta")
    return next((meta for meta in metas if meta.stem == prefix.name), None)


def _graph_of_series(prefix: Path) -> Path | None:
    """Return a graph from the same training run as a checkpoint, a `.meta` if there is one."""
    series = _series_and_step(prefix)[0]
    graphs = [
        path
        for path in _files(prefix.parent)
        if path.name == "graph.pbtxt"
        or (is_graph(path) and _series_and_step(path.with_suffix(""))[0] == series)
    ]
    return max(graphs, key=lambda path: path.suffix.lower() == ".meta", default=None)


def _series_and_step(prefix: Path) -> tuple[str, int]:
    """Split a name such as `model.ckpt-100` into `model.ckpt` and 100. No step gives -1."""
    step = _STEP.search(prefix.name)
    return _STEP.sub("", prefix.name), int(step[1]) if step else -1


def _files(folder: Path) -> list[Path]:
    # macOS puts a ._ file beside each one that it packs, or copies to a foreign disk.
    return sorted(p for p in folder.glob("*") if not p.name.startswith("._") and p.is_file())


def _is_checkpoint_file(path: Path) -> bool:
    if re.search(r"(?i)\.(index|data-[0-9]{5}-of-[0-9]{5})$", path.name):
        return True
    return not is_graph(path) and _is_table(path)


def _is_table(path: Path) -> bool:
    """Return whether a file ends like a V1 checkpoint, which has no extension of its own."""
    if not os.access(path, os.R_OK):  # Any file of the folder is asked, not only the model's.
        return False
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - len(_TABLE_MAGIC), 0))
        return file.read() == _TABLE_MAGIC


def _starts_like_a_graph(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(4096).replace(b"\0", b"")
    return bool(re.match(rb"(?s)\n.{1,5}\n|version https://git-lfs|.*?\bnode *\{", start))
