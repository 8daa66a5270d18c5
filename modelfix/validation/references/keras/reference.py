"""The reference for Keras models: real Keras, running the original files in a child process.

`KerasReference` is the parent's side, and `_work` runs in the child process.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from modelfix.core.imports import import_quickly
from modelfix.core.interface import Place
from modelfix.validation.child import REJECTED, Arrays, ChildError, Facts, Work, run_child
from modelfix.validation.references import NOT_INSTALLED
from modelfix.validation.references.reuse import last_loaded

ENVIRONMENT = {
    "CUDA_VISIBLE_DEVICES": "",
    "TF_CPP_MIN_LOG_LEVEL": "3",
    "KERAS_BACKEND": "tensorflow",
    "TF_ENABLE_ONEDNN_OPTS": "0",
}
INSTALL = 'To compare with Keras, install the extra `keras`: pip install ".[keras]"'


@dataclass(frozen=True)
class KerasReference:
    """The original files and what the user stated, which is all that the child process gets.

    `routes` says where each origin's position is in the file. For each model on the way, it has a
    layer's index in that model, and a call's index among that layer's.
    """

    model: Path
    weights: Path | None
    routes: Mapping[int, Sequence[tuple[int, int]]]
    backend: str | None = None
    data_format: str | None = None
    custom_objects: Path | None = None
    # oneDNN's kernels change results; TensorFlow's own are the ones that define them.
    uses_onednn: bool = False

    def with_other_kernels(self) -> "KerasReference":
        """Return this reference with oneDNN's kernels, which round differently."""
        return replace(self, uses_onednn=True)

    def run(
        self,
        feeds: Sequence[Place],
        outputs: Sequence[Place],
        samples: Sequence[Arrays],
        inner: Sequence[Place] = (),
    ) -> tuple[Facts, list[Arrays]]:
        """Return facts about the run, and each sample's `outputs` followed by `inner`.

        Raises `ChildError` if Keras is not installed or cannot run the model.
        """
        kernels = {"TF_ENABLE_ONEDNN_OPTS": str(int(self.uses_onednn))}
        return _in_child(_work, self.job(feeds, outputs, inner), samples, kernels)

    def job(
        self, feeds: Sequence[Place], outputs: Sequence[Place], inner: Sequence[Place]
    ) -> Facts:
        """Return what the child is told. `load` is the part that decides which model is built."""

        def ends(places: Sequence[Place]) -> list[Any]:
            return [(self.routes[each.origin.position], each.port, each.head) for each in places]

        paths = {"model": self.model, "weights": self.weights}
        paths["custom_objects"] = self.custom_objects
        load: Facts = {key: path and str(path.absolute()) for key, path in paths.items()}
        load |= {"backend": self.backend, "data_format": self.data_format}
        load |= {"feeds": ends([each for each in feeds if each not in inner])}
        load |= {"outputs": ends(outputs)}
        return {"load": load, "feeds": ends(feeds), "wanted": ends([*outputs, *inner])}


@dataclass(frozen=True)
class RepairedKeras:
    """A repaired file in Keras 3. It runs in the reference's child, which has TensorFlow loaded.

    If it `needs_code`, only `custom_objects` that were written for Keras 3 can load it.
    """

    path: Path
    needs_code: bool
    custom_objects: Path | None

    def run(
        self, feeds: Sequence[Place], outputs: Sequence[Place], samples: Sequence[Arrays]
    ) -> tuple[Facts, list[Arrays]]:
        """Return facts about the run, and each sample's `outputs`."""
        code = self.custom_objects if self.needs_code else None
        if self.needs_code and not code:
            raise ChildError("it needs your code: pass that with --custom-objects")
        job = {
            "path": str(self.path.absolute()),
            "custom_objects": str(code.absolute()) if code else None,
            "feeds": [place.head for place in feeds],
            "outputs": [place.head for place in outputs],
        }
        # `tf.keras` stays what it first was, so the user's module needs a child of its own.
        own_child = {"TF_USE_LEGACY_KERAS": "0"} if code else {}
        return _in_child(_work_repaired, job, samples, own_child)


def _in_child(
    work: Work, job: Facts, samples: Sequence[Arrays], settings: Mapping[str, str]
) -> tuple[Facts, list[Arrays]]:
    if not all(map(find_spec, ("tensorflow", "keras", "tf_keras"))):
        raise ChildError(INSTALL, NOT_INSTALLED)
    return run_child(work, job, samples, {**ENVIRONMENT, **settings})


def _work_repaired(job: Facts, samples: list[Arrays]) -> tuple[Facts, list[Arrays]]:
    import_quickly("tensorflow")
    from modelfix.validation.references.keras.repaired import run_repaired

    with blamed_on_the_model(""):
        return run_repaired(job, samples)


def _work(job: Facts, samples: list[Arrays]) -> tuple[Facts, list[Arrays]]:
    """Run one job in the child process, and return its facts and each sample's results."""
    import_quickly("tensorflow")
    from modelfix.validation.references.keras.running import Loaded

    results = []
    edits: dict[str, None] = {}
    for sample in samples:
        own = sample[: len(job["load"]["feeds"])]
        with blamed_on_the_model(""):
            loaded = last_loaded(job["load"], own, Loaded)
            if loaded.built_on_sample and loaded.shapes != [x.shape[1:] for x in own]:
                loaded = Loaded(job["load"], own)
        with blamed_on_the_model(REJECTED):
            results.append(loaded.run(job["feeds"], job["wanted"], sample))
        edits |= dict.fromkeys(loaded.edits)
    return {"name": loaded.name, "edits": [*edits], "float16": loaded.is_half}, results


@contextmanager
def blamed_on_the_model(kind: str) -> Iterator[None]:
    """Keras rejects a model or a sample with Python's own exceptions, which then are no bug."""
    try:
        yield
    except (ValueError, TypeError, import_quickly("tensorflow").errors.OpError) as error:
        raise ChildError(str(error)[:1000], kind) from None
