"""Load a model from its files, and write it back as the same kind of files."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from modelfix.core.faults import WRONG_OPTION
from modelfix.core.files import is_utf8
from modelfix.core.findings import Refusal, listed
from modelfix.core.graph import Graph, Node
from modelfix.core.inlining import Recursion
from modelfix.core.limits import NODES
from modelfix.core.links import refuse_foreign_links
from modelfix.core.results import Assumption
from modelfix.formats.tensorflow.graph.calls import check_calls
from modelfix.formats.tensorflow.graph.kinds import VARIABLES
from modelfix.formats.tensorflow.graph.library import module
from modelfix.formats.tensorflow.graph.model import TensorFlowModel
from modelfix.formats.tensorflow.graph.protos import (
    read_function,
    read_graph,
    write_function,
    write_nodes,
)
from modelfix.formats.tensorflow.importer import locate, references
from modelfix.formats.tensorflow.importer.checkpoint import Checkpoint, content
from modelfix.formats.tensorflow.importer.documents import Document, read_document
from modelfix.formats.tensorflow.importer.extras import FINGERPRINT, extra_files
from modelfix.formats.tensorflow.importer.roles import describe_variables


@dataclass(eq=False, kw_only=True)
class LoadedModel(TensorFlowModel):
    """A model with the files that it was read from, so that it can be written back."""

    document: Document | None
    checkpoint: Checkpoint | None
    # The files of a SavedModel that are copied as they are.
    extras: list[Path]

    def sources(self) -> list[Path]:
        graph = [self.document.path] if self.document else []
        return [*graph, *(self.checkpoint.files if self.checkpoint else ()), *self.extras]

    def other_weights(self, names: Iterable[str]) -> Path | None:
        names = set(names)
        keys = {v.key for v in self.graph.variables if v.weight or v.name in names}
        for prefix in reversed(locate.checkpoints_in(self.path.parent)):
            try:
                if keys <= {weight.key for weight in Checkpoint(prefix).weights}:
                    return prefix
            except Refusal:
                continue
        return None

    def files(self) -> dict[str, Iterable[bytes]]:
        name, files = locate.model_name(self.path), {}
        folder = f"{name}/" if self.path.is_dir() else ""
        if self.checkpoint:
            prefix = f"{folder}variables/variables" if folder else self.checkpoint.prefix.name
            files = {
                prefix + end: data for end, data in self.checkpoint.written(self.weights).items()
            }
            if not folder and is_utf8(prefix):  # That file cannot state any other name.
                files[locate.STATE_FILE] = [_state(prefix)]
        extras = self.extras
        if self.document:
            message = self._message(self.document)
            is_unchanged = message == self.document.message
            if is_unchanged:
                graph_file: Iterable[bytes] = content(self.document.path)
            else:
                # It is a hash, and fits only the original.
                extras = [path for path in extras if path != self.path / FINGERPRINT]
                graph_file = [self.document.serialised(message)]
            files = {folder + self.document.path.name: graph_file, **files}
        for path in extras:
            files[folder + path.relative_to(self.path).as_posix()] = content(path)
        return files | {file: [text.encode()] for file, text in self.additions.items()}

    def _message(self, document: Document) -> Any:
        """Return a copy of the document's message with all edits and renames applied."""
        message = type(document.message)()
        message.CopyFrom(document.message)
        metas = document.meta_graphs(message)
        graph_def = metas[0].graph_def if metas else message
        graph_def.ClearField("node")
        write_nodes(self.graph, _as_stored(self.graph), graph_def.node)
        for function_def in graph_def.library.function:
            function = self.functions[function_def.signature.name]
            write_function(function, _as_stored(function), function_def)

        if self.objects.nodes:
            metas[0].object_graph_def.CopyFrom(self.objects)

        present = set(self.graph.nodes)
        names = {old: node.name if node in present else None for old, node in self.named.items()}
        names = {old: new for old, new in names.items() if old != new}
        keys = {weight.stored_key: weight.key for weight in self.weights}
        keys |= {was.key: v.key for v, was in self.restored.items() if v in present and v.key}
        keys = {old: new for old, new in keys.items() if old != new}
        if names:
            references.follow_in_attributes(graph_def, names)
        if metas and (names or keys):
            references.follow_nodes(metas[0], names, keys)
        for each in [meta.graph_def for meta in metas] or [graph_def]:
            references.follow_keys(each, keys)
        if metas:
            references.forget_unused_operators(metas[0])
        return message


def _as_stored(graph: Graph) -> list[Node]:
    """Return a graph's nodes in the source file's order, with new nodes last."""
    return sorted(graph.nodes, key=lambda node: node.origin.position if node.origin else 2**31)


def _state(prefix: str) -> bytes:
    """Return the content of a `checkpoint` file that names this prefix."""
    state = module("python.training.checkpoint_state_pb2").CheckpointState
    return str(state(model_checkpoint_path=prefix, all_model_checkpoint_paths=[prefix])).encode()


def load(source: Path, params: Path | None, key_renames: Mapping[str, str]) -> LoadedModel:
    """Load and return the model at `source`, a path that `locate.source_for` gave.

    `params` is the checkpoint of `--params`, and `key_renames` is `--rename-key`.
    """
    meta = module("core.protobuf.meta_graph_pb2").MetaGraphDef()
    document, prefix, extras = None, locate.prefix_of(source), []
    if source.is_dir():
        graphs = (source / name for name in locate.SAVED_MODEL_FILES)
        document = read_document(next(file for file in graphs if file.is_file()))
        prefix, extras = source / "variables" / "variables", extra_files(document.path)
    elif locate.is_graph(source):
        document = read_document(source)
    graph_def = meta.graph_def
    if document:
        metas = document.meta_graphs(document.message)
        meta, graph_def = (metas[0], metas[0].graph_def) if metas else (meta, document.message)
    inner = sum(len(each.node_def) for each in graph_def.library.function)
    NODES.check(len(graph_def.node) + inner, source.name)
    graph = read_graph(graph_def)
    functions = {each.signature.name: read_function(each) for each in graph_def.library.function}
    with suppress(Recursion):  # Only the export is refused for that.
        check_calls(graph, functions, source.name)

    assumptions: list[Assumption] = []
    if params:
        prefix = locate.prefix_of(params)
        if not locate.checkpoint_files(prefix):
            raise Refusal(WRONG_OPTION.unfixed(f"--params {params}: there is no such checkpoint"))
    elif document and not source.is_dir():
        has_variables = any(node.op in VARIABLES for node in graph.nodes)
        candidates = _fitting_checkpoints(source) if has_variables else []
        # No checkpoint can lie below a file, so this prefix stands for none.
        prefix, *rivals = candidates or [source / "none"]
        if rivals:
            others = listed([each.name for each in rivals])
            choice = f"{prefix.name} holds the weights, and not {others}"
            assumptions.append(Assumption(choice, ("--params", str(prefix))))
    if files := locate.checkpoint_files(prefix):
        # A checkpoint that the user named may lie anywhere, but its files must lie together.
        index = max(files, key=lambda file: file.suffix.lower() == ".index")
        refuse_foreign_links(document.path if document and not params else index, files)
    checkpoint = Checkpoint(prefix) if files else None
    model = LoadedModel(
        path=source,
        graph=graph,
        functions=functions,
        weights_path=prefix if checkpoint else None,
        weights=[*checkpoint.weights] if checkpoint else [],
        meta=meta,
        objects=deepcopy(meta.object_graph_def),
        producer=graph_def.versions.producer,
        named={node.name: node for node in reversed(_as_stored(graph))},
        stale_state=_stale_state(prefix.parent) if checkpoint else None,
        document=document,
        checkpoint=checkpoint,
        extras=extras,
        assumptions=assumptions,
    )
    describe_variables(model, checkpoint.object_graph() if checkpoint else None, key_renames)
    return model


def _fitting_checkpoints(graph: Path) -> list[Path]:
    """Return the checkpoints that a graph may mean, without those of another network."""
    candidates = locate.checkpoints_for(graph)
    if len(candidates) < 2:
        return candidates
    keys: dict[Path, set[str]] = {}
    for prefix in candidates:
        try:
            keys[prefix] = {weight.key for weight in Checkpoint(prefix).weights}
        except Refusal:
            continue
    nearest = keys.get(candidates[-1], set())
    # A damaged one stays in the list. If it is chosen, loading it says what is wrong.
    return [p for p in candidates if p not in keys or keys[p] >= nearest or keys[p] <= nearest]


def _stale_state(folder: Path) -> str | None:
    """Return the path in the `checkpoint` file if it is absolute or leads nowhere, else None."""
    stated = locate.stated_path(folder)
    is_sound = stated is None or (
        not Path(stated).is_absolute() and locate.checkpoint_files(folder / stated)
    )
    return None if is_sound else stated
