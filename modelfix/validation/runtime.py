"""Check an ONNX file and run it on onnxruntime. `_work` and all below it run in the child."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from ctypes.util import find_library
from functools import cache, cached_property, lru_cache
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from modelfix.core.files import is_utf8
from modelfix.core.findings import shape_text
from modelfix.validation.child import (
    CRASHED,
    REJECTED,
    Arrays,
    ChildError,
    Facts,
    run_child,
    validation_name,
)

NO_DEVICE = "no device"
_PACKAGES = ("onnxruntime", "onnxruntime-gpu", "onnxruntime-directml", "onnxruntime-openvino")


def run_export(
    path: Path, device: str, samples: Sequence[Arrays], inner: Sequence[str] = ()
) -> tuple[Facts, list[Arrays]]:
    """Return facts about the run, and each sample's outputs followed by the `inner` tensors.

    The facts are the `provider`, the `cpu_nodes` that fell back from it, the onnxruntime
    `packages` that are installed, and `no_cuda`, the reason why a GPU went unused.
    """
    job = {"path": str(path), "device": device, "inner": [*inner], "validation": validation_name()}
    try:
        return run_child(_work, job, samples, {})
    except ChildError as error:
        if error.kind != CRASHED or device == "cpu" or not has_driver():
            raise
        no_cuda = f"the run on CUDA crashed: {error}"
    # If this crashes too, the fault is the model's and not the device's.
    facts, results = run_child(_work, job | {"device": "cpu"}, samples, {})
    if device == "cuda":
        raise ChildError(no_cuda, NO_DEVICE)
    return facts | {"no_cuda": no_cuda}, results


def has_driver() -> bool:
    """Return whether NVIDIA's driver is installed. Without it, CUDA cannot have caused a crash."""
    return bool(find_library("nvcuda" if sys.platform == "win32" else "cuda"))


def check_export(path: Path) -> None:
    """Raise `ChildError` if the file fails ONNX's checker, or onnxruntime cannot load it."""
    run_export(path, "cpu", [])


def measure_export(path: Path, sample: Arrays) -> dict[str, int]:
    """Return the size of each tensor that the export computes from its inputs, in graph order."""
    return dict(run_child(_work, {"path": str(path)}, [sample], {})[0])


def run_variant(path: Path, variant: str, samples: Sequence[Arrays]) -> tuple[Facts, list[Arrays]]:
    """Return the outputs, on the CPU, of an ONNX file edited in a way that `_variant` names."""
    job = {"path": str(path), "variant": variant, "validation": validation_name()}
    return run_child(_work, job, samples, {})


def run_isolated(
    path: Path,
    sample: Arrays,
    fed: Mapping[str, NDArray[Any]],
    wanted: Sequence[str],
    sizes: bool = False,
) -> Arrays:
    """Return the `wanted` tensors, or their `sizes`, when some others are `fed` these values."""
    dtypes = {name: values.dtype.name for name, values in fed.items()}
    job = {"path": str(path), "isolated": [dtypes, [*wanted], sizes]}
    return run_child(_work, job, [[*sample, *fed.values()]], {})[1][0]


def _work(job: Facts, samples: list[Arrays]) -> tuple[Facts, list[Arrays]]:
    """Run one job in the child process, and return its facts and each sample's results."""
    path = Path(job["path"])
    if "variant" in job:
        session = _variant(job["validation"], path, job["variant"])
        return {}, [_run_sample(session, sample, []) for sample in samples]
    if "isolated" in job:
        return {}, [_run_sample(_isolated(path, *job["isolated"]), samples[0], [])]
    if "device" not in job:
        return _measure(path, samples[0]), []
    if job["inner"]:
        return _Export(path, job["inner"]).run(job["device"], samples)
    return _checked_export(job["validation"], path).run(job["device"], samples)


class _Export:
    """An export with its sessions, each opened when it is first needed."""

    def __init__(self, path: Path, inner: Sequence[str] = ()) -> None:
        from modelfix.validation.session import read_model

        self._model: str | bytes = str(path)
        self._folder: Path | None = None
        self._outputs: list[str] = []
        self._on_cuda: tuple[Any, list[str]] | None = None
        if inner or not is_utf8(path):
            model, self._folder = read_model(path)
            shown = [output.name for output in model.graph.output]
            for name in sorted(set(inner) - set(shown)):
                model.graph.output.add(name=name)
            self._model, self._outputs = model.SerializeToString(), [*shown, *inner]

    @cached_property
    def _on_cpu(self) -> Any:
        from modelfix.validation import session as ort

        return ort.open_session(self._model, ort.session_options(self._folder))

    def run(self, device: str, samples: list[Arrays]) -> tuple[Facts, list[Arrays]]:
        from modelfix.validation import session as ort

        def results(session: Any) -> list[Arrays]:
            return [_run_sample(session, sample, self._outputs) for sample in samples]

        no_cuda, has_gpu = "", False
        if device != "cpu":
            try:
                if not self._on_cuda:
                    ort.require_gpu()
                    options = ort.session_options(self._folder)
                    self._on_cuda = ort.open_and_place(self._model, options, samples[0])
                session, cpu_nodes = self._on_cuda
                return _facts(ort.CUDA, cpu_nodes, ""), results(session)
            except Exception as error:  # onnxruntime's errors share no narrower class.
                no_cuda, has_gpu = str(error), not isinstance(error, ort.NoGpu)
        # If this fails too, the fault is the model's and not the device's.
        on_cpu = results(self._on_cpu)
        if device == "cuda":
            raise ChildError(no_cuda, NO_DEVICE)
        return _facts(ort.CPU, [], no_cuda if has_gpu else ""), on_cpu


@lru_cache(maxsize=1)
def _checked_export(validation: str, path: Path) -> _Export:
    """Check an export and return it. `validation` is only part of the cache's key."""
    _check(path)
    return _Export(path)


# One for the export, and one for its source.
@lru_cache(maxsize=2)
def _variant(validation: str, path: Path, variant: str) -> Any:
    from modelfix.validation import session as ort
    from modelfix.validation.graphs import decisions, editing, halves, noise, quantizers
    from modelfix.validation.graphs.outline import Outline

    edits = {
        "coverage": decisions.instrument,
        "rounding": noise.inject,
        "overflow": halves.force_overflow,
        "ranges": quantizers.report_overshoots,
    }
    outline = Outline(path, quantizers.to_qdq if variant == "ranges" else None)
    edits[variant](outline)
    folder = editing.complete(outline)
    return ort.open_session(outline.model.SerializeToString(), ort.session_options(folder))


def _isolated(path: Path, fed: dict[str, str], wanted: list[str], sizes: bool) -> Any:
    import onnxruntime

    from modelfix.validation import session as ort
    from modelfix.validation.graphs import editing, isolation, quantizers
    from modelfix.validation.graphs.outline import Outline

    outline = Outline(path, quantizers.to_qdq)
    isolation.isolate(outline, fed, wanted, sizes)
    options = ort.session_options(editing.complete(outline))
    # The optimizer would move the quantizers, and with them the errors, from layer to layer.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.open_session(outline.model.SerializeToString(), options)


def _check(path: Path) -> None:
    import onnx

    from modelfix.core.onnx_protos import hide_external_data
    from modelfix.validation.graphs.runtime_view import hide_runtime_operators, tidy

    if is_utf8(path):
        with suppress(onnx.checker.ValidationError):
            onnx.checker.check_model(path, full_check=True)
            return
    # It refuses data files that are links, as in model caches. The importer has judged those.
    model = onnx.load(path, "protobuf", load_external_data=False)
    hide_external_data(model)
    # It also refuses some files that onnxruntime runs. The rules report those faults.
    tidy(model)
    hide_runtime_operators(model)
    onnx.checker.check_model(model, full_check=True)


def _run_sample(session: Any, sample: Arrays, outputs: list[str]) -> Arrays:
    from modelfix.validation.session import run_session

    try:
        return run_session(session, sample, outputs)
    except Exception as error:
        shapes = ", ".join(shape_text(values.shape) for values in sample)
        raise ChildError(f"With inputs of {shapes}: {error}", REJECTED) from error


def _facts(provider: str, cpu_nodes: list[str], no_cuda: str) -> Facts:
    packages = _installed_packages()
    return {"provider": provider, "cpu_nodes": cpu_nodes, "no_cuda": no_cuda, "packages": packages}


@cache
def _installed_packages() -> list[str]:
    return [name for name in _PACKAGES if any(distributions(name=name))]


def _measure(path: Path, sample: Arrays) -> dict[str, int]:
    """Add a Size node for each tensor that depends on the inputs, and return their results."""
    import onnx
    import onnxruntime

    from modelfix.core.onnx_protos import all_graphs
    from modelfix.validation import session as ort
    from modelfix.validation.graphs.runtime_view import tidy

    model, folder = ort.read_model(path)
    tidy(model)
    graph = model.graph
    fed = {info.name for info in graph.input} - {tensor.name for tensor in graph.initializer}
    names: list[str] = []
    for node in graph.node:
        inner = (name for each in all_graphs([node]) for n in each.node for name in n.input)
        if not fed.isdisjoint([*node.input, *inner]):
            fed.update(filter(None, node.output))
            names += filter(None, node.output)
    inferred = onnx.shape_inference.infer_shapes(model).graph
    kinds = {i.name: i.type.WhichOneof("value") for i in (*inferred.value_info, *inferred.output)}
    names = [name for name in names if kinds.get(name) in (None, "tensor_type")]
    del inferred
    counts = [f"modelfix/size{number}" for number in range(len(names))]
    for name, count in zip(names, counts, strict=True):
        graph.node.add(op_type="Size", input=[name], output=[count])
        graph.output.add(name=count)
    options = ort.session_options(folder)
    # This order runs a Size as soon as it can, so no tensor is kept for its sake.
    options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.open_session(model.SerializeToString(), options)
    sizes = ort.run_session(session, sample, counts) if counts else []
    return dict(zip(names, map(int, sizes), strict=True))
