"""Write a report to the file that `--report` names."""

from pathlib import Path

from modelfix.core.findings import UsageError
from modelfix.core.results import Inspection, Migration, Result

_NO_REPORTS = (".onnx", ".npz", ".params", ".pb", ".pbtxt", ".meta", ".py", ".ipynb", ".toml")


def write_report(file: Path, content: str, result: Result) -> None:
    """Write the report. Raise `UsageError` rather than replace a model's file or a source."""
    from modelfix.core.files import write_whole

    if file.is_file() and (file.suffix.lower() in _NO_REPORTS or _is_own(file, result)):
        raise UsageError(f"--report {file} is a model's file or a source, and was left as it is")
    encoded = content.encode(errors="backslashreplace")
    try:
        if file.exists() and not file.is_file():  # A pipe, or /dev/stdout.
            file.write_bytes(encoded)
        else:
            write_whole(file.resolve(), encoded)
    except OSError as error:
        raise UsageError(f"--report {file} cannot be written: {error.strerror}") from None


def _is_own(file: Path, result: Result) -> bool:
    """Return whether the command read or wrote this file."""
    if isinstance(result, Migration):
        names = [each.path for each in result.files]
    elif isinstance(result, Inspection):
        names = [result.path, result.weights or result.path]
    else:
        names = [name for m in result.models for name in (m.path, *m.sources, *m.files)]
    return file.resolve() in {Path(name).resolve() for name in names}
