"""Copies in reduced precision, made by onnxruntime's own converters."""

from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper


def float16(source, name="half.onnx", **options):
    from onnxruntime.transformers.float16 import convert_float_to_float16

    onnx.save(convert_float_to_float16(onnx.load(source), **options), name)
    return Path(name)


def dynamic_int8(source, name="dynamic.onnx", **options):
    from onnxruntime.quantization import QuantType, quantize_dynamic

    # With signed weights, a CPU without VNNI saturates, and the figures depend on the machine.
    quantize_dynamic(source, name, **{"weight_type": QuantType.QUInt8} | options)
    return Path(name)


def static_int8(source, feeds, name="static.onnx", form="QDQ", **options):
    """`feeds` are the calibration data, each a dict of arrays."""
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        def get_next(self):
            return next(batches, None)

    batches, unsigned = iter(feeds), quantization.QuantType.QUInt8
    options = {"activation_type": unsigned, "weight_type": unsigned} | options
    quantization.quantize_static(source, name, Reader(), quantization.QuantFormat[form], **options)
    return Path(name)


def times_8(path, tensor_name, name="wrong.onnx"):
    """Return a copy in which one initializer is multiplied by 8."""
    model = onnx.load(path)
    (tensor,) = (each for each in model.graph.initializer if each.name == tensor_name)
    values = numpy_helper.to_array(tensor)
    tensor.CopyFrom(numpy_helper.from_array(np.asarray(values * 8, values.dtype), tensor_name))
    onnx.save(model, name)
    return Path(name)


def images():
    random = np.random.default_rng(0)
    return [{"x": random.random((8, 3, 16, 16), "float32")} for _ in range(4)]


def sentences():
    random = np.random.default_rng(0)
    mask = (np.arange(24) < random.integers(4, 25, (32, 1))).astype("int64")
    ids, types = (random.integers(count, size=mask.shape) for count in (50, 2))
    return [{"input_ids": ids, "attention_mask": mask, "token_type_ids": types}]
