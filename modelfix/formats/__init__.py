"""One folder for each source format, and the list of them.

Each has the same rooms: `importer`, `transforms`, `prepare` and `operators`, with `graph` for what
those share. Its `format.py` joins them behind `base.Format`, which is all that the rest of modelfix
knows of it. Frameworks are imported on use, so that no model pays for another's.
"""

from contextlib import suppress
from pathlib import Path

from modelfix.formats.base import Format
from modelfix.formats.keras.format import KerasFormat
from modelfix.formats.mxnet.format import MXNetFormat
from modelfix.formats.onnx.format import OnnxFormat
from modelfix.formats.tensorflow.format import TensorFlowFormat

ONNX = OnnxFormat()
# Keras is told by content, and comes first. MXNet takes the files that no name gives away.
FORMATS: tuple[Format, ...] = (KerasFormat(), ONNX, TensorFlowFormat(), MXNetFormat())


def format_of(path: Path) -> Format:
    """Return the first format that claims a path."""
    with suppress(OSError):  # Whoever opens the path reports it.
        return next((each for each in FORMATS if each.claims(path)), FORMATS[-1])
    return FORMATS[-1]


def model_name(path: Path) -> str:
    """Return the name for a model's export and output folder."""
    return format_of(path).model_name(path)
