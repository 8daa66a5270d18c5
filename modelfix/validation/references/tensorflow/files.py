"""Load a model as TensorFlow's guides do: the graph, its checkpoint and its saver's keys."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from google.protobuf import text_format
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.variable_pb2 import VariableDef
from tensorflow.core.protobuf.meta_graph_pb2 import AssetFileDef, MetaGraphDef
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow.core.protobuf.trackable_object_graph_pb2 import TrackableObjectGraph
from tensorflow.python.eager import context
from tensorflow.python.training.checkpoint_state_pb2 import CheckpointState

from modelfix.validation.child import ChildError, Facts
from modelfix.validation.references.keys import Renames, find_keys
from modelfix.validation.references.tensorflow.savers import Entry, saver_of, savers
from modelfix.validation.references.tensorflow.scopes import node_of

_OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"


class _Checkpoint(NamedTuple):
    prefix: str
    shapes: dict[str, list[int]]


class Files:
    """A model's original files: its graph, and the stored value of each variable.

    The caller may edit `graph_def`, because the savers are read from it at the start.
    """

    def __init__(self, job: Facts) -> None:
        self.edits: dict[str, None] = {}
        # Why some variables hold NaN, if they do.
        self.doubt: ChildError | None = None
        self._job, self._renames = job, Renames(**job["renames"])
        self._meta = _read(job)
        self.graph_def = self._meta.graph_def
        self.main_op = self._main_op() if job["message"] == "SavedModel" else None
        self.initializers = {
            node_of(each.variable_name): node_of(each.initializer_name)
            for each in self._collection("local_variables")
        }
        self._savers = savers(self.graph_def, self._meta.saver_def.restore_op_name)
        self._own_saver = saver_of(self.graph_def, self._meta.saver_def.filename_tensor_name)
        self._checkpoint = self._choose_checkpoint()
        self._entries = self._choose_saver(self._checkpoint.shapes)
        self._found: dict[str, Entry] = {}

    def find(self, variables: list[Any], spare: set[str]) -> None:
        """Settle which stored tensor each variable gets. Those named in `spare` may get none."""
        stored = {self._renames.of_key(key): key for key in self._checkpoint.shapes}
        asked = {node.name: self._entry(node, stored) for node in variables}
        asked = {n: e for n, e in asked.items() if e.key in stored or n not in spare}
        wanted = {asked[n.name].key: _shape(n, asked[n.name]) for n in variables if n.name in asked}
        keys = {key: key for key in wanted if key in stored}
        if len(keys) < len(wanted):
            shapes = {key: self._checkpoint.shapes[old] for key, old in stored.items()}
            try:
                keys, edits = find_keys(wanted, shapes)
            except ChildError as error:  # Only a branch that is not taken may need the others.
                self.doubt = error
                edits = ["filled the variables that the checkpoint lacks with NaN"]
            self.edits |= dict.fromkeys(edits)
        for name, entry in asked.items():
            if entry.key in keys:
                key = stored[keys[entry.key]]
                self._found[name] = entry._replace(key=self._average(key) or key)
        for name in self._found.keys() & set(self._further_shares()):
            self._found[name] = self._found[name]._replace(factor=0)
            self.edits["gave a summed variable's whole value to the first replica"] = None

    def signed(self) -> tuple[dict[str, str], dict[str, str]]:
        """Return the tensors by key that a server would feed, and those that it would fetch."""
        served = {k: v for k, v in self._meta.signature_def.items() if not k.startswith("__saved_")}
        key = self._job["signature"] or "serving_default"
        if key not in served and len(served) != 1:
            return {}, {}
        signature = served[key] if key in served else served.popitem()[1]
        if not self._job["names_outputs"] and {*signature.outputs} != {*self._job["keyed"][1]}:
            raise ChildError(f"the signature's outputs are {', '.join(sorted(signature.outputs))}")
        inputs, outputs = (
            {key: info.name if ":" in info.name else f"{info.name}:0" for key, info in ends.items()}
            for ends in (signature.inputs, signature.outputs)
        )
        return inputs, outputs

    def assets(self) -> dict[str, str]:
        """Return the file in `assets` for each node that a SavedModel's loader feeds its path."""
        if self._job["message"] != "SavedModel":
            return {}
        packed = self._meta.collection_def["saved_model_assets"].any_list.value
        stated = self._meta.asset_file_def or [AssetFileDef.FromString(x.value) for x in packed]
        return {node_of(each.tensor_info.name): each.filename for each in stated}

    def has(self, variable: str) -> bool:
        """Return whether `find` found a stored tensor for the variable of this name."""
        return variable in self._found

    def value(self, variable: Any) -> Any:
        """Return the stored value of a variable's node. Without one: NaN, zeros or empty text.

        The value is read here so that none of the model's own operators opens a file.
        """
        dtype = tf.as_dtype(variable.attr["dtype"].type)
        sizes = [each.size for each in variable.attr["shape"].shape.dim]
        if not (entry := self._found.get(variable.name)):
            blank = b"" if dtype == tf.string else np.nan if dtype.is_floating else 0
            return np.full([max(size, 1) for size in sizes], blank, dtype.as_numpy_dtype)
        value = np.asarray(self._read(entry.key, entry.part, dtype), dtype.as_numpy_dtype)
        return value if entry.factor == 1 else np.asarray(value * entry.factor, value.dtype)

    def _read(self, key: str, part: str, dtype: Any) -> Any:
        with context.eager_mode():
            (tensor,) = tf.raw_ops.RestoreV2(
                prefix=self._checkpoint.prefix,
                tensor_names=[key],
                shape_and_slices=[part],
                dtypes=[dtype],
            )
            return tensor.numpy()

    def _main_op(self) -> str | None:
        key = "__saved_model_init_op"
        if key in self._meta.signature_def:
            return node_of(self._meta.signature_def[key].outputs[key].name)
        for key in ("saved_model_main_op", "legacy_init_op"):
            if key in self._meta.collection_def:
                return node_of(self._meta.collection_def[key].node_list.value[0])
        return None

    def _collection(self, key: str) -> list[Any]:
        collections = self._meta.collection_def
        return [*map(VariableDef.FromString, collections[key].bytes_list.value)]

    def _choose_checkpoint(self) -> _Checkpoint:
        """Return the stated one, else the `checkpoint` file's, else the graph's own or only one."""
        job, graph = self._job, Path(self._job["graph"])
        present: Mapping[str, str] = job["checkpoints"]
        if job["params"]:
            choices = [job["params"]]
        elif job["message"] == "SavedModel":
            choices = [str(graph.parent / "variables" / "variables")]
        else:
            own, latest = str(graph.with_suffix("")), _latest(graph.parent)
            # Whoever names one of several graphs means the checkpoint that was saved with it.
            has_graph = any(Path(f"{each}.meta").exists() for each in latest)
            choices = [own, *latest] if has_graph else [*latest, own]
            stem = _without_step(own)
            steps = [each for each in present if _without_step(each) == stem] or [*present]
            if own not in present and len(steps) == 1:
                choices = [*steps, *choices] if steps[0].startswith(stem) else [*choices, *steps]
        opened = [_open(present[each]) for each in dict.fromkeys(choices) if each in present]
        needed = {entry.key for saver in self._savers.values() for entry in saver.values()}
        fitting = (each for each in opened if not needed.isdisjoint(each.shapes))
        return next(fitting, opened[0] if opened else _Checkpoint("", {}))

    def _choose_saver(self, stored: Mapping[str, Any]) -> dict[str, Entry]:
        """Return the entries of the saver that fits the checkpoint's keys best."""

        def fit(name: str) -> tuple[bool, int, bool, int]:
            keys = {entry.key for entry in self._savers[name].values()}
            is_writer = keys == stored.keys() - {_OBJECT_GRAPH}
            return is_writer, len(keys & stored.keys()), name == self._own_saver, len(keys)

        return self._savers[max(self._savers, key=fit)] if self._savers else {}

    def _entry(self, variable: Any, stored: Mapping[str, str]) -> Entry:
        """Return what the saver has for a variable. Without one, its name is its key."""
        name = variable.attr["shared_name"].s.decode() or variable.name
        # A distribution strategy saves the first replica's copy alone.
        first_replica = re.sub(r"/replica_\d+$", "", name)
        if self._renames.of_name(name) in stored:
            first_replica = name
        entry = self._entries.get(variable.name) or self._entries.get(first_replica)
        entry = entry or self._part(variable.name) or Entry(first_replica)
        key = self._renames.of_name(entry.key)
        if key not in stored:
            key = self._object_key(variable) or key
        return entry._replace(key=key)

    def _part(self, name: str) -> Entry | None:
        for each in self._collection("variables"):
            if node_of(each.variable_name) == name and (info := each.save_slice_info_def).full_name:
                slices = zip(info.var_offset, info.var_shape, strict=True)
                extents = ":".join(f"{start},{size}" for start, size in slices)
                return Entry(info.full_name, " ".join([*map(str, info.full_shape), extents]))
        return None

    def _object_key(self, variable: Any) -> str | None:
        """Return the one key that a TensorFlow 2 checkpoint records for a variable, or None."""
        if _OBJECT_GRAPH not in self._checkpoint.shapes:
            return None
        objects = TrackableObjectGraph.FromString(self._read(_OBJECT_GRAPH, "", tf.string))
        saved = (each for node in objects.nodes for each in node.attributes)
        keys = [each.checkpoint_key for each in saved if each.full_name == variable.name]
        # A SavedModel numbers its variables anew, so the name may have been another one's.
        restored = {entry.key for entry in self._entries.values()}
        keys = [key for key in keys if key not in restored]
        return self._renames.of_key(keys[0]) if len(keys) == 1 else None

    def _average(self, key: str) -> str | None:
        """Return the key of a weight's moving average, if the user asked for those."""
        if not self._job["ema"]:
            return None
        slot = key.replace("/.ATTRIBUTES", "/.OPTIMIZER_SLOT/optimizer/average/.ATTRIBUTES")
        shadow = f"/{key.removesuffix(':0')}/ExponentialMovingAverage"
        shapes = self._checkpoint.shapes
        found = (
            k for k in shapes if f"/{k.removesuffix(':0')}".endswith(shadow) or k == slot != key
        )
        return min((each for each in found if shapes[each] == shapes[key]), key=len, default=None)

    def _further_shares(self) -> Iterator[str]:
        """Yield the other replicas' copies of the variables that a SavedModel says are added up.

        The checkpoint holds the sum, and the saver would give all of it to each copy.
        """
        for saved in (node.variable for node in self._meta.object_graph_def.nodes):
            is_read = saved.synchronization == tf.VariableSynchronization.ON_READ.value
            if is_read and saved.aggregation == tf.VariableAggregation.SUM.value:
                yield from (c.name for c in saved.experimental_distributed_variable_components[1:])


def _read(job: Facts) -> Any:
    """Return the `MetaGraphDef`. Of a SavedModel's, the one for serving."""
    kinds = {kind.__name__: kind for kind in (GraphDef, MetaGraphDef, SavedModel)}
    data, message = Path(job["graph"]).read_bytes(), kinds[job["message"]]()
    if job["is_text"]:
        text_format.Parse(data.decode(json.detect_encoding(data)), message)
    else:
        message.ParseFromString(data)
    if job["message"] == "SavedModel":
        tags = [meta.meta_info_def.tags for meta in message.meta_graphs]
        return message.meta_graphs[tags.index(min(tags, key=lambda t: ("serve" not in t, len(t))))]
    return MetaGraphDef(graph_def=message) if job["message"] == "GraphDef" else message


def _latest(folder: Path) -> list[str]:
    """Return where the checkpoint that the `checkpoint` file names may be, on this machine."""
    try:
        text = (folder / "checkpoint").read_bytes().decode("utf-8-sig", errors="replace")
        stated = PureWindowsPath(text_format.Parse(text, CheckpointState()).model_checkpoint_path)
    except (OSError, text_format.ParseError):
        return []
    return [str(folder.joinpath(*stated.parts)), str(folder / stated.name)]


def _without_step(prefix: str) -> str:
    return re.sub(r"-\d+(?=(\.ckpt)?$)", "", prefix)


def _open(prefix: str) -> _Checkpoint:
    reader = tf.compat.v1.train.NewCheckpointReader(prefix)
    return _Checkpoint(prefix, reader.get_variable_to_shape_map())


def _shape(variable: Any, entry: Entry) -> list[int] | None:
    """Return the shape of the whole stored tensor. In old graphs, an empty one is unknown."""
    whole = [*map(int, entry.part.split()[:-1])]
    return whole or [each.size for each in variable.attr["shape"].shape.dim] or None
