"""The reference for TensorFlow models: real TensorFlow, running the original files.

`TensorFlowReference` is the parent's side, and `_work` runs in the child process.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from modelfix.core.imports import import_quickly
from modelfix.core.interface import Place
from modelfix.validation.child import (
    REJECTED,
    Arrays,
    ChildError,
    Facts,
    run_child,
    validation_name,
)
from modelfix.validation.references.keys import Renames
from modelfix.validation.references.reuse import last_loaded

ENVIRONMENT = {"CUDA_VISIBLE_DEVICES": "", "TF_CPP_MIN_LOG_LEVEL": "3"}


@dataclass(frozen=True)
class TensorFlowReference:
    """The original files and what the user stated, which is all that the child process gets.

    `message` is the kind of protobuf message in the file `graph`. `checkpoints` maps each
    checkpoint beside the graph to a path under which TensorFlow can open it. `unstated` are the
    feeds whose value the exporter chose. The reference leaves those out, and makes its own choice.
    `keyed` has the export's names for its inputs and its outputs, which a signature may contradict.
    """

    graph: str
    message: str
    is_text: bool
    checkpoints: dict[str, str]
    params: str | None
    renames: Renames
    ema: bool
    world_size: int | None
    copies_aliases: bool
    unstated: list[Place]
    signature: str | None
    names_outputs: bool
    keyed: tuple[dict[str, Place], dict[str, Place]]
    # oneDNN's kernels change results; TensorFlow's own are the ones that define them.
    uses_onednn: bool = False

    def with_other_kernels(self) -> "TensorFlowReference":
        """Return this reference with oneDNN's kernels, which round differently."""
        return replace(self, uses_onednn=True)

    def run(
        self,
        feeds: Sequence[Place],
        outputs: Sequence[Place],
        samples: Sequence[Arrays],
        inner: Sequence[Place] = (),
    ) -> tuple[Facts, list[Arrays]]:
        """Run the samples in a child process. Return facts about the run and each sample's results.

        The results are the `outputs`, followed by the `inner` tensors.
        """
        kept = [number for number, place in enumerate(feeds) if place not in self.unstated]
        job = asdict(self) | {
            "validation": validation_name(),
            "places": [[feeds[number] for number in kept], outputs, inner],
        }
        kernels = {"TF_ENABLE_ONEDNN_OPTS": str(int(self.uses_onednn))}
        given = [[sample[number] for number in kept] for sample in samples]
        return run_child(_work, job, given, ENVIRONMENT | kernels)


def _work(job: Facts, samples: list[Arrays]) -> tuple[Facts, list[Arrays]]:
    """Run a job in the child process, and return its facts and each sample's results."""
    tf = import_quickly("tensorflow")
    loaded = last_loaded(job, samples[0], _Loaded)
    try:
        results = [_run_past_assertions(loaded, sample) for sample in samples]
    except tf.errors.InvalidArgumentError as error:
        raise ChildError(error.message, REJECTED) from None
    name = f"TensorFlow {tf.__version__}"
    return {"name": name, "edits": [*loaded.edits], "float16": loaded.cut.is_half}, results


def _run_past_assertions(loaded: "_Loaded", sample: Arrays) -> Arrays:
    """Return a sample's results. If an assertion fails, load the graph again without assertions."""
    try:
        return loaded.run(sample)
    except import_quickly("tensorflow").errors.InvalidArgumentError as error:
        if "assertion failed" not in error.message:
            raise
    loaded.load(sample, has_assertions=False)
    return loaded.run(sample)


class _Loaded:
    """A model that is loaded in a session, with its switches set for inference."""

    def __init__(self, job: Facts, sample: Arrays) -> None:
        self._job = job
        self.load(sample, has_assertions=True)

    def load(self, sample: Arrays, has_assertions: bool) -> None:
        # These import TensorFlow, which only the child process may do.
        from modelfix.validation.references.tensorflow.cuts import CutGraph
        from modelfix.validation.references.tensorflow.files import Files
        from modelfix.validation.references.tensorflow.session import Session
        from modelfix.validation.references.tensorflow.switches import inference_values

        files = Files(self._job)
        cut = self.cut = CutGraph(files, self._job, sample, has_assertions)
        self._switches, switched = inference_values(cut, files, self._fed(sample))
        self._session = Session(cut.graph_def, cut, files, len(cut.dials.kinds))
        self._doubt = files.doubt
        self.edits = files.edits | dict.fromkeys([*cut.edits, *switched])

    def run(self, sample: Arrays) -> Arrays:
        """Return the fetched tensors for one sample. One that the graph lacks is an empty array."""
        fetches = self.cut.fetches
        fed = self._fed(sample) | self._switches
        values = iter(self._session.run([name for name in fetches if name], fed))
        if self._session.has_masked():
            self.edits["replaced dropout's mask by its mean"] = None
        results = [_plain(next(values) if name else ()) for name in fetches]
        if self._doubt and any(x.dtype.kind == "f" and np.isnan(x).any() for x in results):
            raise self._doubt
        return results

    def _fed(self, sample: Arrays) -> Facts:
        return dict(zip(self.cut.feeds, sample, strict=True))


def _plain(value: Any) -> Any:
    """Return a result as an array, with byte strings decoded."""
    array = np.asarray(value)
    return (
        np.char.decode(array.astype(bytes), errors="replace") if array.dtype.kind in "OS" else array
    )
