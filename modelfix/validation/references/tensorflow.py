"""Real TensorFlow, running the original files. This module is the child process too."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from modelfix.analysis.tensorflow.library import tensorflow
from modelfix.interface import Place
from modelfix.validation.child import Arrays, Facts, run_child, serve

ENVIRONMENT = {"CUDA_VISIBLE_DEVICES": "", "TF_CPP_MIN_LOG_LEVEL": "3"}


@dataclass(frozen=True)
class TensorFlowReference:
    """`message` is the kind of message in the file `graph`.

    `keys` gives each variable's key and slice. `emptied` are the other replicas' shares of a sum,
    and `copied` the reads that the repair has made copies. `replicas` pairs the other replicas'
    tensors with the first one's, so that all can be fed alike.
    """

    graph: str
    message: str
    is_text: bool
    checkpoint: str | None
    keys: dict[str, tuple[str, str]]
    emptied: list[str]
    copied: list[str]
    replicas: dict[str, str]
    world_size: int | None
    # oneDNN's kernels change results; TensorFlow's own are the ones that define them.
    uses_onednn: bool = False

    def with_other_kernels(self) -> "TensorFlowReference":
        return replace(self, uses_onednn=True)

    def run(
        self,
        feeds: Sequence[Place],
        outputs: Sequence[Place],
        samples: Sequence[Arrays],
        inner: Sequence[Place] = (),
    ) -> tuple[Facts, list[Arrays]]:
        job = vars(self) | {"places": [feeds, outputs, inner]}
        kernels = {"TF_ENABLE_ONEDNN_OPTS": str(int(self.uses_onednn))}
        return run_child(__name__, job, samples, ENVIRONMENT | kernels)


def _work(job: Facts, samples: list[Arrays]) -> tuple[Facts, list[Arrays]]:
    tf = tensorflow()

    from modelfix.validation.references.tensorflow_cuts import CutGraph

    cut = CutGraph(_read(job), job, samples[0])
    graph = tf.Graph()
    with graph.as_default():
        tf.import_graph_def(cut.graph_def, name="")
        setters = {name: _setter(graph.get_operation_by_name(name)) for name in cut.variables}
    config = tf.compat.v1.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
    results = []
    with tf.compat.v1.Session(graph=graph, config=config) as session:
        session.run(cut.table_fills)
        for number, sample in enumerate(samples):
            fed = dict(zip(cut.feeds, sample, strict=True))
            if number == 0 or cut.changes_variables:
                _restore(session, setters, cut, job, fed)
            feed = {name: value for name, value in fed.items() if name not in setters}
            values = iter(session.run([name for name in cut.fetches if name], feed))
            results.append([_plain(next(values) if name else ()) for name in cut.fetches])
    facts = {"name": f"TensorFlow {tf.__version__}", "edits": cut.edits, "float16": cut.is_half}
    return facts, results


def _read(job: Facts) -> Any:
    from google.protobuf import text_format
    from tensorflow.core.framework.graph_pb2 import GraphDef
    from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    kinds = {kind.__name__: kind for kind in (GraphDef, MetaGraphDef, SavedModel)}
    data, message = Path(job["graph"]).read_bytes(), kinds[job["message"]]()
    if job["is_text"]:
        text_format.Parse(data.decode(json.detect_encoding(data)), message)
    else:
        message.ParseFromString(data)
    if job["message"] == "SavedModel":
        tags = [meta.meta_info_def.tags for meta in message.meta_graphs]
        message = message.meta_graphs[
            tags.index(min(tags, key=lambda t: ("serve" not in t, len(t))))
        ]
    return message if job["message"] == "GraphDef" else message.graph_def


def _setter(variable: Any) -> tuple[Any, Any]:
    import tensorflow as tf

    value = tf.compat.v1.placeholder(variable.get_attr("dtype"))
    if variable.type == "VarHandleOp":
        return tf.raw_ops.AssignVariableOp(resource=variable.outputs[0], value=value), value
    return tf.raw_ops.Assign(ref=variable.outputs[0], value=value, validate_shape=False).op, value


def _restore(session: Any, setters: Facts, cut: Any, job: Facts, fed: Facts) -> None:
    """By the reference's own operators, since the model's saver may not touch a file."""
    import tensorflow as tf
    from tensorflow.python.eager import context

    values = {}
    for name, (_, slot) in setters.items():
        if name in fed:
            values[slot] = fed[name]
        elif name in job["keys"] and name not in job["emptied"]:
            key, part = job["keys"][name]
            with context.eager_mode():
                (values[slot],) = map(
                    np.asarray,
                    tf.raw_ops.RestoreV2(
                        prefix=job["checkpoint"],
                        tensor_names=[key],
                        shape_and_slices=[part],
                        dtypes=[slot.dtype],
                    ),
                )
        else:
            shape = session.graph.get_operation_by_name(name).get_attr("shape")
            values[slot] = np.zeros([max(d.size, 1) for d in shape.dim], slot.dtype.as_numpy_dtype)
    session.run([setter for setter, _ in setters.values()], values)
    session.run(cut.initializers)


def _plain(value: Any) -> Any:
    array = np.asarray(value)
    return (
        np.char.decode(array.astype(bytes), errors="replace") if array.dtype.kind in "OS" else array
    )


if __name__ == "__main__":
    serve(_work)
