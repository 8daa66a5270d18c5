"""The reference for ONNX models: onnxruntime's CPU provider, running the original file.

A file that does not load as a whole is run one node at a time, by the `interpreter`.
`OnnxReference` is the parent's side, and `_work` runs in the child process.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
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

    `source_opset` is the `--source-opset` that the user gave, or that the report assumes.
    `ir_version` and `domains` are versions under which the file can be read. Unlike the default
    domain's opset, which the reference finds by itself, they change no operator's meaning.
    """

    path: Path
    opset: int | None
    ir_version: int
    domains: dict[str, int]
    source_opset: int | None = None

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

    run, edited, more_edits = last_loaded(job, samples[0], _load)
    results = [run(sample) for sample in samples]
    name = f"onnxruntime {onnxruntime.__version__} running {Path(job['path']).name}"
    edits = list(dict.fromkeys([*edited.edits, *more_edits]))
    return {"name": name, "edits": edits, "float16": edited.float16}, results


def _load(job: Facts, sample: Arrays) -> tuple[Callable[[Arrays], Arrays], Any, Iterable[str]]:
    """Return a function that runs a sample, the edited model, and the edits that runs add.

    The model runs whole under the first opset that onnxruntime loads, or else node by node.
    """
    import onnx

    from modelfix.validation.references.onnx.edits import EditedModel
    from modelfix.validation.references.onnx.interpreter import Interpreter
    from modelfix.validation.session import open_session, read_model, run_session, session_options

    path, written = Path(job["path"]), job["source_opset"]

    def read(opset: int | None) -> tuple[Any, Path, EditedModel]:
        model, folder = read_model(path)
        opsets = job["domains"] | ({"": opset} if opset else {})
        return model, folder, EditedModel(model, job["ir_version"], opsets, job["places"], sample)

    ways = list(_opsets(onnx.load(path, "protobuf", load_external_data=False), job["opset"]))
    for read_as, convert_to in [(written, None)] if written else ways:
        model, folder, edited = read(read_as)
        if _needs_interpreter(model):
            break
        with suppress(Exception):  # The errors of both libraries share no narrower class.
            if convert_to:
                model = onnx.version_converter.convert_version(model, convert_to)
                edited.edits.append(f"converted to opset {convert_to}")
            session = open_session(model.SerializeToString(), session_options(folder))
            return partial(run_session, session, outputs=edited.results), edited, ()
    model, folder, edited = read(ways[0][0])
    interpreter = Interpreter(model, folder, edited.declared, written)
    return interpreter.run, edited, interpreter.nodes.edits


def _needs_interpreter(model: Any) -> bool:
    """Return whether onnxruntime might load a model, and then misread it or refuse to run it.

    It reads a function's nodes at the model's opset, and its float64 recurrent kernels are stubs.
    """
    from modelfix.validation.references.onnx.edits import all_nodes

    owners = (model, *model.functions)
    opsets = {each.version for owner in owners for each in owner.opset_import if not each.domain}
    doubles = {each.name for each in model.graph.initializer if each.data_type == each.DOUBLE}
    recurrent = (node for node in all_nodes(model) if node.op_type in ("GRU", "LSTM"))
    return len(opsets) > 1 or any(not doubles.isdisjoint(node.input) for node in recurrent)


def _opsets(model: Any, stated: int | None) -> Iterator[tuple[int | None, int | None]]:
    """Yield the opsets to try reading a file under, each with one to convert it to, or None.

    `stated` is the user's `--opset`.
    """
    from onnx import defs

    from modelfix.validation.references.onnx.edits import all_nodes

    own = max(
        (each.version for each in model.opset_import if each.domain in ("", "ai.onnx")),
        default=None,
    )
    newest = defs.onnx_opset_version()
    operators = {node.op_type for node in all_nodes(model) if defs.has(node.op_type)}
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
