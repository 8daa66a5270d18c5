"""Open onnxruntime's sessions, and learn on which device they run. For child processes only."""

import ctypes
import json
import os
import re
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import onnx
import onnxruntime
from numpy.typing import NDArray

from modelfix.core.onnx_protos import all_tensors
from modelfix.validation.child import REJECTED, Arrays, ChildError
from modelfix.validation.containers import as_array, decoded, is_container

CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
# TF32 keeps 10 bits of a float32's 23, which is far more than the tolerance allows.
CUDA_OPTIONS = {"use_tf32": "0"}
_FLOATS = {"tensor(float16)": "float16", "tensor(float)": "float32", "tensor(double)": "float64"}
_ERRORS, _FATAL = 3, 4
_CUDA_ERROR_NO_DEVICE = 100


class NoCuda(ChildError):
    """The model cannot run on CUDA. The message is the cause."""


class NoGpu(NoCuda):
    """The machine has no GPU for CUDA."""


def read_model(path: Path) -> tuple[onnx.ModelProto, Path]:
    """Return a model without its external data, and that data's folder, with links followed."""
    model = onnx.load(path, "protobuf", load_external_data=False)
    return model, resolve_data_files(model, path)


def resolve_data_files(model: onnx.ModelProto, path: Path) -> Path:
    """Point external tensors at their real files, and return the folder that they are under."""
    entries = [e for t in all_tensors(model) for e in t.external_data if e.key == "location"]
    files = {name: (path.parent / name).resolve() for name in {each.value for each in entries}}
    folder = Path(os.path.commonpath([file.parent for file in files.values()] or [path.parent]))
    for entry in entries:
        entry.value = files[entry.value].relative_to(folder).as_posix()
    return folder


def session_options(folder: Path | None) -> Any:
    """Return a session's options. `folder` has the external data of a model given as bytes."""
    onnxruntime.set_default_logger_severity(_FATAL)
    options = onnxruntime.SessionOptions()
    # The source runs at the same time, and so may other models.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if folder:
        key = "session.model_external_initializers_file_folder_path"
        options.add_session_config_entry(key, os.fsencode(folder.absolute()))  # In any encoding.
    return options


def open_session(model: str | bytes, options: Any) -> Any:
    """Return a session on the CPU, for a model's path or its bytes."""
    return onnxruntime.InferenceSession(model, options, [CPU], enable_fallback=0)


def open_on_cuda(model: str | bytes, options: Any) -> Any:
    """Return a session on CUDA, or raise `NoCuda` with the reason why there is none."""
    if CUDA not in onnxruntime.get_available_providers():
        raise NoCuda("this onnxruntime is built without CUDA: onnxruntime-gpu has it")
    onnxruntime.preload_dlls()
    providers = [(CUDA, CUDA_OPTIONS), CPU]
    with _log() as log:
        session = onnxruntime.InferenceSession(model, options, providers, enable_fallback=0)
        # A session that asked for CUDA falls back to the CPU, and only its log says why.
        if session.get_providers()[0] != CUDA:
            log.seek(0)
            missing = re.search(r"with error: ([^\n\x1b]*)", said := log.read())
            why = missing[1] if missing else " ".join(said.split())[-300:]
            raise NoCuda(f"its CUDA provider does not load ({why}): install the extra `cuda`")
    return session


def require_gpu() -> None:
    """Raise `NoCuda` unless NVIDIA's driver finds a GPU. This is quicker than opening a session."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        raise NoGpu("there is no NVIDIA driver on this machine") from None
    if status := driver.cuInit(0):
        text = ctypes.c_char_p()
        driver.cuGetErrorString(status, ctypes.byref(text))
        error = NoGpu if status == _CUDA_ERROR_NO_DEVICE else NoCuda
        raise error(f"the NVIDIA driver says: {(text.value or b'').decode() or status}")


def open_and_place(model: str | bytes, options: Any, sample: Arrays) -> tuple[Any, list[str]]:
    """Open a session on CUDA. Return it, with the nodes that ran on the CPU for this sample.

    A session lists CUDA as its provider even if that took no node. The profile of a run says where
    each node ran, in every version of onnxruntime.
    """
    with tempfile.TemporaryDirectory(prefix="modelfix-") as folder:
        options.enable_profiling = True
        options.profile_file_prefix = str(Path(folder, "profile"))
        session = open_on_cuda(model, options)
        try:
            run_session(session, sample, [])
        finally:
            events = json.loads(Path(session.end_profiling()).read_bytes())
    providers = {
        event["name"].removesuffix("_kernel_time"): event["args"]["provider"]
        for event in events
        if event["name"].endswith("_kernel_time")
        and not event["args"]["op_name"].startswith("Memcpy")
    }
    if CUDA not in providers.values():
        raise NoCuda("none of the model's nodes ran on CUDA")
    return session, [name for name, provider in providers.items() if provider != CUDA]


def run_session(session: Any, sample: Arrays, outputs: Sequence[str]) -> Arrays:
    """Return the named `outputs`, or all if none is named. `sample` has an array for each input."""
    feeds = {
        info.name: _input(values, info.type)
        for info, values in zip(session.get_inputs(), sample, strict=True)
    }
    try:
        results = session.run(list(outputs), feeds)
    except Exception as error:  # onnxruntime's errors share no narrower class.
        raise ChildError(str(error), REJECTED) from None
    return [as_array(result) for result in results]


def _input(values: NDArray[Any], kind: str) -> Any:
    if is_container(kind):
        return decoded(values, kind)
    return values.astype(_FLOATS.get(kind, values.dtype), copy=False)


@contextmanager
def _log() -> Iterator[IO[str]]:
    """Yield a file that captures the errors that onnxruntime logs in this context."""
    stderr = os.dup(2)
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        os.dup2(log.fileno(), 2)
        onnxruntime.set_default_logger_severity(_ERRORS)
        try:
            yield log
        finally:
            onnxruntime.set_default_logger_severity(_FATAL)
            os.dup2(stderr, 2)
            os.close(stderr)
