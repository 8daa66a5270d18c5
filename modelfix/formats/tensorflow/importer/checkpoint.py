"""Checkpoints of both formats, through TensorFlow's own reader and writer."""

import math
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from modelfix.core.faults import BROKEN_WEIGHTS
from modelfix.core.files import impostor, is_utf8
from modelfix.core.findings import Refusal, listed
from modelfix.core.graph import Weight
from modelfix.core.limits import WEIGHT_VALUES, WEIGHTS
from modelfix.formats.tensorflow.graph.library import (
    module,
    run_kernel,
    tensorflow,
    whole_tensorflow,
)
from modelfix.formats.tensorflow.graph.nodes import dtype_name
from modelfix.formats.tensorflow.graph.weights import TensorWeight
from modelfix.formats.tensorflow.importer.locate import checkpoint_files

OBJECT_GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"
_SHARD = re.compile(r"-([0-9]{5})-of-([0-9]{5})$")


class Checkpoint:
    """An opened checkpoint. `is_modern` tells the V2 format, which has an index, from V1."""

    def __init__(self, prefix: Path) -> None:
        tf = tensorflow()
        self.prefix, self.files = prefix, checkpoint_files(prefix)
        ends = {file: file.name[len(prefix.name) :].lower() for file in self.files}
        self.is_modern = any(end.startswith((".index", ".data")) for end in ends.values())
        self._check_files(ends)
        # TensorFlow takes a path for a pattern in UTF-8, so where it must, it gets plain links.
        self.readable_as = str(prefix.absolute())
        is_plain = is_utf8(self.readable_as) and not re.search(r"[][*?]", self.readable_as)
        if not is_plain or any(not file.name.endswith(end) for file, end in ends.items()):
            self._links = tempfile.TemporaryDirectory(prefix="modelfix-")
            self.readable_as = str(Path(self._links.name, "checkpoint"))
            for file, end in ends.items():
                Path(self.readable_as + end).symlink_to(file.absolute())
        if not self.is_modern and any(ends.values()):
            self.readable_as += "-?????-of-?????"
        try:
            reader = tf.NewCheckpointReader(self.readable_as)
            shapes, self._types = (
                reader.get_variable_to_shape_map(),
                reader.get_variable_to_dtype_map(),
            )
        except (tf.OpError, RuntimeError, ValueError, IndexError) as error:
            raise self._refusal(f"cannot be read: {_cause(error)}") from None
        keys = sorted(shapes.keys() - {OBJECT_GRAPH_KEY})
        WEIGHTS.check(len(keys), f"the checkpoint {prefix.name}")
        for key in keys:
            WEIGHT_VALUES.check(math.prod(shapes[key]), f"the weight {key}")
        self.weights = [
            StoredWeight(key, key, tuple(shapes[key]), dtype_name(self._types[key]), self)
            for key in keys
        ]

    def _check_files(self, ends: dict[Path, str]) -> None:
        """Refuse a checkpoint with a missing or false file. `ends` has each file's suffix."""
        for file in self.files:
            # A shard's raw numbers can look like any kind of file, except for a Git LFS pointer.
            if (accident := impostor(file)) and ("LFS" in accident or ".data" not in ends[file]):
                raise Refusal(BROKEN_WEIGHTS.unfixed(accident))
        counts = {int(match[2]) for end in ends.values() if (match := _SHARD.search(end))}
        if self.is_modern:
            count = max(counts, default=1)
            wanted = [".index", *(f".data-{n:05}-of-{count:05}" for n in range(count))]
        else:
            count = max(counts, default=0)
            wanted = [f"-{n:05}-of-{count:05}" for n in range(count)]
        missing = [self.prefix.name + end for end in wanted if end not in ends.values()]
        # Shards of an earlier save can lie beside them; then only the index knows which count.
        if missing and len(counts) < 2:
            raise self._refusal(f"lacks its file {listed(missing)}")

    def tensor(self, key: str) -> Any:
        """Read and return the eager tensor that is stored under a key."""
        dtypes = [self._types[key].as_datatype_enum]
        try:
            return run_kernel("RestoreV2", 1, self.readable_as, [key], [""], dtypes=dtypes)[0]
        except tensorflow().OpError as error:
            raise self._refusal(f"is damaged at {key}: {_cause(error)}") from None

    def object_graph(self) -> Any:
        """Return the `TrackableObjectGraph` of a TensorFlow 2 checkpoint, or None."""
        if OBJECT_GRAPH_KEY not in self._types:
            return None
        objects = module("core.protobuf.trackable_object_graph_pb2").TrackableObjectGraph
        return objects.FromString(self.tensor(OBJECT_GRAPH_KEY).numpy())

    def written(self, weights: Sequence[Weight]) -> dict[str, Iterable[bytes]]:
        """Return the files of a checkpoint with these weights, as a map from suffix to content.

        Each weight is stored under its present key. If no key changed, the source's files are
        copied.
        """
        if [w.key for w in weights] == [w.stored_key for w in self.weights]:
            for weight in self.weights:  # A copy must not pass damage on.
                self.tensor(weight.stored_key)
            return {
                file.name[len(self.prefix.name) :].lower(): content(file) for file in self.files
            }
        tf = whole_tensorflow()
        tensors = {
            w.key: self.tensor(w.stored_key) if isinstance(w, StoredWeight) else w.array()
            for w in weights
            if isinstance(w, TensorWeight)
        }
        if objects := self.object_graph():
            keys = {weight.stored_key: weight.key for weight in weights}
            for stored in (each for node in objects.nodes for each in node.attributes):
                stored.checkpoint_key = keys.get(stored.checkpoint_key, stored.checkpoint_key)
            tensors[OBJECT_GRAPH_KEY] = objects.SerializeToString(deterministic=True)
        folder = tempfile.TemporaryDirectory(prefix="modelfix-")
        target, whole = str(Path(folder.name, "c")), [""] * len(tensors)
        try:
            with module("python.eager.context").eager_mode():
                operators = module("python.ops.gen_io_ops")
                save = operators.save_v2 if self.is_modern else operators.save_slices
                save(target, [*tensors], whole, [*tensors.values()])
        except tf.errors.OpError as error:
            raise OSError(_cause(error)) from None
        return {
            file.name[1:]: content(file, folder) for file in sorted(Path(folder.name).iterdir())
        }

    def _refusal(self, why: str) -> Refusal:
        advice = "Copy or download all of its files again, or pass another with --params"
        message = f"the checkpoint {self.prefix.name} {why}\n{advice}"
        return Refusal(BROKEN_WEIGHTS.unfixed(message))


@dataclass(eq=False)
class StoredWeight(TensorWeight):
    """A weight that is read from its checkpoint each time its values are needed."""

    checkpoint: Checkpoint

    def array(self) -> NDArray[Any]:
        tensor = self.checkpoint.tensor(self.stored_key)
        return np.asarray(tensor, tensor.dtype.as_numpy_dtype)


def content(path: Path, keep_alive: object = None) -> Iterator[bytes]:
    """Yield a file's bytes in chunks.

    `keep_alive` is only held on to, so that a temporary folder lasts until the file has been read.
    """
    with path.open("rb") as file:
        yield from iter(lambda: file.read(1 << 22), b"")


def _cause(error: Exception) -> str:
    message = str(getattr(error, "message", error))
    return " ".join(re.sub(r"\{\{.*?\}\}|\[Op:.*", "", message).split())
