"""For each format, which importer, preparation, exporter and reference belong together.

These modules import their libraries on use, so that no model pays for another's framework.
"""

from contextlib import suppress
from pathlib import Path

from modelfix.formats.base import Format
from modelfix.formats.mxnet.format import MXNetFormat
from modelfix.formats.onnx.format import OnnxFormat
from modelfix.formats.tensorflow.format import TensorFlowFormat

ONNX = OnnxFormat()
# MXNet comes last, and takes the files that no name gives away.
FORMATS: tuple[Format, ...] = (ONNX, TensorFlowFormat(), MXNetFormat())


def format_of(path: Path) -> Format:
    with suppress(OSError):  # Whoever opens the path reports it.
        return next((each for each in FORMATS if each.claims(path)), FORMATS[-1])
    return FORMATS[-1]


def model_name(path: Path) -> str:
    return format_of(path).model_name(path)
