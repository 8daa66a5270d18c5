"""The reference for ONNX models: onnxruntime's CPU provider, running the original file.

`OnnxReference` is the parent's side, and `_work` runs in the child process.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from modelfix.core.interface import Place
from modelfix.validation.child import Arrays, Facts, run_child, validation_name
from modelfix.validation.references.reuse import last_loaded

# Every onnxruntime that modelfix allows reads these, and all between them.
_OLDEST_OPSET, _NEWEST_SAFE_OPSET = 7, 21
# The first opset in which the operators of the oldest files have today's form.
_CONVERTED_OPSET = 13


@dataclass(frozen=True)
class OnnxReference:
    """Runs an original ONNX file in onnxruntime. `opset` is the user's `--opset`.

    `ir_version` and `domains` are versions under which the file can be read. Unlike the default
    domain's opset, which the reference finds by itself, they change no operator's meaning.
    """

    path: Path
    opset: int | None
    ir_version: int
    domains: dict[str, int]

    def run(
        self,
        feeds: Sequence[Place],
        outputs: Sequence[Place],
        samples: Sequence[Arrays],
        inner: Sequence[Place] = (),
    ) -> tuple[Facts, list[Arrays]]:
        """Return facts about the run, and each sample's `outputs` followed by `inner`."""
        job = vars(self) | {
            "validation": validation_name(),
            "path": str(self.path),
            "places": [feeds, outputs, inner],
        }
        return run_child(_work, job, samples, {})


def _work(job: Facts, samples: list[Arrays]) -> tuple[Facts, list[Arrays]]:
    """Run one job in the child process, and return its facts and each sample's results."""
    import onnxruntime

    from modelfix.validation.session import run_session

    session, edited = last_loaded(job, samples[0], _load)
    results = [run_session(session, sample, edited.results) for sample in samples]
    name = f"onnxruntime {onnxruntime.__version__} running {Path(job['path']).name}"
    edits = list(dict.fromkeys(edited.edits))
    return {"name": name, "edits": edits, "float16": edited.float16}, results


def _load(job: Facts, sample: Arrays) -> tuple[Any, Any]:
    """Return a session and the edited model, under the first opset that onnxruntime loads."""
    import onnx

    from modelfix.validation.references.onnx.edits import EditedModel
    from modelfix.validation.session import open_session, read_model, session_options

    path, errors = Path(job["path"]), []
    for read_as, convert_to in _opsets(
        onnx.load(path, "protobuf", load_external_data=False), job["opset"]
    ):
        model, folder = read_model(path)
        opsets = job["domains"] | ({"": read_as} if read_as else {})
        edited = EditedModel(model, job["ir_version"], opsets, job["places"], sample)
        try:
            if convert_to:
                model = onnx.version_converter.convert_version(model, convert_to)
                edited.edits.append(f"converted to opset {convert_to}")
            return open_session(model.SerializeToString(), session_options(folder)), edited
        except Exception as error:  # The errors of both libraries share no narrower class.
            errors.append(error)
    raise errors[0]


def _opsets(model: Any, stated: int | None) -> Iterator[tuple[int | None, int | None]]:
    """Yield the opsets to try reading a file under, each with one to convert it to, or None.

    `stated` is the user's `--opset`.
    """
    from onnx import defs

    from modelfix.validation.references.onnx.edits import all_nodes

    own = next(
        (each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), None
    )
    newest = defs.onnx_opset_version()
    operators = {node.op_type for node in all_nodes(model) if defs.has(node.op_type)}
    del model  # The generator would keep the weights in memory while the caller loads them again.
    if own is None or own > newest:
        if stated:
            yield stated, None
        elif operators:
            # Oldest first, where the repair takes the newest that fits. If the opset changes the
            # model's meaning, that shows as a mismatch.
            for opset in range(_OLDEST_OPSET, newest + 1):
                yield opset, None
        else:
            yield None, None
        return
    yield own, None
    if own < _OLDEST_OPSET:
        yield own, stated or _CONVERTED_OPSET
        return
    changed = max(
        (defs.get_schema(op, own).since_version for op in operators if defs.has(op, own)), default=0
    )
    # The opset may be too new for onnxruntime. An older one needs converting if operators changed.
    for older in range(own - 1, _NEWEST_SAFE_OPSET - 1, -1):
        yield (older, None) if changed <= older else (own, older)
